"""Common-subexpression removal: the same operator on the same inputs is computed once."""

from collections.abc import Hashable

from dmlc.graph import Graph, Node, Value
from dmlc.ops.views import View
from dmlc.passes.context import Context
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite

# Constants up to this size are compared by content; larger ones only by identity.
_SMALL_CONSTANT = 64


def merge_duplicates(graph: Graph, context: Context) -> Graph:
    seen: dict[Hashable, Node] = {}

    def rule(b: Rewriter, node: Node) -> Replacement:
        first = seen.setdefault((node.op, *map(_identity, node.inputs)), node)
        if first is node or node.op.runs_on_host:
            return None
        if not isinstance(node.op, View):
            context.did(node, f"the same as {first.name}")
        return first.outputs

    return rewrite(graph, rule)


def _identity(value: Value | None) -> Hashable:
    if value is None or value.data is None or value.is_parameter or value.data.size > _SMALL_CONSTANT:
        return value
    return value.type, value.data.dtype, value.data.tobytes()
