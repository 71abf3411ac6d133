"""Any convolution as a product of gathered patches. It prepares nothing, so its filter may change from run to run."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

from dmlc.runtime.cuda.fused.index import Index, unravel_axes
from dmlc.runtime.cuda.fused.products import Shape, operand, tiled_kernels
from dmlc.runtime.cuda.fused.source import Kernel, Source
from dmlc.runtime.cuda.fused.tasks import Cost, Group, Task
from dmlc.runtime.cuda.steps import Ref


@dataclass(eq=False)
class PatchProduct(Task):
    """Its inputs are those of the operator `op`, without the bias."""

    op: Any

    @property
    def inlines(self) -> Cost:
        return Cost.COPY

    @property
    def operands(self) -> _Patches:
        return _Patches(self.op, self.inputs[0], self.inputs[1], self.output)

    def kernels(self, group: Group) -> Iterator[Kernel]:
        return tiled_kernels(group, self.operands, 4)


class _Patches:
    """A matrix for each group: a row for each output pixel, and a column for each output channel."""

    def __init__(self, op: Any, x: Ref, filter: Ref, y: Ref) -> None:
        self.op, self.x, self.filter, self.dtype = op, x, filter, x.dtype
        self.is_forward, self.spatial = op.direction == "forward", range(2, len(x.sizes))
        self.channels_in, channels = (ref.sizes[1] // op.group_count for ref in (x, y))
        # Pixels and taps are counted in the order that the input and the filter have in memory.
        self.pixels = x._replace(sizes=y.sizes)
        taps = filter.sizes[2:]
        self.taps = filter._replace(sizes=(self.channels_in, self.channels_in, *taps))
        self.shape = Shape(op.group_count, y.sizes[0] * prod(y.sizes[2:]), channels, self.channels_in * prod(taps))

    def left(self, source: Source, batch: Index, row: Index, depth: Index) -> str:
        (image, *pixel), (channel, *tap), op = self._pixel(row), self._tap(depth), self.op
        axes = zip(pixel, tap, op.strides, op.dilations, op.start_padding, self.x.sizes[2:])
        read = [
            (at * stride + k * dilation - before).within(size)
            if self.is_forward
            else _divided(at + k * -dilation + before, stride, size)
            for at, k, stride, dilation, before, size in axes
        ]
        return operand(source, self.x, [image, batch * self.channels_in + channel, *read])

    def right(self, source: Source, batch: Index, depth: Index, column: Index) -> str:
        channel, *tap = self._tap(depth)
        if self.op.mode == "convolution":
            tap = [(k * -1 + (size - 1)).within(size) for k, size in zip(tap, self.filter.sizes[2:])]
        if self.is_forward:
            return operand(source, self.filter, [batch * self.shape.columns + column, channel, *tap])
        return operand(source, self.filter, [batch * self.channels_in + channel, column, *tap])

    def packed(self, source: Source) -> tuple[None, None]:
        return None, None

    def coordinates(self, batch: Index, row: Index, column: Index) -> list[Index]:
        image, *pixel = self._pixel(row)
        return [image, batch * self.shape.columns + column, *pixel]

    def _pixel(self, row: Index) -> list[Index]:
        found = unravel_axes(row, self.pixels, [0, *self.spatial])
        return [found[axis] for axis in sorted(found)]

    def _tap(self, depth: Index) -> list[Index]:
        found = unravel_axes(depth, self.taps, [int(self.is_forward), *self.spatial])
        return [found[axis] for axis in sorted(found)]


def _divided(index: Index, stride: int, size: int) -> Index:
    """Guarded so that it only counts where the division is exact, and lies in range(size)."""
    inside = index.within(size * stride)
    if stride == 1:
        return inside
    return Index.of(f"({inside} // {stride})", size, [*inside.guards, f"({inside} % {stride} == 0)"])
