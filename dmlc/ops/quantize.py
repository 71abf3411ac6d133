"""Converting between floats and quantised integers."""

from collections.abc import Mapping
from typing import Any

from dmlc.builder import Builder, layer
from dmlc.dims import Shape, equal, product
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import (
    expect,
    expect_integers,
    expect_same_dtype,
    expect_same_shape,
    integer_range,
    resized,
    scalar,
)
from dmlc.ops.pointwise import Pointwise, is_float
from dmlc.ops.terms import Terms
from dmlc.ops.views import beneath_views, broadcast, reshape, with_rank
from dmlc.tensor import DType, TensorType, normalize_axis


def centred(xp: Namespace, x: Array, zero_point: Array | None, dtype: Any) -> Array:
    """x - zero_point, in a float dtype."""
    x = xp.astype(x, dtype)
    return x if zero_point is None else x - xp.astype(_unrepeated(zero_point), dtype)


def dequantized(xp: Namespace, x: Array, scale: Array, zero_point: Array | None) -> Array:
    exact = scale.dtype if x.itemsize < 4 else xp.float64
    return xp.astype(centred(xp, x, zero_point, exact), scale.dtype, copy=False) * scale


def saturated(xp: Namespace, steps: Array, zero_point: Array | None, dtype: DType) -> Array:
    """Rounds halves to even, adds the zero point and keeps to the dtype's range."""
    steps = xp.round(steps)
    if zero_point is not None:
        steps = steps + xp.astype(_unrepeated(zero_point), steps.dtype)
    return xp.clip(steps, *integer_range(dtype))


def _unrepeated(x: Array) -> Array:
    """Drops the copies that zero strides make, so that they are not converted one by one."""
    return x[tuple(slice(None if stride else 1) for stride in getattr(x, "strides", ()))]


def quantized_dtype(zero_point: Value | None, given: DType | None) -> DType:
    dtype = given or (zero_point.dtype if zero_point else DType.UINT8)
    expect(not dtype.is_float, f"cannot quantise to {dtype}")
    expect(not zero_point or zero_point.dtype == dtype, f"the zero point must be {dtype}")
    return dtype


class QuantizeLinear(Pointwise):
    name = "quantize_linear"
    dml = ("ELEMENT_WISE_QUANTIZE_LINEAR",)
    output_dtype: DType

    def infer(self, *inputs: Any) -> TensorType:
        x, scale, _ = inputs
        expect_same_shape(*inputs)
        expect(scale.dtype == (x.dtype if x.dtype.is_float else DType.FLOAT32), f"the scale cannot be {scale.dtype}")
        return TensorType(self.output_dtype, x.shape)

    def compute(self, xp: Namespace, x: Array, scale: Array, zero_point: Array | None) -> Array:
        x = x if is_float(xp, x) else xp.astype(x, scale.dtype)
        return saturated(xp, x / scale, zero_point, self.output_dtype)

    def decompose(self, b: Builder, node: Node) -> Value | None:
        f = Terms(b)
        x, scale, zero_point = (_cast_beneath(b, value, DType.FLOAT32) for value in node.operands)
        if self.output_dtype.bits == 4:
            return b.apply(Quantize(output_dtype=self.output_dtype), *node.operands)
        if self.output_dtype.bits == 8 and node.operands[0].dtype == DType.FLOAT16:
            return b.apply(self, x, scale, node.operands[2])
        least, most = integer_range(self.output_dtype)
        steps = f.clip(f.round(f(x) / scale) + zero_point, min=least, max=most)
        return f.cast(steps, dtype=self.output_dtype).value if self.output_dtype.bits <= 16 else None


class DequantizeLinear(Pointwise):
    name = "dequantize_linear"
    dml = ("ELEMENT_WISE_DEQUANTIZE_LINEAR",)

    def infer(self, *inputs: Any) -> TensorType:
        x, scale, zero_point = inputs
        expect_integers("the input", x)
        expect(scale.dtype.is_float, f"the scale cannot be {scale.dtype}")
        expect_same_dtype(x, zero_point)
        expect_same_shape(*inputs)
        return scale

    def compute(self, xp: Namespace, x: Array, scale: Array, zero_point: Array | None) -> Array:
        return dequantized(xp, x, scale, zero_point)

    def decompose(self, b: Builder, node: Node) -> Value | None:
        x, scale, zero_point = node.operands
        if x.dtype.bits == 4:
            return b.apply(Dequantize(), x, scale, zero_point)
        if scale.dtype != DType.FLOAT16:
            return None
        return b.op("cast", b.apply(self, x, _cast_beneath(b, scale, DType.FLOAT32), zero_point), dtype=scale.dtype)


