"""Does a convolution's work at low resolution, when its input is only an enlarged copy.

After a nearest upsample by f, or in a transposed convolution of stride f, outputs fall into f phases along
each axis. All outputs of one phase are the same small filter applied to the low-resolution input. So one
convolution computes every phase as extra channels, and a depth-to-space interleaves them.
"""

from functools import partial
from math import prod

import numpy as np

from dmlc.builder import Builder
from dmlc.dims import Expr, hint, hints
from dmlc.graph import Graph, Node, Value
from dmlc.ops.convolution import Convolution
from dmlc.ops.movement import Padding
from dmlc.ops.resample import Resample
from dmlc.passes.context import Context
from dmlc.passes.phases import Match, Phases, convolve_by_phase, find_phases, window_of
from dmlc.passes.rewrite import rewrite

# Past this, the larger filter outweighs the saving.
_MAX_PHASES = 256


def subpixel(graph: Graph, context: Context) -> Graph:
    return rewrite(graph, partial(at_low_resolution, context=context))


def at_low_resolution(b: Builder, node: Node, context: Context) -> Value | None:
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
    return convolve_by_phase(b, node, op, match)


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
        return find_phases(factor // stride, kernel, lambda o, k: (o * stride + k * dilation - start) // factor)

    starts = map(int, pad.start_padding[2:] if pad else op.start_padding)
    axes = map(axis, factors[2:], window_of(node), op.strides, op.dilations, starts)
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

        return find_phases(stride, kernel, source)

    if not 1 < prod(op.strides) <= _MAX_PHASES:
        return None
    return Match(
        node.operands[0], list(map(axis, window_of(node), op.strides, op.dilations, map(int, op.start_padding)))
    )


def _refusal(node: Node, op: Convolution, match: Match) -> str | None:
    if any(isinstance(size, Expr) for size in node.operands[1].shape):
        return "its filter's sizes are not fixed"
    # Multiply-adds for each pair of channels and each low-resolution position.
    before = prod(window_of(node)) * (prod(len(axis.taps) for axis in match.axes) if op.direction == "forward" else 1)
    after: float = prod(axis.taps.shape[0] * axis.taps.shape[1] for axis in match.axes)
    if node.operands[1].data is None:  # Then every run makes the new filter.
        batch, _, *sizes = hints(match.source.shape)
        after *= 1 + prod(window_of(node)) / max(batch * prod(sizes), 1)
    widens = hint(node.output.shape[1]) > hint(match.source.shape[1]) and op.direction == "forward"
    if after > before or (after == before and widens):
        return "it would not be cheaper at low resolution"
    return None
