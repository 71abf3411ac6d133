"""Finds models, and the cases that each lists."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from dmlc import options
from dmlc.errors import Error, located
from dmlc.files import explained
from dmlc.frontend.spec.document import Entry
from dmlc.frontend.spec.reader import MAX_SPEC_BYTES, read_sections
from dmlc.frontend.spec.values import read
from dmlc.golden.store import golden_path
from dmlc.golden.tolerance import Tolerance
from dmlc.samples import SAMPLE_KEYS

PRECISIONS = ("fp32", "fp16")
CASE_KEYS = (*SAMPLE_KEYS, "expected", "tolerance", "precision")
LIMIT_KEYS = tuple(limit.name for limit in fields(Tolerance))

_VERSION_KEY = re.compile(r"""(^|[{,])\s*["']?dmlc["']?\s*:""", re.MULTILINE)


@dataclass(frozen=True)
class Case:
    name: str
    fields: Mapping[str, Entry] = field(default_factory=dict)
    precisions: tuple[str, ...] = PRECISIONS
    # ONNX test data that lies beside the model.
    folder: Path | None = None
    # The seeded case that a model gets if it lists none.
    is_default: bool = False

    def tolerances(self, outputs: list[str]) -> dict[tuple[str, str], Tolerance]:
        """For each output and precision. The most specific entry replaces the others."""
        entry = self.fields.get("tolerance")
        general = entry.mapping([*LIMIT_KEYS, *PRECISIONS, "outputs"]) if entry else {}
        own = general["outputs"].mapping(outputs) if "outputs" in general else {}
        return {
            (name, precision): _tolerance(
                own[name].mapping([*LIMIT_KEYS, *PRECISIONS]) if name in own else general, precision
            )
            for name in outputs
            for precision in PRECISIONS
        }


def read_cases(path: Path, sections: Mapping[str, Entry] | None = None) -> list[Case]:
    if path.suffix.lower() == ".onnx":
        cases = [Case(folder.name, folder=folder) for folder in _test_data(path)]
    else:
        section = (read_sections(path) if sections is None else sections).get("tests")
        cases = [_case(name, entry.mapping(CASE_KEYS)) for name, entry in _named(section).items()]
    return cases or [Case("default", is_default=True)]


def find_models(paths: Iterable[Path]) -> list[Path]:
    """Each file given and, under each folder, every spec and every ONNX model that has test data or goldens."""
    found: list[Path] = []
    for path in paths:
        with explained("read", path):
            path.stat()
        files = (file for file in path.rglob("*") if not any(p.startswith(".") for p in file.relative_to(path).parts))
        found += sorted(filter(_is_testable, files)) if path.is_dir() else [path]
    return list(dict.fromkeys(found))


def _is_testable(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        return bool(_test_data(path)) or golden_path(path).exists()
    if suffix not in (".yaml", ".yml") or not path.is_file():
        return False
    with explained("read", path), path.open("rb") as file:
        # Without its zero bytes and its mark, UTF-16 can be searched as ASCII.
        return bool(_VERSION_KEY.search(file.read(MAX_SPEC_BYTES).replace(b"\0", b"").decode("ascii", "ignore")))


def _test_data(model: Path) -> list[Path]:
    return sorted(model.parent.glob("test_data_set_*"))


def _named(section: Entry | None) -> dict[str, Entry]:
    if section and isinstance(section.content, list):
        raise section.error("each case needs a name", "write it like `tests: {small: {seed: 1}}`")
    return section.mapping() if section else {}


def _case(name: str, entries: Mapping[str, Entry]) -> Case:
    if "precision" not in entries:
        return Case(name, entries)
    with located(entries["precision"].origin):
        return Case(name, entries, tuple(options.parse_precision(x.text()) for x in entries["precision"].items()))


def _tolerance(entries: Mapping[str, Entry], precision: str) -> Tolerance:
    if precision in entries:
        entries = entries[precision].mapping(LIMIT_KEYS)
    return Tolerance(**{name: _limit(name, entry) for name, entry in entries.items() if name in LIMIT_KEYS})


def _limit(name: str, entry: Entry) -> Any:
    least, most = {"top_k": (1, 2**32), "pixels_off": (0, 1), "cosine": (0, 1)}.get(name, (0, 1e300))
    number = read(entry, int if name == "top_k" else float)
    if not least <= number <= most:
        raise Error(f"{name} must be from {least} to {most:g}, not {number}", entry.origin)
    return number
