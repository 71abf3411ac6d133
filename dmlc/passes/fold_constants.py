"""Computes now whatever does not depend on an input."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from dmlc.builder import Builder
from dmlc.dims import Expr, hints
from dmlc.graph import Graph, Node, Value
from dmlc.ops.evaluate import evaluate_node
from dmlc.ops.pointwise import Pointwise
from dmlc.ops.views import Broadcast, View, broadcast
from dmlc.passes.context import Context
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite

# Results may outgrow their inputs up to this many elements; past it, computing them beats shipping them.
_FREE_GROWTH = 4096


def fold_constants(graph: Graph, context: Context) -> Graph:
    def rule(b: Rewriter, node: Node) -> Replacement:
        if isinstance(node.op, Broadcast) or node.op.runs_on_host:
            return None
        sources = [_unbroadcast(value) for value in node.operands]
        if any(source.data is None for source in sources):
            return None
        if isinstance(node.op, View):
            return _fold_view(node)
        if isinstance(node.op, Pointwise):
            return _fold_pointwise(b, node, sources, context)
        if _is_symbolic(node) or _grows_too_much(node.outputs, sources):
            return None
        inputs = [x and np.broadcast_to(_unbroadcast(x).data, hints(x.shape)) for x in node.inputs]  # type: ignore[arg-type]
        context.did(node, "computed at compile time")
        return [b.constant(array, x.dtype, x.name) for array, x in zip(_evaluate(node, inputs), node.outputs)]

    return rewrite(graph, rule)


def _fold_view(node: Node) -> Value | None:
    source = node.operands[0]
    if source.data is None or _is_symbolic(node):
        return None
    return Value(source.name, node.output.type, data=node.op.compute(np, source.data), is_parameter=source.is_parameter)


def _fold_pointwise(b: Rewriter, node: Node, sources: list[Value], context: Context) -> Value | None:
    """Works beneath the inputs' broadcasts, so the result is no larger than it must be."""
    narrow = Builder()
    small = type(node.op).build(narrow, *(x and _unbroadcast(x) for x in node.inputs), **vars(node.op))
    small = small if isinstance(small, Value) else small[0]
    assert small.producer
    if len(node.outputs) > 1 or _grows_too_much([small], sources):
        return None
    inputs = [x and np.broadcast_to(_unbroadcast(x).data, hints(small.shape)) for x in node.inputs]  # type: ignore[arg-type]
    context.did(node, "computed at compile time")
    folded = b.constant(_evaluate(small.producer, inputs)[0], small.dtype, node.output.name)
    return broadcast(b, folded, shape=node.output.shape)


def _evaluate(node: Node, inputs: list[np.ndarray | None]) -> list[np.ndarray]:
    return evaluate_node(node, inputs, {}, np.float32)


def _unbroadcast(value: Value) -> Value:
    return value.producer.operands[0] if value.producer and isinstance(value.producer.op, Broadcast) else value


def _is_symbolic(node: Node) -> bool:
    fields = [part for value in vars(node.op).values() for part in (value if isinstance(value, tuple) else [value])]
    sizes = [size for value in (*node.operands, *node.outputs) for size in value.shape]
    return any(isinstance(part, Expr) for part in fields + sizes)


def _grows_too_much(outputs: Sequence[Value], sources: Sequence[Value]) -> bool:
    def elements(values: Sequence[Value]) -> int:
        return sum(prod(hints(value.shape)) for value in values)

    return elements(outputs) > max(_FREE_GROWTH, elements(sources))
