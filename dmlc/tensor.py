"""Data types, shapes and strides."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from dmlc.dims import Shape, Size, align, ceil_div, hint, product
from dmlc.errors import Error, did_you_mean

NHWC = (0, 2, 3, 1)


class DType(Enum):
    """DirectML's data types, under the names of DML_TENSOR_DATA_TYPE. Booleans are UINT8."""

    FLOAT32 = "float32"
    FLOAT16 = "float16"
    FLOAT64 = "float64"
    INT64 = "int64"
    INT32 = "int32"
    INT16 = "int16"
    INT8 = "int8"
    INT4 = "int4"
    UINT64 = "uint64"
    UINT32 = "uint32"
    UINT16 = "uint16"
    UINT8 = "uint8"
    UINT4 = "uint4"

    def __init__(self, text: str) -> None:
        self.bits = int(text.lstrip("floatuin"))
        self.is_float = text.startswith("float")
        # NumPy has no 4-bit types: in an array, each such value takes a byte.
        self.numpy: np.dtype[Any] = np.dtype(text.replace("int4", "int8"))

    __hash__ = object.__hash__  # Enum's own is written in Python, and dtypes key many hot tables.

    def __str__(self) -> str:
        return self.value

    @staticmethod
    def parse(name: str) -> DType:
        if name.lower() not in DTYPE_NAMES:
            raise Error(f"unknown dtype {name!r}", hint=did_you_mean(name.lower(), DTYPE_NAMES))
        return DTYPE_NAMES[name.lower()]

    @staticmethod
    def of(dtype: np.dtype[Any]) -> DType:
        return DType.parse(dtype.name)


DTYPE_NAMES = {dtype.value: dtype for dtype in DType} | {
    "bool": DType.UINT8,
    "half": DType.FLOAT16,
    "fp16": DType.FLOAT16,
    "float": DType.FLOAT32,
    "fp32": DType.FLOAT32,
    "double": DType.FLOAT64,
    "fp64": DType.FLOAT64,
}


class TensorType(NamedTuple):
    """What a value is, wherever it lies in memory."""

    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def packed_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Strides without gaps. `order` lists the axes from outermost to innermost."""
    strides: list[Size] = [1] * len(shape)
    step: Size = 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def same_addresses(shape: Shape, left: Shape, right: Shape) -> bool:
    """Whether two sets of strides place every element alike: an axis of size 1 may have any stride."""
    return all(size == 1 or a == b for size, a, b in zip(shape, left, right))


def memory_order(strides: Shape) -> tuple[int, ...]:
    """The axes from outermost to innermost."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -hint(strides[axis])))


def buffer_bytes(dtype: DType, shape: Shape, strides: Shape | None = None) -> Size:
    """The least TotalTensorSizeInBytes that DirectML accepts."""
    elements = product(shape) if strides is None else sum((n - 1) * s for n, s in zip(shape, strides)) + 1
    return align(ceil_div(elements * dtype.bits, 8), 4)


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def normalize_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    normal = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(normal)) != len(normal):
        raise Error(f"axes {list(axes)} name an axis twice")
    return normal
