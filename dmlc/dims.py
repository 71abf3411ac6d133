"""Sizes: integers, or polynomials over free dimensions.

Code that handles sizes is written as if they were integers. Arithmetic stays symbolic. A question
(`<`, `bool`, `int`, `equal`) is answered from the dimensions' defaults, and the answer is recorded as a
guard that is checked when the graph is created at another size. `==` only compares structure, and `hint`
peeks at the default for decisions that affect speed alone.
"""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from math import gcd, prod
from typing import Literal, NamedTuple

from dmlc.errors import Error, Origin

Relation = Literal[">=", "==", "!="]

_MAX_TERMS = 256
_RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}


class Factor(NamedTuple):
    """A free dimension, or a floor division that does not simplify. Never negative."""

    text: str
    hint: int
    quotient: tuple[Size, Size] | None = None


type _Terms = dict[tuple[Factor, ...], int]


class Expr:
    """A sum of products of factors, in a canonical form: equal polynomials compare equal."""

    __slots__ = ("_hash", "hint", "terms")

    def __init__(self, terms: _Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), [f.text for f in term[0]])))
        self.hint: int = sum(count * prod(f.hint for f in factors) for factors, count in terms.items())
        self._hash = hash(tuple(self.terms.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self._hash == other._hash and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __add__(self, other: Size) -> Size:
        return _add(self, other)

    def __mul__(self, other: Size) -> Size:
        return _multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return other + -self

    def __floordiv__(self, other: Size) -> Size:
        return _divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __ge__(self, other: Size) -> bool:
        holds = self.hint >= hint(other)
        _assume(self - other if holds else other - self - 1, ">=")
        return holds

    def __le__(self, other: Size) -> bool:
        return not self >= other + 1

    def __gt__(self, other: Size) -> bool:
        return self >= other + 1

    def __lt__(self, other: Size) -> bool:
        return not self >= other

    def __bool__(self) -> bool:
        return not equal(self, 0)

    def __index__(self) -> int:
        _assume(self - self.hint, "==")
        return self.hint

    def __repr__(self) -> str:
        return render(self)


# Not `type` statements, which would hide them from the code that reads a field by its annotation.
Size = int | Expr
Shape = tuple[Size, ...]


def symbol(name: str, default: int) -> Expr:
    """A free dimension. Its value is at least 1."""
    return Expr({(Factor(name, default),): 1})


def hint(size: Size) -> int:
    return size.hint if isinstance(size, Expr) else size


def hints(sizes: Iterable[Size]) -> tuple[int, ...]:
    return tuple(map(hint, sizes))


def equal(left: Size, right: Size) -> bool:
    """Whether two sizes have the same value, even if they are written differently."""
    if left == right:
        return True
    holds = hint(left) == hint(right)
    _assume(left - right, "==" if holds else "!=")
    return holds


def assume_at_most(size: Size, limit: int) -> None:
    _assume(limit - size, ">=")


def same_shape(left: Shape, right: Shape) -> bool:
    return left == right or (hints(left) == hints(right) and all(map(equal, left, right)))


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = size * result
    return result


def ceil_div(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def align(size: Size, multiple: int) -> Size:
    return ceil_div(size, multiple) * multiple


def evaluate(size: Size, dims: Mapping[str, int]) -> int:
    if not isinstance(size, Expr):
        return size

    def value(factor: Factor) -> int:
        if factor.quotient is None:
            return dims[factor.text]
        return evaluate(factor.quotient[0], dims) // evaluate(factor.quotient[1], dims)

    return sum(count * prod(map(value, factors)) for factors, count in size.terms.items())


def free_dims(size: Size) -> set[str]:
    factors = [factor for factors in _terms(size) for factor in factors]
    nested = [free_dims(part) for factor in factors for part in factor.quotient or ()]
    return {factor.text for factor in factors if not factor.quotient}.union(*nested)


def render(size: Size, name: Callable[[str], str] = str, divide: str = "//") -> str:
    """The size as source text. Quotients are of non-negative numbers, so C's `/` serves as well as `//`."""

    def operand(part: Size) -> str:
        text = render(part, name, divide)
        return f"({text})" if any(sign in text for sign in "+-*/") else text

    def factor_text(factor: Factor, alone: bool) -> str:
        if factor.quotient is None:
            return name(factor.text)
        text = divide.join(map(operand, factor.quotient))
        return text if alone else f"({text})"

    text = ""
    for factors, count in sorted(_terms(size).items(), key=lambda term: term[1] < 0):
        parts = [factor_text(f, len(factors) == 1 and count == 1) for f in factors]
        if abs(count) != 1 or not parts:
            parts.insert(0, str(abs(count)))
        text += ("-" if count < 0 else "+") + "*".join(parts)
    return text.removeprefix("+")


@dataclass(frozen=True)
class Guard:
    """An assumption about the free dimensions: `size` stands in `relation` to zero."""

    size: Expr
    relation: Relation
    origin: Origin | None = field(default=None, compare=False)

    def holds(self, dims: Mapping[str, int]) -> bool:
        return bool(_RELATIONS[self.relation](evaluate(self.size, dims), 0))

    def sides(self) -> tuple[Size, Size]:
        """The comparison with each negative term moved to the right."""
        right = _size({factors: -count for factors, count in self.size.terms.items() if count < 0})
        return self.size + right, right

    def __str__(self) -> str:
        left, right = self.sides()
        return f"{left} {self.relation} {right}"


def strongest(guards: Iterable[Guard]) -> tuple[Guard, ...]:
    """Drops each `>=` guard that another with the same terms and no larger coefficients implies."""
    kept: dict[object, dict[Guard, tuple[int, ...]]] = {}
    for guard in guards:
        terms = guard.size.terms | {(): guard.size.terms.get((), 0)}
        rivals = kept.setdefault(tuple(terms) if guard.relation == ">=" else guard, {})
        counts = tuple(terms.values())
        if not any(all(map(operator.le, other, counts)) for other in rivals.values()):
            for rival in [rival for rival, other in rivals.items() if all(map(operator.le, counts, other))]:
                del rivals[rival]
            rivals[guard] = counts
    return tuple(guard for rivals in kept.values() for guard in rivals)


@dataclass
class GuardLog:
    guards: dict[Guard, None] = field(default_factory=dict)
    origin: Origin | None = None


_log: ContextVar[GuardLog | None] = ContextVar("guard_log", default=None)


@contextmanager
def recording_guards() -> Iterator[GuardLog]:
    log = GuardLog()
    token = _log.set(log)
    try:
        yield log
    finally:
        _log.reset(token)


def blame(origin: Origin | None) -> None:
    """Attribute the guards that follow to the node at `origin`."""
    if log := _log.get():
        log.origin = origin


def _assume(size: Size, relation: Relation) -> None:
    log = _log.get()
    if log is None or not isinstance(size, Expr):
        return
    if relation == ">=" and _at_least(size, 0):
        return
    if relation == "!=" and (_at_least(size, 1) or _at_least(-size, 1)):
        return
    log.guards.setdefault(Guard(size, relation, log.origin))


def _at_least(size: Size, bound: int) -> bool:
    """Whether `size >= bound` whatever the dimensions are."""
    terms = _terms(size)
    if any(count < 0 for factors, count in terms.items() if factors):
        return False
    return sum(count for factors, count in terms.items() if not any(f.quotient for f in factors)) >= bound


def _terms(size: Size) -> _Terms:
    return size.terms if isinstance(size, Expr) else {(): operator.index(size)}


def _size(terms: _Terms) -> Size:
    terms = {factors: count for factors, count in terms.items() if count}
    if len(terms) > _MAX_TERMS:
        raise Error(f"a size has grown past {_MAX_TERMS} terms", hint="fix a dimension with -D name=value")
    return Expr(terms) if any(terms) else terms.get((), 0)


# A model repeats a few sizes thousands of times. Sums and products ask no questions, so they can be remembered.
@lru_cache(4096, typed=True)
def _add(size: Expr, other: Size) -> Size:
    terms = dict(size.terms)
    for factors, count in _terms(other).items():
        terms[factors] = terms.get(factors, 0) + count
    return _size(terms)


@lru_cache(4096, typed=True)
def _multiply(size: Expr, other: Size) -> Size:
    if other == 1:
        return size
    terms: _Terms = {}
    for left, left_count in size.terms.items():
        for right, right_count in _terms(other).items():
            factors = tuple(sorted(left + right, key=lambda factor: factor.text))
            terms[factors] = terms.get(factors, 0) + left_count * right_count
    return _size(terms)


def _divide(size: Size, divisor: Size) -> Size:
    if isinstance(divisor, Expr):
        exact = _divide_exactly(size, divisor)
        if exact is not None:
            return exact
        return _quotient(size, divisor) if size >= 0 and divisor > 0 else int(size) // int(divisor)
    if divisor < 0:
        return -size // -divisor
    terms = _terms(size)
    whole = _size({factors: count // divisor for factors, count in terms.items()})
    rest = {factors: count % divisor for factors, count in terms.items() if count % divisor}
    if not any(rest):
        return whole
    common = gcd(divisor, *(count for factors, count in rest.items() if factors))
    rest, divisor = {factors: count // common for factors, count in rest.items()}, divisor // common
    constant = rest.pop((), 0)
    match list(rest.items()):
        case [((Factor(quotient=(inner, int(inner_divisor))),), 1)]:
            # (x // a + c) // b is (x + c*a) // (a*b), which keeps a stack of strided layers short.
            return whole + (inner + constant * inner_divisor) // (inner_divisor * divisor)
    return whole + _quotient(_size(rest) + constant, divisor)


def _quotient(size: Size, divisor: Size) -> Expr:
    return Expr({(Factor(f"({size})//({divisor})", hint(size) // hint(divisor), (size, divisor)),): 1})


def _divide_exactly(size: Size, divisor: Expr) -> Size | None:
    """Polynomial long division; None if it leaves a remainder."""
    lead, lead_count = next(iter(divisor.terms.items()))
    result: Size = 0
    while size != 0:
        factors, count = next(iter(_terms(size).items()))
        if count % lead_count or not Counter(lead) <= Counter(factors):
            return None
        step = _size({tuple((Counter(factors) - Counter(lead)).elements()): count // lead_count})
        result, size = result + step, size - step * divisor
    return result
