"""Element-wise arithmetic."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from dmlc.builder import Builder, layer
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace
from dmlc.ops.fields import Number
from dmlc.ops.pointwise import Pointwise, define
from dmlc.tensor import DType, TensorType


def _divide(xp: Namespace, a: Array, b: Array) -> Array:
    if xp.isdtype(a.dtype, "real floating"):
        return a / b
    floor = a // b
    return floor + xp.astype((floor < 0) & (floor * b != a), a.dtype)


define("identity", "ELEMENT_WISE_IDENTITY", "A copy of the input.", lambda xp, x: x)
define("abs", "ELEMENT_WISE_ABS", "The absolute value.", lambda xp, x: xp.abs(x))
define("exp", "ELEMENT_WISE_EXP", "e to the power x.", lambda xp, x: xp.exp(x))
define("log", "ELEMENT_WISE_LOG", "The natural logarithm.", lambda xp, x: xp.log(x))
define("sqrt", "ELEMENT_WISE_SQRT", "The square root.", lambda xp, x: xp.sqrt(x))
define("reciprocal", "ELEMENT_WISE_RECIP", "1 / x.", lambda xp, x: 1 / x)
define("floor", "ELEMENT_WISE_FLOOR", "Rounds down.", lambda xp, x: xp.floor(x))
define("ceil", "ELEMENT_WISE_CEIL", "Rounds up.", lambda xp, x: xp.ceil(x))
define("neg", "ELEMENT_WISE_NEGATE", "-x.", lambda xp, x: -x)

define("add", "ELEMENT_WISE_ADD ELEMENT_WISE_ADD1", "a + b.", lambda xp, a, b: a + b)
define("sub", "ELEMENT_WISE_SUBTRACT", "a - b.", lambda xp, a, b: a - b)
define("mul", "ELEMENT_WISE_MULTIPLY", "a * b.", lambda xp, a, b: a * b)
define("div", "ELEMENT_WISE_DIVIDE", "a / b. Integers round toward zero.", _divide)
define("max", "ELEMENT_WISE_MAX", "The larger of a and b.", lambda xp, a, b: xp.maximum(a, b))
define("min", "ELEMENT_WISE_MIN", "The smaller of a and b.", lambda xp, a, b: xp.minimum(a, b))


class Clip(Pointwise):
    """Limits x to the range from `min` to `max`."""

    name = "clip"
    dml = ("ELEMENT_WISE_CLIP", "ELEMENT_WISE_CLIP1")
    min: Number = -math.inf
    max: Number = math.inf
    scale_bias: tuple[float, float] | None = None

    def compute(self, xp: Namespace, x: Array) -> Array:
        if self.scale_bias:
            x = x * self.scale_bias[0] + self.scale_bias[1]
        return xp.clip(x, *(None if math.isinf(bound) else bound for bound in (self.min, self.max)))

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        return self.struct_attributes(version, min_max_data_type=node.output.dtype)


class Cast(Pointwise):
    """Converts to another dtype."""

    name = "cast"
    dml = ("CAST",)
    output_dtype: DType

    def infer(self, *inputs: Any) -> TensorType:
        return TensorType(self.output_dtype, inputs[0].shape)

    def compute(self, xp: Namespace, x: Array) -> Array:
        return x


@layer
def cast(b: Builder, x: Value, *, dtype: DType) -> Value:
    """Converts to another dtype."""
    return x if x.dtype == dtype else b.apply(Cast(output_dtype=dtype), x)
