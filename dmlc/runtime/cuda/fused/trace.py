"""An array namespace whose operations write Triton, so that each operator's own `compute` becomes kernel code.

An operator that needs something missing here raises one of UNTRACEABLE, and runs on PyTorch instead.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dmlc.tensor import DType

if TYPE_CHECKING:
    from dmlc.runtime.cuda.fused.source import Source

UNTRACEABLE = AttributeError, TypeError, NotImplementedError
_FLOAT, _BOOL = np.dtype("float32"), np.dtype("bool")
_PROPAGATING = "propagate_nan=tl.PropagateNan.ALL"


def _operator(template: str, result: np.dtype[Any] | None = None) -> Callable[..., Any]:
    return lambda *operands: _apply(template, *operands, result=result)


@dataclass(eq=False)
class Traced:
    """A tile of values in a kernel: float32, int32, int64 or bool."""

    source: Source
    text: str
    dtype: np.dtype[Any]
    # The name and type of the stored values that these were widened from.
    stored: tuple[str, DType] | None = None

    __array_ufunc__ = None
    device = None

    @staticmethod
    def widening(source: Source, text: str, dtype: DType) -> Traced:
        wide = _FLOAT if dtype.is_float else np.promote_types(dtype.numpy, np.int32)
        return Traced(source, f"{text}.to(tl.{wide})", wide, (text, dtype))

    def stored_as(self, dtype: DType) -> str:
        if self.stored and self.stored[1] == dtype:
            return self.stored[0]
        through = ".to(tl.int64)" if self.dtype == _FLOAT and dtype == DType.UINT32 else ""
        return self.source.let(f"{self.text}{through}.to(tl.{dtype})")

    def __bool__(self) -> bool:
        raise TypeError("a kernel cannot branch on its values")

    __add__ = __radd__ = _operator("{} + {}")
    __mul__ = __rmul__ = _operator("{} * {}")
    __sub__, __rsub__ = _operator("{} - {}"), _operator("{1} - {0}")
    __and__, __or__, __xor__ = _operator("{} & {}"), _operator("{} | {}"), _operator("{} ^ {}")
    __lt__, __le__ = _operator("{} < {}", _BOOL), _operator("{} <= {}", _BOOL)
    __gt__, __ge__ = _operator("{} > {}", _BOOL), _operator("{} >= {}", _BOOL)
    __eq__, __ne__ = _operator("{} == {}", _BOOL), _operator("{} != {}", _BOOL)
    __neg__, __abs__, erf = _operator("{} * -1"), _operator("tl.abs({})"), _operator("tl.erf({})")

    def __invert__(self) -> Traced:
        return _apply("{} == 0" if self.dtype == _BOOL else "~{}", self)

    def __truediv__(self, other: Any) -> Traced:
        return _divide(self, other)

    def __rtruediv__(self, other: Any) -> Traced:
        return _divide(other, self)

    def __pow__(self, exponent: Any) -> Traced:
        if isinstance(exponent, Traced) or exponent not in (0.5, 1, 2, 3, 4):
            raise NotImplementedError
        return Namespace.sqrt(self) if exponent == 0.5 else math.prod([self] * int(exponent - 1), start=self)


def _apply(template: str, *operands: Any, result: np.dtype[Any] | None = None) -> Traced:
    traced = [x for x in operands if isinstance(x, Traced)]
    floating = any(isinstance(x, float | np.floating) for x in operands) or any(x.dtype == _FLOAT for x in traced)
    common = _FLOAT if floating else np.result_type(*(x.dtype for x in traced))
    source = traced[0].source
    return Traced(source, source.let(template.format(*(_text(x, common) for x in operands))), result or common)


def _text(x: Any, dtype: np.dtype[Any]) -> str:
    if isinstance(x, Traced):
        return x.text if x.dtype == dtype else f"{x.text}.to(tl.{dtype})"
    if dtype == _BOOL:
        raise NotImplementedError
    with np.errstate(over="ignore"):
        number = float(np.float32(x)) if dtype == _FLOAT else int(x)
    literal = repr(number) if math.isfinite(number) else f'float("{number}")'
    return f"tl.full([], {literal}, tl.{dtype})"


def _divide(a: Any, b: Any) -> Traced:
    # Quantization rounds a quotient, so it has to be the exact one.
    return _apply("tl.div_rn(*tl.broadcast({}, {}))", *(Namespace.astype(x, _FLOAT) for x in (a, b)))


class Namespace:
    """The part of the array API that kernels have."""

    float32, int32, int64, bool = _FLOAT, np.dtype("int32"), np.dtype("int64"), _BOOL
    inf, nan, pi = math.inf, math.nan, math.pi
    isdtype, finfo = staticmethod(np.isdtype), np.finfo

    abs = staticmethod(Traced.__abs__)
    exp, log = staticmethod(_operator("tl.exp({})")), staticmethod(_operator("tl.log({})"))
    sqrt = staticmethod(_operator("tl.sqrt_rn({})"))
    floor, ceil = staticmethod(_operator("tl.floor({})")), staticmethod(_operator("tl.ceil({})"))
    maximum = staticmethod(_operator(f"tl.maximum({{}}, {{}}, {_PROPAGATING})"))
    minimum = staticmethod(_operator(f"tl.minimum({{}}, {{}}, {_PROPAGATING})"))
    isnan = staticmethod(_operator("{0} != {0}", _BOOL))
    isinf = staticmethod(_operator('tl.abs({}) == float("inf")', _BOOL))
    square = staticmethod(_operator("{0} * {0}"))
    isfinite = staticmethod(_operator('tl.abs({}) < float("inf")', _BOOL))

    @staticmethod
    def astype(x: Any, dtype: np.dtype[Any], copy: Any = True) -> Any:
        if not isinstance(x, Traced):
            return dtype.type(x).item()
        return x != 0 if dtype == _BOOL and x.dtype != _BOOL else Traced(x.source, _text(x, dtype), dtype)

    @staticmethod
    def zeros_like(x: Traced) -> Traced:
        return _apply("tl.zeros_like({})", x)

    @staticmethod
    def ones_like(x: Traced) -> Traced:
        return Namespace.zeros_like(x) + 1

    @staticmethod
    def where(condition: Traced, a: Any, b: Any) -> Traced:
        if not isinstance(a, Traced) and not isinstance(b, Traced):
            raise NotImplementedError
        return _apply(f"tl.where({condition.text}, {{}}, {{}})", a, b)

    @staticmethod
    def clip(x: Traced, min: Any = None, max: Any = None) -> Traced:
        if x.dtype != _FLOAT:
            min, max = (bound if bound is None or isinstance(bound, Traced) else int(bound) for bound in (min, max))
        x = x if min is None else Namespace.maximum(x, min)
        return x if max is None else Namespace.minimum(x, max)

    @staticmethod
    def round(x: Traced) -> Traced:
        """Halves go to the even neighbour."""
        below = Namespace.floor(x)
        odd = Namespace.floor(below * 0.5) * 2 != below
        return Namespace.where((x - below > 0.5) | ((x - below == 0.5) & odd), below + 1, below)

    @staticmethod
    def expm1(x: Traced) -> Traced:
        series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
        return Namespace.where(abs(x) < 0.25, series, Namespace.exp(x) - 1)

    @staticmethod
    def log1p(x: Traced) -> Traced:
        sum_ = 1 + x
        corrected = Namespace.where(sum_ == 1, x, Namespace.log(sum_) * (x / (sum_ - 1)))
        return Namespace.where(x > 1, Namespace.log(sum_), corrected)

    @staticmethod
    def tanh(x: Traced) -> Traced:
        shrunk = Namespace.expm1(abs(x) * -2)
        size = -shrunk / (shrunk + 2)
        return Namespace.where(x < 0, -size, size)


class RowNamespace(Namespace):
    """Adds reductions, for tiles that hold whole rows of `length` values. `inside` masks the lanes past the end."""

    def __init__(self, length: int, inside: str) -> None:
        self._length, self._inside = length, inside

    def sum(self, x: Traced, **over: Any) -> Traced:
        return self._reduce("sum", x, 0.0)

    def mean(self, x: Traced, **over: Any) -> Traced:
        return self.sum(x) * (1 / self._length)

    def max(self, x: Traced, **over: Any) -> Traced:
        return self._unless_nan(x, self._reduce("max", x, -math.inf))

    def min(self, x: Traced, **over: Any) -> Traced:
        return self._unless_nan(x, self._reduce("min", x, math.inf))

    def _unless_nan(self, x: Traced, extreme: Traced) -> Traced:
        """Triton's extremes skip NaN, and NumPy's give it."""
        return extreme + self.sum(self.where(self.isnan(x), x, 0.0))

    def _reduce(self, function: str, x: Traced, neutral: float) -> Traced:
        if x.dtype != _FLOAT:
            raise NotImplementedError
        return _apply(f"tl.{function}(tl.where({self._inside}, {{}}, {{}}), 1, keep_dims=True)", x, neutral)
