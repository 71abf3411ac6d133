"""Joining, tiling and padding."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, Literal

import numpy as np

from dmlc.builder import Builder, layer
from dmlc.dims import Shape, Size, same_shape
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import (
    Ints,
    Number,
    expect,
    expect_per_axis,
    expect_same_dtype,
    fits_float32,
    per_axis,
    resized,
    scalar,
)
from dmlc.ops.indexing import sum_by_index
from dmlc.ops.slicing import narrow, split
from dmlc.ops.views import broadcast, filled, reshape, with_rank
from dmlc.tensor import DType, TensorType, normalize_axes, normalize_axis

PaddingMode = Literal["constant", "edge", "reflection", "symmetric", "wrap"]


class Join(Op):
    name = "join"
    dml = ("JOIN",)
    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        expect_same_dtype(*inputs)
        first, axis = inputs[0].shape, self.axis
        for shape in (x.shape for x in inputs):
            fits = len(shape) == len(first) and same_shape(resized(shape, axis, 1), resized(first, axis, 1))
            expect(fits, f"cannot join {list(first)} and {list(shape)} along axis {axis}")
        return TensorType(inputs[0].dtype, resized(first, axis, sum(x.shape[axis] for x in inputs)))

    def compute(self, xp: Namespace, *inputs: Array) -> Array:
        return xp.concat(inputs, axis=self.axis)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        return split(b, grads[0], axis=self.axis, sizes=tuple(x.shape[self.axis] for x in node.operands))


class Tile(Op):
    """Repeats the whole input along each axis, as NumPy's tile."""

    name = "tile"
    dml = ("TILE",)
    repeats: Shape

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value:
        x, repeats = with_rank(b, inputs[0], len(fields["repeats"])), tuple(fields["repeats"])
        if all(count == 1 for count in repeats):
            return x
        return b.apply(cls(repeats=(1,) * (x.rank - len(repeats)) + repeats), x)

    def infer(self, x: TensorType) -> TensorType:
        expect_per_axis(x.rank, repeats=self.repeats)
        expect(all(count >= 0 for count in self.repeats), "repeats cannot be negative")
        return TensorType(x.dtype, tuple(size * count for size, count in zip(x.shape, self.repeats)))

    def compute(self, xp: Namespace, x: Array) -> Array:
        return xp.tile(x, self.repeats)

    def decompose(self, b: Builder, node: Node) -> Value:
        x = node.operands[0]
        spread = reshape(b, x, shape=tuple(chain.from_iterable((1, size) for size in x.shape)))
        copies = broadcast(b, spread, shape=tuple(chain.from_iterable(zip(self.repeats, x.shape))))
        return reshape(b, copies, shape=node.output.shape)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        total = grads[0]
        for axis, (count, size) in enumerate(zip(self.repeats, node.operands[0].shape)):
            if count != 1:
                copies = reshape(b, total, shape=(*total.shape[:axis], count, size, *total.shape[axis + 1 :]))
                total = b.op("reduce", copies, function="sum", axes=(axis,), keep_dims=False)
        return [total]


