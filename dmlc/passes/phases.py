"""One convolution that computes several neighbouring outputs, its phases, as extra channels."""

from collections.abc import Callable
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np

from dmlc.builder import Builder
from dmlc.dims import Size, ceil_div, hints
from dmlc.graph import Node, Value
from dmlc.ops.convolution import Convolution
from dmlc.ops.depth_space import DepthToSpace
from dmlc.ops.evaluate import evaluate_node
from dmlc.ops.movement import Padding
from dmlc.ops.slicing import Slice
from dmlc.ops.terms import Terms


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


def convolve_by_phase(b: Builder, node: Node, op: Convolution, match: Match) -> Value:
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


def _phase_weights(b: Builder, node: Node, op: Convolution, match: Match, phases_first: bool) -> list[Value]:
    """As operators, so that a filter that is being trained gets its gradient through them."""
    (weights, *bias), f = node.operands[1:], Terms(b)
    window = [axis.taps.shape[1] for axis in match.axes]
    # [phase, new tap, old tap] again, each counted over all axes.
    taps = reduce(np.kron, (axis.taps[..., ::-1] if op.mode == "convolution" else axis.taps for axis in match.axes))
    phases, landing = len(taps), b.constant(taps.reshape(-1, taps.shape[2]).T, weights.dtype)
    summed = f.gemm(f.reshape(weights, shape=(-1, taps.shape[2])), landing)
    grouped = f.reshape(summed, shape=(op.group_count, -1, weights.shape[1], phases, prod(window)))
    made, given = (1, 2) if op.direction == "forward" else (2, 1)
    ordered = f.transpose(grouped, axes=(3, 0, made, given, 4) if phases_first else (0, made, 3, given, 4))
    channels = node.output.shape[1]
    results = [f.reshape(ordered, shape=(phases * channels, -1, *window))]
    for vector in bias:
        spread = f.broadcast(f.reshape(vector, shape=(-1, 1)), shape=(channels, phases))
        spread = f.transpose(spread, axes=(1, 0)) if phases_first else spread
        results.append(f.reshape(spread, shape=(1, -1) + (1,) * len(window)))
    return [
        new.value if old.data is None else b.constant(_computed(new.value).astype(np.float32), old.dtype, old.name)
        for old, new in zip(node.operands[1:], results)
    ]


def _computed(value: Value) -> np.ndarray:
    if value.data is not None:
        return value.data
    assert value.producer
    return evaluate_node(value.producer, [_computed(x) if x else None for x in value.producer.inputs], {})[0]


def _interleave(b: Builder, y: Value, counts: list[int], phases_first: bool) -> Value:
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
