"""Operators that read or change a shape, and those that make a tensor from one."""

import math
from typing import Any

import numpy as np

from dmlc.dims import Expr, Shape, Size, ceil_div, equal, product
from dmlc.frontend.onnx.call import Call, converts, supported
from dmlc.frontend.onnx.known import manageable
from dmlc.frontend.onnx.storage import dtype_of
from dmlc.graph import Value
from dmlc.ops.fields import Ints, expect
from dmlc.ops.views import common_shape
from dmlc.tensor import DType, normalize_axes


@converts("Constant")
def constant(c: Call, **attributes: Any) -> Value:
    ((kind, value),) = attributes.items()
    supported("string" not in kind, "a tensor of strings")
    if not isinstance(value, Value):
        value = c.b.constant(value, DType.FLOAT32 if "float" in kind else DType.INT64)
    value.name = c.scope.prefix + c.node.output[0]
    return value


@converts("Shape")
def shape_of(c: Call, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return c.b.sizes(x.shape[start:end])


@converts("Size")
def size_of(c: Call, x: Value) -> Value:
    return c.b.sizes(product(x.shape))


@converts("Reshape")
def reshape(c: Call, x: Value, shape: Shape, *, allowzero: int = 0) -> Value:
    y = c.reshape(x, *(x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)))
    return c.reshape(y, *map(manageable, y.shape))


@converts("Flatten")
def flatten(c: Call, x: Value, *, axis: int = 1) -> Value:
    expect(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for a tensor of rank {x.rank}")
    return c.reshape(x, product(x.shape[:axis]), product(x.shape[axis:]))


@converts("Squeeze")
def squeeze(c: Call, x: Value, axes: Ints | None = None) -> Value:
    return c.op("squeeze", x, axes=axes or [axis for axis, size in enumerate(x.shape) if equal(size, 1)])


@converts("Unsqueeze")
def unsqueeze(c: Call, x: Value, axes: Ints) -> Value:
    return c.op("unsqueeze", x, axes=axes)


@converts("Transpose")
def transpose(c: Call, x: Value, *, perm: Ints | None = None) -> Value:
    return c.op("transpose", x, axes=perm)


@converts("Expand")
def expand(c: Call, x: Value, shape: Shape) -> Value:
    return c.op("broadcast", x, shape=common_shape([x.shape, shape]))


@converts("ConstantOfShape")
def constant_of_shape(c: Call, shape: Shape, *, value: Value | None = None) -> Value:
    filled = c.op("broadcast", c.reshape(value or c.b.constant(0, DType.FLOAT32)), shape=shape)
    if value in c.b.booleans:
        c.b.booleans.add(filled)
    return filled


@converts("Range")
def range_(c: Call, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    first, end, step = (
        c.require(name, x).item() for name, x in zip(("start", "limit", "delta"), (start, limit, delta))
    )
    expect(step != 0, "its delta is 0")
    if start.dtype.is_float:
        count = math.ceil((end - first) / step)
    else:
        step = int(step)
        count = ceil_div(end - first, step) if step > 0 else ceil_div(first - end, -step)
    return arange(c, max(count, 0), start.dtype, first, step)


def arange(c: Call, count: Size, dtype: DType = DType.INT32, start: float | Size = 0, step: float = 1) -> Value:
    if not isinstance(start, Expr) and isinstance(count, int) and count <= 2**16:
        return c.b.constant(np.arange(count) * step + start, dtype)
    return c.op("fill_value_sequence", output_shape=(count,), output_dtype=dtype, value_start=start, value_delta=step)


def along(c: Call, vector: Value, axis: int, rank: int) -> Value:
    """A vector laid along one axis of a tensor of that rank."""
    (axis,) = normalize_axes([axis], rank)
    return c.reshape(vector, *(product(vector.shape) if index == axis else 1 for index in range(rank)))


def _diagonals(c: Call, rows: Size, columns: Size) -> Value:
    """Each element's distance above the main diagonal."""
    return c.op("sub", arange(c, columns), along(c, arange(c, rows), 0, 2))


@converts("EyeLike")
def eye_like(c: Call, x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    return c.cast(c.op("equal", _diagonals(c, *x.shape), k), dtype_of(dtype) if dtype else x.dtype)


@converts("Trilu")
def triangle(c: Call, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    if 0 in x.shape:
        return x
    limit = c.cast(c.reshape(k), DType.INT32) if k else 0
    kept = c.op("greater_equal" if upper else "less_equal", _diagonals(c, *x.shape[-2:]), limit)
    return c.op("where", kept, x, 0)
