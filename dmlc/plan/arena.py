"""Packs intermediate tensors into one block of memory, for the devices that manage their own."""

from __future__ import annotations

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
    # For each step, the ranges that are in use during it.
    taken: list[list[tuple[int, int]]] = [[] for _ in range(max((x.last for x in lifetimes.values()), default=0) + 1)]
    for index, life in sorted(lifetimes.items(), key=lambda item: -item[1].size):
        during = taken[life.first : life.last + 1]
        offsets[index] = offset = _lowest_gap(sorted(set().union(*during)), life.size)
        for ranges in during:
            ranges.append((offset, offset + life.size))
    return Arena(max((offsets[i] + life.size for i, life in lifetimes.items()), default=0), offsets, lifetimes)


def _lowest_gap(ranges: Sequence[tuple[int, int]], size: int) -> int:
    offset = 0
    for start, end in ranges:
        if start - offset >= size:
            break
        offset = max(offset, end)
    return offset
