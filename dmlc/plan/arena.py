"""Packs intermediate tensors into one block of memory, for the devices that manage their own."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from dmlc.dims import align, hint
from dmlc.dml.program import Variant

ARENA_ALIGNMENT = 256


class Lifetime(NamedTuple):
    size: int
    # The steps that write it and that last read it.
    first: int
    last: int


class Arena(NamedTuple):
    size: int
    offsets: dict[int, int]
    lifetimes: Mapping[int, Lifetime]

    @property
    def peak_live(self) -> int:
        """The least that any arena could be."""
        change = [0] * (max((life.last for life in self.lifetimes.values()), default=0) + 2)
        for life in self.lifetimes.values():
            change[life.first] += life.size
            change[life.last + 1] -= life.size
        return max(accumulate(change))


def find_lifetimes(steps: Iterable[Iterable[int | None]], sizes: Mapping[int, int]) -> dict[int, Lifetime]:
    """For each buffer in `sizes`, the first and last of the steps that touch it."""
    lifetimes: dict[int, Lifetime] = {}
    for at, touched in enumerate(steps):
        for index in touched:
            if index is not None and index in sizes:
                first = lifetimes[index].first if index in lifetimes else at
                lifetimes[index] = Lifetime(hint(align(sizes[index], ARENA_ALIGNMENT)), first, at)
    return lifetimes


def plan_arena(variant: Variant) -> Arena:
    """For running the variant's operators one by one. DirectML plans its own, so for it this is an estimate."""
    internal = ("intermediate", "shared")
    sizes = {i: hint(buffer.tensor.total_bytes) for i, buffer in enumerate(variant.buffers) if buffer.role in internal}
    return pack(find_lifetimes((operator.inputs + operator.outputs for operator in variant.operators), sizes))


def pack(lifetimes: Mapping[int, Lifetime]) -> Arena:
    """Largest first, each into the lowest gap that is free throughout its life."""
    offsets: dict[int, int] = {}
    # A segment tree over the steps keeps this fast however many tensors are alive at once. For each span of
    # steps, it has the edges of the ranges that are in use all through it, and of those in use at any point.
    throughout: dict[int, list[int]] = defaultdict(list)
    sometime: dict[int, list[int]] = defaultdict(list)
    leaves = 1 << max((life.last for life in lifetimes.values()), default=0).bit_length()
    for index, life in sorted(lifetimes.items(), key=lambda item: -item[1].size):
        inner, outer = _spans(leaves + life.first, leaves + life.last)
        taken = [sometime[span] for span in inner] + [throughout[span] for span in outer]
        ranges = sorted(pair for edges in taken if edges for pair in zip(edges[::2], edges[1::2]))
        offsets[index] = offset = _lowest_gap(ranges, life.size)
        for edges in [throughout[span] for span in inner] + [sometime[span] for span in outer.union(inner)]:
            _cover(edges, offset, offset + life.size)
    return Arena(max((offsets[i] + life.size for i, life in lifetimes.items()), default=0), offsets, lifetimes)


def _spans(first: int, last: int) -> tuple[list[int], set[int]]:
    """The fewest spans that make up those leaves, and the spans that hold either end. Span n holds 2n and 2n + 1."""
    outer = {leaf >> level for leaf in (first, last) for level in range(leaf.bit_length())}
    inner = []
    while first <= last:
        inner += [first] * (first % 2) + [last] * (1 - last % 2)
        first, last = (first + 1) // 2, (last - 1) // 2
    return inner, outer


def _cover(edges: list[int], start: int, end: int) -> None:
    """Adds a range to sorted starts and ends, merging it with those that it touches."""
    low, high = bisect_left(edges, start), bisect_right(edges, end)
    edges[low:high] = [start] * (1 - low % 2) + [end] * (1 - high % 2)


def _lowest_gap(ranges: Sequence[tuple[int, int]], size: int) -> int:
    offset = 0
    for start, end in ranges:
        if start - offset >= size:
            break
        offset = max(offset, end)
    return offset
