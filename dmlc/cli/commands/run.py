"""dmlc run"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from dmlc.cli.shared import NumberRange, compile_options, device_options, model_argument, progress
from dmlc.errors import Error

if TYPE_CHECKING:
    from dmlc.cli.run_inputs import Item
    from dmlc.dml.program import Program
    from dmlc.runtime.session import Session

# How many frames may wait between one stage and the next, which is what bounds the memory.
_DEPTH = 3
_SHOWN = 5


@click.command("run")
@model_argument
@click.option("-i", "--input", "inputs", multiple=True, metavar="[NAME=]FILE", help="An input; repeat for several.")
@click.option("-o", "--output", "outputs", multiple=True, metavar="[NAME=]FILE", help="An output; likewise.")
@click.option("--fps", type=NumberRange(0.01, 1000), help="A written video's rate; by default the input's, or 30.")
@device_options
@compile_options
def command(
    model: Path,
    inputs: Sequence[str],
    outputs: Sequence[str],
    fps: float | None,
    open_device: Callable[[], Any],
    settings: dict[str, Any],
) -> None:
    """Run a spec, an ONNX model or a saved Program.

    A FILE is a .npy or .npz file, a picture, a folder of frames or a video. Free dimensions follow the
    inputs. NAME= may be left out where there is one input or output, and for a .npz file that has them all.
    Without -o, a summary of each output is printed.

    \b
    Examples:
      dmlc run graphs/superres.yaml -i photo.png -o photo-2x.png
      dmlc run graphs/superres.yaml -i clip.mp4 -o clip-2x.mp4 --precision fp16
      dmlc run model.onnx -i a=a.npy -i b=b.npy -o results.npz
    """
    from dmlc.cli.run_inputs import Inputs
    from dmlc.cli.run_outputs import Outputs
    from dmlc.options import EVERY_IMAGE
    from dmlc.runtime.session import Session

    program, model_files = _program(model, settings)
    with _closed_unless_interrupted(Session(program, open_device())) as session:
        given = Inputs(inputs, session.inputs, session.state)
        with Outputs(outputs, session.outputs, given, [*model_files, *given.files], fps) as written:
            pixels: Any = {EVERY_IMAGE: False} | written.pixels

            def start(item: Item) -> Future[dict[str, Any]]:
                return session.run_async(item.values, pixels=pixels)

            def summarize(item: Item, results: Mapping[str, np.ndarray]) -> None:
                for name, values in results.items():
                    click.echo(f"{item.stem}: " * given.is_series + f"{name} {_summary(values)}")

            finished = _overlapped(given, start, written.write if outputs else summarize)
            if given.is_series and outputs:
                finished = progress(finished, total=given.count, unit="frame")
            if not sum(finished):
                raise Error("the input has no frames")
            written.finish()


@contextmanager
def _closed_unless_interrupted(session: Session) -> Iterator[Session]:
    """Closing waits for the queued runs, which on `cpu` may take minutes."""
    try:
        yield session
    except Exception:
        session.close()
        raise
    session.close()


def _program(model: Path, settings: Mapping[str, Any]) -> tuple[Program, Sequence[Path]]:
    """With the files that it came from."""
    from dmlc.dml import saved

    if saved.is_saved(model):
        if settings:
            raise Error(f"{model} is compiled already, so it takes no compiler options")
        return saved.load(model), [model]
    from dmlc.compiler import compilation

    result = compilation(model, **settings)
    return result.program, result.model.sources


def _overlapped(
    items: Iterable[Item], start: Callable[[Item], Future[Any]], write: Callable[[Item, Any], None]
) -> Iterator[int]:
    """Reads, runs and writes on a thread each. Yields 1 for every item that has been written."""
    source = iter(items)
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        reads = deque(reader.submit(next, source, None) for _ in range(_DEPTH))
        writes: deque[Future[None]] = deque()
        runs: deque[tuple[Item, Future[Any]]] = deque()
        while (item := reads[0].result()) is not None or runs:
            if item is not None:
                reads.popleft()
                reads.append(reader.submit(next, source, None))
                runs.append((item, start(item)))
            # This thread waits for runs, as it is the one that Ctrl+C interrupts.
            if item is None or len(runs) > _DEPTH:
                done, run = runs.popleft()
                writes.append(writer.submit(write, done, run.result()))
            if len(writes) > 1:
                yield writes.popleft().result() or 1
        for last in writes:
            yield last.result() or 1


def _summary(values: np.ndarray) -> str:
    text = f"{values.dtype}{list(values.shape)}"
    if values.size <= 2 * _SHOWN:
        return f"{text}: {np.array2string(values.ravel(), max_line_width=1000, precision=5)}"
    if values.size in values.shape:
        scores = values.ravel()
        return f"{text}, largest: " + ", ".join(f"[{i}] {scores[i]:.5g}" for i in np.argsort(scores)[::-1][:_SHOWN])
    return f"{text}: from {values.min():.5g} to {values.max():.5g}, mean {values.mean(dtype=np.float64):.5g}"
