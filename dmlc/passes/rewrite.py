"""Applies a rule to every node of a graph, in one sweep."""

from collections.abc import Callable, Sequence

from dmlc.builder import Builder
from dmlc.dims import blame, same_shape
from dmlc.errors import Error, located
from dmlc.graph import Graph, Node, Value
from dmlc.op import OPS

type Replacement = Value | Sequence[Value | None] | None


class Rewriter(Builder):
    """The builder that a rule gets. A rule sees the graph above its node as already rewritten."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.uses = graph.uses.copy()
        self.replaced: dict[Value, Value] = {}
        # The node being visited as the given graph has it, for rules that have studied that graph.
        self.original: Node | None = None

    def sole_producer(self, value: Value | None, *names: str) -> Node | None:
        """The node that makes `value`, if it is one of the named operators and nothing else reads the value."""
        node = value.producer if value and self.uses[value] <= 1 else None
        return node if node and isinstance(node.op, tuple(OPS[name] for name in names)) else None

    def _replace(self, old: Value, new: Value) -> None:
        self.replaced[old] = new
        self.uses[new] += self.uses[old]

    def _reconnected(self, node: Node) -> Node:
        if self.replaced.keys().isdisjoint(filter(None, node.inputs)):
            return node
        copy = Node(node.name, node.op, tuple(x and self.replaced.get(x, x) for x in node.inputs), (), node.origin)
        copy.outputs = tuple(Value(value.name, value.type, copy) for value in node.outputs)
        for old, new in zip(node.outputs, copy.outputs):
            self._replace(old, new)
        return copy

    def visit(self, original: Node, rule: Rule) -> None:
        self.original, node = original, self._reconnected(original)
        start = len(self.nodes)
        # What `at` does, spelled out: this runs for every node in every pass.
        self.scope, self.origin = node.name, node.origin
        blame(node.origin)
        try:
            result = rule(self, node)
        except Error:
            with located(node.origin):
                raise
        if result is None:
            del self.nodes[start:]
            self.nodes.append(node)
            return
        made = set(self.nodes[start:])
        for new_node in made:
            self.uses.update(x for x in new_node.operands if x.producer in made or x in node.inputs)
        self.uses.subtract(node.operands)
        for old, new in zip(original.outputs, [result] if isinstance(result, Value) else result):
            if new is None:
                continue
            if new.dtype != old.dtype or not same_shape(new.shape, old.shape):
                raise Error(f"internal error: a rewrite turned {old.name} from {old.type} into {new.type}", node.origin)
            if new.producer in made:
                # The same name means the same numbers, which lets a golden test compare graphs across passes.
                new.name = old.name
            self._replace(old, new)


type Rule = Callable[[Rewriter, Node], Replacement]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """`rule(b, node)` gives values of the same types to stand for the node's outputs, or None to keep it.

    Nodes that nothing needs afterwards are dropped. A graph that no rule touches is returned itself.
    """
    b = Rewriter(graph)
    for node in graph.nodes:
        b.visit(node, rule)
    if not b.replaced:
        return graph
    return b.finish(graph.dims, graph.inputs, {port: b.replaced.get(x, x) for port, x in graph.outputs.items()})
