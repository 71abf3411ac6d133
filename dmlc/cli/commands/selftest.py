"""dmlc selftest"""

import sys
from collections.abc import Sequence
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from dmlc.cli.shared import PATH, device_choice, directml_settings, progress
from dmlc.errors import Error, warn
from dmlc.files import expect_writable, refuse_overwrite, write_files
from dmlc.golden.cases import find_models
from dmlc.runtime.devices import open_device
from dmlc.selftest.checks import Outcome, all_checks
from dmlc.selftest.isolation import Runner
from dmlc.selftest.report import BAD, render, summary

FAILED = 1
EXAMPLES = Path("graphs")


@click.command("selftest")
@click.argument("paths", metavar="[MODEL_OR_FOLDER]...", nargs=-1, type=PATH)
@click.option("-k", "--check", "pattern", default="", metavar="PATTERN", help="Only the checks whose names have this.")
@click.option("-o", "--report", type=PATH, default="dmlc-selftest.json", show_default=True, help="The report's file.")
@device_choice
def command(paths: Sequence[Path], pattern: str, report: Path, device: str, **arguments: Any) -> None:
    """Run every DirectML operator and some models on a device, compare them with cpu, and write a report.

    The models are those in ./graphs, unless others are given. A crash costs only the check that caused it.

    \b
    Examples:
      dmlc selftest --device directml
      dmlc selftest --adapter warp --debug-layer -k CONVOLUTION
    """
    if not paths and not EXAMPLES.is_dir():
        warn("only operators are checked: run this in dmlc's checkout, or name some models")
    models = find_models(paths or [EXAMPLES] * EXAMPLES.is_dir())
    refuse_overwrite([report], models)
    expect_writable(report)
    checks = [check for check in all_checks(models) if fnmatch(check.name.lower(), f"*{pattern.lower()}*")]
    if not checks:
        raise Error(f"no check's name has {pattern!r}")
    settings = directml_settings(arguments)
    runner = Runner(partial(open_device, device, **settings))
    outcomes: list[Outcome] = []
    try:
        for outcome in filter(None, progress(runner.run(checks), total=len(checks), leave=False)):
            outcomes.append(outcome)
            if outcome.status in BAD:
                tqdm.write(f"{outcome.status}: {outcome.name}\n  " + outcome.details.replace("\n", "\n  "))
    finally:
        # Also after Ctrl+C, or if the device cannot be opened again.
        if outcomes:
            write_files({report: render(runner.device, settings, outcomes)})
    if not outcomes:
        raise Error(f"no check with {pattern!r} in its name applies")
    click.echo(f"{runner.device['name']} ({runner.device['description']}): {summary(outcomes)}\nwrote {report}")
    if any(outcome.status in BAD for outcome in outcomes):
        sys.exit(FAILED)
