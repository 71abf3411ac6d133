"""Rewrites each node that the target cannot take into ones that it can."""

from dataclasses import replace

from dmlc.graph import Graph, Node
from dmlc.passes.context import Context
from dmlc.passes.fold_constants import fold_constants
from dmlc.passes.legalize.empty import has_empty_tensors, without_empty_tensors
from dmlc.passes.legalize.search import Search, is_operator
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite


def legalize(graph: Graph, context: Context) -> Graph:
    """A node that no remedy helps stays as it is, and lowering reports it."""
    search = Search(context.level, context.options.operators)

    def rule(b: Rewriter, node: Node) -> Replacement:
        if not is_operator(node):
            return None
        if has_empty_tensors(node) and (result := without_empty_tensors(b, node)):
            context.did(node, "its empty tensors are gone, since DirectML has none")
            return result
        verdict = search.verdict(node, [value for value in node.outputs if b.uses[value]])
        if verdict.remedy and (result := verdict.remedy.apply(b, node)):
            context.did(node, f"{verdict.remedy.outcome}: {verdict.obstacle}")
            return result
        return None

    # Each sweep applies one remedy to a node, and the next one sees to the nodes that this made.
    result = graph
    while (swept := rewrite(result, rule)) is not result:
        result = swept
    if result is not graph and context.options.optimize:
        result = fold_constants(result, replace(context, notes=[]))
    return result
