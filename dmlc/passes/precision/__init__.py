"""Converts a graph to the variant's precision, keeping in fp32 what fp16 would get wrong."""

from dataclasses import replace

from dmlc.graph import Graph
from dmlc.passes.context import Context
from dmlc.passes.precision.convert import involves, retyped
from dmlc.tensor import DType


def convert_precision(graph: Graph, context: Context) -> Graph:
    if context.precision == "fp32":
        halves = {node for node in graph.nodes if involves(node, DType.FLOAT16) and not node.op.runs_on_host}
        if halves:
            context.did(None, f"{len(halves)} nodes that were written in fp16 run in fp32")
        return retyped(graph, halves, DType.FLOAT16, DType.FLOAT32)
    return _narrowed(graph, context) if context.precision == "fp16" else graph


def _narrowed(graph: Graph, context: Context) -> Graph:
    from dmlc.passes.precision.casts import cheaper_in_fp32, is_heavy
    from dmlc.passes.precision.hazards import accumulation_hazard, find_hazards
    from dmlc.passes.precision.ranges import find_ranges

    if any(node.output.dtype == DType.FLOAT16 and is_heavy(node) for node in graph.nodes):
        context.declined(None, "the model is written in fp16, so what it keeps in fp32 stays there")
        return graph
    candidates = [node for node in graph.nodes if involves(node, DType.FLOAT32)]
    if not candidates:
        return graph
    ranges = find_ranges(graph, context)
    hazards = find_hazards(graph, candidates, ranges, context)
    between = cheaper_in_fp32(graph, candidates, hazards.keys())
    for node in candidates:
        if node in hazards or node in between:
            context.declined(node, f"kept in fp32: {hazards.get(node, 'that saves a cast')}")
    halves = set(candidates) - hazards.keys() - between
    context.did(None, f"{len(halves)} of {len(candidates)} nodes run in fp16")

    refusal = "some nodes need fp32" if hazards else accumulation_hazard(candidates, ranges)
    if refusal:
        context.declined(None, f"ALLOW_HALF_PRECISION_COMPUTATION is not set: {refusal}")
    else:
        context.did(None, "ALLOW_HALF_PRECISION_COMPUTATION is set: every sum is short enough for fp16")
    return replace(retyped(graph, halves, DType.FLOAT32, DType.FLOAT16), allow_half_precision=not refusal)
