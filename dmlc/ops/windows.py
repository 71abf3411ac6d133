"""The geometry of sliding windows, for convolution and pooling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Literal, TypeAlias

from dmlc.dims import Shape, Size, ceil_div
from dmlc.errors import Error
from dmlc.ops.fields import Ints, expect, expect_positive, per_axis

# One number, one per axis, or all the starts and then all the ends.
Padding: TypeAlias = Literal["same", "valid"] | Shape


def span(window: int, dilation: int) -> int:
    return (window - 1) * dilation + 1


def resolve_padding(
    padding: Padding | int, sizes: Shape, window: Ints, strides: Ints, dilations: Ints
) -> tuple[Shape, Shape]:
    """The start and end padding. "same" gives ceil(size / stride) outputs, and pads more at the end."""
    count = len(sizes)
    expect_positive(kernel=window, stride=strides, dilation=dilations)
    if padding == "same":
        totals = list(map(_same_padding, sizes, map(span, window, dilations), strides))
        return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    amounts = (0,) if isinstance(padding, str) else padding
    if isinstance(amounts, Sequence) and len(amounts) == 2 * count:
        return tuple(amounts[:count]), tuple(amounts[count:])
    both = per_axis("padding", amounts, count)
    return both, both


def _same_padding(size: Size, reach: int, stride: int) -> Size:
    total = (ceil_div(size, stride) - 1) * stride + reach - size
    return total if reach >= stride else max(total, 0)


def window_positions(sizes: Shape, window: Ints, strides: Ints, dilations: Ints, start: Shape, end: Shape) -> Shape:
    """How many times the window fits along each axis."""
    expect_positive(kernel=window, stride=strides, dilation=dilations)
    expect(all(amount >= 0 for amount in start + end), "padding cannot be negative")
    positions = []
    for size, k, stride, dilation, before, after in zip(sizes, window, strides, dilations, start, end):
        padded = size + before + after
        if padded < span(k, dilation):
            raise Error(f"a window that spans {span(k, dilation)} does not fit a padded size of {padded}")
        positions.append((padded - span(k, dilation)) // stride + 1)
    return tuple(positions)


def taps(window: Ints, strides: Ints, dilations: Ints, positions: Ints) -> Iterator[tuple[Ints, tuple[slice, ...]]]:
    """For each place in the window, the elements of the padded input that pass under it."""
    for tap in product(*map(range, window)):
        axes = zip(tap, strides, dilations, positions)
        yield tap, tuple(slice(t * d, t * d + (n - 1) * s + 1, s) for t, s, d, n in axes)
