"""Computes now whatever does not depend on an input."""

from collections.abc import Sequence
from math import prod

import numpy as np

from dmlc.dims import Expr, Shape, hints
from dmlc.graph import Graph, Node, Value
from dmlc.ops.evaluate import evaluate_node
from dmlc.ops.pointwise import Pointwise
from dmlc.ops.views import Broadcast, View, broadcast, common_shape
from dmlc.passes.context import Context
from dmlc.passes.patterns import constant_of, unbroadcast
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite
from dmlc.tensor import DType, TensorType

# Results may outgrow their inputs up to this many bytes; past it, computing them beats shipping them.
_FREE_GROWTH = 16384


def fold_constants(graph: Graph, context: Context) -> Graph:
    def rule(b: Rewriter, node: Node) -> Replacement:
        sources = [unbroadcast(value) for value in node.operands]
        if any(x.data is None for x in sources) or isinstance(node.op, Broadcast) or node.op.runs_on_host:
            return None
        if isinstance(node.op, View) and (view := _viewed_constant(node)):
            return view
        # Element-wise work is done beneath the inputs' broadcasts, so the result is no larger than it must be.
        shape = common_shape([x.shape for x in sources]) if isinstance(node.op, Pointwise) else None
        types = [x.type if shape is None else TensorType(x.dtype, shape) for x in node.outputs]
        if _is_symbolic(node, types + [x.type for x in node.operands if shape is None]):
            return None
        if _bytes(types) > max(_FREE_GROWTH, _bytes([x.type for x in sources])):
            if not isinstance(node.op, View):
                context.declined(node, "its result is larger than the constants that it is made from")
            return None
        context.did(node, "computed at compile time")
        results = zip(_evaluate(node, types, shape), node.outputs)
        return [broadcast(b, b.constant(array, x.dtype, x.name), shape=x.shape) for array, x in results]

    return rewrite(graph, rule)


def _viewed_constant(node: Node) -> Value | None:
    """The same weight under the same name: no data is copied."""
    source, result = node.operands[0], node.output
    if source.data is None or source.dtype != result.dtype or _is_symbolic(node, [result.type]):
        return None
    return Value(source.name, result.type, None, node.op.compute(np, source.data), source.is_parameter)


def _evaluate(node: Node, types: Sequence[TensorType], shape: Shape | None) -> list[np.ndarray]:
    inputs = [
        np.broadcast_to(data, hints(x.shape if shape is None else shape)) if x and data is not None else None
        for x, data in zip(node.inputs, map(constant_of, node.inputs))
    ]
    narrowed = Node(node.name, node.op, node.inputs, tuple(Value("", tensor) for tensor in types), node.origin)
    results = evaluate_node(narrowed, inputs, {}, np.float32)
    # A cast to fp16 is a rounding that the model asks for, so it cannot wait for the weights to be packed.
    rounds = node.op.name == "cast" and node.output.dtype == DType.FLOAT16
    with np.errstate(over="ignore"):
        return [array.astype(np.float16) for array in results] if rounds else results


def _is_symbolic(node: Node, types: Sequence[TensorType]) -> bool:
    fields = [part for value in vars(node.op).values() for part in (value if isinstance(value, tuple) else [value])]
    return any(isinstance(part, Expr) for part in fields + [size for tensor in types for size in tensor.shape])


def _bytes(types: Sequence[TensorType]) -> int:
    return sum(prod(hints(tensor.shape)) * tensor.dtype.bits // 8 for tensor in types)
