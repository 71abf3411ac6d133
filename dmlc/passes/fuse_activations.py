"""Moves an activation into the operator before it, where DirectML allows that."""

from __future__ import annotations

from dmlc.dml import schema
from dmlc.errors import Unsupported
from dmlc.graph import Graph, Node
from dmlc.op import Op
from dmlc.ops.pointwise import Pointwise
from dmlc.ops.versions import choose_version
from dmlc.ops.views import Reshape
from dmlc.passes.context import Context
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite


def fuse_activations(graph: Graph, context: Context) -> Graph:
    def rule(b: Rewriter, node: Node) -> Replacement:
        if not _is_activation(node.op):
            return None
        # A linear layer ends in a reshape, which an element-wise activation does not mind.
        reshaped = b.sole_producer(node.inputs[0], Reshape.name)
        value = (reshaped or node).operands[0]
        host = value.producer
        if not host or vars(host.op).get("fused_activation", "no such field") is not None or len(host.outputs) > 1:
            return None
        if b.uses[value] > 1:
            context.declined(node, f"{host.name} has other readers, which need it without the activation")
            return None
        fused = b.apply(host.op.replace(fused_activation=node.op), *host.inputs)
        assert fused.producer
        try:
            level = choose_version(fused.producer, [fused], context.level, context.options.operators).level
        except Unsupported as refusal:
            context.declined(node, refusal.message)
            return None
        if level > context.level:
            context.declined(node, f"fusing it into {host.name} needs feature level {level}")
            return None
        fused.producer.name, fused.producer.origin = host.name, host.origin
        context.did(node, f"fused into {host.name}")
        return b.op("reshape", fused, shape=node.output.shape)

    return rewrite(graph, rule)


def _is_activation(op: Op) -> bool:
    return isinstance(op, Pointwise) and bool(schema.struct(op.dml[0]).fusable) and not vars(op).get("scale_bias")
