"""dmlc test"""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from fnmatch import fnmatchcase
from pathlib import Path
from textwrap import indent
from typing import Any

import click

from dmlc.cli.shared import PATH, compile_options, directml_options, directml_settings
from dmlc.errors import Error, raise_all
from dmlc.files import refuse_overwrite, write_files
from dmlc.golden.cases import Case, find_models
from dmlc.golden.junit import as_junit
from dmlc.golden.runner import Outcome, run_case, updated
from dmlc.golden.suite import Suite
from dmlc.runtime.device import Device
from dmlc.runtime.devices import open_device

FAILED = 1
_NO_CASE = "no case was found"


@click.command("test")
@click.argument("paths", metavar="SPEC_OR_FOLDER...", nargs=-1, required=True, type=PATH)
@click.option("--update", is_flag=True, help="Record the goldens anew, and say what changed.")
@click.option("-k", "--case", "pattern", default="*", metavar="PATTERN", help="Only the cases whose names match.")
@click.option("--device", "device_names", multiple=True, help="cpu by default; may be repeated.")
@click.option("--fp16-accumulation", is_flag=True, help="Make cpu add up in fp16 too, to show the worst case.")
@click.option("--report", type=PATH, default="dmlc-report.html", help="Where the page goes if a test fails.")
@click.option("--junit", type=PATH, help="Write JUnit XML here.")
@click.option("-v", "--verbose", is_flag=True, help="List the targets that pass too.")
@directml_options
@compile_options
def command(
    paths: Sequence[Path],
    update: bool,
    pattern: str,
    device_names: Sequence[str],
    fp16_accumulation: bool,
    report: Path,
    junit: Path | None,
    verbose: bool,
    settings: dict[str, Any],
    **arguments: Any,
) -> None:
    """Hold models to their golden outputs, for every vendor, precision and ownership that is not given.

    \b
    Examples:
      dmlc test graphs
      dmlc test graphs/superres.yaml --update
      dmlc test graphs --device directml --vendor amd --junit results.xml
    """
    models = find_models(paths)
    if update:
        _update(models, pattern, settings)
        return
    outcomes: list[Outcome] = []
    sources: list[Path] = []
    errors = []
    with ExitStack() as stack:
        own = {"cpu": {"accumulate": "fp16"} if fp16_accumulation else {}, "directml": directml_settings(arguments)}
        names = list(device_names) or ["directml" if own["directml"] else "cpu"]
        if unused := [name for name in own if own[name] and name not in names]:
            raise click.UsageError(f"an option of the {unused[0]} device is given, so add --device {unused[0]}")
        devices = [stack.enter_context(closing(open_device(name, **own.get(name, {})))) for name in names]
        for model in models:
            try:
                suite = Suite(model, **settings)
                sources += [*suite.model.sources, *suite.named_files(), suite.golden_path]
                outcomes += _run(suite, pattern, devices, verbose)
            except Error as error:
                errors.append(error)
    raise_all(errors)
    if not outcomes:
        click.echo(f"{click.style('FAIL', fg='red')} {_NO_CASE}")
        outcomes = [Outcome(paths[0], "discovery", problems=[_NO_CASE])]
    failures = [outcome for outcome in outcomes if outcome.problems]
    files = {junit: as_junit(outcomes)} if junit else {}
    if has_pictures := any(outcome.diagnosis for outcome in failures):
        from dmlc.golden.report import as_report

        files[report] = as_report(outcomes)
    refuse_overwrite(files, sources)
    write_files(files)
    tally = f"{len(outcomes) - len(failures)} passed" + (f", {len(failures)} failed" if failures else "")
    click.echo(tally + f"; see {report}" * has_pictures)
    sys.exit(FAILED if failures else 0)


def _run(suite: Suite, pattern: str, devices: Sequence[Device], verbose: bool) -> list[Outcome]:
    outcomes = []
    for case in _chosen(suite, pattern):
        ran = list(run_case(suite, case, devices))
        told = set()
        for outcome in ran:
            if outcome.problems:
                click.echo(f"{click.style('FAIL', fg='red')} {suite.path}: {outcome.title}")
                repeated = str(outcome.diagnosis) in told
                click.echo(indent("\n".join(outcome.problems) if repeated else outcome.details, "     "))
                told.add(str(outcome.diagnosis))
            elif verbose:
                click.echo(f"ok   {suite.path}: {outcome.title}, off by at most {outcome.max_error:.2g}")
        if ran and not told and not verbose:
            click.echo(f"ok   {suite.path}: {case.name}, {len(ran)} distinct target{'s' * (len(ran) > 1)}")
        outcomes += ran
    return outcomes


def _update(models: Sequence[Path], pattern: str, settings: dict[str, Any]) -> None:
    files, lines = {}, []
    for model in models:
        suite = Suite(model, **settings | {"precision": "fp32"})
        content, changes = updated(suite, _chosen(suite, pattern))
        lines += [f"{model}: {change}" for change in changes]
        if content:
            refuse_overwrite([suite.golden_path], [*suite.model.sources, *suite.named_files()])
            files[suite.golden_path] = content
    write_files(files)
    click.echo("\n".join([*lines, *(f"wrote {path}" for path in files)]) or _NO_CASE)
    sys.exit(0 if lines else FAILED)


def _chosen(suite: Suite, pattern: str) -> list[Case]:
    return [case for case in suite.cases if fnmatchcase(case.name, pattern)]
