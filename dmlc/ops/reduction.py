"""Reductions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from dmlc.builder import Builder, layer
from dmlc.graph import Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import Ints
from dmlc.ops.views import reshape, squeeze
from dmlc.tensor import TensorType, normalize_axes

Function = Literal["sum", "average", "max", "min", "multiply", "l1", "l2", "sum_square", "log_sum", "log_sum_exp"]


def _log_sum_exp(xp: Namespace, x: Array, **over: object) -> Array:
    peak = xp.max(x, **over)
    peak = xp.where(xp.isfinite(peak), peak, xp.zeros_like(peak))
    return xp.log(xp.sum(xp.exp(x - peak), **over)) + peak


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "sum": lambda xp, x, **over: xp.sum(x, **over),
    "average": lambda xp, x, **over: xp.mean(x, **over),
    "max": lambda xp, x, **over: xp.max(x, **over),
    "min": lambda xp, x, **over: xp.min(x, **over),
    "multiply": lambda xp, x, **over: xp.prod(x, **over),
    "l1": lambda xp, x, **over: xp.sum(xp.abs(x), **over),
    "l2": lambda xp, x, **over: xp.sqrt(xp.sum(x * x, **over)),
    "sum_square": lambda xp, x, **over: xp.sum(x * x, **over),
    "log_sum": lambda xp, x, **over: xp.log(xp.sum(x, **over)),
    "log_sum_exp": _log_sum_exp,
}


class Reduce(Op):
    name = "reduce"
    dml = ("REDUCE",)
    function: Function
    axes: Ints

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, tuple(1 if axis in self.axes else n for axis, n in enumerate(x.shape)))

    def compute(self, xp: Namespace, x: Array) -> Array:
        return _FUNCTIONS[self.function](xp, x, axis=self.axes, keepdims=True)


@layer
def reduce(b: Builder, x: Value, *, function: Function, axes: Ints | None = None, keep_dims: bool = True) -> Value:
    """Reduces over `axes`, by default all of them. They stay, with size 1, unless `keep_dims` is false."""
    axes = tuple(sorted(normalize_axes(range(x.rank) if axes is None else axes, x.rank)))
    if not axes:
        if function in ("sum", "average", "max", "min", "multiply"):
            return x
        return reshape(b, reduce(b, reshape(b, x, shape=(-1, 1)), function=function, axes=(1,)), shape=x.shape)
    y = b.apply(Reduce(function=function, axes=axes), x)
    return y if keep_dims else squeeze(b, y, axes=axes)
