"""What a pass is told, and where it records what it did."""

from dataclasses import dataclass, field
from typing import NamedTuple

from dmlc.errors import Origin
from dmlc.frontend.model import Model
from dmlc.graph import Node
from dmlc.options import DEFAULT_FEATURE_LEVEL, Options


class Note(NamedTuple):
    # False where the pass considered a change and declined.
    applied: bool
    text: str
    node: str = ""
    origin: Origin | None = None


@dataclass(frozen=True)
class Context:
    model: Model
    options: Options
    # Of the variant being made, for the passes that run per variant. No precision leaves dtypes as written.
    precision: str | None = None
    layout: str = "nchw"
    notes: list[Note] = field(default_factory=list)

    @property
    def level(self) -> str:
        """The feature level to aim for. Only one that the user gave is also a limit."""
        return self.options.feature_level or DEFAULT_FEATURE_LEVEL

    def did(self, node: Node | None, text: str) -> None:
        self._note(True, node, text)

    def declined(self, node: Node | None, text: str) -> None:
        self._note(False, node, text)

    def _note(self, applied: bool, node: Node | None, text: str) -> None:
        self.notes.append(Note(applied, text, node.name, node.origin) if node else Note(applied, text))
