"""Gather and scatter.

DirectML wants one rank for the input, the indices and the output. The layers take NumPy's ranks and pad them.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from dmlc.builder import Builder, Initial, layer
from dmlc.dims import Shape, Size, product, same_shape
from dmlc.dml.desc import OperatorDesc
from dmlc.errors import Error
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import (
    AlongAxis,
    Parameter,
    expect,
    expect_integers,
    expect_positive,
    expect_same_dtype,
    expect_same_shape,
    last_axes,
    resized,
)
from dmlc.ops.slicing import narrow
from dmlc.ops.terms import Terms
from dmlc.ops.views import filled, reshape, unsqueeze, with_rank
from dmlc.tensor import DType, TensorType, normalize_axis

_BAD_INDEX = "An index out of range gives wrong values on DirectML; `cpu` refuses it at run time."
_BAD_SCATTER = f"{_BAD_INDEX} The same goes for two updates that differ and share an index."


def positions(xp: Namespace, indices: Array, size: int) -> Array:
    """Indices counted from the start. On a GPU they are clamped, since a check would wait for the device."""
    if isinstance(indices, np.ndarray | np.generic) and indices.size:
        for index in (int(indices.min()), int(indices.max())):
            if not -size <= index < size:
                raise Error(f"the index {index} is out of range for a size of {size}")
    indices = xp.astype(indices, xp.int64, copy=False)
    return xp.clip(xp.where(indices < 0, indices + size, indices), 0, size - 1)


def counting(xp: Namespace, like: Array, axis: int, size: Size) -> Array:
    """0 to `size` along `axis`, to broadcast against `like`."""
    return xp.reshape(xp.arange(size, device=like.device), resized((1,) * like.ndim, axis, -1))


def _to_rank(shape: Shape, rank: int) -> Shape:
    extra = max(len(shape) - rank, 0)
    expect(all(size == 1 for size in shape[:extra]), f"{list(shape)} does not fit rank {rank}")
    return (1,) * (rank - len(shape)) + shape[extra:]


def _scattered(xp: Namespace, x: Array, where: tuple[Array, ...], updates: Array) -> Array:
    y = xp.asarray(x, copy=True)
    y[where] = updates
    if isinstance(y, np.ndarray) and not np.array_equal(y[where], updates, equal_nan=True):
        raise Error("two updates share an index, and DirectML does not say which one wins")
    return y


class Gather(Op):
    name = "gather"
    dml = ("GATHER",)
    undefined = _BAD_INDEX
    axis: int
    index_dimensions: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        expect_integers("indices", indices)
        shape = x.shape[: self.axis] + last_axes(indices.shape, self.index_dimensions) + x.shape[self.axis + 1 :]
        return TensorType(x.dtype, _to_rank(shape, x.rank))

    def compute(self, xp: Namespace, x: Array, indices: Array) -> Array:
        taken = xp.take(x, positions(xp, xp.reshape(indices, (-1,)), x.shape[self.axis]), axis=self.axis)
        shape = (*x.shape[: self.axis], *last_axes(indices.shape, self.index_dimensions), *x.shape[self.axis + 1 :])
        return xp.reshape(taken, _to_rank(shape, x.ndim))

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        x, indices = node.operands
        flat = reshape(b, indices, shape=(-1,))
        rows = reshape(b, grads[0], shape=resized(x.shape, self.axis, flat.shape[0]))
        return [sum_by_index(b, rows, flat, self.axis, x.shape[self.axis]), None]


class _Elements(AlongAxis):
    axis: int = 0

    def _check(self, x: TensorType, indices: TensorType) -> None:
        expect_integers("indices", indices)
        fits = x.rank == indices.rank and same_shape(*(resized(t.shape, self.axis, 1) for t in (x, indices)))
        expect(fits, f"indices {list(indices.shape)} must match {list(x.shape)} on every axis but {self.axis}")

    def _coordinates(self, xp: Namespace, x: Array, indices: Array) -> tuple[Array, ...]:
        return tuple(
            positions(xp, indices, size) if axis == self.axis else counting(xp, x, axis, size)
            for axis, size in enumerate(x.shape)
        )


class GatherElements(_Elements):
    """One element for each index, along `axis`: PyTorch's gather."""

    name = "gather_elements"
    dml = ("GATHER_ELEMENTS",)
    undefined = _BAD_INDEX

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        x, indices = inputs
        along = normalize_axis(fields.get("axis", 0), x.rank)
        for axis, (size, wanted) in enumerate(zip(x.shape, indices.shape)):
            if axis != along and wanted < size:
                x = narrow(b, x, axis, 0, wanted)
        return b.apply(cls(axis=along), x, indices)

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        self._check(x, indices)
        return TensorType(x.dtype, indices.shape)

    def compute(self, xp: Namespace, x: Array, indices: Array) -> Array:
        return x[self._coordinates(xp, x, indices)]

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        x, indices = node.operands
        chosen = one_hot(b, indices, depth=x.shape[self.axis], axis=self.axis, dtype=x.dtype)
        spread = b.op("mul", chosen, unsqueeze(b, grads[0], axes=(self.axis,)))
        return [b.op("reduce", spread, function="sum", axes=(self.axis + 1,), keep_dims=False), None]


