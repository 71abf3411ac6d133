"""What must be true of a graph after every pass."""

from dmlc.dims import hints
from dmlc.errors import Error
from dmlc.graph import Graph, Node


def verify(graph: Graph, after: str, known_good: set[Node]) -> None:
    """`known_good` holds the nodes whose types were checked already; this adds to it."""

    def fail(node: Node | None, problem: str) -> Error:
        return Error(f"internal error: after the pass {after}, {problem}", node.origin if node else None)

    defined = set(graph.inputs.values())
    for node in graph.nodes:
        for value in node.operands:
            if value.data is None and value not in defined:
                raise fail(node, f"{node.name} reads {value.name}, which nothing above it makes")
        defined.update(node.outputs)
        if node in known_good:
            continue
        for value, inferred in zip(node.outputs, node.op.output_types(node.input_types), strict=True):
            if value.type != inferred and (value.dtype, hints(value.shape)) != (inferred.dtype, hints(inferred.shape)):
                raise fail(node, f"{value.name} is {value.type}, but its operator makes {inferred}")
        known_good.add(node)
    for port, value in graph.outputs.items():
        if value.data is None and value not in defined:
            raise fail(None, f"nothing makes the output {port.name}")
        if (value.dtype, hints(value.shape)) != (port.dtype, hints(port.shape)):
            raise fail(value.producer, f"the output {port.name} has changed to {value.type}")
