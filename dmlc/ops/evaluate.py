"""Evaluates a graph node by node from the operators' own definitions: the reference for every device."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod

import numpy as np

from dmlc.dims import evaluate as evaluate_size
from dmlc.dml.program import specialize
from dmlc.graph import Graph, Node, Value
from dmlc.host import expect_memory
from dmlc.ops.views import View
from dmlc.tensor import DType

# Of its results, an operator's definition holds about this many at once.
_COPIES = 3


def evaluate_node(
    node: Node, inputs: Sequence[np.ndarray | None], dims: Mapping[str, int], floats: type = np.float64
) -> list[np.ndarray]:
    """The node's outputs. Whatever their dtype, floats are computed and kept as `floats`."""
    op = node.op.replace(**specialize(vars(node.op), dims)) if dims else node.op
    arrays = [
        None if x is None or not value else _held(x, value.dtype, floats) for x, value in zip(inputs, node.inputs)
    ]
    shapes = [[evaluate_size(n, dims) for n in value.shape] for value in node.outputs]
    if not isinstance(op, View):
        expect_memory(_COPIES * np.dtype(floats).itemsize * sum(map(prod, shapes)), f"evaluating {node.name}")
    with np.errstate(all="ignore"):
        return [
            _held(np.asarray(result), value.dtype, floats).reshape(shape)
            for result, value, shape in zip(op.run(np, arrays), node.outputs, shapes)
        ]


def trace(
    graph: Graph, inputs: Mapping[str, np.ndarray], dims: Mapping[str, int] | None = None, floats: type = np.float64
) -> Iterator[tuple[Value, np.ndarray]]:
    """Each input's and each node output's values in turn, holding only those that are still needed."""
    dims = {**graph.dims, **(dims or {})}
    live = {value: inputs[port.name] for port, value in graph.inputs.items() if port.name in inputs}
    yield from list(live.items())
    remaining = graph.uses.copy()
    for node in graph.nodes:
        arrays = [None if x is None else live[x] if x.data is None else x.data for x in node.inputs]
        for value, array in zip(node.outputs, evaluate_node(node, arrays, dims, floats)):
            live[value] = array
            yield value, array
        remaining.subtract(node.operands)
        for value in (*node.operands, *node.outputs):
            if not remaining[value]:
                live.pop(value, None)


def evaluate(
    graph: Graph, inputs: Mapping[str, np.ndarray], dims: Mapping[str, int] | None = None, floats: type = np.float64
) -> dict[str, np.ndarray]:
    wanted = set(graph.outputs.values())
    found = {value: array for value, array in trace(graph, inputs, dims, floats) if value in wanted}
    return {port.name: found[value] if value.data is None else value.data for port, value in graph.outputs.items()}


def _held(array: np.ndarray, dtype: DType, floats: type) -> np.ndarray:
    return array.astype(floats if dtype.is_float and dtype != DType.FLOAT64 else dtype.numpy, copy=False)
