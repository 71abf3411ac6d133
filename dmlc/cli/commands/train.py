"""dmlc train"""

import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Event
from typing import Any

import click
import numpy as np

from dmlc.cli import INTERRUPTED
from dmlc.cli.shared import PATH, device_options, model_argument, model_options, progress
from dmlc.errors import Error, warn
from dmlc.files import expect_writable, refuse_overwrite, write_files
from dmlc.frontend.weight_files import read_arrays
from dmlc.runtime.device import Device
from dmlc.train.network import Network
from dmlc.train.plot import loss_plot
from dmlc.train.recipe import EVERY_OUTPUT
from dmlc.train.run import TrainingRun
from dmlc.train.trainer import check_weights_path

_CHECKPOINT_SECONDS = 30
_VALIDATIONS = 20
_COUNT = click.IntRange(1)


@click.command("train")
@model_argument
@click.option("--data", type=PATH, required=True, help="Arrays named after the inputs and outputs, such as an .npz.")
@click.option("-o", "--output", type=PATH, required=True, help="The .safetensors file to write.")
@click.option("--loss", multiple=True, metavar="[OUTPUT=]LOSS", help="mse, l1, binary_cross_entropy or cross_entropy.")
@click.option("--optimizer", metavar="sgd|adam|adamw", help="adam by default.")
@click.option("--lr", type=float, help="The learning rate; 0.001.")
@click.option("--steps", type=int, help="1000 by default.")
@click.option("--batch-size", type=int, help="32 by default.")
@click.option("--schedule", metavar="constant|cosine", help="How the rate falls.")
@click.option("--warmup", type=int, metavar="STEPS", help="Raise the rate from 0 over these.")
@click.option("--momentum", type=float, help="For sgd; 0.")
@click.option("--beta1", type=float, help="For Adam; 0.9.")
@click.option("--beta2", type=float, help="For Adam; 0.999.")
@click.option("--epsilon", type=float, help="For Adam; 1e-8.")
@click.option("--weight-decay", type=float, help="0.01 for adamw, otherwise 0.")
@click.option("--max-gradient-norm", type=float, help="Scale a longer gradient down to this.")
@click.option("--max-step", type=float, help="Move no weight by more than this in a step.")
@click.option("--max-weight", type=float, help="Keep each trained weight within this of 0.")
@click.option("--freeze", multiple=True, metavar="PATTERN", help="Weights to leave alone, such as 'stem.*'.")
@click.option("--truncate", type=int, metavar="STEPS", help="How far back gradients pass through a recurrence.")
@click.option("--seed", type=int, help="For new weights and the order of samples; 0.")
@click.option("--from-scratch", is_flag=True, help="Seed the weights even if the spec's file exists.")
@click.option("--validation", metavar="SHARE|FILE", help="A share of the samples to hold out, or more arrays.")
@click.option("--validate-every", type=_COUNT, metavar="STEPS", help=f"{_VALIDATIONS} times in a run by default.")
@click.option("--checkpoint", type=PATH, help="Keep the checkpoint here, also after the run.")
@click.option("--checkpoint-every", type=_COUNT, metavar="STEPS", help=f"Every {_CHECKPOINT_SECONDS} s by default.")
@click.option("--plot", type=PATH, help="Also draw the loss, to an .svg file.")
@model_options
@device_options
def command(
    model: Path,
    data: Path,
    output: Path,
    validation: str | None,
    validate_every: int | None,
    checkpoint: Path | None,
    checkpoint_every: int | None,
    plot: Path | None,
    open_device: Callable[[], Device],
    **choices: Any,
) -> None:
    """Train a model's weights. Options override the spec's `train:` section.

    If a run is stopped, the same command resumes it from its last checkpoint.

    \b
    Example:
      dmlc train graphs/digits.yaml --data digits.npz --from-scratch --plot loss.svg -o digits.safetensors
    """
    choices["loss"] = _losses(choices["loss"]) or None
    choices["validation"], held_out = _share_or_file(validation)
    network = Network(model, **{name: value for name, value in choices.items() if value not in (None, ())})
    saved = checkpoint or output.with_suffix(".checkpoint.safetensors")
    _check_outputs(network, output, saved, plot, [data, *filter(None, [held_out])])

    run = TrainingRun(network, read_arrays(data), read_arrays(held_out) if held_out else None, open_device)
    with closing(run.trainer.session.device), run.trainer:
        if saved.exists():
            run.resume(saved)
            click.echo(f"resuming from {saved} at step {run.steps_done}", err=True)
        else:
            start = "a seed" if network.is_seeded else network.model.sources[-1]
            click.echo(
                f"training {network.trained.size:,} weights from {start}, on {len(run.samples):,} samples", err=True
            )
        _train(run, saved, checkpoint_every, validate_every or -(-run.recipe.steps // _VALIDATIONS))
        summary = _summary(run)
        if checkpoint:
            run.save(saved)
        run.trainer.save_weights(output)
    if plot:
        write_files({plot: loss_plot(network.model.name, run.losses, run.validations)})
    if not checkpoint:
        saved.unlink(missing_ok=True)
    click.echo(f"{output}: {summary}")


def _train(run: TrainingRun, saved: Path, checkpoint_every: int | None, validate_every: int) -> None:
    steps, due = run.recipe.steps, time.monotonic() + _CHECKPOINT_SECONDS
    with progress(total=steps, initial=run.steps_done, unit="step") as bar, _interrupts() as stop:
        validated, has_skipped = "", False
        while run.steps_done < steps:
            step, done = run.advance(), run.steps_done
            if not step.applied and not has_skipped:
                has_skipped = True
                warn(f"step {done} was skipped: its loss or gradient is not finite")
            if done % validate_every == 0 and done < steps:
                result = run.validate()
                validated = f", validation {result.loss:.4g}" if result else ""
                if bar.disable:
                    click.echo(f"step {done}: loss {step.loss:.4g}{validated}", err=True)
            bar.set_postfix_str(f"loss {step.loss:.4g}{validated}", refresh=False)
            bar.update()
            stopping = stop.is_set()
            if stopping or (done % checkpoint_every == 0 if checkpoint_every else time.monotonic() > due):
                run.save(saved)
                due = time.monotonic() + _CHECKPOINT_SECONDS
            if stopping:
                bar.close()
                click.echo(f"stopped at step {done}; the same command resumes from {saved}", err=True)
                sys.exit(INTERRUPTED)


@contextmanager
def _interrupts() -> Iterator[Event]:
    """Ctrl+C waits for the end of a step, where the state is whole. A second one does not."""
    stop = Event()

    def note(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, usual)

    usual = signal.signal(signal.SIGINT, note)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, usual)


def _summary(run: TrainingRun) -> str:
    if run.steps_skipped == run.steps_done:
        raise Error("no step had a finite loss and gradient, so nothing was learnt", hint="check the data's scale")
    losses = np.array(run.losses)
    recent = losses[~np.isnan(losses)][-max(1, len(losses) // _VALIDATIONS) :]
    parts = [f"{run.steps_done} steps", f"loss {recent.mean(dtype=float):.4g}"]
    if result := run.validate():
        parts.append(f"validation loss {result.loss:.4g}")
        parts += [] if result.accuracy is None else [f"accuracy {result.accuracy:.1%}"]
    parts += [f"{run.steps_skipped} steps skipped as not finite"] if run.steps_skipped else []
    return ", ".join(parts)


def _losses(given: Sequence[str]) -> dict[str, str]:
    return {name or EVERY_OUTPUT: loss for name, _, loss in (text.rpartition("=") for text in given)}


def _share_or_file(text: str | None) -> tuple[float | None, Path | None]:
    try:
        return None if text is None else float(text), None
    except ValueError:
        return None, Path(text or "")


def _check_outputs(network: Network, output: Path, saved: Path, plot: Path | None, inputs: list[Path]) -> None:
    """Now, not after hours of work."""
    check_weights_path(network, output)
    if saved.suffix.lower() != ".safetensors" or saved.resolve() == output.resolve():
        raise Error(f"cannot write {saved}: a checkpoint is a .safetensors file of its own")
    if plot and plot.suffix.lower() != ".svg":
        raise Error(f"cannot write {plot}: the plot is an .svg file")
    outputs = [output, saved, *filter(None, [plot])]
    refuse_overwrite(outputs, [*inputs, *network.model.sources])
    for path in outputs:
        expect_writable(path)
