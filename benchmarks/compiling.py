"""Measures the compiler itself: start-up, growth with the graph, a real model, and the memory plan.

python -m benchmarks.compiling --models DIR
"""

import gc
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

import click
import onnxruntime

import dmlc
from benchmarks.cases import CASES, GRAPHS
from benchmarks.peers import table
from dmlc.plan.arena import plan_arena

CHAIN = """
dmlc: 1
dims: {height: 8}
weights: {seed: 0}
inputs: {x: [1, 8, height, 8]}
blocks:
  five_nodes:
    nodes:
      conv: {op: conv, channels: 8, kernel: 3, padding: 1}
      norm: {op: batch_norm}
      act: {op: relu}
      sum: {op: add, in: [in, act]}
      out: {op: tanh}
nodes: {y: {op: five_nodes, repeat: COUNT}}
"""


def side_by_side(label: str, baseline: Callable[[], object], ours: Callable[[], object], rounds: int) -> list[str]:
    def timed(work: Callable[[], object]) -> float:
        gc.collect()
        start = perf_counter()
        work()
        return perf_counter() - start

    first, second = map(min, zip(*((timed(baseline), timed(ours)) for _ in range(rounds))))
    return [label, f"{first * 1000:.0f}", f"{second * 1000:.0f}", f"{second / first:.1f}x"]


def python(*arguments: object) -> Callable[[], object]:
    return partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True)


def chain(nodes: int) -> Callable[[], object]:
    return partial(dmlc.compile, CHAIN.replace("COUNT", str(nodes // 5)).encode())


@click.command(help=__doc__)
@click.option("--models", type=click.Path(path_type=Path), default=".", help="The folder with the ONNX models.")
def main(models: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = python("-m", "dmlc", "compile", GRAPHS / "superres.yaml", "-o", folder)
        rows = [side_by_side("`import numpy`, then `dmlc compile`", python("-c", "import numpy"), command, 15)]
    rows.append(side_by_side("1,000 nodes, then 10,000", chain(1_000), chain(10_000), 3))
    if (minilm := CASES["minilm"].path(models)).exists():
        sides = partial(onnxruntime.InferenceSession, minilm), partial(dmlc.compile, minilm)
        rows.append(side_by_side("MiniLM: an ONNX Runtime session, then `dmlc.compile`", *sides, 5))
        tracemalloc.start()
        dmlc.compile(minilm)
        click.echo(
            f"MiniLM: peak allocations are {tracemalloc.get_traced_memory()[1] / minilm.stat().st_size:.2f}x the file\n"
        )
        tracemalloc.stop()
    table(["ms", "first", "second", "ratio"], rows)

    rows = []
    for name, case in CASES.items():
        if case.path(models).exists():
            plain, arena = (
                plan_arena(case.compile(models, precision="fp16", optimize=on).program.variants[0])
                for on in (False, True)
            )
            rows.append(
                [name, f"{plain.size / 2**20:.1f}", f"{arena.size / 2**20:.1f}", f"{arena.size / arena.peak_live:.2f}x"]
            )
    table(["MiB in fp16", "arena at -O0", "arena", "over the peak of live tensors"], rows)


if __name__ == "__main__":
    main()
