"""Quantisation, and arithmetic on quantised integers."""

from typing import Any

from dmlc.dims import equal, product
from dmlc.frontend.onnx.call import Call, converts
from dmlc.frontend.onnx.operators.shapes import arange
from dmlc.frontend.onnx.operators.windows import window_of
from dmlc.frontend.onnx.storage import dtype_of
from dmlc.graph import Value
from dmlc.tensor import DType


def _axis(scale: Value, axis: int) -> int | None:
    return None if product(scale.shape) == 1 else axis


def _in_whole_blocks(c: Call, x: Value, parameter: Value | None, axis: int, block: int) -> Value | None:
    """DirectML's blocks all have one size. If the last is shorter, each element gets a parameter of its own."""
    if parameter is None or equal(x.shape[axis] % block, 0):
        return parameter
    return c.op("gather", parameter, c.op("div", arange(c, x.shape[axis]), block), axis=axis)


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize_linear(
    c: Call,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    working = dtype_of(precision) if precision else scale.dtype if scale.dtype.is_float else DType.FLOAT32
    x, scale, dtype = c.cast(x, working), c.cast(scale, working), dtype_of(output_dtype) if output_dtype else None
    if not block_size:
        return c.op("quantize_linear", x, scale, zero_point, axis=_axis(scale, axis), output_dtype=dtype)
    parameters = (_in_whole_blocks(c, x, parameter, axis, block_size) for parameter in (scale, zero_point))
    return c.op("quantize", x, *parameters, output_dtype=dtype)


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize_linear(
    c: Call,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    scale = c.cast(scale, dtype_of(output_dtype)) if output_dtype else scale
    if not block_size:
        return c.op("dequantize_linear", x, scale, zero_point, axis=_axis(scale, axis))
    return c.op("dequantize", x, *(_in_whole_blocks(c, x, p, axis, block_size) for p in (scale, zero_point)))


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(c: Call, x: Value) -> tuple[Value, ...]:
    return c.b.ops("dynamic_quantize_linear", x)


@converts("MatMulInteger")
def matmul_integer(c: Call, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    return c.op("matrix_multiply_integer", a, a_zero, b, b_zero)


@converts("QLinearMatMul")
def quantized_matmul(c: Call, *inputs: Value) -> Value:
    scaled = (c.cast(x, DType.FLOAT32) if x.dtype.is_float else x for x in inputs)
    return c.op("quantized_linear_matrix_multiply", *scaled)


@converts("ConvInteger")
def conv_integer(
    c: Call,
    x: Value,
    weights: Value,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    *,
    group: int = 1,
    **window: Any,
) -> Value:
    placement = window_of(x, weights.shape[2:], **window).placement
    return c.op("convolution_integer", x, x_zero, weights, weight_zero, group_count=group, **placement)


@converts("QLinearConv")
def quantized_conv(c: Call, *inputs: Value, group: int = 1, **window: Any) -> Value:
    placement = window_of(inputs[0], inputs[3].shape[2:], **window).placement
    bias = inputs[8] if len(inputs) > 8 else None
    return c.op("quantized_linear_convolution", *inputs[:6], bias, *inputs[6:8], group_count=group, **placement)
