"""Opens a device by name."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from dmlc.errors import Error
from dmlc.options import choice
from dmlc.runtime.device import Device

DEVICE_NAMES = ("auto", "directml", "pydirectml", "cuda", "cpu")


def open_device(name: str = "auto", **settings: Any) -> Device:
    """`auto` takes a hardware DirectML adapter, else `cuda`, else `cpu`. Any other name never falls back."""
    name = choice("device", name, DEVICE_NAMES)
    if name != "auto":
        return import_module(f"dmlc.runtime.{name}").open_device(**settings)
    for candidate in ("directml", "cuda"):
        try:
            return open_device(candidate, **settings)
        except (Error, ModuleNotFoundError):
            continue
    return open_device("cpu")
