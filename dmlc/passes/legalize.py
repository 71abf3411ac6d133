"""Rewrites each node that the target cannot take into ones that it can."""

from __future__ import annotations

from dmlc.errors import Unsupported
from dmlc.graph import Graph, Node
from dmlc.ops.versions import choose_version
from dmlc.ops.views import View
from dmlc.passes.context import Context
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite


def legalize(graph: Graph, context: Context) -> Graph:
    def rule(b: Rewriter, node: Node) -> Replacement:
        if isinstance(node.op, View) or node.op.runs_on_host:
            return None
        try:
            used = [value for value in node.outputs if b.uses[value]]
            if choose_version(node, used, context.level, context.options.operators).level <= context.level:
                return None
        except Unsupported:
            pass
        return node.op.decompose(b, node)

    while (lowered := rewrite(graph, rule)) is not graph:
        graph = lowered
    return graph
