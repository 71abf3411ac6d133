"""Times dmlc beside its peers in one run, and checks every output.

    python -m benchmarks.peers --device cuda --models DIR
    python -m benchmarks.peers --device cpu --models DIR

Every contestant has a process of its own. They compile side by side, and are then timed one at a time.
"""

import json
import multiprocessing
import os
import subprocess
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import geometric_mean
from time import monotonic
from typing import Any

import click
import numpy as np

from benchmarks.cases import CASES
from benchmarks.sides import EXTRA, OURS, PEERS, PRECISION, reference
from dmlc.runtime.timing import measure

# The most that an output may differ from the reference, as a share of the reference's norm.
TOLERANCE = {"fp16": 2e-2, "fp32": 1e-4}
Results = dict[str, dict[str, dict[str, Any]]]


def contestant(name: str, side: str, device: str, models: Path, pipe: Connection, slots: Any) -> None:
    """Sends its output when it is ready, and then a time whenever it is sent a duration."""
    try:
        with slots:
            start = monotonic()
            ready = (OURS | EXTRA | PEERS[device])[side](CASES[name], models, device)
            ready.batch(2)
        pipe.send({"output": ready.output, "prepare_s": monotonic() - start})
        while seconds := pipe.recv():
            pipe.send(measure(ready.batch, seconds).median * 1000)
    except Exception as error:
        pipe.send({"failure": repr(error)[:500]})
        raise


def compete(names: list[str], sides: list[str], device: str, models: Path, seconds: float, patience: float) -> Results:
    context = multiprocessing.get_context("spawn")
    slots, deadline = context.Semaphore(2 * (os.cpu_count() or 1)), monotonic() + patience
    running = {}
    for side in reversed(sides):
        for name in names:
            near, far = context.Pipe()
            process = context.Process(target=contestant, args=(name, side, device, models, far, slots))
            process.start()
            far.close()
            running[name, side] = process, near
    try:
        expected = {name: reference(CASES[name], models) for name in names}
        results: Results = {name: {} for name in names}
        for (name, side), (process, pipe) in running.items():
            result = _first_word(pipe, deadline)
            if "output" in result:
                result["error"] = _relative_error(result.pop("output"), expected[name])
            else:
                process.kill()
            results[name][side] = result
        # Twice round, so that nobody is only ever timed on a hot chip or a cold one.
        for (name, side), (_, pipe) in sorted(running.items()) * 2:
            if "failure" not in (result := results[name][side]):
                pipe.send(seconds / 2)
                result["ms"] = min(pipe.recv(), result.get("ms", np.inf))
    finally:
        for process, _ in running.values():
            process.kill()
    return results


def _relative_error(output: np.ndarray, expected: np.ndarray) -> float:
    """A peer may compute in more precision than the model declares for its output."""
    found, wanted = (x.astype(expected.dtype).astype(np.float64).ravel() for x in (output, expected))
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))


def _first_word(pipe: Connection, deadline: float) -> dict[str, Any]:
    try:
        return pipe.recv() if pipe.poll(max(0, deadline - monotonic())) else {"failure": "not ready in time"}
    except EOFError:
        return {"failure": "its process died"}


def through_cli(name: str, device: str, models: Path, seconds: float) -> dict[str, Any]:
    case = CASES[name]
    defines = [f"-D{dim}={size}" for dim, size in case.dims.items()]
    options = [
        "--device",
        device,
        "--precision",
        PRECISION[device],
        "--vendor",
        "nvidia",
        "--seconds",
        str(seconds / 2),
    ]
    command = [sys.executable, "-m", "dmlc", "bench", str(case.path(models)), "--json", *options, *defines]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def table(heading: list[str], rows: list[list[str]]) -> None:
    click.echo("\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows]) + "\n")


def compare(results: Results, others: list[str]) -> None:
    """dmlc against the fastest of `others`."""
    rows, ratios = [], []
    for name, sides in results.items():
        times = [sides[side].get("ms") for side in ("dmlc", *others)]
        rows.append([name, *(f"{ms:.3f}" if ms else "failed" for ms in times), ""])
        if all(times):
            ratios.append(min(times[1:]) / times[0])
            rows[-1][-1] = f"{ratios[-1]:.2f}x"
    mean = [["geometric mean", *[""] * (1 + len(others)), f"{geometric_mean(ratios):.2f}x"]] if len(ratios) > 1 else []
    table(["ms", "dmlc", *others, "speed-up"], rows + mean)


@click.command(help=__doc__)
@click.option("--device", type=click.Choice(list(PEERS)), default="cuda")
@click.option("--models", type=click.Path(path_type=Path), default=".", help="The folder with the ONNX models.")
@click.option("--case", "names", type=click.Choice(list(CASES)), multiple=True, help="By default, all that are found.")
@click.option("--side", "sides", multiple=True, help="By default, all.")
@click.option("--seconds", default=1.0, help="How long to time each side for.")
@click.option("--patience", default=3600.0, help="Seconds that compiling may take.")
@click.option("--cli/--no-cli", default=True, help="Also time dmlc through `dmlc bench`.")
@click.option("--save", type=click.Path(path_type=Path), help="Write every figure to this JSON file.")
def main(
    device: str, models: Path, names: Any, sides: Any, seconds: float, patience: float, cli: bool, save: Path | None
) -> None:
    names = list(names or [name for name, case in CASES.items() if case.path(models).exists()])
    sides = list(dict.fromkeys(["dmlc", *(sides or OURS | PEERS[device])]))
    results = compete(names, sides, device, models, seconds, patience)
    for others in ([side for side in sides if side in group] for group in (PEERS[device], ["dmlc -O0"], EXTRA)):
        if others:
            compare(results, others)
    errors = {name: [results[name][side].get("error", np.nan) for side in sides] for name in names}
    table(["relative error", *sides], [[name, *(f"{error:.1e}" for error in row)] for name, row in errors.items()])
    if cli:
        columns = ["compile", "first_run", "device_resident", "host_to_host", "pipelined"]
        for name in names:
            results[name]["dmlc bench"] = through_cli(name, device, models, seconds)
        rows = [[name, *(f"{results[name]['dmlc bench'][f'{x}_ms']:.3f}" for x in columns)] for name in names]
        table(["dmlc bench, ms", *(column.replace("_", " ") for column in columns)], rows)
    if save:
        save.write_text(json.dumps(results, indent=1), encoding="utf-8")
    if not all(error <= TOLERANCE[PRECISION[device]] for row in errors.values() for error in row):
        raise click.ClickException("a side failed, or its output is wrong")


if __name__ == "__main__":
    main()
