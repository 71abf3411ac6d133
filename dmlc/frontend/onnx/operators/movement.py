"""Operators that cut, join, pad and rearrange."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

from dmlc.dims import Expr, Shape, Size, ceil_div, equal, hint
from dmlc.frontend.onnx.call import Call, converts
from dmlc.frontend.onnx.operators.shapes import along
from dmlc.graph import Value
from dmlc.ops.fields import Ints, expect
from dmlc.ops.movement import narrow
from dmlc.tensor import DType, normalize_axes, normalize_axis

# Exporters write "to the end" as the largest int32 or int64, or as 10**9. No guard is needed to stay below it.
_UNBOUNDED = 10**9
_PAD_MODES = {"constant": "constant", "edge": "edge", "reflect": "reflection", "wrap": "wrap"}
_BLOCK_ORDERS = {"DCR": "depth_column_row", "CRD": "column_row_depth"}


@converts("Concat")
def concat(c: Call, *inputs: Value, axis: int) -> Value:
    return c.op("join", *inputs, axis=axis)


@converts("Split")
def split(c: Call, x: Value, split: Shape = (), *, axis: int = 0, num_outputs: int = 0) -> tuple[Value, ...]:
    axis = normalize_axis(axis, x.rank)
    if not split:
        count = len(c.node.output)
        each = ceil_div(x.shape[axis], count)
        split = (*[each] * (count - 1), x.shape[axis] - each * (count - 1))
    return tuple(pieces(c, x, axis, split))


def pieces(c: Call, x: Value, axis: int, sizes: Shape) -> list[Value]:
    expect(equal(sum(sizes), x.shape[axis]), f"the sizes {list(sizes)} do not add up to {x.shape[axis]}")
    return [narrow(c.b, x, axis, start, size) for start, size in zip(accumulate((0, *sizes)), sizes)]


@converts("Slice", "DynamicSlice")
def slice_(c: Call, x: Value, starts: Shape, ends: Shape, axes: Ints | None = None, steps: Ints = ()) -> Value:
    offsets: list[Size] = [0] * x.rank
    sizes, strides = list(x.shape), [1] * x.rank
    chosen = normalize_axes(range(len(starts)) if axes is None else axes, x.rank)
    for axis, start, end, step in zip(chosen, starts, ends, steps or [1] * len(starts), strict=True):
        size = x.shape[axis]
        if step > 0:
            low, high = _position(start, size, 0, size), _position(end, size, 0, size)
        else:
            low, high = _position(end, size, -1, size - 1) + 1, _position(start, size, 0, size - 1) + 1
        if high < low:
            low = high = 0
        offsets[axis], sizes[axis], strides[axis] = low, high - low, max(-_UNBOUNDED, min(step, _UNBOUNDED))
    if tuple(sizes) == x.shape and set(strides) <= {1}:
        return x
    return c.op("slice_window", x, input_window_offsets=offsets, input_window_sizes=sizes, input_window_strides=strides)


def _position(index: Size, size: Size, least: Size, most: Size) -> Size:
    if isinstance(size, Expr) and abs(hint(index)) >= _UNBOUNDED:
        return most if index > 0 else least
    return min(max(index + size if index < 0 else index, least), most)


@converts("Crop")
def crop(c: Call, x: Value, *, border: Ints, scale: Ints = ()) -> Value:
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return slice_(c, x, (top, left), (top + height, left + width), (2, 3))


@converts("Pad")
def pad(c: Call, x: Value, pads: Shape, value: Any = 0, axes: Ints | None = None, *, mode: str = "constant") -> Value:
    chosen = normalize_axes(range(x.rank) if axes is None else axes, x.rank)
    expect(len(pads) == 2 * len(chosen), f"it has {len(pads)} pads for {len(chosen)} axes")
    before: list[Size] = [0] * x.rank
    after = before.copy()
    for axis, start, end in zip(chosen, pads, pads[len(chosen) :]):
        # A negative pad crops.
        before[axis], after[axis] = (amount if amount >= 0 else 0 for amount in (start, end))
        x = narrow(c.b, x, axis, before[axis] - start, x.shape[axis] + start - before[axis] + end - after[axis])
    if all(amount == 0 for amount in before + after):
        return x
    amounts = {"start_padding": before, "end_padding": after}
    if mode != "constant":
        return c.op("padding", x, **amounts, padding_mode=_PAD_MODES[mode])
    number = value if not isinstance(value, Value) else 0 if 0 in value.shape else c.scalar(value)
    if number is not None:
        return c.op("padding", x, **amounts, padding_value=number + 0)
    inside = c.op("padding", c.op("broadcast", c.b.constant(1, DType.UINT8), shape=x.shape), **amounts)
    return c.op("where", inside, c.op("padding", x, **amounts), c.reshape(value))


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
    shape = [1 if axis == time_axis else size for axis, size in enumerate(x.shape)]
    per_line = c.op("broadcast", along(c, c.cast(lengths, DType.UINT32), batch_axis, x.rank), shape=shape)
    return c.op("reverse_subsequences", x, per_line, axis=time_axis)
