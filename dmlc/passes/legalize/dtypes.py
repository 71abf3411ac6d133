"""Computes on 8-bit and 16-bit integers in a wider dtype, which holds each of their values exactly."""

from collections.abc import Sequence

from dmlc.builder import Builder
from dmlc.graph import Node, Value
from dmlc.tensor import DType

# The results of these depend on the width of their inputs.
_BOUND_TO_WIDTH = ("bit_", "cast", "quantize", "dequantize", "dynamic_quantize", "convolution_", "matrix_multiply_")
# These pick among their inputs' values, or come to whole numbers within a float's 24 bits.
_EXACT_IN_FLOAT32 = {"max_pooling", "max_unpooling", "relu", "relu_grad", "shrink"}


def in_int32(b: Builder, node: Node) -> Sequence[Value] | None:
    return None if node.op.name.startswith(_BOUND_TO_WIDTH) else _widened(b, node, DType.INT32)


def in_float32(b: Builder, node: Node) -> Sequence[Value] | None:
    picks = node.op.name in _EXACT_IN_FLOAT32 or vars(node.op).get("interpolation_mode") == "nearest_neighbor"
    return _widened(b, node, DType.FLOAT32) if picks else None


def _widened(b: Builder, node: Node, dtype: DType) -> Sequence[Value] | None:
    inputs = list(node.inputs)
    first = int(node.op.name == "where")  # A condition is always uint8.
    narrow = [
        slot for slot, x in enumerate(inputs) if slot >= first and x and not x.dtype.is_float and x.dtype.bits < 32
    ]
    for slot in narrow:
        inputs[slot] = b.op("cast", inputs[slot], dtype=dtype)
    if not narrow:
        return None
    return [b.op("cast", new, dtype=old.dtype) for new, old in zip(b.apply_all(node.op, *inputs), node.outputs)]
