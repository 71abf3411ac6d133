"""A spec's inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from dmlc.dims import Shape
from dmlc.dml.program import Port
from dmlc.frontend.spec.document import Entry
from dmlc.frontend.spec.values import Scope, read
from dmlc.graph import Value
from dmlc.tensor import DType

INPUT_KEYS = ("shape", "dtype", "layout", "range")
OUTPUT_KEYS = ("from", "dtype", "layout")


def read_input(name: str, entry: Entry, scope: Scope) -> Port:
    fields = {"shape": entry} if isinstance(entry.content, list) else entry.mapping(INPUT_KEYS, ["shape"])
    shape = read(fields["shape"], Shape, scope)
    if any(size < 0 for size in shape):
        raise fields["shape"].error("a size cannot be negative", "name a free dimension under `dims` instead")
    return _with_fields(Port(name, DType.FLOAT32, shape, origin=entry.key), fields, scope)


def read_output(name: str, value: Value, outputs: Entry | None, scope: Scope) -> Port:
    """`outputs` is a list of names, or a mapping from each name to its value's name or to its fields."""
    entry = outputs.content[name] if outputs and isinstance(outputs.content, dict) else None
    fields = entry.mapping(OUTPUT_KEYS) if entry and isinstance(entry.content, dict) else {}
    origin = entry.key if entry else outputs.origin if outputs else None
    return _with_fields(Port(name, value.dtype, value.shape, origin=origin), fields, scope)


def _with_fields(port: Port, fields: Mapping[str, Entry], scope: Scope) -> Port:
    if dtype := fields.get("dtype"):
        port = replace(port, dtype=read(dtype, DType), boolean=dtype.text().lower() == "bool")
    if layout := fields.get("layout"):
        port = replace(port, target_layout=read(layout, Literal["packed", "nchw", "target"]) == "target")
    if limits := fields.get("range"):
        port = replace(port, value_range=read(limits, tuple[float, float], scope))
    return port
