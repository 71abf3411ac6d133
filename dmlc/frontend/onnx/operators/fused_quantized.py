"""The operators that ONNX Runtime's quantiser writes into models, in its com.microsoft domain."""

from typing import Any

import numpy as np

from dmlc.dims import hints
from dmlc.frontend.onnx.call import CONVERTERS, Call, converts, supported
from dmlc.frontend.onnx.operators.fused import add_all
from dmlc.frontend.onnx.operators.matrix import swap_last
from dmlc.graph import Value
from dmlc.tensor import DType

# Each stands for the float operator of that name, between dequantisation and quantisation.
_WRAPPED = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid", "Softmax")


def _dequantized(c: Call, inputs: tuple[Any, ...]) -> list[Value]:
    """The inputs come in threes: the integers, their scale and their zero point."""
    return [c.op("dequantize_linear", *inputs[start : start + 3]) for start in range(0, len(inputs), 3)]


@converts(*(f"com.microsoft.QLinear{name}" for name in _WRAPPED))
def wrapped(c: Call, *inputs: Any, channels_last: int = 0, opset: int = 13, **attributes: Any) -> Value:
    supported(not channels_last, "channels_last")
    name = c.node.op_type.removeprefix("QLinear")
    count = 6 if name == "Mul" else 3
    y = CONVERTERS[name](c.as_operator(name, opset), _dequantized(c, inputs[:count]), attributes)
    return c.op("quantize_linear", y, *inputs[count:], output_dtype=inputs[0].dtype)


@converts("com.microsoft.QLinearAdd")
def add(c: Call, *inputs: Value) -> Value:
    return c.op("quantized_linear_add", *inputs, output_dtype=inputs[0].dtype)


@converts("com.microsoft.QLinearConcat")
def concat(c: Call, scale: Value, zero_point: Value, *inputs: Value, axis: int) -> Value:
    return c.op("quantize_linear", c.op("join", *_dequantized(c, inputs), axis=axis), scale, zero_point)


@converts("com.microsoft.QGemm")
def gemm(c: Call, *inputs: Any, alpha: float = 1.0, trans_a: int = 0, trans_b: int = 0) -> Value:
    absent: list[Any] = [None] * 3
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero_point = [*inputs, *absent][:9]
    a, b = swap_last(c, a) if trans_a else a, swap_last(c, b) if trans_b else b
    total = add_all(c, c.op("matrix_multiply_integer", a, a_zero, b, b_zero), bias)
    y = c.op("mul", c.cast(total, DType.FLOAT32), c.op("mul", c.op("mul", a_scale, alpha), b_scale))
    return c.op("quantize_linear", y, scale, zero_point) if scale else y


@converts("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    c: Call,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    return c.op("matrix_multiply_integer_to_float", a, a_scale, a_zero, b, b_scale, b_zero, bias)


@converts("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    c: Call, x: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    a, a_scale, a_zero = c.b.ops("dynamic_quantize_linear", x)
    return matmul_to_float(c, a, b, a_scale, b_scale, a_zero, b_zero, bias)


@converts("com.microsoft.MatMulNBits")
def matmul_n_bits(
    c: Call,
    x: Value,
    packed: np.ndarray,
    scales: Value,
    zero_points: np.ndarray | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    k: int,
    n: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    supported(bits in (4, 8) and not groups, "a width other than 4 or 8 bits, or a group index,")
    supported(zero_points is None or zero_points.dtype == np.uint8, "a float zero point")
    scales = c.reshape(scales, n, -1)

    def unpacked(data: np.ndarray, count: Any) -> Value:
        rows = data.reshape(n, -1) if bits == 8 else np.stack([data & 15, data >> 4], axis=-1).reshape(n, -1)
        return c.b.constant(rows[:, :count], DType.parse(f"uint{bits}"))

    middle = np.full(hints(scales.shape), 0x88 if bits == 4 else 0x80, np.uint8)
    zeros = unpacked(middle if zero_points is None else zero_points, scales.shape[1])
    weights = c.op("dequantize", unpacked(packed, scales.shape[1] * block_size), scales, zeros)
    return add_all(c, c.op("matmul", x, swap_last(c, c.op("slice", weights, ends=(k,), axes=(1,)))), bias)
