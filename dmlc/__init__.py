"""dmlc: a declarative DirectML graph compiler."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dmlc.errors import Error as Error

if TYPE_CHECKING:
    from dmlc.compiler import compile as compile
    from dmlc.dml.program import Program as Program
    from dmlc.runtime.session import Session as Session

__version__ = "0.1.0"

# Imported on first use, so that an app which only runs a saved Program never loads the compiler.
_HOMES = {"compile": "dmlc.compiler", "Program": "dmlc.dml.program", "Session": "dmlc.runtime.session"}
__all__ = ["Error", "Program", "Session", "compile"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dmlc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
