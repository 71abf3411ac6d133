"""dmlc compile"""

from pathlib import Path
from typing import Any

import click

from dmlc.cli.shared import PATH, compile_options, model_argument
from dmlc.emit import TARGETS
from dmlc.generator import generate


def _print_cmake_module(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        from dmlc.emit.cpp import CMAKE_MODULE

        click.echo(CMAKE_MODULE.as_posix())
        context.exit()


@click.command("compile")
@model_argument
@click.option("-o", "--output", "folder", type=PATH, required=True, metavar="DIR", help="Where to write the files.")
@click.option("--emit", default="cpp", metavar="|".join(TARGETS), help="What to write; cpp by default.")
@click.option("--name", help="Names the files and the class; the model's name by default.")
@click.option("--embed-weights", is_flag=True, help="Put the weights in a C++ source file.")
@click.option("--tests", is_flag=True, help="Also write the model's goldens as a C++ test program.")
@click.option("--train", metavar="step|evaluate|predict", help="Write this part of training, by the spec's `train:`.")
@click.option("--depfile", type=PATH, help="Also write a Make rule that lists the files read.")
@click.option(
    "--cmake-module",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_cmake_module,
    help="Print the path of dmlc.cmake and exit.",
)
@compile_options
def command(model: Path, folder: Path, settings: dict[str, Any], **choices: Any) -> None:
    """Write a model as C++, as a pydirectml module or as ONNX.

    \b
    Examples:
      dmlc compile graphs/superres.yaml -o generated
      dmlc compile graphs/superres.yaml -o generated --precision fp16 --pixels bgra8 --embed-weights
      dmlc compile graphs/superres.yaml -o generated --emit pydirectml
    """
    for path in generate(model, folder, **choices, **settings):
        click.echo(path)
