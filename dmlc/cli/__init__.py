"""The command line. Each command is a module of `commands` with a click command named `command`."""

import io
import os
import signal
import sys
import warnings
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import click

from dmlc import __version__
from dmlc.cli import commands
from dmlc.errors import Error
from dmlc.host import memory_explained

BAD_INPUT = 2
INTERRUPTED = 130


class _Commands(click.Group):
    """Imports only the command that is run, and turns dmlc's errors into messages."""

    def __call__(self, *arguments: Any, **settings: Any) -> Any:
        """Runs as the program itself, so it may set up the process."""
        # Redirected output on Windows has a legacy code page, which lacks most of the characters that a name may have.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        # Being told to stop removes unfinished files, as Ctrl+C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            return super().__call__(*arguments, **settings)
        except SystemExit as stop:
            if stop.code == INTERRUPTED:
                os._exit(INTERRUPTED)  # Unfinished files are gone, and Python would wait for a run that still computes.
            raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name.rstrip("_") for module in iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = next((m.name for m in iter_modules(commands.__path__) if m.name.rstrip("_") == cmd_name), None)
        return import_module(f"{commands.__name__}.{module}").command if module else None

    def invoke(self, ctx: click.Context) -> Any:
        if os.environ.get("NO_COLOR"):
            ctx.color = False
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: click.echo(f"warning: {message}", err=True)
            try:
                with memory_explained():
                    return super().invoke(ctx)
            except Error as error:
                click.echo(f"error: {error}", err=True)
            except BrokenPipeError:
                raise  # Click ends quietly.
            except OSError as error:
                click.echo(f"error: {error}", err=True)
            except KeyboardInterrupt:
                click.echo("interrupted", err=True)
                sys.exit(INTERRUPTED)
        sys.exit(BAD_INPUT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dmlc")
def main() -> None:
    """Compile a YAML spec or an ONNX model to a DirectML graph, run it, and hold it to golden outputs.

    \b
    Examples:
      dmlc run graphs/superres.yaml -i photo.png -o photo-2x.png
      dmlc compile graphs/superres.yaml -o generated
      dmlc test graphs
    """
