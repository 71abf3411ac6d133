"""Decides who owns each weight.

DirectML reads a weight that it owns once, at initialization, into a layout of its own, and the upload can
then be released. A weight that the app owns is bound at every dispatch, and may change between them.
"""

from dataclasses import replace
from fnmatch import fnmatchcase

from dmlc.dml import schema
from dmlc.errors import Error
from dmlc.graph import Graph, Node
from dmlc.ops.views import beneath_views
from dmlc.passes.context import Context


def assign_ownership(graph: Graph, context: Context) -> Graph:
    patterns = context.options.weight_ownership
    for pattern in patterns:
        if not any(fnmatchcase(value.name, pattern) for value in context.model.graph.constants):
            raise Error(f"ownership is given for {pattern!r}, which matches no weight")

    def owner(name: str) -> str:
        matches = (owner for pattern, owner in patterns.items() if fnmatchcase(name, pattern))
        return next(matches, context.options.ownership or "dml")

    owned = {value for value in graph.constants if owner(value.name) == "dml"}
    for node in filter(_refuses_owned_inputs, graph.nodes):
        if refused := owned.intersection(map(beneath_views, node.operands)):
            context.declined(node, f"{node.op.name} cannot take weights that DirectML owns")
            owned -= refused
    context.did(None, f"DirectML owns {len(owned)} weights, and the app {len(graph.constants) - len(owned)}")
    return replace(graph, owned_by_dml=frozenset(owned))


def _refuses_owned_inputs(node: Node) -> bool:
    return node.op.runs_on_host or any(schema.struct(version).never_owned for version in node.op.dml[:1])
