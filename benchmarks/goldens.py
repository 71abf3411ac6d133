"""`dmlc test graphs` beside simply compiling and running the same cases, with nothing compared or read back."""

import time
from contextlib import suppress
from pathlib import Path

import dmlc
from dmlc.cli import main as command_line
from dmlc.golden import Suite
from dmlc.golden.cases import find_models
from dmlc.runtime.devices import open_device

GRAPHS = Path(__file__).parents[1] / "graphs"


def distinct_runs():
    """For each target that `dmlc test` runs, settings that lead to it, with the samples that it gets."""
    runs, cpu = {}, open_device("cpu")
    for model in find_models([GRAPHS]):
        suite = Suite(model)
        for golden in suite.goldens():
            for target in suite.matrix.targets(golden.dims, golden.precisions, cpu):
                settings = tuple(names.split(",")[0] for names in target.label.split())
                runs.setdefault((model, settings), []).append(golden.sample)
    return runs


def run_plainly(runs, compile_each):
    for (model, (vendor, precision, ownership)), samples in runs.items():
        program = compile_each(model, vendor=vendor, precision=precision, ownership=ownership)
        with dmlc.Session(program, "cpu") as session:
            for sample in samples:
                session.run({name: sample.inputs[name] for name in session.inputs})


def cpu_seconds(work):
    start = time.process_time()
    with suppress(SystemExit):
        work()
    return time.process_time() - start


def main():
    runs, compiling = distinct_runs(), []

    def timed_compile(model, **settings):
        start = time.process_time()
        program = dmlc.compile(model, **settings)
        compiling.append(time.process_time() - start)
        return program

    tested = cpu_seconds(lambda: command_line(["test", str(GRAPHS)]))
    plain = cpu_seconds(lambda: run_plainly(runs, timed_compile))
    for label, seconds in [("compiling and running", plain), ("running alone", plain - sum(compiling))]:
        print(f"dmlc test {tested:.2f} s, {label} {seconds:.2f} s, ratio {tested / seconds:.2f}")


if __name__ == "__main__":
    main()
