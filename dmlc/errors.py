"""Source positions, and the errors and warnings that point at them."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

EXTRAS = {"onnx": "onnx protobuf", "cuda": "torch array-api-compat", "video": "av"}

_EXCERPT_WIDTH = 100


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a node was written: a position in a spec, or a node of an ONNX model."""

    file: str
    line: int = 0
    column: int = 0
    text: str = ""
    node: str = ""
    caller: Origin | None = None

    def __str__(self) -> str:
        if self.line:
            return f"{self.file}:{self.line}:{self.column}"
        return f"{self.file}: node {self.node!r}" if self.node else self.file

    def excerpt(self) -> list[str]:
        """The source line with a caret under the column, then the chain of block calls."""
        lines = []
        if self.text:
            start = max(0, self.column - _EXCERPT_WIDTH)
            shown = self.text[start : start + 2 * _EXCERPT_WIDTH]
            lines.append("    " + "".join(c if c.isprintable() else " " for c in shown))
            lines.append("    " + " " * (self.column - 1 - start) + "^")
        caller = self.caller
        while caller:
            lines.append(f"  in {caller.node!r}, called at {caller}")
            caller = caller.caller
        return lines


class Error(Exception):
    """Any failure that dmlc reports."""

    def __init__(self, message: str, origin: Origin | None = None, hint: str = "") -> None:
        super().__init__(message)
        self.message, self.origin, self.hint = message, origin, hint

    def __str__(self) -> str:
        lines = [f"{self.origin}: {self.message}", *self.origin.excerpt()] if self.origin else [self.message]
        return "\n".join([*lines, f"  {self.hint}"] if self.hint else lines)


class Errors(Error):
    """Several independent errors, reported together."""

    def __init__(self, errors: Sequence[Error]) -> None:
        super().__init__("\n".join(dict.fromkeys(map(str, errors))))
        self.errors = list(errors)


class Unsupported(Error):
    """The input is valid, but DirectML or the chosen target cannot express it."""


class ContractError(Error):
    """A Program breaks one of DirectML's documented rules."""


class DeviceError(Error):
    """A device is missing, lost or out of memory."""


class ModelWarning(UserWarning):
    """Something in a model that is legal but probably not meant."""


def warn(message: str, origin: Origin | None = None) -> None:
    warnings.warn(str(Error(message, origin)), ModelWarning, stacklevel=2)


def raise_all(errors: Sequence[Error]) -> None:
    if errors:
        raise errors[0] if len(errors) == 1 else Errors(errors)


@contextmanager
def located(origin: Origin | None) -> Iterator[None]:
    """Give `origin` to any error raised inside that has no position of its own."""
    try:
        yield
    except Error as error:
        if not isinstance(error, Errors):
            error.origin = error.origin or origin
        raise


@contextmanager
def hinted(hint: str) -> Iterator[None]:
    """Add a line to the hint of any error raised inside."""
    try:
        yield
    except Error as error:
        error.hint = f"{error.hint}\n  {hint}".lstrip()
        raise


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A hint that names the closest choice, or all of them when they are few."""
    from difflib import get_close_matches

    known = list(choices)
    if close := get_close_matches(word[:200], known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from: {', '.join(known)}" if 0 < len(known) <= 16 else ""


def import_extra(module: str, extra: str) -> Any:
    """Import a module that one of dmlc's extras provides."""
    try:
        return import_module(module)
    except ImportError as error:
        raise Error(f"this needs {module}, which cannot be imported ({error})", hint=install_hint(extra)) from error


def install_hint(extra: str) -> str:
    """Names the packages themselves, which works wherever dmlc was installed from."""
    return f"install what dmlc[{extra}] adds with: pip install {EXTRAS[extra]}"
