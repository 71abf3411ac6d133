"""Gives thin convolutions more channels and fewer pixels. That adds arithmetic, so it runs only as a bet.

Matrix units work on 16 or more channels at a time, and most of that is wasted on an RGB image. Computing each
2x2 block of outputs at once makes the output four times as deep, and a space-to-depth does so for the input.
"""

import numpy as np

from dmlc.dims import equal, hint
from dmlc.graph import Graph, Node, Value
from dmlc.ops.convolution import Convolution
from dmlc.passes.context import Context
from dmlc.passes.phases import Match, Phases, convolve_by_phase, find_phases, window_of
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite

_THIN = 4
_BLOCK = 2


def widen_thin(graph: Graph, context: Context) -> Graph:
    bets = context.options.bets

    def widen_output(b: Rewriter, node: Node) -> Replacement:
        op = node.op
        if not isinstance(op, Convolution) or not _is_plain(node, stride=1):
            return None
        sides = {"thin_outputs": node.output, "thin_inputs": node.operands[0]}
        thin = {bet for bet, value in sides.items() if hint(value.shape[1]) <= _THIN}
        if not thin & bets:
            if thin:
                context.declined(node, "widening it adds arithmetic; `dmlc bench --tune` finds out if that pays")
            return None

        def axis(kernel: int, start: int) -> Phases:
            return find_phases(_BLOCK, kernel, lambda output, tap: output + tap - start)

        context.did(node, f"now computes {_BLOCK}x{_BLOCK} outputs at once")
        axes = list(map(axis, window_of(node), map(int, op.start_padding)))
        return convolve_by_phase(b, node, op, Match(node.operands[0], axes, stride=_BLOCK))

    def deepen_input(b: Rewriter, node: Node) -> Replacement:
        if not _is_plain(node, stride=_BLOCK) or hint(node.operands[0].shape[1]) > _THIN:
            return None
        if not all(equal(size % _BLOCK, 0) for size in node.operands[0].shape[2:]):
            context.declined(node, "its input's sizes are odd")
            return None
        context.did(node, "now reads its input through a space-to-depth")
        return _on_blocks(b, node)

    graph = rewrite(graph, widen_output)
    return rewrite(graph, deepen_input) if "thin_inputs" in bets else graph


def _is_plain(node: Node, stride: int) -> bool:
    op = node.op
    return (
        isinstance(op, Convolution)
        and (op.strides, op.dilations, op.group_count) == ((stride, stride), (1, 1), 1)
        and (op.direction, op.mode) == ("forward", "cross_correlation")
        and all(value.data is not None for value in node.operands[1:])
    )


def _on_blocks(b: Rewriter, node: Node) -> Value:
    """A convolution of stride 2 as one of stride 1, with its filter padded out to whole blocks."""
    op, (x, weights, bias) = node.op, node.inputs
    assert isinstance(op, Convolution) and x and weights and weights.data is not None
    lead = [int(start) % _BLOCK for start in op.start_padding]
    data = np.pad(weights.data, [(0, 0), (0, 0), *((n, -(k + n) % _BLOCK) for k, n in zip(window_of(node), lead))])
    channels, depth, high, wide = data.shape
    blocks = data.reshape(channels, depth, high // _BLOCK, _BLOCK, wide // _BLOCK, _BLOCK).transpose(0, 3, 5, 1, 2, 4)
    deep = b.constant(blocks.reshape(channels, -1, *blocks.shape[4:]), weights.dtype, weights.name)
    x = b.op("space_to_depth", x, block_size=_BLOCK)
    start = tuple((int(amount) + n) // _BLOCK for amount, n in zip(op.start_padding, lead))
    sizes = zip(node.output.shape[2:], deep.shape[2:], x.shape[2:], start)
    end = tuple(out + k - 1 - size - before for out, k, size, before in sizes)
    return b.apply(op.replace(strides=(1, 1), start_padding=start, end_padding=end), x, deep, bias)