class Scatter(_Elements):
    """The input with one element replaced for each index, along `axis`: PyTorch's scatter."""

    name = "scatter"
    dml = ("SCATTER",)
    undefined = _BAD_SCATTER

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        self._check(x, indices)
        expect_same_dtype(x, updates)
        expect_same_shape(indices, updates)
        return x

    def compute(self, xp: Namespace, x: Array, indices: Array, updates: Array) -> Array:
        return _scattered(xp, x, self._coordinates(xp, x, indices), updates)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        _, indices, updates = node.operands
        kept = b.apply(self, grads[0], indices, filled(b, 0, updates.type))
        return [kept, None, b.apply(GatherElements(axis=self.axis), grads[0], indices)]


class _Tuples(Op):
    """The last axis of the indices holds coordinates. The counts say how many trailing axes are not padding."""

    input_dimension_count: int
    indices_dimension_count: int

    def _selected(self, shape: Shape, index_shape: Shape, batch: int) -> Shape:
        shape, index_shape = (
            last_axes(shape, self.input_dimension_count),
            last_axes(index_shape, self.indices_dimension_count),
        )
        return _selected_shape(shape, index_shape, batch)

    def _locate(self, xp: Namespace, x: Array, indices: Array, batch: int) -> tuple[Array, tuple[Array, ...]]:
        x = xp.reshape(x, last_axes(x.shape, self.input_dimension_count))
        indices = xp.reshape(indices, last_axes(indices.shape, self.indices_dimension_count))
        columns = [indices[..., i : i + 1] for i in range(indices.shape[-1])]
        batches = [counting(xp, indices, axis, x.shape[axis]) for axis in range(batch)]
        return x, (*batches, *(positions(xp, column, size) for column, size in zip(columns, x.shape[batch:])))


def _selected_shape(shape: Shape, index_shape: Shape, batch: int) -> Shape:
    expect(0 <= batch < min(len(shape), len(index_shape)), "the input and the indices need an axis after the batch")
    expect(same_shape(shape[:batch], index_shape[:batch]), "the input and the indices differ in their batch axes")
    length = int(index_shape[-1])
    expect(1 <= length <= len(shape) - batch, f"indices of {length} coordinates do not fit {list(shape)}")
    return index_shape[:-1] + shape[batch + length :]


class GatherNd(_Tuples):
    name = "gather_nd"
    dml = ("GATHER_ND", "GATHER_ND1")
    undefined = _BAD_INDEX
    batch_dimension_count: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        expect_integers("indices", indices)
        return TensorType(x.dtype, _to_rank(self._selected(x.shape, indices.shape, self.batch_dimension_count), x.rank))

    def compute(self, xp: Namespace, x: Array, indices: Array) -> Array:
        source, where = self._locate(xp, x, indices, self.batch_dimension_count)
        return xp.reshape(
            source[where], _to_rank(self._selected(x.shape, indices.shape, self.batch_dimension_count), x.ndim)
        )

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        f, (x, indices), batch = Terms(b), node.operands, self.batch_dimension_count
        shape, length = last_axes(x.shape, self.input_dimension_count), int(indices.shape[-1])
        tuples = reshape(b, b.op("cast", indices, dtype=DType.INT32), shape=(product(shape[:batch]), -1, length))
        # Each tuple becomes the number of a row, with the batch and the indexed axes flattened.
        rows = f.fill_value_sequence(output_shape=(tuples.shape[0], 1, 1), output_dtype=DType.INT32)
        for axis, size in enumerate(map(int, shape[batch : batch + length])):
            rows = rows * size + f.modulus_floor(narrow(b, tuples, 2, axis, 1), size)
        flat = reshape(b, rows.value, shape=(-1,))
        parts = reshape(b, grads[0], shape=(flat.shape[0], -1))
        return [reshape(b, sum_by_index(b, parts, flat, 0, product(shape[: batch + length])), shape=x.shape), None]