def _cast_beneath(b: Builder, x: Value, dtype: DType) -> Value:
    """Converts before any view, so that a broadcast scale stays small."""
    if x.dtype == dtype:
        return x
    if x.data is not None:
        return b.constant(x.data, dtype)
    if x.producer and beneath_views(x) is not x:
        return b.apply(x.producer.op, _cast_beneath(b, x.producer.operands[0], dtype))
    return b.op("cast", x, dtype=dtype)


def as_zero_point(b: Builder, given: Value | None, dtype: DType) -> Value | None:
    """Whole numbers written in a spec are int64, which no zero point is: they take the dtype that is needed."""
    if not given or given.data is None or given.dtype != DType.INT64:
        return given
    for extreme in (given.data.min(initial=0), given.data.max(initial=0)):
        scalar(int(extreme), dtype)
    return b.constant(given.data, dtype)


def _laid_out(
    b: Builder, x: Value, scale: Value, zero_point: Value | None, dtype: DType, axis: int | None
) -> list[Value]:
    # Leaving the zero point out needs feature level 6.2.
    parameters = [scale, as_zero_point(b, zero_point, dtype) or b.constant(0, dtype)]
    if axis is not None:
        along = resized((1,) * x.rank, normalize_axis(axis, x.rank), -1)
        parameters = [reshape(b, value, shape=along) if value.rank == 1 else value for value in parameters]
    return [broadcast(b, reshape(b, v, shape=()) if product(v.shape) == 1 else v, shape=x.shape) for v in parameters]


@layer
def quantize_linear(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int | None = None,
    output_dtype: DType | None = None,
) -> Value:
    """round(x / scale) + zero_point, saturated. Both broadcast, or are vectors along `axis`.

    The output has the zero point's dtype, or else `output_dtype`, or else uint8.
    """
    zero_point = as_zero_point(b, zero_point, output_dtype or DType.UINT8)
    dtype = quantized_dtype(zero_point, output_dtype)
    return b.apply(QuantizeLinear(output_dtype=dtype), x, *_laid_out(b, x, scale, zero_point, dtype, axis))


@layer
def dequantize_linear(
    b: Builder, x: Value, scale: Value, zero_point: Value | None = None, *, axis: int | None = None
) -> Value:
    """(x - zero_point) * scale. Both broadcast, or are vectors along `axis`."""
    return b.apply(DequantizeLinear(), x, *_laid_out(b, x, scale, zero_point, x.dtype, axis))


class _Blocked(Op):
    """Each scale and zero point serves a block of the input: their sizes divide its sizes."""

    def _check(self, x: TensorType, scale: TensorType, zero_point: TensorType | None) -> None:
        expect_same_shape(scale, zero_point)
        expect(scale.dtype.is_float, f"the scale cannot be {scale.dtype}")
        fits = x.rank == scale.rank and all(
            count >= 1 and equal(size % count, 0) for size, count in zip(x.shape, scale.shape)
        )
        expect(fits, f"scales of {list(scale.shape)} do not divide {list(x.shape)} into equal blocks")

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        return {"QuantizationType": "scale_zero_point" if len(node.operands) == 3 else "scale"}

    def _in_blocks(self, xp: Namespace, x: Array, *parameters: Array) -> list[Array]:
        whole, each = _block_shapes(x.shape, parameters[0].shape)
        return [xp.reshape(x, whole), *(xp.reshape(p, each) for p in parameters), None][:3]

    def _element_wise(self, b: Builder, node: Node, name: str, inputs: list[Value], **fields: Any) -> Value:
        whole, each = _block_shapes(inputs[0].shape, inputs[1].shape)
        y = b.op(name, reshape(b, inputs[0], shape=whole), *(reshape(b, p, shape=each) for p in inputs[1:]), **fields)
        return reshape(b, y, shape=node.output.shape)


