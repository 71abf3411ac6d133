"""Gather and scatter."""

from math import prod

import numpy as np

from dmlc.dims import Size, hints, product
from dmlc.frontend.onnx.call import Call, converts, supported
from dmlc.frontend.onnx.operators.shapes import along, arange
from dmlc.graph import Value
from dmlc.ops.fields import expect, resized
from dmlc.ops.slicing import narrow
from dmlc.tensor import DType, normalize_axis, packed_strides

_FUNCTIONS = {"add": "sum", "mean": "sum", "mul": "multiply", "max": "max", "min": "min"}
_MAX_COMPARISONS = 2**28


@converts("Gather")
def gather(c: Call, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = normalize_axis(axis, x.rank)
    if indices.data is None or indices.data.size != 1:
        return c.op("gather", x, indices, axis=axis)
    # One known index is a slice, which needs no index tensor and takes every dtype.
    index = indices.data.item()
    expect(-x.shape[axis] <= index < x.shape[axis], f"the index {index} is out of range for a size of {x.shape[axis]}")
    part = c.op("slice", x, starts=(index,), ends=None if index == -1 else (index + 1,), axes=(axis,))
    return c.reshape(part, *x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


@converts("ai.onnx.ml.ArrayFeatureExtractor")
def extract_features(c: Call, x: Value, indices: Value) -> Value:
    return c.op("gather", x if x.rank > 1 else c.reshape(x, 1, -1), c.reshape(indices, -1), axis=-1)


@converts("GatherElements")
def gather_elements(c: Call, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return c.op("gather_elements", x, indices, axis=axis)


@converts("GatherND")
def gather_nd(c: Call, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return c.op("gather_nd", x, indices, batch_dims=batch_dims)


@converts("OneHot")
def one_hot(c: Call, indices: Value, depth: Size, values: Value, *, axis: int = -1) -> Value:
    indices = c.cast(indices, DType.INT32) if indices.dtype.is_float else indices
    return c.op("one_hot", indices, values, depth=int(depth) if isinstance(depth, float) else depth, axis=axis)


@converts("Scatter", "ScatterElements")
def scatter_elements(
    c: Call, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis = normalize_axis(axis, x.rank)
    # DirectML needs indices for the whole of the other axes, so what lies beyond them is set aside.
    for other, (size, covered) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if other != axis and covered < size:
            part = scatter_elements(
                c, narrow(c.b, x, other, 0, covered), indices, updates, axis=axis, reduction=reduction
            )
            return c.op("join", part, narrow(c.b, x, other, covered, size - covered), axis=other)
    if reduction == "none":
        return c.op("scatter", x, indices, updates, axis=axis)
    return _scatter_reducing(c, x, _from_start(c, indices, c.b.sizes(x.shape[axis])), updates, axis, reduction)


@converts("ScatterND")
def scatter_nd(c: Call, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    if reduction == "none":
        return c.op("scatter_nd", x, indices, updates)
    indexed, width = x.shape[: int(indices.shape[-1])], product(x.shape[int(indices.shape[-1]) :])
    steps = c.op("mul", _from_start(c, indices, c.b.sizes(indexed)), c.b.sizes(packed_strides(indexed), DType.INT32))
    rows = c.reshape(c.op("reduce", steps, function="sum", axes=(-1,)), -1, 1)
    y = _scatter_reducing(c, c.reshape(x, product(indexed), width), rows, c.reshape(updates, -1, width), 0, reduction)
    return c.reshape(y, *x.shape)


def _from_start(c: Call, indices: Value, sizes: Value) -> Value:
    return c.op("modulus_floor", c.cast(indices, DType.INT32), c.cast(sizes, DType.INT32))


def _scatter_reducing(c: Call, x: Value, indices: Value, updates: Value, axis: int, reduction: str) -> Value:
    """DirectML's scatter cannot combine, so every index is compared with every position along the axis."""
    comparisons = prod(hints((*updates.shape, x.shape[axis])))
    supported(comparisons <= _MAX_COMPARISONS, f"a scatter that reduces, with {comparisons:,} pairs to compare,")
    old = c.op("unsqueeze", x, axes=(axis + 1,))
    indices, updates = (c.op("unsqueeze", value, axes=(axis,)) for value in (indices, updates))
    hit = c.op("equal", along(c, arange(c, x.shape[axis]), axis, old.rank), indices)
    function = _FUNCTIONS[reduction]
    candidates = c.op("where", hit, updates, {"sum": 0, "multiply": 1}.get(function, old))
    over = {"axes": (axis + 1,), "keep_dims": False}
    y = c.op("reduce", c.op("join", old, candidates, axis=axis + 1), function=function, **over)
    if reduction != "mean":
        return y
    count = c.op("add", c.op("reduce", c.cast(hit, x.dtype), function="sum", **over), 1)
    return c.op("div", y if x.dtype.is_float else c.op("sub", y, c.op("modulus_floor", y, count)), count)


@converts("TensorScatter")
def tensor_scatter(
    c: Call, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    axis = normalize_axis(axis, cache.rank)
    indices = along(c, arange(c, update.shape[axis]), axis, cache.rank)
    if starts:
        indices = c.op("add", indices, along(c, c.cast(starts, DType.INT32), 0, cache.rank))
    if mode == "circular":
        indices = _from_start(c, indices, c.b.sizes(cache.shape[axis]))
    shape = resized(cache.shape, axis, update.shape[axis])
    return c.op("scatter", cache, c.op("broadcast", indices, shape=shape), update, axis=axis)


@converts("NonZero")
def nonzero(c: Call, x: Value) -> Value:
    """Only of constants, since the output's shape depends on the values."""
    return c.b.constant(np.argwhere(np.atleast_1d(c.require("input", c.b.concrete(x)))).T, DType.INT64)


@converts("Compress")
def compress(c: Call, x: Value, condition: np.ndarray, *, axis: int | None = None) -> Value:
    kept = c.b.constant(np.flatnonzero(condition), DType.INT32)
    return c.op("gather", c.reshape(x, -1) if axis is None else x, kept, axis=axis or 0)
