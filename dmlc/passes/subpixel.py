"""Does a convolution's work at low resolution, when its input is only an enlarged copy.

After a nearest upsample by f, or in a transposed convolution of stride f, outputs fall into f phases along
each axis. All outputs of one phase are the same small filter applied to the low-resolution input. So one
convolution computes every phase as extra channels, and a depth-to-space interleaves them.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from dmlc.dims import Size, ceil_div, hint, hints
from dmlc.graph import Graph, Node, Value
from dmlc.ops.convolution import Convolution
from dmlc.ops.depth_space import DepthToSpace
from dmlc.ops.movement import Padding
from dmlc.ops.resample import Resample
from dmlc.ops.slicing import Slice
from dmlc.passes.context import Context
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite

# Past this, the larger filter outweighs the saving.
_MAX_PHASES = 256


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


def subpixel(graph: Graph, context: Context) -> Graph:
    def rule(b: Rewriter, node: Node) -> Replacement:
        op = node.op
        if not isinstance(op, Convolution):
            return None
        match = _match_transposed(node, op) if op.direction == "backward" else _match_upsampled(node, op)
        if match is None:
            return None
        refusal = match if isinstance(match, str) else _refusal(node, op, match)
        if node.output.rank == 5 and context.level == "2.1":
            refusal = "interleaving three axes needs feature level 3.0"
        if refusal or isinstance(match, str):
            context.declined(node, str(refusal))
            return None
        window = "x".join(str(axis.taps.shape[1]) for axis in match.axes)
        context.did(node, f"now a {window} convolution at low resolution")
        return _rewrite(b, node, op, match)

    return rewrite(graph, rule)


def _match_upsampled(node: Node, op: Convolution) -> Match | str | None:
    producer = node.operands[0].producer
    pad = producer.op if producer and isinstance(producer.op, Padding) else None
    upsample = producer.operands[0].producer if producer and pad else producer
    if not upsample or not isinstance(upsample.op, Resample) or upsample.op.interpolation_mode == "linear":
        return None
    factors = upsample.op.whole_factors(upsample.operands[0].type)
    if not factors or factors[:2] != (1, 1) or prod(factors) > _MAX_PHASES:
        return f"{upsample.name} is not a small upsample of the spatial axes by whole factors"
    if any(factor % stride for factor, stride in zip(factors[2:], op.strides)):
        return "its stride does not divide the upsample's factor"
    if pad and (any(op.start_padding + op.end_padding) or not _repeats_edge(pad, factors)):
        return "its padding is not a repeat of the low-resolution edge"

    def axis(factor: int, kernel: int, stride: int, dilation: int, start: int) -> Phases:
        return _phases(factor // stride, kernel, lambda o, k: (o * stride + k * dilation - start) // factor)

    starts = map(int, pad.start_padding[2:] if pad else op.start_padding)
    axes = map(axis, factors[2:], _window(node), op.strides, op.dilations, starts)
    return Match(upsample.operands[0], list(axes), repeats_edge=pad is not None)


def _repeats_edge(pad: Padding, factors: tuple[int, ...]) -> bool:
    """A mirror that stays within the outermost enlarged pixel gives that pixel again."""
    reach = {"edge": np.inf, "symmetric": 0, "reflection": -1}.get(pad.padding_mode)
    amounts = list(zip(map(int, pad.start_padding + pad.end_padding), factors * 2))
    spatial = not any(pad.start_padding[:2] + pad.end_padding[:2])
    return reach is not None and spatial and all(n == 0 or n <= factor + reach for n, factor in amounts)


def _match_transposed(node: Node, op: Convolution) -> Match | None:
    def axis(kernel: int, stride: int, dilation: int, start: int) -> Phases:
        def source(output: int, tap: int) -> int | None:
            position, remainder = divmod(output + start - tap * dilation, stride)
            return None if remainder else position

        return _phases(stride, kernel, source)

    if not 1 < prod(op.strides) <= _MAX_PHASES:
        return None
    return Match(node.operands[0], list(map(axis, _window(node), op.strides, op.dilations, map(int, op.start_padding))))


def _window(node: Node) -> tuple[int, ...]:
    return hints(node.operands[1].shape[2:])


def _phases(count: int, kernel: int, source: Callable[[int, int], int | None]) -> Phases:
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


def _refusal(node: Node, op: Convolution, match: Match) -> str | None:
    if any(value.data is None for value in node.operands[1:]):
        return "its weights are not constants"
    # Multiply-adds for each pair of channels and each low-resolution position.
    before = prod(_window(node)) * (prod(len(axis.taps) for axis in match.axes) if op.direction == "forward" else 1)
    after = prod(axis.taps.shape[0] * axis.taps.shape[1] for axis in match.axes)
    widens = hint(node.output.shape[1]) > hint(match.source.shape[1]) and op.direction == "forward"
    if after > before or (after == before and widens):
        return "it would not be cheaper at low resolution"
    return None


def _rewrite(b: Rewriter, node: Node, op: Convolution, match: Match) -> Value:
    x, sizes = match.source, node.output.shape[2:]
    counts = [len(axis.taps) for axis in match.axes]
    start = tuple(-axis.first for axis in match.axes)
    end: tuple[Size, ...] = tuple(
        max(0, ceil_div(size + axis.skip, count) + axis.first + axis.taps.shape[1] - 1 - low)
        for size, low, count, axis in zip(sizes, x.shape[2:], counts, match.axes)
    )
    if match.repeats_edge:
        if any(start + end):
            x = b.apply(Padding(start_padding=(0, 0, *start), end_padding=(0, 0, *end), padding_mode="edge"), x)
        start = end = (0,) * len(counts)
    # With phases outermost, a channels-last depth-to-space moves whole rows. Groups need channels outermost.
    phases_first = op.group_count == 1
    weights = _phase_weights(b, node, op, match, phases_first)
    y = b.op("convolution", x, *weights, start_padding=start, end_padding=end, group_count=op.group_count)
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
    repeated = [b.constant(repeat(np.ravel(x.data), phases), x.dtype, x.name) for x in bias if x.data is not None]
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
