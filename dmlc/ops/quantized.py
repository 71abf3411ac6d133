"""Arithmetic on quantised integers. Sums of products are exact."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, ClassVar

import numpy as np

from dmlc.builder import Builder
from dmlc.dims import Shape, Size, equal, product, same_shape
from dmlc.dml import schema
from dmlc.graph import Node, Value
from dmlc.op import OPS, Array, Namespace, Op
from dmlc.ops.fields import Ints, expect, expect_integers, expect_same_dtype, per_axis, resized
from dmlc.ops.quantize import as_zero_point, centred, dequantized, quantized_dtype, saturated
from dmlc.ops.terms import Terms
from dmlc.ops.views import broadcast, common_shape, reshape, squeeze, unsqueeze
from dmlc.ops.windows import Windowed
from dmlc.tensor import DType, TensorType

# This many products of 8-bit differences add up exactly in float32, in any order: 258 * 255 * 255 < 2**24.
_EXACT_TERMS = 258


class _Quantized(Op):
    """Takes its tensors by DirectML's names for them. A scale or a zero point is one number, or a vector."""

    # For each tensor that has a scale or a zero point, the axis along which they may vary, if any.
    varies: ClassVar[Mapping[str, int | None]]

    @classmethod
    def _named(cls, inputs: Sequence[Any]) -> dict[str, Any]:
        names = [field.name.removesuffix("Tensor") for field in schema.struct(cls.dml[-1]).inputs]
        return dict.fromkeys(names) | dict(zip(names, inputs))

    @classmethod
    def _add(cls, b: Builder, tensors: dict[str, Any], fields: dict[str, Any]) -> Value:
        rank = next(iter(tensors.values())).rank
        for owner, axis in cls.varies.items():
            dtype = tensors[owner].dtype if owner in tensors else fields.get("output_dtype", DType.UINT8)
            tensors[f"{owner}ZeroPoint"] = as_zero_point(b, tensors[f"{owner}ZeroPoint"], dtype)
            for name in (f"{owner}Scale", f"{owner}ZeroPoint"):
                if value := tensors.get(name):
                    shape = resized((1,) * rank, (axis or 0) % rank, product(value.shape))
                    laid = value.rank <= 1 or product(value.shape) == 1 or value.shape == shape[-value.rank :]
                    expect(laid, f"{schema.snake_case(name)} must be one number or a vector, not {list(value.shape)}")
                    tensors[name] = reshape(b, value, shape=shape)
        if "output_dtype" in cls.defaults:
            fields["output_dtype"] = quantized_dtype(tensors["OutputZeroPoint"], fields.get("output_dtype"))
        return b.apply(cls(**fields), *tensors.values())

    def infer(self, *inputs: Any) -> TensorType:
        tensors = self._named(inputs)
        dtype = vars(self).get("output_dtype") or (tensors["AScale"].dtype if "AScale" in tensors else DType.INT32)
        output = tensors["Output"] = TensorType(dtype, self._shape(tensors))
        for owner, axis in self.varies.items():
            tensor = tensors[owner]
            expect_integers(schema.snake_case(owner), tensor)
            expect_same_dtype(tensor, tensors.get(f"{owner}ZeroPoint"))
            for name in (f"{owner}Scale", f"{owner}ZeroPoint"):
                if (parameter := tensors.get(name)) and (count := product(parameter.shape)) != 1:
                    fits = axis is not None and equal(count, output.shape[axis])
                    expect(fits, f"{schema.snake_case(name)} cannot have {count} values")
        return output

    def _shape(self, tensors: Mapping[str, Any]) -> Shape:
        raise NotImplementedError


