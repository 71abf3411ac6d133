"""One convolution that computes several neighbouring outputs, its phases, as extra channels."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from dmlc.dims import Size, ceil_div, hints
from dmlc.graph import Node, Value
from dmlc.ops.convolution import Convolution
from dmlc.ops.depth_space import DepthToSpace
from dmlc.ops.movement import Padding
from dmlc.ops.slicing import Slice
from dmlc.passes.rewrite import Rewriter


class Phases(NamedTuple):
    """One axis of the rewrite. Output `o` is phase `(o + skip) % count` at position `(o + skip) // count`."""

    # [phase, new tap, old tap]: 1 where the old tap lands on the new one.
    taps: np.ndarray
    # The first new tap's offset from the position; it is the start padding, negated.
    first: int
    skip: int


class Match(NamedTuple):
    source: Value
    axes: list[Phases]
    # Whether the borders repeat the edge, and are not zero.
    repeats_edge: bool = False
    # The new convolution's, along every axis.
    stride: int = 1


def window_of(node: Node) -> tuple[int, ...]:
    return hints(node.operands[1].shape[2:])


def find_phases(count: int, kernel: int, source: Callable[[int, int], int | None]) -> Phases:
    """`source(output, tap)` is the low-resolution index that the tap reads. Picks the skip with fewest taps."""
    candidates = []
    for skip in range(count):
        reads = {(p, k): at for p in range(count) for k in range(kernel) if (at := source(p - skip, k)) is not None}
        first = min(0, *reads.values())
        taps = np.zeros((count, max(reads.values()) - first + 1, kernel))
        for (phase, tap), at in reads.items():
            taps[phase, at - first, tap] = 1
        candidates.append(Phases(taps, first, skip))
    return min(candidates, key=lambda phases: phases.taps.shape[1])


def convolve_by_phase(b: Rewriter, node: Node, op: Convolution, match: Match) -> Value:
    x, sizes = match.source, node.output.shape[2:]
    counts = [len(axis.taps) for axis in match.axes]
    start = tuple(-axis.first for axis in match.axes)
    # On a tie `max` keeps its first argument, so padding that is 0 only at the default sizes stays symbolic.
    end: tuple[Size, ...] = tuple(
        max((ceil_div(size + axis.skip, count) - 1) * match.stride + axis.first + axis.taps.shape[1] - low, 0)
        for size, low, count, axis in zip(sizes, x.shape[2:], counts, match.axes)
    )
    if match.repeats_edge:
        if any(start + end):
            x = b.apply(Padding(start_padding=(0, 0, *start), end_padding=(0, 0, *end), padding_mode="edge"), x)
        start = end = (0,) * len(counts)
    # With phases outermost, a channels-last depth-to-space moves whole rows. Groups need channels outermost.
    phases_first = op.group_count == 1
    weights = _phase_weights(b, node, op, match, phases_first)
    y = b.op(
        "convolution",
        x,
        *weights,
        start_padding=start,
        end_padding=end,
        group_count=op.group_count,
        strides=match.stride,
    )
    y = _interleave(b, y, counts, phases_first)
    if y.shape != node.output.shape:
        offsets = (0, 0, *(axis.skip for axis in match.axes))
        crop = Slice(
            input_window_offsets=offsets, input_window_sizes=node.output.shape, input_window_strides=(1,) * y.rank
        )
        y = b.apply(crop, y)
    return b.apply(op.fused_activation, y) if op.fused_activation else y


def _phase_weights(b: Rewriter, node: Node, op: Convolution, match: Match, phases_first: bool) -> list[Value]:
    weights, *bias = node.operands[1:]
    assert weights.data is not None
    data, spatial = weights.data, len(match.axes)
    if op.mode == "convolution":
        data = np.flip(data, tuple(range(2, data.ndim)))
    if op.direction == "backward":
        grouped = data.reshape(op.group_count, -1, *data.shape[1:]).swapaxes(1, 2)
        data = grouped.reshape(-1, *grouped.shape[2:])
    for axis in match.axes:
        data = np.tensordot(data, axis.taps, (2, 2))  # Replaces the first old tap axis with (phase, tap) at the end.
    phase_axes, tap_axes = range(2, data.ndim, 2), range(3, data.ndim, 2)
    data = data.transpose(*((*phase_axes, 0) if phases_first else (0, *phase_axes)), 1, *tap_axes)
    stored = data.reshape(-1, *data.shape[spatial + 1 :]).astype(np.promote_types(weights.data.dtype, np.float32))
    repeat, phases = np.tile if phases_first else np.repeat, prod(len(axis.taps) for axis in match.axes)
    per_channel = (1, -1) + (1,) * spatial
    repeated = [
        b.constant(repeat(x.data.ravel(), phases).reshape(per_channel), x.dtype, x.name)
        for x in bias
        if x.data is not None
    ]
    return [b.constant(stored, weights.dtype, weights.name), *repeated]


def _interleave(b: Rewriter, y: Value, counts: list[int], phases_first: bool) -> Value:
    if prod(counts) == 1:
        return y
    if len(counts) == 2 and counts[0] == counts[1]:
        return b.apply(
            DepthToSpace(block_size=counts[0], order="depth_column_row" if phases_first else "column_row_depth"), y
        )
    (batch, channels, *sizes), n = y.shape, len(counts)
    channels //= prod(counts)
    split = b.op("reshape", y, shape=(batch, *((*counts, channels) if phases_first else (channels, *counts)), *sizes))
    channel_axis, first_phase = (n + 1, 1) if phases_first else (1, 2)
    woven = [axis for i in range(n) for axis in (n + 2 + i, first_phase + i)]
    moved = b.op("transpose", split, axes=(0, channel_axis, *woven))
    return b.op("reshape", moved, shape=(batch, channels, *(size * count for size, count in zip(sizes, counts))))
