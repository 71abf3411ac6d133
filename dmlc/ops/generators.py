"""Operators that make values rather than transform them."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, Literal, Self

import numpy as np

from dmlc.builder import Builder, layer
from dmlc.dims import Shape, Size, hints, product
from dmlc.dml.desc import OperatorDesc
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import Number, expect, fits_float32, scalar
from dmlc.ops.terms import Terms
from dmlc.ops.views import filled, reshape, with_rank
from dmlc.tensor import DType, TensorType


class _Generator(Op):
    output_shape: Shape
    output_dtype: DType = DType.FLOAT32

    def _output(self, *numbers: Size | float) -> TensorType:
        expect(all(size >= 0 for size in self.output_shape), "a size cannot be negative")
        for number in numbers:
            scalar(number, self.output_dtype)
        return TensorType(self.output_dtype, self.output_shape)

    def _full(self, xp: Namespace, number: Size | float, shape: Shape) -> Array:
        return xp.full(shape, number, dtype=getattr(xp, self.output_dtype.numpy.name))

    def _typed(self, version: str, *names: str) -> Mapping[str, Any] | None:
        numbers = {name: scalar(vars(self)[name], self.output_dtype) for name in names}
        return self.struct_attributes(version, value_data_type=self.output_dtype, **numbers)


class FillValueConstant(_Generator):
    """A tensor that holds `value` everywhere."""

    name = "fill_value_constant"
    dml = ("FILL_VALUE_CONSTANT",)
    value: Size | float = 0

    def infer(self) -> TensorType:
        return self._output(self.value)

    def compute(self, xp: Namespace) -> Array:
        return self._full(xp, self.value, self.output_shape)

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        return self._typed(version, "value")

    def decompose(self, b: Builder, node: Node) -> Value:
        return filled(b, self.value, node.output.type)


class FillValueSequence(_Generator):
    """`value_start`, and `value_delta` more for each further element in row-major order."""

    name = "fill_value_sequence"
    dml = ("FILL_VALUE_SEQUENCE",)
    value_start: Size | float = 0
    value_delta: Number = 1

    def infer(self) -> TensorType:
        return self._output(self.value_start, self.value_delta)

    def compute(self, xp: Namespace) -> Array:
        wide = (
            xp.float64 if self.output_dtype.is_float else xp.uint64 if self.output_dtype == DType.UINT64 else xp.int64
        )
        steps = xp.arange(product(self.output_shape), dtype=wide)
        return xp.reshape(steps * self.value_delta + self.value_start, self.output_shape)

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        return self._typed(version, "value_start", "value_delta")


class DiagonalMatrix(_Generator):
    """`value` where column - row is from `diagonal_fill_begin` up to `diagonal_fill_end`, elsewhere the input or 0.

    If the end comes before the begin, the band between them is what is not filled. An input gives the shape and dtype.
    """

    name = "diagonal_matrix"
    dml = ("DIAGONAL_MATRIX", "DIAGONAL_MATRIX1")
    output_shape: Shape = ()
    value: Number = 1
    diagonal_fill_begin: int = 0
    diagonal_fill_end: int = 1

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        if x := next(filter(None, inputs), None):
            fields.update(output_shape=x.shape, output_dtype=x.dtype)
        return b.apply(cls(**fields), x)

    def infer(self, x: TensorType | None) -> TensorType:
        expect(len(self.output_shape) >= 2, "a diagonal matrix needs an input or an output_shape of rank 2 or more")
        self._output(self.value)
        return x or self._output()

    def compute(self, xp: Namespace, x: Array | None) -> Array:
        x = self._full(xp, 0, self.output_shape) if x is None else x
        rows, columns = (xp.arange(size, device=x.device) for size in x.shape[-2:])
        diagonal, begin, end = columns - rows[:, None], self.diagonal_fill_begin, self.diagonal_fill_end
        fill = (diagonal >= begin) ^ (diagonal < end) ^ (end >= begin)
        return xp.where(fill, xp.full((), self.value, dtype=x.dtype, device=x.device), x)

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        dtype = node.output.dtype
        if version == "DIAGONAL_MATRIX1":
            return self.struct_attributes(version, value_data_type=dtype, value=scalar(self.value, dtype))
        single = self.diagonal_fill_end == self.diagonal_fill_begin + 1 and fits_float32(self.value)
        return {"Offset": self.diagonal_fill_begin, "Value": float(self.value)} if single else None

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        if (offset := desc.attributes.get("Offset")) is not None:
            given.update(diagonal_fill_begin=offset, diagonal_fill_end=offset + 1)
        return super().from_desc(desc, **given)

    def decompose(self, b: Builder, node: Node) -> Value:
        f = Terms(b)
        *_, height, width = self.output_shape
        rows, columns = (
            f.fill_value_sequence(output_shape=shape, output_dtype=DType.INT32) for shape in ((height, 1), (1, width))
        )
        diagonal, begin, end = columns - rows, self.diagonal_fill_begin, self.diagonal_fill_end
        fill = (diagonal >= begin) & (diagonal < end) if end >= begin else (diagonal >= begin) | (diagonal < end)
        return f.where(fill, self.value, node.inputs[0] or filled(b, 0, node.output.type)).value

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        return [b.apply(self.replace(value=0), grads[0])]


class RandomGenerator(Op):
    """Random uint32 bits, and the next state. A state is six uint32: a 128-bit counter, then a 64-bit key."""

    name = "random_generator"
    dml = ("RANDOM_GENERATOR",)
    numpy_only = True
    undefined = "The order of the bits is not documented. `cpu` gives each counter's four words in turn."
    output_shape: Shape
    type: Literal["philox_4x32_10"] = "philox_4x32_10"

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        (state,) = inputs
        expect(state.dtype == DType.UINT32 and product(state.shape) == 6, f"a state is six uint32, not {state.type}")
        bits, following = b.apply_all(cls(**fields), reshape(b, state, shape=(1, 1, 1, 6)))
        return bits, reshape(b, following, shape=state.shape)

    def infer(self, state: TensorType) -> tuple[TensorType, TensorType]:
        expect(all(size >= 1 for size in self.output_shape), "each size must be at least 1")
        return TensorType(DType.UINT32, self.output_shape), state

    def compute(self, xp: Namespace, state: Array) -> tuple[Array, Array]:
        words, count = state.ravel().tolist(), prod(hints(self.output_shape))
        counters, carry = [], np.arange(-(-count // 4) + 1, dtype=np.uint64)
        for word in words[:4]:
            carry = carry + word
            counters.append(carry & _WORD)
            carry >>= 32
        following = np.array([int(counter[-1]) for counter in counters] + words[4:], np.uint32)
        bits = _philox(counters, words[4:]).ravel()[:count]
        return bits.reshape(hints(self.output_shape)), following.reshape(state.shape)


_WORD = 0xFFFFFFFF


def _philox(counters: Sequence[np.ndarray], key: Sequence[int]) -> np.ndarray:
    """Philox4x32-10 (Salmon et al., 2011), on 32-bit words held in uint64 so that products keep their high half."""
    (a, b, c, d), (low_key, high_key) = counters, key
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (second >> 32) ^ b ^ low_key, second & _WORD, (first >> 32) ^ d ^ high_key, first & _WORD
        low_key, high_key = (low_key + 0x9E3779B9) & _WORD, (high_key + 0xBB67AE85) & _WORD
    return np.stack([a, b, c, d], axis=-1, dtype=np.uint32, casting="unsafe")


class NonzeroCoordinates(Op):
    name = "nonzero_coordinates"
    dml = ("NONZERO_COORDINATES",)
    numpy_only = True
    undefined = "DirectML does not write the rows past the count, so dmlc zeroes them."
    coordinate_count: int

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        rows = (1,) * (x.rank - 2) + (product(x.shape), self.coordinate_count)
        return TensorType(DType.UINT32, (1,) * x.rank), TensorType(DType.UINT32, rows)

    def compute(self, xp: Namespace, x: Array) -> tuple[Array, Array]:
        found = np.argwhere(x)[:, -self.coordinate_count :]
        rows = np.pad(found, [(0, x.size - len(found)), (0, 0)])
        return np.full((1,) * x.ndim, len(found)), rows.reshape((1,) * (x.ndim - 2) + rows.shape)

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        return {}

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        assert desc.outputs[1]
        return cls(coordinate_count=int(desc.outputs[1].sizes[-1]))


@layer
def nonzero_coordinates(b: Builder, x: Value) -> tuple[Value, Value]:
    """How many elements are not 0, and a row of coordinates for each. There are as many rows as elements."""
    expect(x.rank, "a scalar has no coordinates")
    f = Terms(b)
    count, rows = b.apply_all(NonzeroCoordinates(coordinate_count=x.rank), with_rank(b, x, 4))
    count, rows = reshape(b, count, shape=(1,)), reshape(b, rows, shape=rows.shape[-2:])
    numbers = f.fill_value_sequence(output_shape=(rows.shape[0], 1), output_dtype=DType.UINT32)
    return count, f.where(numbers < count, rows, 0).value
