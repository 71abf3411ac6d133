"""Opens a device by name."""

from contextlib import suppress
from importlib import import_module
from typing import Any

from dmlc.errors import DeviceError, Error
from dmlc.options import choice, expect_settings
from dmlc.runtime.device import Device

DEVICE_NAMES = ("auto", "directml", "pydirectml", "cuda", "cpu")
_DIRECTML_SETTINGS = {"adapter", "queue", "library", "system_library", "debug_layer", "meta_commands", "timeout"}


def open_device(name: str = "auto", **settings: Any) -> Device:
    """`auto` takes a hardware DirectML adapter, else `cuda`, else `cpu`. Any other name never falls back.

    Giving one of DirectML's settings asks for `directml` just as its name does.
    """
    name = choice("device", name, DEVICE_NAMES)
    if given := sorted(_DIRECTML_SETTINGS & settings.keys()):
        if name not in ("auto", "directml"):
            raise Error(f"{given[0]} is a setting of the directml device, not of {name}")
        name = "directml"
    if name != "auto":
        opener = import_module(f"dmlc.runtime.{name}").open_device
        if isinstance(opener, type):  # A function that imports its class lazily asks for itself.
            expect_settings(settings, opener)
        return opener(**settings)
    if settings:
        raise Error(f"the setting {next(iter(settings))} needs a device by name, not auto")
    for candidate in ("directml", "cuda"):
        with suppress(DeviceError):
            return open_device(candidate)
    return open_device("cpu")
