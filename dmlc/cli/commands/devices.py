"""dmlc devices"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import click

from dmlc.cli.shared import library_option
from dmlc.errors import DeviceError
from dmlc.runtime.devices import open_device
from dmlc.runtime.directml.adapters import list_adapters
from dmlc.runtime.directml.libraries import Libraries


@click.command("devices")
@library_option
def command(library: Path | None) -> None:
    """List the devices and DirectML adapters that can run a graph here, and why the others cannot.

    \b
    Example:
      dmlc devices
    """
    for name, text in _rows(library):
        click.echo(f"{name:<22}{text}")


def _rows(library: Path | None) -> Iterator[tuple[str, str]]:
    try:
        adapters = list_adapters(Libraries())
    except DeviceError as error:
        adapters = []
        yield "directml", _unavailable(error)
    for index, adapter in enumerate(adapters):
        kind = f"{adapter.dedicated_bytes / 2**30:.1f} GiB" if adapter.hardware else "software"
        yield f"directml --adapter {index}", f"{adapter.description} ({adapter.vendor}, {kind}, luid:{adapter.luid:x})"
        try:
            with closing(open_device("directml", adapter=index, library=library)) as device:
                can = device.capabilities
                yield "", f"feature level {can.feature_level}, {'with' if can.fp16 else 'no'} fp16"
        except DeviceError as error:
            yield "", _unavailable(error)
    for name in ("cuda", "cpu"):
        try:
            with closing(open_device(name)) as device:
                yield name, device.description
        except DeviceError as error:
            yield name, _unavailable(error)


def _unavailable(error: DeviceError) -> str:
    return f"unavailable: {error}".replace("\n  ", "\n" + " " * 24)