class ScatterNd(_Tuples):
    name = "scatter_nd"
    dml = ("SCATTER_ND",)
    undefined = _BAD_SCATTER

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        expect_integers("indices", indices)
        expect_same_dtype(x, updates)
        expect_same_shape(updates, TensorType(x.dtype, _to_rank(self._selected(x.shape, indices.shape, 0), x.rank)))
        return x

    def compute(self, xp: Namespace, x: Array, indices: Array, updates: Array) -> Array:
        target, where = self._locate(xp, x, indices, 0)
        updates = xp.reshape(updates, (*where[0].shape, *target.shape[len(where) :]))
        return xp.reshape(_scattered(xp, target, where, updates), x.shape)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        _, indices, updates = node.operands
        kept = b.apply(self, grads[0], indices, filled(b, 0, updates.type))
        return [kept, None, b.apply(GatherNd(**vars(self)), grads[0], indices)]


class OneHot(Op):
    name = "one_hot"
    dml = ("ONE_HOT",)
    axis: int
    depth: Size

    def infer(self, indices: TensorType, values: TensorType) -> TensorType:
        expect_integers("indices", indices)
        expect_positive(depth=self.depth)
        expect(product(values.shape) == 2, "values must be [off, on]")
        return TensorType(values.dtype, resized(indices.shape, self.axis, self.depth))

    def compute(self, xp: Namespace, indices: Array, values: Array) -> Array:
        places, values = counting(xp, indices, self.axis, self.depth), xp.reshape(values, (-1,))
        return xp.where((indices == places) | (indices == places - self.depth), values[1], values[0])

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        return {"Axis": self.axis}

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        assert desc.outputs[0]
        return super().from_desc(desc, depth=desc.outputs[0].sizes[desc.attributes["Axis"]])


def _as_indices(b: Builder, indices: Value) -> Value:
    """DirectML has no indices narrower than 32 bits."""
    return (
        b.op("cast", indices, dtype=DType.INT32) if not indices.dtype.is_float and indices.dtype.bits < 32 else indices
    )


@layer
def gather(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    """NumPy's take: the axes of the indices replace `axis`. A negative index counts from the end."""
    axis = normalize_axis(axis, x.rank)
    flat = reshape(b, _as_indices(b, indices), shape=(1,) * (x.rank - 1) + (product(indices.shape),))
    taken = b.apply(Gather(axis=axis, index_dimensions=1), x, flat)
    return reshape(b, taken, shape=x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


@layer
def gather_nd(b: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    """ONNX's GatherND: the last axis of the indices holds coordinates, which follow `batch_dims` shared axes."""
    shape = _selected_shape(x.shape, indices.shape, batch_dims)
    rank = max(x.rank, indices.rank, len(shape))
    op = GatherNd(input_dimension_count=x.rank, indices_dimension_count=indices.rank, batch_dimension_count=batch_dims)
    return reshape(b, b.apply(op, with_rank(b, x, rank), with_rank(b, _as_indices(b, indices), rank)), shape=shape)


@layer
def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value) -> Value:
    """ONNX's ScatterND: x with the parts that `gather_nd` would take replaced by the updates."""
    rank = max(x.rank, indices.rank, updates.rank)
    op = ScatterNd(input_dimension_count=x.rank, indices_dimension_count=indices.rank)
    return reshape(
        b, b.apply(op, *(with_rank(b, v, rank) for v in (x, _as_indices(b, indices), updates))), shape=x.shape
    )


@layer
def one_hot(
    b: Builder,
    indices: Value,
    values: Value | None = None,
    *,
    depth: Size,
    axis: int = -1,
    dtype: DType = DType.FLOAT32,
) -> Value:
    """Adds an axis of `depth` that is on at each index. `values` is [off, on], by default [0, 1] in `dtype`.

    A negative index counts from the end, and one out of range leaves everything off.
    """
    axis = normalize_axis(axis, indices.rank + 1)
    values = with_rank(b, reshape(b, values or b.constant([0, 1], dtype), shape=(-1,)), indices.rank + 1)
    return b.apply(OneHot(axis=axis, depth=depth), unsqueeze(b, _as_indices(b, indices), axes=(axis,)), values)


@layer
def embedding(
    b: Builder, indices: Value, *, count: int, features: int, weight: Parameter = True, dtype: DType = DType.FLOAT32
) -> Value:
    """PyTorch's Embedding: a row of `weight`, which is [count, features], for each index."""
    expect_positive(count=count, features=features)
    return gather(b, b.parameter(weight, "weight", dtype, (count, features), Initial(spread=3**0.5)), indices)


def sum_by_index(b: Builder, x: Value, indices: Value, axis: int, size: Size) -> Value:
    """Adds slice i along `axis` to slice `indices[i]` of `size` zeros: a product, as DirectML's scatter cannot add."""
    order = (*range(axis), *range(axis + 1, x.rank), axis)
    chosen = one_hot(b, indices, depth=size, dtype=x.dtype)
    total = b.op("matmul", b.op("transpose", x, axes=order), chosen)
    return b.op("transpose", total, axes=tuple(map(order.index, range(x.rank))))
