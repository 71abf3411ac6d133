"""Slicing, joining and padding."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np

from dmlc.builder import Builder, layer
from dmlc.dims import Shape, Size, ceil_div, hint, same_shape
from dmlc.dml.desc import OperatorDesc
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import Ints, Number, expect, expect_same_dtype
from dmlc.tensor import TensorType, normalize_axis


class Slice(Op):
    """Steps through a window of the input. A negative stride starts at the window's end."""

    name = "slice_window"
    dml = ("SLICE", "SLICE1")
    input_window_offsets: Shape
    input_window_sizes: Shape
    input_window_strides: Ints

    def _windows(self) -> list[tuple[Size, Size, int]]:
        return list(zip(self.input_window_offsets, self.input_window_sizes, self.input_window_strides))

    def infer(self, x: TensorType) -> TensorType:
        expect(all(len(values) == x.rank for values in vars(self).values()), f"each list needs {x.rank} values")
        for (offset, size, stride), limit in zip(self._windows(), x.shape):
            expect(stride, "a slice's stride cannot be 0")
            inside = offset >= 0 and size >= 0 and offset + size <= limit
            expect(inside, f"a window of {size} at {offset} does not fit a size of {limit}")
        return TensorType(x.dtype, tuple(ceil_div(size, abs(stride)) for _, size, stride in self._windows()))

    def compute(self, xp: Namespace, x: Array) -> Array:
        x = x[tuple(slice(offset, offset + size) for offset, size, _ in self._windows())]
        if backward := tuple(axis for axis, stride in enumerate(self.input_window_strides) if stride < 0):
            x = xp.flip(x, axis=backward)
        return x[tuple(slice(None, None, abs(stride)) for stride in self.input_window_strides)]

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        if version == "SLICE1":
            return self.struct_attributes(version)
        old = {"Offsets": self.input_window_offsets, "Sizes": node.output.shape, "Strides": self.input_window_strides}
        return old if min(self.input_window_strides) > 0 else None

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        if desc.type == "SLICE1":
            return super().from_desc(desc)
        offsets, sizes, strides = (desc.attributes[name] for name in ("Offsets", "Sizes", "Strides"))
        extents = tuple((size - 1) * stride + 1 for size, stride in zip(sizes, strides))
        return cls(input_window_offsets=offsets, input_window_sizes=extents, input_window_strides=strides)


class Join(Op):
    name = "join"
    dml = ("JOIN",)
    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        expect_same_dtype(*inputs)
        first, axis = inputs[0].shape, self.axis
        for shape in (x.shape for x in inputs):
            fits = len(shape) == len(first) and same_shape(
                shape[:axis] + shape[axis + 1 :], first[:axis] + first[axis + 1 :]
            )
            expect(fits, f"cannot join {list(first)} and {list(shape)} along axis {axis}")
        return TensorType(inputs[0].dtype, (*first[:axis], sum(x.shape[axis] for x in inputs), *first[axis + 1 :]))

    def compute(self, xp: Namespace, *inputs: Array) -> Array:
        return xp.concat(inputs, axis=self.axis)


class Padding(Op):
    """Extends every axis at its start and end."""

    name = "padding"
    dml = ("PADDING", "PADDING1")
    numpy_only = True
    start_padding: Shape
    end_padding: Shape
    padding_mode: Literal["constant", "edge", "reflection", "symmetric", "wrap"] = "constant"
    padding_value: Number = 0

    def infer(self, x: TensorType) -> TensorType:
        expect(len(self.start_padding) == len(self.end_padding) == x.rank, f"each list needs {x.rank} values")
        expect(all(amount >= 0 for amount in self.start_padding + self.end_padding), "padding cannot be negative")
        return TensorType(x.dtype, tuple(map(sum, zip(x.shape, self.start_padding, self.end_padding))))

    def compute(self, xp: Namespace, x: Array) -> Array:
        amounts = [(hint(start), hint(end)) for start, end in zip(self.start_padding, self.end_padding)]
        if self.padding_mode == "constant":
            return np.pad(x, amounts, constant_values=self.padding_value)
        return np.pad(x, amounts, "reflect" if self.padding_mode == "reflection" else self.padding_mode)

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        return self.struct_attributes(version, padding_value_data_type=node.output.dtype)


@layer
def join(b: Builder, *inputs: Value, axis: int = 1) -> Value:
    """Concatenates along `axis`."""
    axis = normalize_axis(axis, inputs[0].rank)
    parts = [x for x in inputs if 0 not in x.shape[axis : axis + 1]] or inputs[:1]
    return parts[0] if len(parts) == 1 else b.apply(Join(axis=axis), *parts)


def narrow(b: Builder, x: Value, axis: int, start: Size, size: Size) -> Value:
    """`size` elements along `axis`, from `start` on."""
    if start == 0 and size == x.shape[axis]:
        return x
    offsets: list[Size] = [0] * x.rank
    sizes = list(x.shape)
    offsets[axis], sizes[axis] = start, size
    window = Slice(
        input_window_offsets=tuple(offsets), input_window_sizes=tuple(sizes), input_window_strides=(1,) * x.rank
    )
    return b.apply(window, x)
