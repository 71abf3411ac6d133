"""DirectML's operator structs and enums, read from the generated tables.json."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from dmlc.tensor import DType

_TABLES = json.loads(Path(__file__).with_name("tables.json").read_bytes())

OPERATOR_TYPES: tuple[str, ...] = tuple(_TABLES["operators"])
# For each enum, its members' values by their lower-case names without the prefix.
ENUMS: dict[str, dict[str, int]] = _TABLES["enums"]

_WINDOWS_RELEASES = {"4.0": "Windows 11 21H2", "5.0": "Windows 11 22H2", "6.2": "Windows 11 24H2"}


class Field(NamedTuple):
    name: str
    c_type: str
    kind: Literal["input", "output", "attribute"]
    optional: bool
    # For an array, the field that holds its length.
    count_field: str | None


class Support(NamedTuple):
    """What an operator accepts from a feature level on: per tensor, its dtypes and least and most rank."""

    level: str
    functions: list[str]
    tensors: dict[str, tuple[frozenset[DType], int, int]]


class Struct:
    """One DML_*_OPERATOR_DESC."""

    def __init__(self, row: dict[str, Any]) -> None:
        self.value: int = row["value"]
        self.enum: str = row["enum"]
        self.c_name: str = row["struct"]
        self.level: str = row["level"]
        self.fields = [Field(*entry) for entry in row["fields"]]
        self.inputs = [f for f in self.fields if f.kind == "input"]
        self.outputs = [f for f in self.fields if f.kind == "output"]
        counts = {f.count_field for f in self.fields}
        # Counts are left out: they follow from the arrays.
        self.attributes = [f for f in self.fields if f.kind == "attribute" and f.name not in counts]
        self.support = [
            Support(level, functions, {name: _tensor_support(*entry) for name, entry in tensors.items()})
            for level, functions, tensors in row["support"]
        ]
        self.constraints: dict[str, Any] = row["constraints"]
        self.fusable: dict[str, Any] | None = row["fusable"]
        self.never_owned: list[str] = row["never_owned"]


def _tensor_support(dtypes: str, least_rank: int, most_rank: int) -> tuple[frozenset[DType], int, int]:
    # FOLD's and UNFOLD's pages list no dtypes, so only the two that every operator takes are assumed.
    return frozenset(DType[name] for name in (dtypes or "FLOAT32 FLOAT16").split()), least_rank, most_rank


@cache
def struct(operator_type: str) -> Struct:
    return Struct(_TABLES["operators"][operator_type])


def slot_fields(fields: list[Field], slots: int) -> list[Field]:
    """The field behind each slot. An array of tensors is always last, and fills the remaining slots."""
    if fields and fields[-1].count_field:
        return fields[:-1] + fields[-1:] * (slots - len(fields) + 1)
    return fields


@cache
def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def first_windows_with(level: str) -> str:
    """The first Windows whose own DirectML reaches `level`."""
    releases = (name for shipped, name in _WINDOWS_RELEASES.items() if shipped >= level)
    return next(releases, "DirectML's redistributable")
