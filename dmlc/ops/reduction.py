"""Reductions."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from dmlc.builder import Builder, layer
from dmlc.dml.desc import OperatorDesc
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import Ints, integer_range
from dmlc.ops.ordering import ArgMax, ArgMin
from dmlc.ops.terms import Term, Terms
from dmlc.ops.views import broadcast, filled, reshape, squeeze
from dmlc.tensor import TensorType, normalize_axes

Function = Literal[
    "sum", "average", "max", "min", "multiply", "l1", "l2", "sum_square", "log_sum", "log_sum_exp", "argmax", "argmin"
]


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


_OF_NOTHING = {"multiply": 1, "average": math.nan, "min": math.inf} | dict.fromkeys(
    ["max", "log_sum", "log_sum_exp"], -math.inf
)


def _shared_by_extremes(f: Terms, g: Term, y: Term, x: Term, axes: Ints) -> Term:
    chosen = f.cast(f.equal(x, y), dtype=x.value.dtype)
    return chosen * (g / f.reduce(chosen, function="sum", axes=axes))


def _product_of_others(f: Terms, g: Term, y: Term, x: Term, axes: Ints) -> Term:
    """y / x, with care for zeros: one zero takes the whole gradient, and two leave none."""
    zero = f.equal(x, 0)
    ones, safe = f.cast(zero, dtype=x.value.dtype), f.where(zero, 1, x)
    no_other_zero = f.equal(f.reduce(ones, function="sum", axes=axes), ones)
    return f.where(no_other_zero, g * f.reduce(safe, function="multiply", axes=axes) / safe, 0)


def _divided_by_count(f: Terms, g: Term, y: Term, x: Term, axes: Ints) -> Term:
    sizes = [x.value.shape[axis] for axis in axes]
    share: Any = 1 / math.prod(size for size in sizes if isinstance(size, int))
    for size in sizes:
        if not isinstance(size, int):  # A free size is counted on the device, in a dtype that can hold it.
            ones = f.fill_value_constant(value=1, output_shape=(size,))
            share = share / f.reduce(ones, function="sum", keep_dims=False)
    return g * (f.cast(share, dtype=g.value.dtype) if isinstance(share, Term) else share)


_DERIVATIVES: dict[str, Callable[..., Term]] = {
    "sum": lambda f, g, y, x, axes: g,
    "average": _divided_by_count,
    "max": _shared_by_extremes,
    "min": _shared_by_extremes,
    "multiply": _product_of_others,
    "l1": lambda f, g, y, x, axes: g * f.sign(x),
    "l2": lambda f, g, y, x, axes: f.where(y > 0, g / y, 0) * x,
    "sum_square": lambda f, g, y, x, axes: (g + g) * x,
    "log_sum": lambda f, g, y, x, axes: g / f.exp(y),
    "log_sum_exp": lambda f, g, y, x, axes: g * f.exp(x - y),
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

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Any:
        extreme = {"argmax": ArgMax, "argmin": ArgMin}.get(desc.attributes["Function"])
        return extreme.from_desc(desc) if extreme else super().from_desc(desc)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        f, x = Terms(b), node.operands[0]
        slope = _DERIVATIVES[self.function](f, f(grads[0]), f(node.output), f(x), self.axes)
        return [broadcast(b, slope.value, shape=x.shape)]


@layer
def reduce(b: Builder, x: Value, *, function: Function, axes: Ints | None = None, keep_dims: bool = True) -> Value:
    """Reduces over `axes`, by default all of them. They stay, with size 1, unless `keep_dims` is false."""
    if function in ("argmax", "argmin"):
        return b.op(function, x, axes=axes, keep_dims=keep_dims)
    axes = tuple(sorted(normalize_axes(range(x.rank) if axes is None else axes, x.rank)))
    if not axes:
        if function in ("sum", "average", "max", "min", "multiply"):
            return x
        return reshape(b, reduce(b, reshape(b, x, shape=(-1, 1)), function=function, axes=(1,)), shape=x.shape)
    op = Reduce(function=function, axes=axes)
    if any(x.shape[axis] == 0 for axis in axes):
        least, most = (-math.inf, math.inf) if x.dtype.is_float else integer_range(x.dtype)
        y = filled(b, min(max(_OF_NOTHING.get(function, 0), least), most), op.infer(x.type))
    else:
        y = b.apply(op, x)
    return y if keep_dims else squeeze(b, y, axes=axes)
