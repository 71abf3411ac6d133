"""Limiting values to a range."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from dmlc.builder import Builder
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace
from dmlc.ops.fields import Number, expect, fits_float32, integer_range
from dmlc.ops.pointwise import Pointwise, is_float, scaled
from dmlc.ops.terms import Terms
from dmlc.tensor import DType, TensorType


class _Bounded(Pointwise):
    min: Number = -math.inf
    max: Number = math.inf

    def infer(self, *inputs: Any) -> TensorType:
        expect(not math.isnan(self.min) and not math.isnan(self.max), "min and max cannot be NaN")
        return super().infer(*inputs)

    def bounds(self, dtype: DType) -> list[Number]:
        """As values of the dtype: for integers, they are truncated and saturate."""
        if dtype.is_float:
            return [float(self.min), float(self.max)]
        least, most = integer_range(dtype)
        return [int(min(max(bound, least), most)) for bound in (self.min, self.max)]

    def _bounds_for(self, xp: Namespace, x: Array) -> list[Number]:
        return self.bounds(DType.FLOAT32 if is_float(xp, x) else DType.parse(str(x.dtype).removeprefix("torch.")))

    def struct_attributes(self, version: str, **given: Any) -> dict[str, Any] | None:
        # A fused activation has no node to take a dtype from, and its host is always a float operator.
        return super().struct_attributes(version, **{"min": float(self.min), "max": float(self.max)} | given)

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        dtype = node.output.dtype
        low, high = self.bounds(dtype)
        if version.endswith("1"):
            return self.struct_attributes(version, min=low, max=high, min_max_data_type=dtype)
        exact = dtype.is_float or (fits_float32(low) and fits_float32(high))
        return self.struct_attributes(version, min=float(low), max=float(high)) if exact else None


class Clip(_Bounded):
    """Limits x to the range from `min` to `max`. If they cross, `min` wins."""

    name = "clip"
    dml = ("ELEMENT_WISE_CLIP", "ELEMENT_WISE_CLIP1")
    scale_bias: tuple[float, float] | None = None

    def compute(self, xp: Namespace, x: Array) -> Array:
        x = scaled(self, x)
        low, high = self._bounds_for(xp, x)
        return xp.clip(x, low, max(low, high))

    def decompose(self, b: Builder, node: Node) -> Value:
        f = Terms(b)
        low, high = self.bounds(node.output.dtype)
        return f.max(f.min(scaled(self, f(node.operands[0])), high), low).value

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        f = Terms(b)
        passed = f.clip_grad(scaled(self, f(node.operands[0])), grads[0], min=self.min, max=self.max)
        return [(passed * self.scale_bias[0] if self.scale_bias else passed).value]


class ClipGrad(_Bounded):
    """The gradient where the input lies strictly between `min` and `max`, and 0 elsewhere."""

    name = "clip_grad"
    dml = ("ELEMENT_WISE_CLIP_GRAD", "ELEMENT_WISE_CLIP_GRAD1")

    def compute(self, xp: Namespace, x: Array, gradient: Array) -> Array:
        low, high = self._bounds_for(xp, x)
        return xp.where((x <= low) | (x >= high), xp.zeros_like(gradient), gradient)

    def decompose(self, b: Builder, node: Node) -> Value:
        f = Terms(b)
        x, gradient = map(f, node.operands)
        low, high = self.bounds(node.output.dtype)
        return f.where((x <= low) | (x >= high), 0, gradient).value
