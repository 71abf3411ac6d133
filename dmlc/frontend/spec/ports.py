"""A spec's inputs and outputs, and the state that joins them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from dmlc.builder import Builder, Initial
from dmlc.dims import Shape
from dmlc.dml.program import Port, State, find_port
from dmlc.errors import Error, located
from dmlc.frontend.spec.document import Entry
from dmlc.frontend.spec.values import Scope, read
from dmlc.graph import Value
from dmlc.ops.fields import Parameter
from dmlc.pixels import Image
from dmlc.tensor import DType

_SHARED_KEYS = ("dtype", "layout", "range", "image", "mean", "std")
INPUT_KEYS = ("shape", *_SHARED_KEYS)
OUTPUT_KEYS = ("from", *_SHARED_KEYS)
STATE_KEYS = ("from", "initial")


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


def read_state(
    entries: Mapping[str, Entry], inputs: Sequence[Port], outputs: Sequence[Port], b: Builder
) -> tuple[State, ...]:
    """`entries` maps an input to the output that feeds it, or to its fields."""
    pairs: dict[str, State] = {}
    for name, entry in entries.items():
        fields = entry.mapping(STATE_KEYS, ["from"]) if isinstance(entry.content, dict) else {"from": entry}
        with b.at(name, entry.key):
            pair = State(name, fields["from"].text())
            pair.check(inputs, outputs)
            if pair.output in pairs:
                raise Error(f"the output {pair.output!r} already feeds {pairs[pair.output].input!r}")
            if "initial" in fields:
                pair = replace(pair, initial=_initial(fields["initial"], find_port(inputs, name, "input"), b))
        pairs[pair.output] = pair
    return tuple(pairs.values())


def _initial(entry: Entry, port: Port, b: Builder) -> np.ndarray | None:
    """One number for all elements, which suits any size; or all of them, inline or by a weight's name."""
    given = read(entry, Parameter)
    if type(given) in (int, float):
        return np.array(given)
    return b.parameter(given, "initial", port.dtype, port.shape, Initial()).data


def _with_fields(port: Port, fields: Mapping[str, Entry], scope: Scope) -> Port:
    if dtype := fields.get("dtype"):
        port = replace(port, dtype=read(dtype, DType), boolean=dtype.text().lower() == "bool")
    if layout := fields.get("layout"):
        port = replace(port, target_layout=read(layout, Literal["packed", "nchw", "target"]) == "target")
    if limits := fields.get("range"):
        port = replace(port, value_range=read(limits, tuple[float, float], scope))
    statistics = {key: read(fields[key], tuple[float, ...], scope) for key in ("mean", "std") if key in fields}
    if statistics and not {"image", "range"} <= fields.keys():
        raise Error("`mean` and `std` need `image`, and the `range` that they apply to", port.origin)
    if mark := fields.get("image"):
        with located(mark.origin):
            return port.marked(Image(mark.text().lower(), port.value_range or Image.range, **statistics))
    return port