def _block_shapes(shape: Shape, counts: Shape) -> tuple[Shape, Shape]:
    """Shapes for the input and for its scales, such that they broadcast."""
    pairs = []
    for size, count in zip(shape, counts):
        pairs += [(size, count)] if count in (1, size) else [(count, count), (size // count, 1)]
    return tuple(size for size, _ in pairs), tuple(count for _, count in pairs)


class Quantize(_Blocked):
    name = "quantize"
    dml = ("QUANTIZE",)
    undefined = "The page is blank. dmlc takes it for the inverse of `dequantize`, rounding as `quantize_linear` does."
    output_dtype: DType

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType | None = None) -> TensorType:
        self._check(x, scale, zero_point)
        expect_same_dtype(x, scale)
        return TensorType(self.output_dtype, x.shape)

    def compute(self, xp: Namespace, x: Array, *parameters: Array) -> Array:
        blocks, scale, zero_point = self._in_blocks(xp, x, *parameters)
        return xp.reshape(saturated(xp, blocks / scale, zero_point, self.output_dtype), x.shape)

    def decompose(self, b: Builder, node: Node) -> Value | None:
        if self.output_dtype.bits == 4:
            return None
        return self._element_wise(b, node, "quantize_linear", node.operands, output_dtype=self.output_dtype)


class Dequantize(_Blocked):
    name = "dequantize"
    dml = ("DEQUANTIZE",)
    undefined = "The page is blank. dmlc follows its use in ONNX Runtime's DirectML provider, for MatMulNBits."

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType | None = None) -> TensorType:
        self._check(x, scale, zero_point)
        expect_integers("the input", x)
        expect_same_dtype(x, zero_point)
        return TensorType(scale.dtype, x.shape)

    def compute(self, xp: Namespace, x: Array, *parameters: Array) -> Array:
        return xp.reshape(dequantized(xp, *self._in_blocks(xp, x, *parameters)), x.shape)

    def decompose(self, b: Builder, node: Node) -> Value | None:
        if any(x.dtype.bits == 4 and beneath_views(x).data is None for x in node.operands):
            return None
        # Constants of 4 bits are stored in 8 instead.
        inputs = [_cast_beneath(b, x, DType.of(x.dtype.numpy)) for x in node.operands]
        return self._element_wise(b, node, "dequantize_linear", inputs)


@layer
def quantize(
    b: Builder, x: Value, scale: Value, zero_point: Value | None = None, *, output_dtype: DType | None = None
) -> Value:
    """`quantize_linear` by blocks, down to 4 bits: the sizes of the scale and the zero point divide those of x."""
    parameters = (with_rank(b, value, x.rank) for value in (scale, zero_point) if value)
    return b.apply(Quantize(output_dtype=quantized_dtype(zero_point, output_dtype)), x, *parameters)


@layer
def dequantize(b: Builder, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    """`dequantize_linear` by blocks, down to 4 bits: the sizes of the scale and the zero point divide those of x."""
    return b.apply(Dequantize(), x, *(with_rank(b, value, x.rank) for value in (scale, zero_point) if value))


class DynamicQuantizeLinear(Op):
    """Quantises over the range of the input and 0. Gives the result, its scale and its zero point."""

    name = "dynamic_quantize_linear"
    dml = ("DYNAMIC_QUANTIZE_LINEAR",)
    undefined = "The page's formula has no answer if the range leaves out 0. `cpu` widens it to 0, as ONNX does."
    output_dtype: DType = DType.UINT8

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        y, *parameters = b.apply_all(cls(**fields), *inputs)
        return y, *(reshape(b, value, shape=()) for value in parameters)

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        dtype, one = quantized_dtype(None, self.output_dtype), (1,) * x.rank
        return TensorType(dtype, x.shape), TensorType(DType.FLOAT32, one), TensorType(dtype, one)

    def compute(self, xp: Namespace, x: Array) -> tuple[Array, ...]:
        least, most = integer_range(self.output_dtype)
        low, high = xp.clip(xp.min(x, keepdims=True), None, 0), xp.clip(xp.max(x, keepdims=True), 0, None)
        scale = xp.where(high > low, (high - low) / (most - least), xp.ones_like(low))
        zero_point = saturated(xp, least - low / scale, None, self.output_dtype)
        return saturated(xp, x / scale, zero_point, self.output_dtype), scale, zero_point

    def decompose(self, b: Builder, node: Node) -> list[Value]:
        f = Terms(b)
        x, dtype = f.cast(node.operands[0], dtype=DType.FLOAT32), self.output_dtype
        least, most = integer_range(dtype)
        low, high = f.min(f.reduce(x, function="min"), 0), f.max(f.reduce(x, function="max"), 0)
        scale = f.where(high > low, (high - low) / (most - least), 1)
        zero_point = f.cast(f.clip(f.round(least - low / scale), min=least, max=most), dtype=dtype)
        return [f.quantize_linear(x, scale, zero_point).value, scale.value, zero_point.value]
