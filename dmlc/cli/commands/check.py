"""dmlc check"""

from pathlib import Path
from typing import Any

import click

from dmlc.cli.shared import compile_options, model_argument
from dmlc.compiler import compile
from dmlc.dml.schema import first_windows_with


@click.command("check")
@model_argument
@compile_options
def command(model: Path, settings: dict[str, Any]) -> None:
    """Validate a model and its weights against DirectML's rules, and write nothing.

    \b
    Example:
      dmlc check graphs/superres.yaml --feature-level 4.0
    """
    program = compile(model, **settings)
    level = program.feature_level
    operators = len(program.variants[0].operators)
    click.echo(f"{model}: ok, {operators} operators, feature level {level} ({first_windows_with(level)})")
