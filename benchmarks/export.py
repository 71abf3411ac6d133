"""Times exported ONNX against the graph as written, both on ONNX Runtime's CPU provider.

python -m benchmarks.export --models DIR
"""

from pathlib import Path
from time import perf_counter

import click
import numpy as np
import onnxruntime

from benchmarks.cases import CASES, Case
from benchmarks.peers import table
from dmlc.emit.onnx import compile_settings, emit


def compare(case: Case, models: Path, seconds: float) -> list[str]:
    """An ONNX model is its own baseline, and a spec's is its export at -O0."""
    optimised, plain = (case.compile(models, **compile_settings({"optimize": level})) for level in (True, False))
    path, inputs = case.path(models), case.inputs(optimised)
    written = path.read_bytes() if path.suffix == ".onnx" else next(iter(emit(plain.program).values()))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # An idle session's threads would otherwise spin while the other is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    sessions = [onnxruntime.InferenceSession(model, options) for model in (written, *emit(optimised.program).values())]
    expected, actual = (session.run(None, inputs)[0].astype(np.float32) for session in sessions)
    times: list[list[float]] = [[], []]
    while len(times[0]) < 3 or sum(times[0]) < seconds:
        for session, taken in zip(sessions, times):
            start = perf_counter()
            session.run(None, inputs)
            taken.append(perf_counter() - start)
    before, after = np.median(times, axis=1) * 1000
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    return [f"{before:.2f}", f"{after:.2f}", f"{before / after:.2f}x", f"{error:.0e}"]


@click.command(help=__doc__)
@click.option("--models", type=click.Path(path_type=Path), default=".", help="The folder with the ONNX models.")
@click.option("--case", "names", type=click.Choice(list(CASES)), multiple=True, help="By default, all that are found.")
@click.option("--seconds", default=1.0, help="How long to time each side for.")
def main(models: Path, names: tuple[str, ...], seconds: float) -> None:
    chosen = names or [name for name, case in CASES.items() if case.path(models).exists()]
    rows = [[name, *compare(CASES[name], models, seconds)] for name in chosen]
    table(["ms", "as written", "exported", "speed-up", "relative error"], rows)


if __name__ == "__main__":
    main()
