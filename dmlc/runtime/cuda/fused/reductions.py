"""Softmax, normalisations and sums: in one go where a row fits in registers, and otherwise in parts first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod

from dmlc.runtime.cuda.fused.index import Index, address, unravel_axes
from dmlc.runtime.cuda.fused.products import COLUMNS, ROWS, sums
from dmlc.runtime.cuda.fused.source import Kernel, Source, both, power_of_two
from dmlc.runtime.cuda.fused.tasks import Cost, Group, Task
from dmlc.runtime.cuda.fused.trace import Namespace, RowNamespace, Traced

_SUMMED_AT_ONCE = 4096


@dataclass(eq=False)
class _OverAxes(Task):
    """A row is all the values along `axes`. Its inputs have the same sizes."""

    axes: tuple[int, ...]

    @property
    def inlines(self) -> Cost:
        return Cost.CHAIN

    @property
    def length(self) -> int:
        return prod(self.inputs[0].sizes[axis] for axis in self.axes)

    @property
    def rows(self) -> int:
        return prod(self.inputs[0].sizes) // self.length

    @property
    def rows_are_contiguous(self) -> bool:
        x = self.inputs[0]
        return self.rows == 1 or any(x.strides[axis] == 1 < x.sizes[axis] for axis in self.axes)

    def coordinates(self, row: Index, along: Index) -> list[Index]:
        x = self.inputs[0]
        kept = [axis for axis in range(len(x.sizes)) if axis not in self.axes]
        found = unravel_axes(row, x, kept) | unravel_axes(along, x, self.axes)
        return [found[axis] for axis in range(len(x.sizes))]


@dataclass(eq=False)
class Rowwise(_OverAxes):
    """`formula(xp, *inputs)` gives a row, or one value for it."""

    formula: Callable[..., Traced]

    @property
    def fits(self) -> bool:
        return self.length <= (8192 if self.rows_are_contiguous else 512)

    def apply(self, along: Index, inputs: Sequence[Traced]) -> Traced:
        return self.formula(RowNamespace(self.length, both(along.guards) or f"({along} >= 0)"), *inputs)

    def rehearse(self, source: Source) -> None:
        self.apply(Index(), [source.read(ref, []) for ref in self.inputs])

    def kernels(self, group: Group) -> Iterator[Kernel]:
        width, reduces = power_of_two(self.length), self.output.sizes != self.inputs[0].sizes
        least = 1 if self.rows_are_contiguous else 8
        heights = (min(power_of_two(self.rows), max(least, area // width)) for area in (1024, 256, 4096))
        for height in dict.fromkeys(heights):
            source, programs = group.source(), -(-self.rows // height)
            row = source.lanes("m", source.programs(programs)[0], height, self.rows, ROWS)
            along = source.lanes("n", Index(), width, self.length, COLUMNS)
            source.wait()
            with source.loading_at(source.place_for_loads()):
                at = self.coordinates(row, along)
                value = self.apply(along, [source.read(ref, at) for ref in self.inputs])
                if reduces:
                    at = self.coordinates(row, Index())
                group.finish(source, value, at, [height, 1 if reduces else width], row.guards)
            warps = min(8, max(1, height * width // 512))
            yield source.kernel(f"rows {height}", programs, warps)


@dataclass(eq=False)
class PartialSums(_OverAxes):
    """Sums each of `terms(x, the row's first x)` over parts of each row.

    The output's first axis counts the terms, and the first of `axes` counts the parts. It takes no followers.
    """

    terms: Callable[[Traced, Traced], Sequence[Traced]]

    def kernels(self, group: Group) -> Iterator[Kernel]:
        return (self._kernel(group.source(), warps) for warps in (4, 8))

    def _kernel(self, source: Source, warps: int) -> Kernel:
        (x,), parts = self.inputs, self.output.sizes[1 + self.axes[0]]
        height = 1 if self.rows_are_contiguous else min(64, power_of_two(self.rows))
        width, grid = _SUMMED_AT_ONCE // height, (parts, -(-self.rows // height))
        steps = -(-self.length // (parts * width))
        part, tile = source.programs(*grid)
        row = source.lanes("m", tile, height, self.rows, ROWS)
        source.wait()
        first = source.read(x, self.coordinates(row, Index()))
        totals = [f"total{term}" for term in range(self.output.sizes[0])]
        for total in totals:
            source.line(f"{total} = tl.zeros([{height}, {width}], tl.float32)")
        with source.block(f"for step in tl.range({steps}, loop_unroll_factor={min(steps, 2)})"):
            source.line(f"n = (step * {parts} + {part}) * {width} + tl.arange(0, {width}){COLUMNS}")
            inside = f"(n < {self.length})"
            value = source.read(x, self.coordinates(row, Index.of("n", self.length, [inside])))
            for total, term in zip(totals, self.terms(value, first)):
                source.line(f"{total} += {Namespace.where(sums(source, inside), term, 0.0).text}")
        at = self.coordinates(row, Index())
        at[self.axes[0]] = part
        for number, total in enumerate(totals):
            place = address(self.output, [Index(constant=number), *at])
            source.store(self.output, place, f"tl.sum({total}, 1, keep_dims=True)", [height, 1], row.guards)
        return source.kernel(f"partial_sums {warps}", prod(grid), warps)
