"""Chooses how each value lies in memory. Shapes stay NCHW; only strides change."""

from dataclasses import replace

from dmlc.graph import Graph, Value
from dmlc.ops.views import Reshape, View
from dmlc.passes.context import Context
from dmlc.tensor import NHWC

_CONVOLUTIONS = {"convolution", "convolution_integer", "quantized_linear_convolution"}


def vendor_layout(vendor: str) -> str:
    """NVIDIA's tensor cores convolve channels-last. Its GPUs before Volta have none, and want an override."""
    return "nhwc" if vendor == "nvidia" else "nchw"


def assign_layout(graph: Graph, context: Context) -> Graph:
    if context.layout != "nhwc":
        return graph
    packed = {value for port, value in graph.outputs.items() if not port.target_layout}
    chosen = {value for port, value in graph.inputs.items() if port.target_layout and value.rank == 4}
    for node in graph.nodes:
        convolves = node.op.name in _CONVOLUTIONS
        if isinstance(node.op, View) or node.op.runs_on_host or not (convolves or chosen.intersection(node.operands)):
            continue
        if convolves:
            chosen.update(value for value in node.operands[1:] if value.data is not None and value.rank == 4)
        chosen.update(x for x in node.outputs if x.rank == 4 and x not in packed and not _only_reshaped(graph, x))
    if not chosen:
        return graph
    context.did(None, f"{len(chosen)} tensors have NHWC strides")
    return replace(graph, orders=dict.fromkeys(chosen, NHWC))


def _only_reshaped(graph: Graph, value: Value) -> bool:
    """Such a value would need a copy to undo the layout."""
    readers = graph.readers.get(value, [])
    return bool(readers) and all(isinstance(reader.op, Reshape) for reader in readers)
