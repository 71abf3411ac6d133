"""YAML as a tree of entries that know their positions.

Scalars stay text until a field says what it needs, so `on`, `no` and `1e-5` mean what they appear to.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from dmlc.errors import Error, Origin, raise_all
from dmlc.frontend.spec.guesses import word_hint

MAX_DEPTH = 64
MAX_ENTRIES = 2_000_000


@dataclass(slots=True)
class Entry:
    content: str | list[Entry] | dict[str, Entry]
    origin: Origin
    # The position of its key, inside a mapping.
    key: Origin
    quoted: bool = False
    # How many entries it holds with its aliases expanded.
    size: int = 1

    @property
    def is_null(self) -> bool:
        return not self.quoted and self.content in ("", "~", "null")

    def error(self, message: str, hint: str = "") -> Error:
        return Error(message, self.origin, hint)

    def text(self) -> str:
        if not isinstance(self.content, str):
            raise self.error("expected a single value here")
        return self.content

    def items(self) -> list[Entry]:
        """A list's entries. Any other entry counts as a list of one."""
        return self.content if isinstance(self.content, list) else [self]

    def mapping(self, known: Collection[str] | None = None, required: Collection[str] = ()) -> dict[str, Entry]:
        entries = {} if self.is_null else self.content
        if not isinstance(entries, dict):
            raise self.error("expected a mapping of names to values here")
        unknown = [name for name in entries if known is not None and name not in known]
        raise_all([unknown_field(name, entries[name], known or ()) for name in unknown])
        raise_all([self.error(f"{name!r} is missing") for name in required if name not in entries])
        return entries


def unknown_field(name: str, entry: Entry, known: Collection[str]) -> Error:
    if ":" in name:
        return Error(f"{name!r} needs a space after its colon", entry.key)
    return Error(f"unknown field {name!r}", entry.key, word_hint(name, known))


def parse_document(data: bytes, file: str) -> Entry:
    lines: list[str] = []

    def origin(mark: Any) -> Origin:
        return Origin(file, mark.line + 1, mark.column + 1, lines[mark.line] if mark.line < len(lines) else "")

    try:
        # PyYAML's reader finds the encoding; the text is needed here too, to quote lines in errors.
        text = data.decode(yaml.reader.Reader(data).encoding or "utf-8").removeprefix("\ufeff")
        text = text.replace("\xa0", " ")  # Web pages indent with no-break spaces.
        lines = text.splitlines()
        return _Composer(yaml.parse(text, yaml.CSafeLoader), origin).document(file)
    except yaml.MarkedYAMLError as error:
        where = origin(error.problem_mark)
        if "\t" in where.text[: where.column]:
            raise Error("a tab is used for indentation; YAML needs spaces", where) from error
        if where.text.startswith("```"):
            raise Error("a Markdown code fence was copied along with the spec; delete it", where) from error
        raise Error(" ".join(filter(None, [error.problem, error.context])), where) from error
    except (yaml.YAMLError, UnicodeError) as error:
        problem = f"{file} is not text in UTF-8 or UTF-16: {str(error).splitlines()[0]}"
        raise Error(problem, hint="a model is a YAML spec, or an ONNX file whose name ends in .onnx") from error


class _Composer:
    def __init__(self, events: Iterator[Any], origin: Any) -> None:
        self.events, self.origin = events, origin
        # None while the anchored entry is still being read.
        self.anchors: dict[str, Entry | None] = {}

    def document(self, file: str) -> Entry:
        starts = (event for event in self.events if isinstance(event, yaml.DocumentStartEvent))
        if next(starts, None) is None:
            raise Error(f"{file} is empty")
        root = self.entry(next(self.events), 0)
        if second := next(starts, None):
            raise Error("a spec is one YAML document, and a second starts here", self.origin(second.start_mark))
        return root

    def entry(self, event: Any, depth: int) -> Entry:
        origin = self.origin(event.start_mark)
        if isinstance(event, yaml.AliasEvent):
            if target := self.anchors.get(str(event.anchor)):
                return Entry(target.content, target.origin, origin, target.quoted, target.size)
            problem = "refers to the entry that it is in" if event.anchor in self.anchors else "has no anchor"
            raise Error(f"the alias *{event.anchor} {problem}", origin)
        if depth > MAX_DEPTH:
            raise Error(f"entries nest more than {MAX_DEPTH} deep", origin)
        if event.tag and not event.tag.endswith((":str", ":int", ":float", ":bool", ":seq", ":map")):
            raise Error(f"the tag {event.tag} means nothing in a spec", origin)
        if event.anchor:
            self.anchors[event.anchor] = None
        if isinstance(event, yaml.ScalarEvent):
            entry = Entry(event.value, origin, origin, quoted=bool(event.style))
        else:
            entry = self.collection(event, origin, depth)
        if event.anchor:
            self.anchors[event.anchor] = entry
        return entry

    def collection(self, start: Any, origin: Origin, depth: int) -> Entry:
        children, size = [], 1
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            children.append(self.entry(event, depth + 1))
            size += children[-1].size
            if size > MAX_ENTRIES:
                raise Error(f"with its aliases expanded, this has more than {MAX_ENTRIES:,} entries", origin)
        is_list = isinstance(start, yaml.SequenceStartEvent)
        return Entry(children if is_list else _pair_up(children), origin, origin, size=size)


def _pair_up(children: list[Entry]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    written: dict[str, Origin] = {}
    for key, value in zip(children[::2], children[1::2]):
        name = key.text()
        if name == "<<" and not key.quoted:
            for merged in value.items():
                entries.update({k: entry for k, entry in merged.mapping().items() if k not in entries})
        elif name in written:
            raise key.error(f"{name!r} is given twice; it is also on line {written[name].line}")
        else:
            value.key = written[name] = key.origin
            entries[name] = value
    return entries
