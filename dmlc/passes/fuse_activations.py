"""Moves an activation into the operator before it, where DirectML allows that."""

from dmlc.errors import Unsupported
from dmlc.graph import Graph, Node
from dmlc.ops.versions import choose_version
from dmlc.passes.context import Context
from dmlc.passes.patterns import is_activation
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite

# These only move elements, so an activation may as well come before them.
_MOVES = ("reshape", "transpose", "depth_to_space", "space_to_depth", "slice_window")


def fuse_activations(graph: Graph, context: Context) -> Graph:
    def rule(b: Rewriter, node: Node) -> Replacement:
        if not is_activation(node.op):
            return None
        moves, value = [], node.operands[0]
        while move := b.sole_producer(value, *_MOVES):
            moves.append(move)
            value = move.operands[0]
        host = value.producer
        if not host or not _has_room(host) or value is not host.output:
            return None
        if b.uses[value] > 1:
            context.declined(node, f"{host.name} has other readers, which need it without the activation")
            return None
        with b.at(host.name, host.origin):
            value = b.apply(host.op.replace(fused_activation=node.op), *host.inputs)
        if reason := _refusal(b.nodes[-1], context):
            context.declined(node, reason)
            return None
        for move in reversed(moves):
            with b.at(move.name, move.origin):
                value = b.apply(move.op, value)
        context.did(node, f"fused into {host.name}")
        return value

    return rewrite(graph, rule)


def _has_room(host: Node) -> bool:
    return "fused_activation" in host.op.defaults and not vars(host.op)["fused_activation"] and len(host.outputs) == 1


def _refusal(fused: Node, context: Context) -> str | None:
    try:
        level = choose_version(fused, fused.outputs, context.level, context.options.operators).level
    except Unsupported as refusal:
        return refusal.message
    return f"fusing it into {fused.name} needs feature level {level}" if level > context.level else None
