"""Sizes as C++ expressions, and the checks that make them safe to evaluate."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from dmlc.dims import Expr, Factor, Guard, Size, render
from dmlc.emit.cpp.syntax import braces
from dmlc.emit.text import place

# One check covers all multiples of a product up to this, and refuses no tensor that DirectML could hold.
_SMALL_COUNT = 2**16


class Check(NamedTuple):
    fails: str
    message: str


class SizePrinter:
    """Prints sizes over `d`, a struct of 64-bit dims, and remembers them so that `checks` can rule out overflow."""

    def __init__(self, members: Mapping[str, str]) -> None:
        self._members = members
        self._printed: dict[Expr, str] = {}

    def __call__(self, size: Size) -> str:
        if not isinstance(size, Expr):
            return str(int(size))
        if size not in self._printed:
            self._printed[size] = self._render(size)
        return self._printed[size]

    def all(self, sizes: Iterable[Size]) -> str:
        return braces(map(self, sizes))

    def checks(self, guards: Iterable[Guard]) -> list[Check]:
        """In an order where each check relies only on those before it: a guard may keep a divisor from zero."""
        bounded: dict[tuple[Factor, ...], int] = {}
        checks: list[Check] = []
        for guard in _strongest(guards):
            checks += self._bounds([guard.size], bounded)
            left, right = map(self._render, guard.sides())
            checks.append(Check(f"!({left} {guard.relation} {right})", f"{place(guard.origin)}: it needs {guard}"))
        return checks + list(self._bounds(self._printed, bounded))

    def _bounds(self, sizes: Iterable[Size], bounded: dict[tuple[Factor, ...], int]) -> Iterator[Check]:
        largest: dict[tuple[Factor, ...], int] = {}
        for size in sizes:
            for factors, count in size.terms.items() if isinstance(size, Expr) else ():
                largest[factors] = max(largest.get(factors, 0), abs(count))
        for factors, count in largest.items():
            if factors and count > bounded.get(factors, 0):
                yield from self._bounds([part for factor in factors for part in factor.quotient or ()], bounded)
                bounded[factors] = max(count, _SMALL_COUNT)
                if len(factors) > 1 or count > _SMALL_COUNT or factors[0].quotient:  # A dim itself has 32 bits.
                    term = " * ".join(f"double({self._render(Expr({(factor,): 1}))})" for factor in factors)
                    yield Check(f"{bounded[factors]}.0 * {term} > largest_term", "the dims are too large")

    def _render(self, size: Size) -> str:
        return render(size, lambda name: f"d.{self._members[name]}", "/")


def _strongest(guards: Iterable[Guard]) -> Iterable[Guard]:
    """Of the guards `limit >= count * product` that differ only in their count, the one with the largest."""
    kept: dict[object, Guard] = {}
    for guard in guards:
        limit, multiple = guard.sides()
        key: object = guard
        if (
            guard.relation == ">="
            and isinstance(limit, int)
            and isinstance(multiple, Expr)
            and len(multiple.terms) == 1
        ):
            key = limit, *multiple.terms
        if key not in kept or guard.size.hint < kept[key].size.hint:
            kept.pop(key, None)
            kept[key] = guard
    return kept.values()
