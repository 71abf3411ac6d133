"""Lets a convolution do the zero padding that comes just before it."""

from operator import add

from dmlc.graph import Graph, Node
from dmlc.ops.convolution import Convolution
from dmlc.ops.movement import Padding
from dmlc.passes.context import Context
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite


def fold_padding(graph: Graph, context: Context) -> Graph:
    def rule(b: Rewriter, node: Node) -> Replacement:
        op = node.op
        source = node.operands[0].producer if isinstance(op, Convolution) and op.direction == "forward" else None
        if not source or not isinstance(pad := source.op, Padding) or not isinstance(op, Convolution):
            return None
        if pad.padding_mode != "constant" or pad.padding_value or any(pad.start_padding[:2] + pad.end_padding[:2]):
            context.declined(source, "a convolution pads only its spatial axes, and only with zeros")
            return None
        context.did(source, f"now done by {node.name}")
        start = tuple(map(add, op.start_padding, pad.start_padding[2:]))
        end = tuple(map(add, op.end_padding, pad.end_padding[2:]))
        return b.apply(op.replace(start_padding=start, end_padding=end), source.operands[0], *node.inputs[1:])

    return rewrite(graph, rule)
