"""Element-wise arithmetic. Each row has the formula, then its derivative; see `pointwise.define`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dmlc.builder import Builder, layer
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace
from dmlc.ops.error_function import erf
from dmlc.ops.fields import expect_same_shape
from dmlc.ops.pointwise import Pointwise, define, flat, is_float, scaled
from dmlc.ops.terms import Term, Terms
from dmlc.tensor import DType, TensorType


def _unary(name: str, doc: str, derivative: Any) -> None:
    """A function that DirectML and the array API know by the same name."""
    define(name, f"ELEMENT_WISE_{name.upper()}", doc, lambda xp, x: getattr(xp, name)(x), derivative)


_unary("exp", "e to the power x.", lambda f, g, y, x: g * y)
_unary("log", "The natural logarithm.", lambda f, g, y, x: g / x)
_unary("sqrt", "The square root.", lambda f, g, y, x: g / (y + y))
_unary("floor", "Rounds down.", flat)
_unary("ceil", "Rounds up.", flat)
_unary("sin", "The sine.", lambda f, g, y, x: g * f.cos(x))
_unary("cos", "The cosine.", lambda f, g, y, x: -g * f.sin(x))
_unary("tan", "The tangent.", lambda f, g, y, x: g * (1 + y * y))
_unary("asin", "The inverse sine.", lambda f, g, y, x: g / f.sqrt(1 - x * x))
_unary("acos", "The inverse cosine.", lambda f, g, y, x: -g / f.sqrt(1 - x * x))
_unary("atan", "The inverse tangent.", lambda f, g, y, x: g / (1 + x * x))
_unary("sinh", "The hyperbolic sine.", lambda f, g, y, x: g * f.cosh(x))
_unary("cosh", "The hyperbolic cosine.", lambda f, g, y, x: g * f.sinh(x))
_unary("asinh", "The inverse hyperbolic sine.", lambda f, g, y, x: g / f.sqrt(x * x + 1))
_unary("acosh", "The inverse hyperbolic cosine.", lambda f, g, y, x: g / f.sqrt(x * x - 1))
_unary("atanh", "The inverse hyperbolic tangent.", lambda f, g, y, x: g / (1 - x * x))


def _round(xp: Namespace, x: Array, rounding_mode: str) -> Array:
    if rounding_mode == "halves_to_nearest_even":
        return xp.round(x)
    whole = xp.trunc(x)
    return whole if rounding_mode == "toward_zero" else xp.where(xp.abs(x - whole) >= 0.5, whole + xp.sign(x), whole)


define("identity", "ELEMENT_WISE_IDENTITY", "A copy of the input.", lambda xp, x: x, lambda f, g, y, x: g)
define("reciprocal", "ELEMENT_WISE_RECIP", "1 / x.", lambda xp, x: 1 / x, lambda f, g, y, x: -g * y * y)
define(
    "neg",
    "ELEMENT_WISE_NEGATE",
    "-x.",
    lambda xp, x: -x,
    lambda f, g, y, x: -g,
    decomposition=lambda f, x: x * -1 if x.value.dtype.is_float else 0 - x,
)
define(
    "abs",
    "ELEMENT_WISE_ABS",
    "The absolute value.",
    lambda xp, x: xp.abs(x),
    lambda f, g, y, x: g * f.sign(x),
    decomposition=lambda f, x: x if x.value.dtype.numpy.kind == "u" else None,
)
define(
    "sign",
    "ELEMENT_WISE_SIGN",
    "-1, 0 or 1. NaN gives 0.",
    lambda xp, x: xp.astype(x > 0, x.dtype) - xp.astype(x < 0, x.dtype),
    flat,
)
define(
    "erf",
    "ELEMENT_WISE_ERF",
    "The error function.",
    erf,
    lambda f, g, y, x: g * f.exp(-(x * x)) * (2 / math.sqrt(math.pi)),
)
define(
    "round",
    "ELEMENT_WISE_ROUND",
    "Rounds to a whole number. `toward_infinity` is to the nearest, with halves away from zero.",
    _round,
    flat,
    rounding_mode="halves_to_nearest_even",
)
define(
    "constant_pow",
    "ELEMENT_WISE_CONSTANT_POW",
    "x to the power `exponent`.",
    lambda xp, x, exponent: _constant_power(x, exponent),
    lambda f, g, y, x, exponent: g * exponent * f.constant_pow(x, exponent=exponent - 1) if exponent else None,
)
define(
    "threshold",
    "ELEMENT_WISE_THRESHOLD",
    "max(x, `min`).",
    lambda xp, x, min: xp.astype(xp.where(x < min, min, x), x.dtype),
    lambda f, g, y, x, min: f.where(x > min, g, 0),
)


def _constant_power(x: Array, exponent: float) -> Array:
    # NumPy's general power is a hundred times slower than a product, and GELU's usual formula has a cube.
    return x * x * x if exponent == 3 else x**exponent


def _divide(xp: Namespace, a: Array, b: Array) -> Array:
    if is_float(xp, a):
        return a / b
    floor = a // b
    return floor + xp.astype((floor < 0) & (floor * b != a), a.dtype)


def _shared_on_ties(f: Terms, g: Term, y: Term, a: Term, b: Term) -> tuple[Term, Term]:
    first = f.where(f.equal(a, b), g * 0.5, f.where(f.equal(a, y), g, 0))
    return first, g - first


define("add", "ELEMENT_WISE_ADD ELEMENT_WISE_ADD1", "a + b.", lambda xp, a, b: a + b, lambda f, g, y, a, b: (g, g))
define("sub", "ELEMENT_WISE_SUBTRACT", "a - b.", lambda xp, a, b: a - b, lambda f, g, y, a, b: (g, -g))
define("mul", "ELEMENT_WISE_MULTIPLY", "a * b.", lambda xp, a, b: a * b, lambda f, g, y, a, b: (g * b, g * a))
define(
    "div",
    "ELEMENT_WISE_DIVIDE",
    "a / b. Integers round toward zero.",
    _divide,
    lambda f, g, y, a, b: (g / b, -g * y / b),
)
define("max", "ELEMENT_WISE_MAX", "The larger of a and b.", lambda xp, a, b: xp.maximum(a, b), _shared_on_ties)
define("min", "ELEMENT_WISE_MIN", "The smaller of a and b.", lambda xp, a, b: xp.minimum(a, b), _shared_on_ties)
define(
    "mean",
    "ELEMENT_WISE_MEAN",
    "(a + b) / 2. For a mean over axes, see `reduce`.",
    lambda xp, a, b: (a + b) / 2 if is_float(xp, a) else _divide(xp, a + b, 2),
    lambda f, g, y, a, b: (g * 0.5,) * 2,
    decomposition=lambda f, a, b: (a + b) / 2,
)
define(
    "difference_square",
    "ELEMENT_WISE_DIFFERENCE_SQUARE",
    "The square of a - b.",
    lambda xp, a, b: xp.square(a - b),
    lambda f, g, y, a, b: ((slope := g * (a - b) * 2), -slope),
    decomposition=lambda f, a, b: (difference := a - b) * difference,
)
define(
    "atan_yx",
    "ELEMENT_WISE_ATAN_YX",
    "atan2(a, b): the angle of the point whose y is a and whose x is b.",
    lambda xp, a, b: xp.atan2(a, b),
    lambda f, g, y, a, b: ((rate := g / (a * a + b * b)) * b, -rate * a),
)
define(
    "modulus_floor",
    "ELEMENT_WISE_MODULUS_FLOOR",
    "The remainder with the sign of b, as Python's %.",
    lambda xp, a, b: a % b,
    lambda f, g, y, a, b: (g, -g * f.floor(a / b)),
)
define(
    "modulus_truncate",
    "ELEMENT_WISE_MODULUS_TRUNCATE",
    "The remainder with the sign of a, as C's fmod.",
    lambda xp, a, b: xp.fmod(a, b),
    lambda f, g, y, a, b: (g, -g * f.round(a / b, rounding_mode="toward_zero")),
)


class Pow(Pointwise):
    """x to the power of the second input, which may have another dtype."""

    name = "pow"
    dml = ("ELEMENT_WISE_POW",)
    scale_bias: tuple[float, float] | None = None

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        x, exponent = inputs
        known = exponent.data if isinstance(exponent, Value) else np.asarray(exponent)
        if isinstance(x, Value) and x.dtype.is_float and known is not None and known.size == 1 and known.ndim <= x.rank:
            return b.op("constant_pow", x, exponent=float(known.item()), **fields)
        return super().build(b, *inputs, **fields)

    def infer(self, *inputs: Any) -> TensorType:
        expect_same_shape(*inputs)
        return inputs[0]

    def compute(self, xp: Namespace, x: Array, exponent: Array) -> Array:
        x = scaled(self, x)
        if is_float(xp, x):
            return x ** xp.astype(exponent, x.dtype, copy=False)
        if is_float(xp, exponent):
            return xp.astype(x, xp.float64) ** exponent
        whole = x ** xp.astype(xp.abs(exponent), x.dtype)
        return xp.where((exponent < 0) & (xp.abs(x) != 1), xp.zeros_like(whole), whole)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        f = Terms(b)
        g, x = f(grads[0]), scaled(self, f(node.operands[0]))
        exponent = f.cast(node.operands[1], dtype=node.output.dtype)
        slope = f.where(f.equal(exponent, 0), 0, g * exponent * f.pow(x, exponent - 1))
        growth = f.where(f.equal(x, 0), 0, g * node.output * f.log(x))
        dtype = node.operands[1].dtype
        return [
            (slope * self.scale_bias[0] if self.scale_bias else slope).value,
            cast(b, growth.value, dtype=dtype) if dtype.is_float else None,
        ]


class Cast(Pointwise):
    """Converts to another dtype."""

    name = "cast"
    dml = ("CAST",)
    undefined = "Rounding, overflow and NaN are not documented. `cpu` truncates toward zero, and integers wrap."
    output_dtype: DType

    def infer(self, *inputs: Any) -> TensorType:
        return TensorType(self.output_dtype, inputs[0].shape)

    def compute(self, xp: Namespace, x: Array) -> Array:
        return x

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        dtype = node.operands[0].dtype
        return [cast(b, grads[0], dtype=dtype) if dtype.is_float and self.output_dtype.is_float else None]


@layer
def cast(b: Builder, x: Value, *, dtype: DType) -> Value:
    """Converts to another dtype."""
    return x if x.dtype == dtype else b.apply(Cast(output_dtype=dtype), x)
