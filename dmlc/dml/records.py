"""A Program as a flat table of records, each written once and referring only to those before it.

A record is `[kind, content]`: a dataclass of the Program with its fields, a size, or an array's place. In
fields, a list is a tuple, `{"at": n}` is a record, `{"dtype": name}` a DType and `{"map": {...}}` a mapping.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from math import prod
from pathlib import PurePath
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from dmlc.dims import Expr, Size, product, symbol
from dmlc.dml import program as program_module
from dmlc.dml.program import Program
from dmlc.errors import Error, Origin
from dmlc.tensor import DType

ARRAY_ALIGNMENT = 64
# Of the values in a Program with every reference written out, which is what walking it costs.
MAX_VALUES = 50_000_000

_KINDS = {name: kind for name, kind in vars(program_module).items() if isinstance(kind, type) and is_dataclass(kind)}


def encode(program: Program) -> tuple[list[Any], list[bytes | memoryview]]:
    """The records, of which the last is the Program, and the pieces of the arrays' bytes."""
    encoder = _Encoder()
    encoder.records.append(["dims", dict(program.dims)])
    encoder.value(program)
    return encoder.records, encoder.chunks


def decode(records: list[Any], arrays: memoryview) -> Program:
    """May raise anything for a made-up table, but builds only a Program's own classes, with fields of their types."""
    decoder = _Decoder(records[0][1], arrays)
    for kind, content in records[1:]:
        decoder.add(kind, content)
    program = decoder.built[-1]
    if not isinstance(program, Program) or program.dims != records[0][1] or min(program.dims.values(), default=1) < 1:
        raise Error("its table does not end with a Program")
    return program


class _Encoder:
    def __init__(self) -> None:
        self.records: list[Any] = []
        self.chunks: list[bytes | memoryview] = []
        self._size = 0
        self._by_identity: dict[int, dict[str, int]] = {}
        self._by_content: dict[str, dict[str, int]] = {}
        self._offsets: dict[bytes, int] = {}

    def value(self, item: Any) -> Any:
        if item is None or isinstance(item, str | int | float):
            return item
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, tuple | list):
            return [self.value(part) for part in item]
        if isinstance(item, Mapping):
            return {"map": {key: self.value(part) for key, part in item.items()}}
        if callable(item):
            return None  # A custom operator's function.
        if isinstance(item, DType):
            return {"dtype": item.value}
        if id(item) not in self._by_identity:
            record = self._record(item)
            if (key := repr(record)) not in self._by_content:
                self._by_content[key] = {"at": len(self.records)}
                self.records.append(record)
            self._by_identity[id(item)] = self._by_content[key]
        return self._by_identity[id(item)]

    def _record(self, item: Any) -> list[Any]:
        if isinstance(item, Expr):
            return ["size", _terms(item)]
        if isinstance(item, np.ndarray):
            return ["array", [item.dtype.name, item.shape, self._offset(item)]]
        if type(item) not in _KINDS.values():
            raise Error(f"a {type(item).__name__} among a custom operator's attributes cannot be saved")
        given = {f.name: value for f in fields(item) if not _is_default(value := getattr(item, f.name), f.default)}
        if isinstance(item, Origin):
            # A shipped Program points at its source, but carries neither its text nor its folder.
            given.pop("text", None)
            given["file"] = PurePath(item.file).name
        given.pop("recompile", None)
        return [type(item).__name__, {name: self.value(value) for name, value in given.items()}]

    def _offset(self, array: np.ndarray) -> int:
        """Equal bytes are stored once, whichever variants use them."""
        data = array.ravel().view(np.uint8).data
        if (digest := hashlib.sha256(data).digest()) not in self._offsets:
            self._offsets[digest] = self._size
            self.chunks += [data, bytes(-len(data) % ARRAY_ALIGNMENT)]
            self._size += len(data) + len(self.chunks[-1])
        return self._offsets[digest]


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default


def _terms(size: Size) -> Any:
    """Each term's coefficient and then its factors: a dimension's name, or a dividend and a divisor."""
    if not isinstance(size, Expr):
        return size
    return [
        [count, *([*map(_terms, f.quotient)] if f.quotient else f.text for f in factors)]
        for factors, count in size.terms.items()
    ]


class _Decoder:
    def __init__(self, dims: Mapping[str, int], arrays: memoryview) -> None:
        self._symbols, self._arrays = {name: symbol(name, default) for name, default in dims.items()}, arrays
        self.built: list[Any] = [None]
        self._costs, self._cost = [1], 0

    def add(self, kind: str, content: Any) -> None:
        self._cost = 1
        self.built.append(self._build(kind, content))
        self._costs.append(self._cost)
        if self._cost > MAX_VALUES:
            raise Error(f"it expands to more than {MAX_VALUES:,} values")

    def _build(self, kind: str, content: Any) -> Any:
        if kind == "size":
            return self._size(content)
        if kind == "array":
            name, shape, offset = content
            dtype = np.dtype(bool) if name == "bool" else DType(name).numpy
            return np.frombuffer(self._arrays, dtype, prod(shape), offset).reshape(shape)
        values = {name: self._value(value) for name, value in content.items()}
        for name, value in values.items():
            if not _conforms(value, _annotations(_KINDS[kind])[name]):
                raise Error(f"a {kind}'s {name} has the wrong type")
        return _KINDS[kind](**values)

    def _value(self, item: Any) -> Any:
        self._cost += 1
        if isinstance(item, list):
            return tuple(map(self._value, item))
        if not isinstance(item, dict):
            return item
        if "at" in item:
            self._cost += self._costs[item["at"]]
            return self.built[item["at"]]
        return DType(item["dtype"]) if "dtype" in item else {key: self._value(x) for key, x in item["map"].items()}

    def _size(self, terms: Any) -> Size:
        if type(terms) is int:
            return terms
        return sum(product([self._size(count), *map(self._factor, factors)]) for count, *factors in terms)

    def _factor(self, factor: Any) -> Size:
        return self._symbols[factor] if isinstance(factor, str) else self._size(factor[0]) // self._size(factor[1])


_annotations = cache(get_type_hints)


def _conforms(value: Any, annotation: Any) -> bool:
    if isinstance(annotation, type):
        return annotation is Any or isinstance(value, (int, float) if annotation is float else annotation)
    kind, arguments = get_origin(annotation), get_args(annotation)
    if kind in (Union, UnionType):
        return any(_conforms(value, option) for option in arguments)
    if kind is Literal:
        return isinstance(value, str) and value in arguments
    if kind is tuple:
        fits = isinstance(value, tuple) and (... in arguments or len(value) == len(arguments))
        return fits and all(_conforms(part, arguments[0]) for part in value)
    return kind is Mapping and isinstance(value, dict) and all(_conforms(x, arguments[1]) for x in value.values())