class _MatrixProduct(_Quantized):
    varies: ClassVar[Mapping[str, int | None]] = {"A": -2, "B": -1}

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        tensors = cls._named(inputs)
        left, right = tensors["A"], tensors["B"]
        expect(left.rank >= 2 and right.rank >= 2, "a matrix product needs inputs of rank 2 or more")
        batch = common_shape([left.shape[:-2], right.shape[:-2]])
        shape = (*batch, left.shape[-2], right.shape[-1])
        by_row = any(
            x and product(x.shape) != 1 for name, x in tensors.items() if name.startswith(("AS", "AZ", "Output"))
        )
        # One tall product is faster than a batch of them, and DirectML takes at most two batch axes.
        tall = right.rank == 2 and not by_row
        merged = () if tall else batch if len(batch) <= 2 else (product(batch),)
        for name, matrix in {"A": left.shape[-2:], "B": right.shape[-2:], "Bias": shape[-2:]}.items():
            if (x := tensors.get(name)) and not (tall and name == "B"):
                rows = product(batch) * matrix[0] if tall else matrix[0]
                tensors[name] = reshape(b, broadcast(b, x, shape=batch + matrix), shape=(*merged, rows, matrix[1]))
        return reshape(b, cls._add(b, tensors, fields), shape=shape)

    def _shape(self, tensors: Mapping[str, Any]) -> Shape:
        left, right = tensors["A"].shape, tensors["B"].shape
        fits = equal(left[-1], right[-2]) and same_shape(left[:-2], right[:-2])
        expect(fits, f"cannot multiply {list(left)} by {list(right)}")
        return (*left[:-1], right[-1])

    def macs(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Size:
        return product(outputs[0].shape) * inputs[0].shape[-1]


def _integer_product(xp: Namespace, a: Array, a_zero: Array | None, b: Array, b_zero: Array | None) -> Array:
    """Through float BLAS, which is many times faster than integer loops, in runs that are short enough to be exact."""
    if a.itemsize > 1 or b.itemsize > 1:
        return centred(xp, a, a_zero, xp.float64) @ centred(xp, b, b_zero, xp.float64)
    a, total = centred(xp, a, a_zero, xp.float32), 0
    for start in range(0, a.shape[-1], _EXACT_TERMS):
        run = slice(start, start + _EXACT_TERMS)
        total += xp.astype(a[..., run] @ centred(xp, b[..., run, :], b_zero, xp.float32), xp.int32)
    return total


class MatrixMultiplyInteger(_MatrixProduct):
    """(a - a_zero_point) @ (b - b_zero_point), as int32. A zero point may vary by row of a, or by column of b."""

    name = "matrix_multiply_integer"
    dml = ("MATRIX_MULTIPLY_INTEGER",)

    def compute(self, xp: Namespace, *inputs: Any) -> Array:
        return _integer_product(xp, *inputs)


class MatrixMultiplyIntegerToFloat(_MatrixProduct):
    """The product of the dequantised inputs, plus the bias."""

    name = "matrix_multiply_integer_to_float"
    dml = ("MATRIX_MULTIPLY_INTEGER_TO_FLOAT",)

    def compute(self, xp: Namespace, *inputs: Any) -> Array:
        a, a_scale, a_zero, b, b_scale, b_zero, bias = inputs
        y = xp.astype(_integer_product(xp, a, a_zero, b, b_zero), a_scale.dtype) * (a_scale * b_scale)
        return y if bias is None else y + bias

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        tensors = self._named(node.inputs)
        return {} if tensors["A"].dtype == tensors["B"].dtype else None

    def decompose(self, b: Builder, node: Node) -> Value:
        f = Terms(b)
        left, left_scale, left_zero, right, right_scale, right_zero, bias = self._named(node.inputs).values()
        if left.dtype.bits == right.dtype.bits == 8:
            total = b.apply(MatrixMultiplyInteger(), left, left_zero, right, right_zero)
            # The sum may be too large for float16 until it is scaled.
            wide = [f.cast(x, dtype=DType.FLOAT32) for x in (total, left_scale, right_scale)]
            y = f.cast(wide[0] * (wide[1] * wide[2]), dtype=node.output.dtype)
        else:
            y = f.gemm(
                f.dequantize_linear(left, left_scale, left_zero), f.dequantize_linear(right, right_scale, right_zero)
            )
        return (y + bias if bias else y).value


class QuantizedLinearMatrixMultiply(_MatrixProduct):
    """The product of the dequantised inputs, quantised again."""

    name = "quantized_linear_matrix_multiply"
    dml = ("QUANTIZED_LINEAR_MATRIX_MULTIPLY",)
    varies: ClassVar[Mapping[str, int | None]] = {"A": -2, "B": -1, "Output": -2}
    output_dtype: DType = DType.UINT8

    def compute(self, xp: Namespace, *inputs: Any) -> Array:
        a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point = inputs
        total = xp.astype(_integer_product(xp, a, a_zero, b, b_zero), scale.dtype)
        return saturated(xp, total * (a_scale * b_scale / scale), zero_point, self.output_dtype)


class _Windowed(_Quantized, Windowed):
    """Runs a float operator with the same fields."""

    float_op: ClassVar[str]
    numpy_only = True

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        tensors = cls._named(inputs)
        rank = tensors["Input"].rank
        expect(rank >= 3, f"{cls.name} needs a batch, channels and spatial axes, not {list(tensors['Input'].shape)}")
        # DirectML has no 1-D form, so that gets a height of 1.
        for name in {"window_size", *_Windowed.defaults} & cls.defaults.keys():
            height = (0 if name.endswith("padding") else 1,) * (rank == 3)
            fields[name] = height + per_axis(name, fields.get(name, cls.defaults[name]), rank - 2)
        for name in {"Input", "Filter"} & tensors.keys() if rank == 3 else ():
            tensors[name] = unsqueeze(b, tensors[name], axes=(2,))
        if bias := tensors.get("Bias"):
            tensors["Bias"] = reshape(b, bias, shape=resized((1,) * max(rank, 4), 1, -1))
        y = cls._add(b, tensors, fields)
        return squeeze(b, y, axes=(2,)) if rank == 3 else y

    def _in_floats(self, **more: Any) -> Op:
        return OPS[self.float_op](**{name: v for name, v in vars(self).items() if name != "output_dtype"}, **more)


class _Convolution(_Windowed):
    float_op = "convolution"
    varies: ClassVar[Mapping[str, int | None]] = {"Input": None, "Filter": 1}
    group_count: int = 1

    def _plain(self) -> Op:
        return self._in_floats(output_padding=(0,) * len(self.strides))

    def _shape(self, tensors: Mapping[str, Any]) -> Shape:
        inputs = [tensors.get(name) for name in ("Input", "Filter", "Bias")]
        return self._plain().infer(*(x and TensorType(DType.FLOAT32, x.shape) for x in inputs)).shape

    def _sums(self, x: Array, x_zero: Array | None, weights: Array, weight_zero: Array | None) -> Array:
        dtype = np.float32 if prod(weights.shape[1:]) <= _EXACT_TERMS else np.float64
        by_filter = None if weight_zero is None else weight_zero.reshape(resized((1,) * weights.ndim, 0, -1))
        return self._plain().compute(np, centred(np, x, x_zero, dtype), centred(np, weights, by_filter, dtype), None)

    def macs(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Size:
        return product(outputs[0].shape) * product(self._named(inputs)["Filter"].shape[1:])


class ConvolutionInteger(_Convolution):
    """The convolution of the inputs less their zero points, as int32. The filter's may vary by output channel."""

    name = "convolution_integer"
    dml = ("CONVOLUTION_INTEGER",)

    def compute(self, xp: Namespace, *inputs: Any) -> Array:
        return self._sums(*inputs)


class QuantizedLinearConvolution(_Convolution):
    """The convolution of the dequantised inputs, quantised again. The bias is int32, at the product of the scales."""

    name = "quantized_linear_convolution"
    dml = ("QUANTIZED_LINEAR_CONVOLUTION",)
    varies: ClassVar[Mapping[str, int | None]] = {"Input": None, "Filter": 1, "Output": None}
    output_dtype: DType = DType.UINT8

    def compute(self, xp: Namespace, *inputs: Any) -> Array:
        x, x_scale, x_zero, weights, weight_scale, weight_zero, bias, scale, zero_point = inputs
        total = self._sums(x, x_zero, weights, weight_zero).astype(np.int32) + (0 if bias is None else bias)
        return saturated(
            np, total.astype(scale.dtype) * (x_scale * weight_scale / scale), zero_point, self.output_dtype
        )


class QuantizedLinearAveragePooling(_Windowed):
    """Average pooling of the dequantised input, quantised again. Scales and zero points may vary by channel."""

    name = "quantized_linear_average_pooling"
    dml = ("QUANTIZED_LINEAR_AVERAGE_POOLING",)
    float_op = "average_pooling"
    varies: ClassVar[Mapping[str, int | None]] = {"Input": 1, "Output": 1}
    window_size: Ints
    include_padding: bool = False
    output_dtype: DType = DType.UINT8

    def _shape(self, tensors: Mapping[str, Any]) -> Shape:
        return self._in_floats().output_types([TensorType(DType.FLOAT32, tensors["Input"].shape)])[0].shape

    def compute(self, xp: Namespace, *inputs: Any) -> Array:
        *source, scale, zero_point = inputs
        (means,) = self._in_floats().run(xp, [dequantized(xp, *source)])
        return saturated(xp, means / scale, zero_point, self.output_dtype)

    def decompose(self, b: Builder, node: Node) -> Value:
        means = b.apply(self._in_floats(), b.op("dequantize_linear", *node.inputs[:3]))
        return b.op("quantize_linear", means, *node.inputs[3:], output_dtype=self.output_dtype)


class QuantizedLinearAdd(_Quantized):
    """The sum of the dequantised inputs, quantised again."""

    name = "quantized_linear_add"
    dml = ("ELEMENT_WISE_QUANTIZED_LINEAR_ADD",)
    varies: ClassVar[Mapping[str, int | None]] = {"A": None, "B": None, "Output": None}
    output_dtype: DType = DType.UINT8

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        tensors = cls._named(inputs)
        shape = common_shape([tensors["A"].shape, tensors["B"].shape])
        tensors |= {name: broadcast(b, tensors[name], shape=shape or (1,)) for name in "AB"}
        return reshape(b, cls._add(b, tensors, fields), shape=shape)

    def _shape(self, tensors: Mapping[str, Any]) -> Shape:
        return tensors["A"].shape

    def compute(self, xp: Namespace, *inputs: Any) -> Array:
        total = dequantized(xp, *inputs[:3]) + dequantized(xp, *inputs[3:6])
        return saturated(xp, total / inputs[6], inputs[7], self.output_dtype)

    def decompose(self, b: Builder, node: Node) -> Value:
        total = b.op("add", b.op("dequantize_linear", *node.inputs[:3]), b.op("dequantize_linear", *node.inputs[3:6]))
        return b.op("quantize_linear", total, *node.inputs[6:], output_dtype=self.output_dtype)
