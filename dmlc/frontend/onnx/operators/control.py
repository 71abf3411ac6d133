"""Control flow, sequences and optionals. All of it is resolved at import: branches chosen, loops unrolled."""

from itertools import repeat
from typing import Any

import numpy as np

from dmlc.dims import ceil_div, same_shape
from dmlc.errors import Unsupported
from dmlc.frontend.onnx.call import Call, Item, converts, supported
from dmlc.frontend.onnx.protos import Message
from dmlc.graph import Value
from dmlc.ops.fields import Ints, expect
from dmlc.tensor import normalize_axis

MAX_ITERATIONS = 4096


@converts("If")
def if_(c: Call, condition: Value, *, then_branch: Message, else_branch: Message) -> tuple[Item, ...]:
    if c.b.is_known(condition):
        return tuple(c.scope.run_subgraph(then_branch if c.require("condition", condition).item() else else_branch))
    # DirectML cannot branch, but it can compute both sides and select.
    results = []
    for a, b in zip(c.scope.run_subgraph(then_branch, label="/then"), c.scope.run_subgraph(else_branch, label="/else")):
        if not (isinstance(a, Value) and isinstance(b, Value) and a.dtype is b.dtype and same_shape(a.shape, b.shape)):
            raise Unsupported("its condition depends on the values of an input, and its branches differ in shape")
        results.append(c.op("where", c.reshape(condition), a, b))
        if a in c.b.booleans:
            c.b.booleans.add(results[-1])
    return tuple(results)


@converts("Loop")
def loop(c: Call, count: int | None = None, going: Any = None, *state: Item, body: Message) -> tuple[Item, ...]:
    checks_condition = going is not None
    steps: list[list[Item]] = []
    going = going or c.scope.importer.constant(np.array(True))
    while (count is None or len(steps) < count) and (not checks_condition or c.require("condition", going).item()):
        supported(len(steps) < MAX_ITERATIONS, f"unrolling more than {MAX_ITERATIONS} iterations")
        going, *results = c.scope.run_subgraph(body, [c.b.sizes(len(steps)), going, *state], f".{len(steps)}")
        steps.append(results[len(state) :])
        state = tuple(results[: len(state)])
    return *state, *(_stack(c, parts, 0) for parts in zip(*steps))


@converts("Scan")
def scan(
    c: Call,
    *inputs: Any,
    body: Message,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> tuple[Item, ...]:
    supported(c.opset > 8, "its first version, with a batch axis,")
    state, scanned, zeros = list(inputs[:-num_scan_inputs]), inputs[-num_scan_inputs:], repeat(0)
    slices = [
        _unstack(c, x, axis)[:: -1 if backward else 1]
        for x, axis, backward in zip(scanned, scan_input_axes or zeros, scan_input_directions or zeros)
    ]
    steps = []
    for index, parts in enumerate(zip(*slices, strict=True)):
        results = c.scope.run_subgraph(body, [*state, *parts], f".{index}")
        steps.append(results[len(state) :])
        state = results[: len(state)]
    outputs = zip(zip(*steps), scan_output_axes or zeros, scan_output_directions or zeros)
    return *state, *(_stack(c, parts[:: -1 if backward else 1], axis) for parts, axis, backward in outputs)


def _stack(c: Call, parts: Any, axis: int) -> Value:
    stacked = c.op("join", *(c.op("unsqueeze", x, axes=(axis,)) for x in parts), axis=axis)
    if parts[0] in c.b.booleans:
        c.b.booleans.add(stacked)
    return stacked


def _unstack(c: Call, x: Value, axis: int, keep: bool = False) -> list[Value]:
    axis = normalize_axis(axis, x.rank)
    supported(x.shape[axis] <= MAX_ITERATIONS, f"unrolling more than {MAX_ITERATIONS} steps")
    parts = list(c.b.ops("split", x, axis=axis, count=int(x.shape[axis])))
    return parts if keep else [c.op("squeeze", part, axes=(axis,)) for part in parts]


@converts("SplitToSequence")
def split_to_sequence(c: Call, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Item:
    if split is None:
        return _unstack(c, x, axis, bool(keepdims))
    sizes, total = c.require("split", split).tolist(), x.shape[axis]
    if not split.rank:
        whole = int(ceil_div(total, sizes)) - 1
        sizes = [*[sizes] * whole, total - sizes * whole]
    return list(c.b.ops("split", x, axis=axis, sizes=sizes))


@converts("ConcatFromSequence")
def concat_from_sequence(c: Call, parts: list[Value], *, axis: int, new_axis: int = 0) -> Value:
    return _stack(c, parts, axis) if new_axis else c.op("join", *parts, axis=axis)


@converts("SequenceConstruct", "SequenceEmpty")
def sequence(c: Call, *parts: Value, dtype: int = 0) -> Item:
    return list(parts)


@converts("SequenceAt")
def sequence_at(c: Call, parts: list[Value], position: int) -> Value:
    return parts[position]


@converts("SequenceLength")
def sequence_length(c: Call, parts: list[Value]) -> Value:
    return c.b.sizes(len(parts))


@converts("SequenceInsert")
def sequence_insert(c: Call, parts: list[Value], x: Value, position: int | None = None) -> Item:
    at = len(parts) if position is None else position
    return [*parts[:at], x, *parts[at:]]


@converts("SequenceErase")
def sequence_erase(c: Call, parts: list[Value], position: int = -1) -> Item:
    remaining = list(parts)
    del remaining[position]
    return remaining


@converts("Optional", "OptionalGetElement")
def optional(c: Call, item: Item = None, *, type: Any = None) -> Item:
    expect(item is not None or c.node.op_type == "Optional", "the optional is empty")
    return item


@converts("OptionalHasElement")
def has_element(c: Call, item: Item = None) -> Value:
    return c.b.constant(item is not None)
