"""Reads an entry as the type that its field declares."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from string import Template
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from dmlc.dims import Expr, Size
from dmlc.errors import Error, located, raise_all
from dmlc.frontend.spec.arithmetic import calculate
from dmlc.frontend.spec.document import Entry, unknown_field
from dmlc.frontend.spec.guesses import operator_hint, word_hint
from dmlc.op import OPS, REQUIRED, Op
from dmlc.ops import catalog
from dmlc.ops.fields import Data, Parameter
from dmlc.tensor import DType

_BOOLEANS = dict.fromkeys(["true", "yes", "on"], True) | dict.fromkeys(["false", "no", "off"], False)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?\.(inf|nan)", re.IGNORECASE)


@dataclass(frozen=True)
class Scope(Mapping[str, Any]):
    """The names that a field may use. As a mapping, it gives each one's numeric value."""

    dims: Mapping[str, Size] = field(default_factory=dict)
    # Each block parameter's entry, with the scope that it was written in.
    arguments: Mapping[str, tuple[Entry, Scope]] = field(default_factory=dict)
    _numbers: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        if name not in self.arguments:
            return self.dims[name]
        if name not in self._numbers:
            self._numbers[name] = _number(*self.arguments[name])
        return self._numbers[name]

    def __iter__(self) -> Iterator[str]:
        return iter({**self.dims, **self.arguments})

    def __len__(self) -> int:
        return len({**self.dims, **self.arguments})

    def resolve(self, entry: Entry) -> tuple[Entry, Scope]:
        """What was passed for the parameter that `entry` names, or else `entry` itself."""
        scope = self
        while isinstance(entry.content, str) and entry.content in scope.arguments:
            entry, scope = scope.arguments[entry.content]
        return entry, scope


def read(entry: Entry, annotation: Any, scope: Scope | None = None) -> Any:
    entry, scope = (Scope() if scope is None else scope).resolve(entry)
    with located(entry.origin):
        if reader := _READERS.get(annotation):
            return reader(entry, scope)
        kind, arguments = get_origin(annotation), get_args(annotation)
        if kind in (Union, UnionType):
            return _read_union(entry, arguments, scope)
        if kind is Literal:
            word = entry.text().lower()
            if word not in arguments:
                raise Error(f"{entry.text()!r} is not allowed here", hint=word_hint(word, arguments))
            return word
        assert kind is tuple, annotation
        items = entry.items()
        if ... not in arguments and len(items) != len(arguments):
            raise Error(f"expected a list of {len(arguments)} values")
        return tuple(read(item, arguments[0], scope) for item in items)


def read_fields(
    entries: Mapping[str, Entry], signature: catalog.Signature, scope: Scope, owner: Entry
) -> dict[str, Any]:
    """The fields of one node, with every fault among them reported at once."""
    values, errors = {}, []
    for name, entry in entries.items():
        try:
            if name not in signature.fields:
                raise unknown_field(name, entry, signature.fields)
            values[name] = read(entry, signature.fields[name].annotation, scope)
        except Error as error:
            errors.append(error)
    missing = [name for name, info in signature.fields.items() if info.default is REQUIRED and name not in entries]
    raise_all(errors or [Error(f"{signature.name} needs {name!r}", owner.key) for name in missing])
    return values


def read_operand(entry: Entry, scope: Scope) -> Any:
    """The inline numbers that an `in` entry holds, or None if it holds a name."""
    entry, scope = scope.resolve(entry)
    if isinstance(entry.content, list) or _NUMBER.fullmatch(entry.text()):
        return read(entry, Data, scope)
    return None


def read_untyped(entry: Entry, scope: Scope) -> Any:
    """A field that no signature describes: a list, a number or size, a boolean, or else text."""
    entry, scope = scope.resolve(entry)
    if isinstance(entry.content, list):
        return tuple(read_untyped(item, scope) for item in entry.content)
    for reader in () if entry.quoted else (_number, _boolean):
        with suppress(Error):
            return reader(entry, scope)
    return _text(entry, scope)


def _read_union(entry: Entry, options: tuple[Any, ...], scope: Scope) -> Any:
    if NoneType in options and entry.is_null:
        return None
    errors = []
    for option in options:
        try:
            if option not in (NoneType, Expr):
                return read(entry, Size if option is int and Expr in options else option, scope)
        except Error as error:
            errors.append(error)
    is_word = isinstance(entry.content, str) and entry.content.isalpha()
    raise errors[0] if is_word else errors[-1]


def _number(entry: Entry, scope: Scope) -> Any:
    with located(entry.origin):
        return calculate(entry.text(), scope)


def _size(entry: Entry, scope: Scope) -> Size:
    number = _number(entry, scope)
    if not isinstance(number, float):
        return number
    if not number.is_integer() or abs(number) > 2**53:
        raise Error(f"expected a whole number, not {number}", hint="// divides and rounds down" * ("/" in entry.text()))
    return int(number)


def _boolean(entry: Entry, scope: Scope) -> bool:
    if entry.text().lower() not in _BOOLEANS:
        raise Error(f"expected true or false, not {entry.text()!r}")
    return _BOOLEANS[entry.text().lower()]


def _text(entry: Entry, scope: Scope) -> str:
    """`$name` stands for a block parameter."""
    template = Template(entry.text())
    used = [name for name in template.get_identifiers() if name in scope.arguments]
    return template.safe_substitute({name: read(Entry(name, entry.origin, entry.key), str, scope) for name in used})


def _data(entry: Entry, scope: Scope) -> Any:
    if not isinstance(entry.content, list):
        number = _number(entry, scope)
        return int(number) if isinstance(number, Expr) else number
    rows = [read(item, Data, scope) for item in entry.content]
    if len({np.shape(row) for row in rows}) > 1:
        raise Error("the rows of this list differ in length")
    return np.array(rows)


def _parameter(entry: Entry, scope: Scope) -> Any:
    if (numbers := read_operand(entry, scope)) is not None:
        return numbers
    if not entry.quoted and (entry.is_null or entry.text().lower() in _BOOLEANS):
        return not entry.is_null and _boolean(entry, scope)
    return _text(entry, scope)


def _activation(entry: Entry, scope: Scope) -> Op:
    """A name, or a mapping with `op` and the activation's fields."""
    entries = dict(entry.mapping(required=["op"])) if isinstance(entry.content, dict) else {"op": entry}
    name = read(entries.pop("op"), str, scope).lower()
    activations = catalog.activations()
    if name not in activations:
        raise Error(f"unknown activation {name!r}", hint=operator_hint(name, activations))
    return OPS[name](**read_fields(entries, catalog.op_signature(name), scope, entry))


_READERS: dict[Any, Any] = {
    Size: _size,
    int: lambda entry, scope: int(_size(entry, scope)),
    float: lambda entry, scope: float(_number(entry, scope)),
    bool: _boolean,
    str: _text,
    DType: lambda entry, scope: DType.parse(entry.text()),
    Data: _data,
    Parameter: _parameter,
    Op: _activation,
}
