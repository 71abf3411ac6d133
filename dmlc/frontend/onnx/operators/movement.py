"""Operators that cut, join, pad and rearrange."""

from typing import Any

from dmlc.dims import Shape, ceil_div
from dmlc.frontend.onnx.call import Call, converts
from dmlc.frontend.onnx.operators.shapes import along
from dmlc.graph import Value
from dmlc.ops.fields import Ints, expect
from dmlc.tensor import DType, normalize_axes

_PAD_MODES = {"constant": "constant", "edge": "edge", "reflect": "reflection", "wrap": "wrap"}
_BLOCK_ORDERS = {"DCR": "depth_column_row", "CRD": "column_row_depth"}


@converts("Concat")
def concat(c: Call, *inputs: Value, axis: int) -> Value:
    return c.op("join", *inputs, axis=axis)


@converts("Split")
def split(c: Call, x: Value, split: Shape = (), *, axis: int = 0, num_outputs: int = 0) -> tuple[Value, ...]:
    if not split:
        count = len(c.node.output)
        each = ceil_div(x.shape[axis], count)
        split = (*[each] * (count - 1), x.shape[axis] - each * (count - 1))
    return c.b.ops("split", x, axis=axis, sizes=split)


@converts("Slice", "DynamicSlice")
def slice_(c: Call, x: Value, starts: Shape, ends: Shape, axes: Ints | None = None, steps: Ints = (1,)) -> Value:
    return c.op("slice", x, starts=starts, ends=ends, axes=axes, steps=steps)


@converts("Crop")
def crop(c: Call, x: Value, *, border: Ints, scale: Ints = ()) -> Value:
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return slice_(c, x, (top, left), (top + height, left + width), (2, 3))


@converts("Pad")
def pad(c: Call, x: Value, pads: Shape, value: Any = 0, axes: Ints | None = None, *, mode: str = "constant") -> Value:
    chosen = normalize_axes(range(x.rank) if axes is None else axes, x.rank)
    expect(len(pads) == 2 * len(chosen), f"it has {len(pads)} pads for {len(chosen)} axes")
    amounts = {"start": pads[: len(chosen)], "end": pads[len(chosen) :], "axes": chosen}
    if mode != "constant":
        return c.op("pad", x, **amounts, mode=_PAD_MODES[mode])
    if any(amount < 0 for amount in pads) and any(amount > 0 for amount in pads):
        # The crop may reach into what the other end adds.
        grown = pad(c, x, tuple(max(amount, 0) for amount in pads), value, axes)
        return pad(c, grown, tuple(min(amount, 0) for amount in pads), 0, axes)
    number = value if not isinstance(value, Value) else 0 if 0 in value.shape else c.scalar(value)
    if number is not None:
        return c.op("pad", x, **amounts, value=number + 0)
    inside = c.op("pad", c.op("broadcast", c.b.constant(1, DType.UINT8), shape=x.shape), **amounts)
    return c.op("where", inside, c.op("pad", x, **amounts), c.reshape(value))


@converts("Tile")
def tile(c: Call, x: Value, repeats: Shape) -> Value:
    expect(len(repeats) == x.rank, f"it has {len(repeats)} repeats for {x.rank} axes")
    # Repeating an axis of size 1 is a broadcast, which costs nothing.
    rest = [1 if size == 1 else times for size, times in zip(x.shape, repeats)]
    x = c.op("broadcast", x, shape=[times if size == 1 else size for size, times in zip(x.shape, repeats)])
    return x if all(times == 1 for times in rest) else c.op("tile", x, repeats=rest)


@converts("DepthToSpace", "SpaceToDepth")
def blocks(c: Call, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    name = "depth_to_space" if c.node.op_type == "DepthToSpace" else "space_to_depth"
    return c.op(name, x, block_size=blocksize, order=_BLOCK_ORDERS[mode])


@converts("ReverseSequence")
def reverse_sequence(c: Call, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    return c.op("reverse_subsequences", x, along(c, lengths, batch_axis, x.rank), axis=time_axis)
