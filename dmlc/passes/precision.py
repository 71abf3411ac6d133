"""Converts to the variant's precision, keeping in fp32 what fp16 cannot hold."""

from __future__ import annotations

import numpy as np

from dmlc.builder import Builder
from dmlc.graph import Graph, Node, Value
from dmlc.ops.views import View, beneath_views
from dmlc.passes.context import Context
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite
from dmlc.tensor import DType, TensorType

_HALF = np.finfo(np.float16)


def convert_precision(graph: Graph, context: Context) -> Graph:
    if context.precision is None:
        return graph
    source, target = (DType.FLOAT32, DType.FLOAT16) if context.precision == "fp16" else (DType.FLOAT16, DType.FLOAT32)
    converted: dict[Value, Value] = {}

    def convert(b: Builder, value: Value) -> Value:
        if value not in converted:
            node = value.producer
            if value.data is not None:
                twin = Value(value.name, TensorType(target, value.shape), None, value.data, value.is_parameter)
            elif node and isinstance(node.op, View):
                twin = b.apply(node.op, convert(b, node.operands[0]))
            elif node and node.op.name == "cast" and node.operands[0].dtype == target:
                twin = node.operands[0]
            else:
                twin = b.op("cast", value, dtype=target)
            converted[value] = twin
        return converted[value]

    def rule(b: Rewriter, node: Node) -> Replacement:
        if isinstance(node.op, View) or node.op.name == "cast" or all(x.dtype != source for x in node.operands):
            return None
        if target == DType.FLOAT16 and (reason := _weights_misfit(node)):
            context.declined(node, f"kept in fp32: {reason}")
            return None
        outputs = b.apply_all(node.op, *(convert(b, x) if x and x.dtype == source else x for x in node.inputs))
        return [b.op("cast", new, dtype=old.dtype) for new, old in zip(outputs, node.outputs)]

    return rewrite(graph, rule)


def _weights_misfit(node: Node) -> str | None:
    for value in map(beneath_views, node.operands):
        if value.data is not None and value.dtype.is_float:
            peak = float(np.abs(value.data).max(initial=0))
            if _HALF.max < peak < np.inf:
                return f"{value.name} reaches {peak:.3g}, which overflows"
            if 0 < peak < _HALF.smallest_normal:
                return f"{value.name} is at most {peak:.3g}, which vanishes"
    return None
