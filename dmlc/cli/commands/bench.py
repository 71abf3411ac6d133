"""dmlc bench"""

import json
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import click

from dmlc.cli.shared import NumberRange, compile_options, device_options, model_argument


@click.command("bench")
@model_argument
@click.option("--seconds", type=NumberRange(0.01, 600), default=1.0, help="How long to take each time for.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option("--tune", is_flag=True, help="Time the equivalent forms first, and save the best beside the model.")
@device_options
@compile_options
def command(
    model: Path, seconds: float, as_json: bool, tune: bool, open_device: Callable[[], Any], settings: dict[str, Any]
) -> None:
    """Time a model on seeded inputs, at its default sizes or those that -D gives.

    Device-resident runs are queued back to back and copy nothing. Host-to-host runs go from arrays to arrays,
    one at a time; pipelined ones do the same with three in flight.

    \b
    Example:
      dmlc bench graphs/superres.yaml --precision fp16 -D height=1080 -D width=1920
    """
    from dmlc.compiler import compilation
    from dmlc.runtime import timing
    from dmlc.runtime.session import Session
    from dmlc.samples import read_sample

    device = open_device()
    if tune:
        from dmlc.tuner import tune_model

        saved = tune_model(model, device, settings, seconds, lambda line: click.echo(line, err=True))
        click.echo(f"saved in {saved}", err=True)
    start = perf_counter()
    compiled = compilation(model, **settings)
    compile_seconds = perf_counter() - start
    sample = read_sample(compiled.model, {})
    with Session(compiled.program, device) as session:
        inputs = {name: sample.inputs[name] for name in session.inputs}
        start = perf_counter()
        session.run(inputs)
        once = {"compile": compile_seconds, "first run": perf_counter() - start}
        repeated = {
            "device-resident": timing.measure(timing.on_device(session, inputs, sample.dims), seconds),
            "host to host": timing.measure(timing.host_to_host(session, inputs), seconds),
            "pipelined": timing.measure(timing.pipelined(session, inputs), seconds),
        }
        variant = session.program.select(device.capabilities)

    about = {"device": device.name, "description": device.description, "precision": variant.precision}
    if as_json:
        figures = once | {name: times.median for name, times in repeated.items()}
        keyed = {name.replace("-", "_").replace(" ", "_") + "_ms": value * 1000 for name, value in figures.items()}
        click.echo(json.dumps(about | {"layout": variant.layout, "dims": dict(sample.dims)} | keyed, indent=2))
        return
    sizes = "".join(f", {name}={size}" for name, size in sample.dims.items())
    click.echo(f"{model} on {device.name} ({device.description}): {variant.precision}, {variant.layout}{sizes}")
    for name, value in once.items():
        click.echo(f"{name:<16}{value * 1000:>11.1f} ms")
    for name, times in repeated.items():
        spread = f"{times.least * 1000:.3f} to {times.most * 1000:.3f}"
        click.echo(f"{name:<16}{times.median * 1000:>11.3f} ms  ({spread}), {1 / times.median:,.1f} runs a second")
