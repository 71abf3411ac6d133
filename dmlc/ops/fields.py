"""The types that fields may have, and the checks that operator families share.

Besides these aliases, a field may be an `int`, `float`, `bool`, `str`, `Size`, `Shape`, `DType`, `Literal`,
`Op` (an activation), a tuple of any of them, or a union.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from dmlc.builder import Builder
from dmlc.dims import Expr, Shape, Size, same_shape
from dmlc.errors import Error
from dmlc.graph import Value
from dmlc.op import Op
from dmlc.tensor import DType, TensorType, normalize_axis

# In a spec, one number stands for a tuple of one.
Ints = tuple[int, ...]
Floats = tuple[float, ...]
# A DML_SCALAR_UNION: an integer stays exact.
Number = int | float
# Inline numbers, nested to any depth.
Data = Annotated[Any, "data"]
# What `Builder.parameter` takes: true, false, a weight's name or inline numbers.
Parameter = Annotated[Any, "parameter"]


def per_axis(what: str, values: Any, count: int) -> tuple[Any, ...]:
    """One value for each of `count` axes; a single value serves them all."""
    given = tuple(values) if isinstance(values, Sequence) else (values,)
    if len(given) not in (1, count):
        raise Error(f"{what} has {len(given)} values; give one, or {count}")
    return given * count if len(given) == 1 else given


def expect(condition: Any, message: str) -> None:
    if not condition:
        raise Error(message)


def expect_positive(**fields: Any) -> None:
    for name, value in fields.items():
        if any(entry < 1 for entry in (value if isinstance(value, Sequence) else [value])):
            raise Error(f"{name} must be at least 1, not {value}")


def expect_same_dtype(*tensors: TensorType | None) -> None:
    dtypes = dict.fromkeys(tensor.dtype for tensor in tensors if tensor)
    if len(dtypes) > 1:
        raise Error(f"the inputs mix {' and '.join(map(str, dtypes))}", hint="convert one with `cast`")


def expect_same_shape(*tensors: TensorType | None) -> None:
    first, *others = [tensor.shape for tensor in tensors if tensor]
    for shape in others:
        if not same_shape(first, shape):
            raise Error(f"the shapes {list(first)} and {list(shape)} must be the same")


def expect_integers(what: str, tensor: TensorType) -> None:
    expect(not tensor.dtype.is_float, f"{what} must be integers, not {tensor.dtype}")


def expect_per_axis(rank: int, **fields: Sequence[Any]) -> None:
    for name, values in fields.items():
        expect(len(values) == rank, f"{name} needs {rank} values, one for each axis, and has {len(values)}")


def integer_range(dtype: DType) -> tuple[int, int]:
    least = 0 if dtype.value.startswith("u") else -(1 << dtype.bits - 1)
    return least, least + (1 << dtype.bits) - 1


def scalar(number: Any, dtype: DType) -> Any:
    """The number as a DML_SCALAR_UNION of that dtype holds it."""
    if isinstance(number, Expr):
        return number
    if dtype.is_float:
        return float(number)
    least, most = integer_range(dtype)
    expect(least <= number <= most and number == int(number), f"{number} is not a value of {dtype}")
    return int(number)


def fits_float32(number: Any) -> bool:
    """Whether a FLOAT field holds the number exactly."""
    with np.errstate(over="ignore"):
        return not isinstance(number, Expr) and float(np.float32(number)) == number


def last_axes(shape: Shape, count: int) -> Shape:
    return tuple(shape[len(shape) - count :])


def resized(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


class AlongAxis(Op):
    """Works along one axis of its first input. A spec may count it from the end."""

    axis: int = -1

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        fields["axis"] = normalize_axis(fields.get("axis", cls.defaults["axis"]), inputs[0].rank)
        return b.apply_all(cls(**fields), *inputs)
