"""Removes tensors without elements, which DirectML does not have."""

from dmlc.builder import Builder
from dmlc.dims import equal, hint
from dmlc.graph import Node, Value
from dmlc.ops.views import filled
from dmlc.passes.legalize.substitutes import unfused
from dmlc.passes.rewrite import Replacement


def _is_empty(value: Value) -> bool:
    return any(hint(size) == 0 and equal(size, 0) for size in value.shape)


def has_empty_tensors(node: Node) -> bool:
    return any(0 in map(hint, value.shape) for value in (*node.operands, *node.outputs))


def without_empty_tensors(b: Builder, node: Node) -> Replacement:
    """None if the result is not defined, as for an element gathered from nothing."""
    if all(map(_is_empty, node.outputs)):
        return [filled(b, 0, y.type) for y in node.outputs]
    fields, inputs = vars(node.op), node.operands
    if fields.get("fused_activation"):
        return unfused(b, node)
    match node.op.name:
        case "join":
            return b.op("join", *(x for x in inputs if not _is_empty(x)), **fields)
        case "split":
            return node.op.decompose(b, node)
        case "reduce" if all(isinstance(inputs[0].shape[axis], int) for axis in fields["axes"]):
            return b.op("reduce", inputs[0], **fields)
        case "scatter" | "scatter_nd":
            return inputs[0]
        case "padding":
            return filled(b, fields["padding_value"], node.output.type)
        case "gemm" if len(inputs) == 3:
            return b.op("affine", inputs[2], alpha=fields["beta"])
        case "gemm" | "slice_grad" | "matrix_multiply_integer":
            return filled(b, 0, node.output.type)
    return None