class Padding(Op):
    """Extends every axis at its start and end."""

    name = "padding"
    dml = ("PADDING", "PADDING1")
    start_padding: Shape
    end_padding: Shape
    padding_mode: PaddingMode = "constant"
    padding_value: Number = 0

    def _padded_axes(self) -> list[tuple[int, Size, Size]]:
        amounts = enumerate(zip(self.start_padding, self.end_padding))
        return [(axis, start, end) for axis, (start, end) in amounts if (start, end) != (0, 0)]

    def infer(self, x: TensorType) -> TensorType:
        expect_per_axis(x.rank, start_padding=self.start_padding, end_padding=self.end_padding)
        expect(all(amount >= 0 for amount in self.start_padding + self.end_padding), "padding cannot be negative")
        has_source = self.padding_mode == "constant" or all(x.shape[axis] != 0 for axis, _, _ in self._padded_axes())
        expect(has_source, f"an empty axis has nothing for {self.padding_mode} padding to repeat")
        scalar(self.padding_value, x.dtype)
        return TensorType(x.dtype, tuple(map(sum, zip(x.shape, self.start_padding, self.end_padding))))

    def compute(self, xp: Namespace, x: Array) -> Array:
        if self.padding_mode == "constant":
            shape = tuple(map(sum, zip(x.shape, self.start_padding, self.end_padding)))
            y = xp.full(shape, self.padding_value, dtype=x.dtype, device=x.device)
            y[tuple(slice(start, start + size) for start, size in zip(self.start_padding, x.shape))] = x
            return y
        for axis, start, end in self._padded_axes():
            positions = xp.arange(-start, x.shape[axis] + end, device=x.device)
            x = xp.take(x, self._sources(xp, positions, x.shape[axis]), axis=axis)
        return x

    def _sources(self, xp: Namespace, positions: Array, size: int) -> Array:
        if self.padding_mode == "edge" or size == 1:
            return xp.clip(positions, 0, size - 1)
        if self.padding_mode == "wrap":
            return positions % size
        repeats_edge = int(self.padding_mode == "symmetric")
        period = 2 * (size - 1 + repeats_edge)
        return xp.minimum(positions % period, period - repeats_edge - positions % period)

    def _source_indices(self, b: Builder, size: Size, start: Size, end: Size) -> Value:
        return b.constant(self._sources(np, np.arange(-int(start), int(size + end)), int(size)), DType.INT32)

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        dtype = node.output.dtype
        value = scalar(self.padding_value, dtype)
        if version == "PADDING1":
            return self.struct_attributes(version, padding_value=value, padding_value_data_type=dtype)
        exact = dtype in (DType.FLOAT32, DType.FLOAT16) or fits_float32(value)
        return self.struct_attributes(version, padding_value=float(value)) if exact else None

    def least_level(self, version: str, node: Node) -> str:
        return {"symmetric": "3.0", "wrap": "6.4"}.get(self.padding_mode, "")

    def decompose(self, b: Builder, node: Node) -> Value:
        x = node.operands[0]
        for axis, start, end in self._padded_axes():
            size = x.shape[axis]
            if self.padding_mode == "constant":
                before, after = (TensorType(x.dtype, resized(x.shape, axis, n)) for n in (start, end))
                x = join(b, filled(b, self.padding_value, before), x, filled(b, self.padding_value, after), axis=axis)
            elif self.padding_mode == "wrap" and start <= size and end <= size:
                x = join(b, narrow(b, x, axis, size - start, start), x, narrow(b, x, axis, 0, end), axis=axis)
            else:
                x = b.op("gather", x, self._source_indices(b, size, start, end), axis=axis)
        return x

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        total, shape = grads[0], node.operands[0].shape
        if self.padding_mode == "constant":
            return [
                b.op(
                    "slice_window",
                    total,
                    input_window_offsets=self.start_padding,
                    input_window_sizes=shape,
                    input_window_strides=(1,) * len(shape),
                )
            ]
        for axis, start, end in self._padded_axes():
            # Only the borders need sorting back to where they came from.
            size = shape[axis]
            sources = self._source_indices(b, size, start, end)
            borders = [
                join(b, narrow(b, x, at, 0, start), narrow(b, x, at, start + size, end), axis=at)
                for x, at in ((total, axis), (sources, 0))
            ]
            total = b.op(
                "add", narrow(b, total, axis, start, size), sum_by_index(b, borders[0], borders[1], axis, size)
            )
        return [total]


@layer
def join(b: Builder, *inputs: Value, axis: int = 1) -> Value:
    """Concatenates along `axis`."""
    expect(inputs, "there is nothing to join")
    axis = normalize_axis(axis, inputs[0].rank)
    parts = [x for x in inputs if 0 not in x.shape[axis : axis + 1]] or inputs[:1]
    return parts[0] if len(parts) == 1 else b.apply(Join(axis=axis), *parts)


@layer
def pad(
    b: Builder,
    x: Value,
    *,
    start: Shape = (0,),
    end: Shape | None = None,
    axes: Ints | None = None,
    mode: PaddingMode = "constant",
    value: Number = 0,
) -> Value:
    """Pads `axes`, by default those after batch and channels. `end` defaults to `start`; a negative amount crops."""
    axes = normalize_axes(range(2 if x.rank > 2 else 0, x.rank) if axes is None else axes, x.rank)
    starts: list[Size] = [0] * x.rank
    ends = starts.copy()
    for axis, before, after in zip(
        axes, per_axis("start", start, len(axes)), per_axis("end", start if end is None else end, len(axes))
    ):
        # Asked this way, a free amount that is 0 at the defaults is not held to 0.
        starts[axis], ends[axis] = (amount if amount >= 0 else 0 for amount in (before, after))
        kept = x.shape[axis] + before - starts[axis] + after - ends[axis]
        expect(kept >= 0, f"cannot crop a size of {x.shape[axis]} to {kept}")
        x = narrow(b, x, axis, starts[axis] - before, kept)
    if all(amount == 0 for amount in starts + ends):
        return x
    return b.apply(
        Padding(start_padding=tuple(starts), end_padding=tuple(ends), padding_mode=mode, padding_value=value), x
    )
