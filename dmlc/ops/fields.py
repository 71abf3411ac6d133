"""The types that fields may have, and the checks that operator families share.

Besides these aliases, a field may be an `int`, `float`, `bool`, `str`, `Size`, `Shape`, `DType`, `Literal`,
`Op` (an activation), a tuple of any of them, or a union.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

from dmlc.dims import same_shape
from dmlc.errors import Error
from dmlc.tensor import TensorType

# In a spec, one number stands for a tuple of one.
Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
# A DML_SCALAR_UNION: an integer stays exact.
Number: TypeAlias = int | float
# Inline numbers, nested to any depth.
Data: TypeAlias = Annotated[Any, "data"]
# What `Builder.parameter` takes: true, false, a weight's name or inline numbers.
Parameter: TypeAlias = Annotated[Any, "parameter"]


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
