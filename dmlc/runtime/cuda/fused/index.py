"""Address arithmetic that simplifies itself, so that a reshape costs no division and loads stay vectors."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import gcd, prod

from dmlc.runtime.cuda.steps import Ref


@dataclass(frozen=True, order=True)
class Atom:
    """Triton source for an integer that lies in range(extent) wherever all its guards hold."""

    text: str
    extent: int
    guards: tuple[str, ...] = ()
    # For a remainder: the dividend, and the quotient that goes with it.
    division: tuple[Index, Atom] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Index:
    """A constant plus multiples of atoms."""

    terms: tuple[tuple[Atom, int], ...] = ()
    constant: int = 0

    @staticmethod
    def of(text: str, extent: int, guards: Iterable[str] = ()) -> Index:
        return Index(((Atom(text, extent, tuple(sorted(set(guards)))), 1),))

    def __str__(self) -> str:
        parts = [atom.text if times == 1 else f"{atom.text} * {times}" for atom, times in self.terms]
        parts += [str(self.constant)] if self.constant or not parts else []
        return parts[0] if len(parts) == 1 and " " not in parts[0] else f"({' + '.join(parts)})"

    @property
    def guards(self) -> set[str]:
        return {guard for atom, _ in self.terms for guard in atom.guards}

    @property
    def least(self) -> int:
        return self.constant + sum(times * (atom.extent - 1) for atom, times in self.terms if times < 0)

    @property
    def most(self) -> int:
        return self.constant + sum(times * (atom.extent - 1) for atom, times in self.terms if times > 0)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant + other)
        multiples = Counter(dict(self.terms))
        multiples.update(dict(other.terms))
        for atom, times in multiples.items():
            if atom.division and multiples[atom.division[1]] == times * atom.extent:
                others = tuple(term for term in multiples.items() if term[0] not in (atom, atom.division[1]))
                return Index(others, self.constant + other.constant) + atom.division[0] * times
        return Index(tuple(sorted(multiples.items())), self.constant + other.constant)

    def __sub__(self, other: int) -> Index:
        return self + -other

    def __mul__(self, factor: int) -> Index:
        return Index(tuple((atom, times * factor) for atom, times in self.terms if factor), self.constant * factor)

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        """For an index without negative parts."""
        whole, rest = self._split(divisor)
        if rest.most < divisor:
            return whole, rest
        for factor in sorted({gcd(times, divisor) for _, times in rest.terms} - {1}, reverse=True):
            high, low = rest._split(factor)
            if low.most < factor:
                upper, lower = divmod(high, divisor // factor)
                return whole + upper, lower * factor + low
        guards = tuple(sorted(rest.guards))
        quotient = Atom(f"({rest} // {divisor})", rest.most // divisor + 1, guards)
        remainder = Atom(f"({rest} % {divisor})", divisor, guards, (rest, quotient))
        return whole + Index(((quotient, 1),)), Index(((remainder, 1),))

    def _split(self, divisor: int) -> tuple[Index, Index]:
        whole = tuple((atom, times // divisor) for atom, times in self.terms if times % divisor == 0)
        rest = tuple((atom, times) for atom, times in self.terms if times % divisor)
        return Index(whole, self.constant // divisor), Index(rest, self.constant % divisor)

    def within(self, size: int) -> Index:
        """The same number, guarded so that it only counts where it lies in range(size)."""
        guards = [f"({self} >= 0)"] * (self.least < 0) + [f"({self} < {size})"] * (self.most >= size)
        if not guards and all(times > 0 for _, times in self.terms):
            return self
        return Index.of(str(self), size, [*self.guards, *guards])


def unravel(index: Index, sizes: Sequence[int]) -> list[Index]:
    """The coordinates of the element that is `index`th in row-major order."""
    found = [Index()] * len(sizes)
    for axis in reversed(range(len(sizes))):
        if prod(sizes[:axis]) == 1:
            found[axis] = index
            break
        index, found[axis] = divmod(index, sizes[axis])
    return found


def unravel_axes(index: Index, ref: Ref, axes: Iterable[int]) -> dict[int, Index]:
    """Coordinates along `axes`, counting through them in the order that they have in memory."""
    order = sorted(axes, key=lambda axis: -ref.strides[axis])
    return dict(zip(order, unravel(index, [ref.sizes[axis] for axis in order])))


def coordinates(ref: Ref, index: Index) -> list[Index]:
    """Those of the element that is `index`th in memory. For a dense tensor, this undoes `address`."""
    found = unravel_axes(index, ref, [axis for axis, size in enumerate(ref.sizes) if size > 1])
    return [found.get(axis, Index()) for axis in range(len(ref.sizes))]


def address(ref: Ref, at: Sequence[Index]) -> Index:
    return sum((index * stride for index, stride in zip(at, ref.strides)), Index(constant=ref.offset))
