"""Element-wise operators on free sizes."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dmlc.dims import Expr, Size, ceil_div, equal
from dmlc.tensor import DType


class NotSymbolic(Exception):
    """The result cannot be written in terms of the free dimensions."""


@dataclass(frozen=True)
class Ratio:
    """A free size in float arithmetic, as in the `floor(height * 0.5)` that exporters write."""

    numerator: Expr
    denominator: int


def fixed(element: Any) -> int | float:
    """The element at the dimensions' defaults, to which this holds them."""
    if isinstance(element, Ratio):
        return int(element.numerator) / element.denominator
    return int(element) if isinstance(element, Expr) else element


def element_rule(name: str, operands: DType, result: DType) -> Callable[..., Any]:
    """The operator `name` on single elements, which are numbers, sizes or ratios."""
    if name == "cast" and result.bits >= 32:
        return _to_integer if operands.is_float and not result.is_float else _same
    rules = _ON_FLOATS if operands.is_float else _ON_INTEGERS
    if name not in rules:
        raise NotSymbolic
    return rules[name]


def _same(x: Any) -> Any:
    return x


def _floor_divide(a: Size, b: Size) -> Size:
    """Of two ways to write it, the one in which `n + (k - n % k) % k`, n padded to whole windows, is a single term."""
    terms = a.terms.items() if isinstance(a, Expr) and isinstance(b, int) and b > 0 else ()
    return -ceil_div(-a, b) if any(factors and count < 0 and count % b for factors, count in terms) else a // b


def _truncating_divide(a: Size, b: Size) -> Size:
    if not b:
        raise NotSymbolic
    return _floor_divide(a, b) if (a >= 0) == (b > 0) else -(-a // b)


def _parts(x: Any, exact: bool = True) -> tuple[Size, int]:
    """Numerator and denominator. Floats compute exactly only with small powers of two for the latter."""
    if isinstance(x, float) and not math.isfinite(x):
        raise NotSymbolic
    top, bottom = (x, 1) if isinstance(x, Expr) else vars(x).values() if isinstance(x, Ratio) else x.as_integer_ratio()
    if exact and (bottom > 256 or bottom.bit_count() != 1):
        raise NotSymbolic
    return top, bottom


def _ratio(top: Size, bottom: int) -> Any:
    return Ratio(top, bottom) if isinstance(top, Expr) else top / bottom


def _add(a: Any, b: Any, sign: int = 1) -> Any:
    (p, q), (r, s) = _parts(a), _parts(b)
    return _ratio(p * s + r * q * sign, q * s)


def _multiply(a: Any, b: Any) -> Any:
    (p, q), (r, s) = _parts(a), _parts(b)
    return _ratio(p * r, q * s)


def _divide(a: Any, b: Any) -> Any:
    (p, q), (r, s) = _parts(a), _parts(b)
    if isinstance(r, Expr) or r <= 0:
        raise NotSymbolic
    return _ratio(p * s, q * r)


def _to_integer(x: Any) -> Size:
    return _truncating_divide(*_parts(x, exact=False))


_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "add": _add,
    "sub": lambda a, b: _add(a, b, -1),
    "mul": _multiply,
    "div": _divide,
    "floor": lambda x: _floor_divide(*_parts(x, exact=False)),
    "ceil": lambda x: ceil_div(*_parts(x, exact=False)),
}
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "div": _truncating_divide,
    "modulus_floor": lambda a, b: a - _floor_divide(a, b) * b,
    "abs": lambda x: x if x >= 0 else -x,
    "max": max,
    "min": min,
    "equal": equal,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "where": lambda condition, a, b: a if condition else b,
}
