"""What the emitters share: templates, and users' names made safe for source code."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container
from pathlib import Path, PureWindowsPath
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from dmlc import __version__
from dmlc.errors import Origin

_LONGEST_NAME = 60
_LONGEST_COMMENT = 200


def templates(folder: Path, **filters: Callable[..., str]) -> Environment:
    environment = Environment(
        loader=FileSystemLoader(folder), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters.update(filters, comment=comment)
    environment.globals["version"] = __version__
    return environment


def words(name: str, prefix: str) -> str:
    """`name` in lower-case ASCII words joined by underscores, after `prefix` unless it starts with a letter."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    joined = "_".join(re.findall("[a-z0-9]+", plain[-_LONGEST_NAME:]))
    return joined if joined[:1].isalpha() else f"{prefix}_{joined}".rstrip("_")


class Identifiers:
    """Hands out distinct identifiers, none of them `reserved`."""

    def __init__(self, reserved: Container[str] = ()) -> None:
        self._reserved = reserved
        self._taken: set[str] = set()
        self._uses: Counter[str] = Counter()

    def new(self, name: str, prefix: str) -> str:
        base = words(name, prefix)
        while True:
            self._uses[base] += 1
            identifier = base if self._uses[base] == 1 else f"{base}_{self._uses[base]}"
            if identifier in self._reserved:
                identifier += "_"
            if identifier not in self._taken:
                self._taken.add(identifier)
                return identifier


def comment(text: Any) -> str:
    """Text that cannot end or continue a line comment, even as a trigraph or a Python coding declaration."""
    return re.sub(r"[^ -~]|[\\?]|(?<=coding)[:=]", "_", str(text)[:_LONGEST_COMMENT])


def place(origin: Origin | None) -> str:
    """A source position without its folder, so that the output is the same wherever the model lies."""
    if origin is None:
        return "generated"
    file = PureWindowsPath(origin.file).name
    if origin.line:
        return f"{file}:{origin.line}" + (
            f" via {place(origin.caller).removeprefix(file + ':')}" if origin.caller else ""
        )
    return file
