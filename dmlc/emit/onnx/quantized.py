"""Quantised and integer operators."""

from collections.abc import Sequence
from typing import Any

from dmlc.dims import product
from dmlc.emit.onnx.call import Call, converts
from dmlc.emit.onnx.neural import geometry
from dmlc.errors import Unsupported
from dmlc.tensor import DType


def _vector(call: Call, slot: int, zero_of: DType | None = None) -> Any:
    """A scale or zero point as ONNX has it: a scalar, or a vector. An absent one may stand as a zero."""
    if not call.has(slot):
        return zero_of and call.scalar(0, zero_of)
    count = product(call.compact_shape(slot))
    return call.compact(slot, () if count == 1 else (count,))


@converts("quantize_linear", "dequantize_linear")
def _linear(call: Call) -> str:
    shapes = [call.compact_shape(slot) for slot in (1, 2) if call.has(slot)]
    axes = [axis for axis, size in enumerate(shapes[0]) if size != 1]
    if len(axes) > 1 or shapes[0] != shapes[-1]:
        raise Unsupported("ONNX export takes scales and zero points that vary along one axis at most")
    quantizes = call.op.name == "quantize_linear"
    if (integers := call.result.dtype if quantizes else call.tensor(0).dtype).bits != 8 and integers != DType.INT32:
        raise Unsupported(f"the exported opset does not quantise to {integers}")
    inputs = call.input(0), _vector(call, 1), _vector(call, 2, call.result.dtype if quantizes else None)
    return call.w.node("QuantizeLinear" if quantizes else "DequantizeLinear", *inputs, axis=axes[0] if axes else None)


@converts("dynamic_quantize_linear")
def _dynamic(call: Call) -> Sequence[str]:
    if (call.tensor(0).dtype, call.result.dtype) != (DType.FLOAT32, DType.UINT8):
        raise Unsupported("ONNX quantises dynamically from float32 to uint8 only")
    y, *parameters = call.w.multiple("DynamicQuantizeLinear", 3, call.input(0))
    return [y, *(call.w.reshape(value, (), (1,) * call.result.rank) for value in parameters)]


@converts("matrix_multiply_integer", "convolution_integer")
def _integer(call: Call) -> str:
    inputs = call.input(0), call.input(2), _vector(call, 1), _vector(call, 3)
    if call.op.name == "convolution_integer":
        return call.w.node("ConvInteger", *inputs, **geometry(call))
    return call.w.node("MatMulInteger", *inputs)


@converts("quantized_linear_matrix_multiply", "quantized_linear_convolution")
def _requantized(call: Call) -> str:
    def parameters(scale: int, dtype: DType) -> tuple[str, str]:
        return _vector(call, scale), _vector(call, scale + 1, dtype)

    operands = [x for slot in (0, 3) for x in (call.input(slot), *parameters(slot + 1, call.tensor(slot).dtype))]
    if call.op.name == "quantized_linear_matrix_multiply":
        return call.w.node("QLinearMatMul", *operands, *parameters(6, call.result.dtype))
    bias = call.input(6, call.result.shape[1:2])
    return call.w.node("QLinearConv", *operands, *parameters(7, call.result.dtype), bias, **geometry(call))
