"""What all element-wise operators share, and the table rows that define the regular ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from dmlc.builder import Builder
from dmlc.dml import schema
from dmlc.graph import Value
from dmlc.op import REQUIRED, Array, Namespace, Op
from dmlc.ops.fields import expect, expect_same_dtype, expect_same_shape
from dmlc.ops.views import broadcast, common_shape
from dmlc.tensor import DType, TensorType


class Pointwise(Op):
    """Each output element depends only on the input elements at the same index."""

    # None: the inputs' dtype.
    result_dtype: ClassVar[DType | None] = None

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        """Broadcasts the inputs. A plain number takes the dtype of the last input that is a value."""
        dtypes = [x.dtype for x in inputs if isinstance(x, Value)] or [DType.FLOAT32]
        for number in (x for x in inputs if isinstance(x, float)):
            expect(dtypes[-1].is_float or number.is_integer(), f"{number} is not a value of {dtypes[-1]}")
        values = [x if x is None or isinstance(x, Value) else b.constant(x, dtypes[-1]) for x in inputs]
        shape = common_shape([x.shape for x in values if x])
        return b.apply_all(cls(**fields), *(x and broadcast(b, x, shape=shape) for x in values))

    def infer(self, *inputs: Any) -> TensorType:
        expect_same_dtype(*inputs)
        expect_same_shape(*inputs)
        return TensorType(self.result_dtype or inputs[0].dtype, inputs[0].shape)


class Formula(Pointwise):
    """A row of a table; see `define`."""

    formula: ClassVar[Callable[..., Array]]

    def compute(self, xp: Namespace, x: Array, *others: Array) -> Array:
        fields = {name: value for name, value in vars(self).items() if name != "fused_activation"}
        if scale_bias := fields.pop("scale_bias", None):
            x = x * scale_bias[0] + scale_bias[1]
        return type(self).formula(xp, x, *others, **fields)


def define(
    name: str, dml: str, doc: str, formula: Callable[..., Array], *, result_dtype: DType | None = None, **defaults: Any
) -> type[Formula]:
    """An operator that computes `formula(xp, *inputs, **fields)`. Its fields are its DirectML struct's."""
    versions = tuple(dml.split())
    optional = {"DML_SCALE_BIAS*": "tuple[float, float] | None", "DML_OPERATOR_DESC*": "Op | None"}
    annotations, values = {}, {}
    for field in schema.struct(versions[-1]).attributes:
        key = schema.snake_case(field.name)
        annotations[key] = optional.get(field.c_type, "float")
        values[key] = None if field.optional else defaults.get(key, REQUIRED)
    members = {"name": name, "dml": versions, "formula": formula, "result_dtype": result_dtype, "__doc__": doc}
    return type(name, (Formula,), {"__annotations__": annotations, "__module__": __name__} | members | values)
