"""The options that commands share."""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from math import isnan
from pathlib import Path
from threading import RLock
from typing import Any

import click

from dmlc.errors import Error
from dmlc.options import EVERY_IMAGE

Command = Callable[..., Any]
PATH = click.Path(path_type=Path)


class NumberRange(click.FloatRange):
    """Click's own lets NaN through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


model_argument = click.argument("model", type=PATH)

_COMPILE_OPTIONS = [
    click.option("--weights", type=PATH, help="A .safetensors or .npz file, a folder of .npy files, or weights.bin."),
    click.option("-D", "dims", multiple=True, metavar="NAME=VALUE", help="Fix a free dimension."),
    click.option("--vendor", help="any (the default), nvidia, amd, intel, qualcomm or a PCI id."),
    click.option("--layout", metavar="nchw|nhwc", help="Override the vendor's layout."),
    click.option("--precision", metavar="fp32|fp16", help="Override the model's precision."),
    click.option("--calibration", type=PATH, multiple=True, help="A typical input, to measure ranges on for fp16."),
    click.option("--ownership", metavar="dml|app", help="Who owns the weights; dml by default."),
    click.option("--feature-level", metavar="LEVEL", help="Use nothing above this DirectML feature level."),
    click.option("--memory-budget", metavar="SIZE", help="Tile the graph to fit its intermediates, e.g. 64MiB."),
    click.option("--image", "images", multiple=True, metavar="[NAME=]MARK", help="Mark images, e.g. rgb,0..1."),
    click.option("--pixels", multiple=True, metavar="[NAME=]FORMAT", help="Take and give pixels, e.g. bgra8."),
    click.option("-O", "level", type=click.IntRange(0, 1), default=1, help="-O0 keeps the graph as written."),
]
_PASSED_ON = ("weights", "vendor", "layout", "precision", "ownership", "feature_level", "memory_budget")

library_option = click.option("--library", type=PATH, help="DirectML's library or its folder; else the system's.")
_DEVICE_OPTIONS = [
    click.option("--device", default="auto", metavar="auto|directml|pydirectml|cuda|cpu", help="Where to run."),
    click.option("--adapter", help="high-performance (if not given), low-power, default, warp, an index or luid:HEX."),
    library_option,
    click.option("--debug-layer", is_flag=True, default=None, help="Turn on D3D12's and DirectML's debug layers."),
    click.option("--meta-commands/--no-meta-commands", default=None, help="Let DirectML use the driver's kernels."),
    click.option("--timeout", type=float, metavar="SECONDS", help="Give a DirectML adapter up after this; 15 s."),
]
_DIRECTML_SETTINGS = ("adapter", "library", "debug_layer", "meta_commands", "timeout")


def compile_options(command: Command) -> Command:
    """Adds the compiler's options. The command gets those given as `settings`, ready for `dmlc.compile`."""

    @wraps(command)
    def gathered(dims: Sequence[str], level: int, **arguments: Any) -> Any:
        settings = {name: value for name in _PASSED_ON if (value := arguments.pop(name)) is not None}
        for name in ("images", "pixels"):
            if choices := arguments.pop(name):
                settings[name] = dict(map(_port_choice, choices))
        if calibration := arguments.pop("calibration"):
            settings["calibration"] = calibration
        if dims:
            settings["dims"] = dict(map(_definition, dims))
        if not level:
            settings["optimize"] = False
        return command(settings=settings, **arguments)

    return _decorated(gathered, _COMPILE_OPTIONS)


def model_options(command: Command) -> Command:
    """Adds only --weights and -D. The command gets `weights`, and `dims` as a dict."""

    @wraps(command)
    def gathered(dims: Sequence[str], **arguments: Any) -> Any:
        return command(dims=dict(map(_definition, dims)), **arguments)

    return _decorated(gathered, _COMPILE_OPTIONS[:2])


def device_options(command: Command) -> Command:
    """Adds --device and DirectML's options. The command gets `open_device`, which says which device it took."""

    @wraps(command)
    def gathered(device: str, **arguments: Any) -> Any:
        settings = directml_settings(arguments)

        def open_chosen() -> Any:
            from dmlc.runtime.devices import open_device

            opened = open_device(device, **settings)
            if device == "auto":
                click.echo(f"device: {opened.name} ({opened.description})", err=True)
            return opened

        return command(open_device=open_chosen, **arguments)

    return device_choice(gathered)


def device_choice(command: Command) -> Command:
    """Adds the same options as plain arguments, for `directml_settings`."""
    return _decorated(command, _DEVICE_OPTIONS)


def directml_options(command: Command) -> Command:
    """Adds those options without --device."""
    return _decorated(command, _DEVICE_OPTIONS[1:])


def directml_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """Takes DirectML's options out of `arguments`, and gives those that were set, ready for `open_device`."""
    return {name: value for name in _DIRECTML_SETTINGS if (value := arguments.pop(name)) is not None}


def progress(steps: Iterable[Any] | None = None, **settings: Any) -> Any:
    """A bar on stderr, if that is a terminal."""
    from tqdm import tqdm

    # Its own lock is a semaphore between processes, which Python reports as leaked after Ctrl+C.
    tqdm.set_lock(RLock())
    return tqdm(steps, disable=None, **settings)


def _decorated(command: Command, options: Sequence[Callable[[Command], Command]]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def _port_choice(text: str) -> tuple[str, str]:
    name, named, value = text.partition("=")
    return (name, value) if named and "," not in name else (EVERY_IMAGE, text)


def _definition(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not name or not value.strip().isdecimal() or len(value) > 12:
        raise Error(f"-D {text} is not a name and a whole number", hint="write it like -D height=540")
    return name.strip(), int(value)
