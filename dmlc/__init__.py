"""dmlc: a declarative DirectML graph compiler."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dmlc.errors import DeviceError as DeviceError
from dmlc.errors import Error as Error

if TYPE_CHECKING:
    from dmlc.compiler import compile as compile
    from dmlc.dml.program import Program as Program
    from dmlc.dml.saved import load as load
    from dmlc.frontend.custom import Block as Block
    from dmlc.frontend.custom import Function as Function
    from dmlc.generator import generate as generate
    from dmlc.pixels import Image as Image
    from dmlc.pixels import Pixels as Pixels
    from dmlc.runtime.devices import open_device as open_device
    from dmlc.runtime.frames import Frame as Frame
    from dmlc.runtime.session import Session as Session
    from dmlc.runtime.tensors import DeviceTensor as DeviceTensor
    from dmlc.train.trainer import Trainer as Trainer

__version__ = "0.1.0"

# Imported on first use, so that an app which only runs a saved Program never loads the compiler.
_HOMES = {
    "Block": "dmlc.frontend.custom",
    "DeviceTensor": "dmlc.runtime.tensors",
    "Frame": "dmlc.runtime.frames",
    "Function": "dmlc.frontend.custom",
    "Image": "dmlc.pixels",
    "Pixels": "dmlc.pixels",
    "Program": "dmlc.dml.program",
    "Session": "dmlc.runtime.session",
    "Trainer": "dmlc.train.trainer",
    "compile": "dmlc.compiler",
    "generate": "dmlc.generator",
    "load": "dmlc.dml.saved",
    "open_device": "dmlc.runtime.devices",
}
__all__ = ["DeviceError", "Error", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dmlc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
