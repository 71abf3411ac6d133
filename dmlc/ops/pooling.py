"""Pooling, unpooling and their gradients."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import repeat
from math import inf, prod
from typing import Any, Self

import numpy as np

from dmlc.builder import Builder, layer
from dmlc.dims import Shape, Size, ceil_div, hints, product
from dmlc.dml import schema
from dmlc.dml.desc import OperatorDesc
from dmlc.errors import Unsupported
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import Ints, expect, expect_positive, expect_same_shape
from dmlc.ops.indexing import positions
from dmlc.ops.terms import Term, Terms, unwrap
from dmlc.ops.views import broadcast, reshape
from dmlc.ops.windows import Padding, Window, Windowed
from dmlc.tensor import DType, TensorType


class Pooling(Windowed):
    window_size: Ints

    @property
    def window(self) -> Window:
        return self.window_of(self.window_size)

    @property
    def geometry(self) -> dict[str, Any]:
        return {"window_size": self.window_size, **self.window.placement}

    @property
    def is_dilated(self) -> bool:
        return max(self.dilations) > 1

    def _pooled(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, (*x.shape[:2], *self.window.positions(x.shape[2:])))

    def _expect_no_empty_window(self, sizes: Shape) -> None:
        window = self.window
        for span, start, end, beyond in zip(
            window.spans, self.start_padding, self.end_padding, window.left_over(sizes)
        ):
            if start >= span or (end >= span and end - beyond >= span):
                raise Unsupported("a window lies wholly in the padding, and DirectML does not say what that gives")

    def describe(self, version: str, node: Node, **given: Any) -> Mapping[str, Any] | None:
        if not self.is_dilated and all(field.name != "Dilations" for field in schema.struct(version).attributes):
            given["dilations"] = self.defaults["dilations"]
        return self.struct_attributes(version, **given)

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        ones = (1,) * len(desc.attributes["Strides"])
        return super().from_desc(desc, dilations=desc.attributes.get("Dilations", ones), **given)

    def _divisors(self, xp: Namespace, like: Array, sizes: Shape, include_padding: bool) -> Array:
        if include_padding or not self.window.is_padded:
            return prod(self.window_size)
        return self.window.reduce(xp, xp.ones(tuple(sizes), dtype=like.dtype, device=like.device), "sum")

    def _window_sums(self, b: Builder, x: Value, weight: float = 1, spread_over: Shape | None = None) -> Term:
        """As a convolution, which takes dilations at every feature level. `spread_over` asks for its transpose."""
        fields = self.window.placement
        if spread_over:
            fields |= {"direction": "backward", "output_padding": self.window.left_over(spread_over)}
        planes = reshape(b, x, shape=(x.shape[0] * x.shape[1], 1, *x.shape[2:]))
        sums = b.op("convolution", planes, b.constant(np.full((1, 1, *self.window_size), weight), x.dtype), **fields)
        return Terms(b).reshape(sums, shape=(*x.shape[:2], *sums.shape[2:]))


class AveragePooling(Pooling):
    """The mean of each window. `include_padding` counts the padding's zeros towards it."""

    name = "average_pooling"
    dml = ("AVERAGE_POOLING", "AVERAGE_POOLING1")
    undefined = "Without `include_padding`, a window wholly in the padding is not documented, and is refused."
    include_padding: bool = False

    def infer(self, x: TensorType) -> TensorType:
        if not self.include_padding:
            self._expect_no_empty_window(x.shape[2:])
        return self._pooled(x)

    def compute(self, xp: Namespace, x: Array) -> Array:
        return self.window.reduce(xp, x, "sum") / self._divisors(xp, x, x.shape[2:], self.include_padding)

    def decompose(self, b: Builder, node: Node) -> Value | Sequence[Value | None] | None:
        if not self.is_dilated:
            return super().decompose(b, node)
        x = node.operands[0]
        return unwrap(self._discounting_padding(b, x, self._window_sums(b, x, 1 / prod(self.window_size))))

    def _discounting_padding(self, b: Builder, x: Value, pooled: Term) -> Term:
        if self.include_padding or not self.window.is_padded:
            return pooled
        ones = broadcast(b, b.constant(1.0, x.dtype), shape=(1, 1, *x.shape[2:]))
        return pooled / self._window_sums(b, ones, 1 / prod(self.window_size))

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        x = node.operands[0]
        if not self.is_dilated:
            return [b.apply(AveragePoolingGrad(**vars(self), output_shape=x.shape), grads[0])]
        grad = self._discounting_padding(b, x, Terms(b)(grads[0]))
        return [unwrap(self._window_sums(b, grad.value, 1 / prod(self.window_size), spread_over=x.shape[2:]))]


class AveragePoolingGrad(Pooling):
    """The gradient of average_pooling's input, whose shape is `output_shape`. It takes no dilations."""

    name = "average_pooling_grad"
    dml = ("AVERAGE_POOLING_GRAD",)
    output_shape: Shape
    include_padding: bool = False

    def infer(self, grad: TensorType) -> TensorType:
        x = TensorType(grad.dtype, self.output_shape)
        expect_same_shape(grad, AveragePooling(**self.geometry, include_padding=self.include_padding).infer(x))
        return x

    def compute(self, xp: Namespace, grad: Array) -> Array:
        sizes = self.output_shape[2:]
        return self.window.scatter(xp, repeat(grad / self._divisors(xp, grad, sizes, self.include_padding)), sizes)


class LpPooling(Pooling):
    """The p-norm of each window."""

    name = "lp_pooling"
    dml = ("LP_POOLING", "LP_POOLING1")
    undefined = "The page's formula takes no absolute values. `cpu` does, since ONNX Runtime maps LpPool to this."
    p: int = 2

    def infer(self, x: TensorType) -> TensorType:
        expect_positive(p=self.p)
        return self._pooled(x)

    def compute(self, xp: Namespace, x: Array) -> Array:
        return self.window.reduce(xp, xp.abs(x) ** self.p, "sum") ** (1 / self.p)

    def decompose(self, b: Builder, node: Node) -> Value | Sequence[Value | None] | None:
        if not self.is_dilated:
            return super().decompose(b, node)
        f = Terms(b)
        return unwrap(f.pow(self._window_sums(b, f.pow(f.abs(node.operands[0]), self.p).value), 1 / self.p))

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        f, x, y = Terms(b), node.operands[0], node.output
        shares = f.where(f(y) > 0, grads[0] / f.pow(y, self.p - 1), 0)
        slopes = f.sign(x) * f.pow(f.abs(x), self.p - 1)
        return [unwrap(slopes * self._window_sums(b, shares.value, spread_over=x.shape[2:]))]


class MaxPooling(Pooling):
    """The largest element of each window.

    With `index_dtype` (uint32 or uint64), a second output has the first such element's index in the whole input.
    """

    name = "max_pooling"
    dml = ("MAX_POOLING", "MAX_POOLING1", "MAX_POOLING2")
    undefined = "A window wholly in the padding is not documented, and is refused."
    index_dtype: DType | None = None

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        self._expect_no_empty_window(x.shape[2:])
        y = self._pooled(x)
        return (y, TensorType(self.index_dtype, y.shape)) if self.index_dtype else (y,)

    def compute(self, xp: Namespace, x: Array) -> Array:
        lowest = -inf if xp.isdtype(x.dtype, "real floating") else xp.iinfo(x.dtype).min
        peaks = self.window.reduce(xp, x, "max", lowest)
        if not self.index_dtype:
            return peaks
        none = prod(x.shape)
        places = self.window.gather(xp, xp.reshape(xp.arange(none, device=x.device), x.shape), none)
        taps = zip(self.window.gather(xp, x), places)
        return peaks, reduce(xp.minimum, (xp.where(values < peaks, none, place) for values, place in taps))

    def describe(self, version: str, node: Node, **given: Any) -> Mapping[str, Any] | None:
        return super().describe(version, node, index_dtype=None)

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        return super().from_desc(desc, index_dtype=next((t.dtype for t in desc.outputs[1:] if t), None))

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        return [grads[0] and b.apply(MaxPoolingGrad(**self.geometry), node.operands[0], grads[0])]


class MaxPoolingGrad(Pooling):
    """The gradient of max_pooling's input, from that input and the output's gradient."""

    name = "max_pooling_grad"
    dml = ("MAX_POOLING_GRAD",)

    def infer(self, x: TensorType, grad: TensorType) -> TensorType:
        expect_same_shape(grad, *MaxPooling(**self.geometry).infer(x))
        return x

    def compute(self, xp: Namespace, x: Array, grad: Array) -> Array:
        return self.window.scatter(xp, self._shares(xp, x, grad), x.shape[2:])

    def _shares(self, xp: Namespace, x: Array, grad: Array) -> Iterator[Array]:
        peaks = self.window.reduce(xp, x, "max", -inf)
        for values in self.window.gather(xp, x, -inf):
            yield (share := grad * (values == peaks))
            grad = grad - share  # Of equal maxima, the first takes it all.


class MaxUnpooling(Op):
    """Zeros of `output_shape`, with each input element at its index, as max_pooling gives them."""

    name = "max_unpooling"
    dml = ("MAX_UNPOOLING",)
    undefined = "An index out of range is not documented; `cpu` refuses it at run time."
    numpy_only = True
    output_shape: Shape

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        expect_same_shape(x, indices)
        expect(len(self.output_shape) == x.rank, f"output_shape must have the input's rank, {x.rank}")
        return TensorType(x.dtype, self.output_shape)

    def compute(self, xp: Namespace, x: Array, indices: Array) -> Array:
        y = np.zeros(hints(self.output_shape), x.dtype)
        np.put(y, positions(np, indices, y.size), x)
        return y

    def decompose(self, b: Builder, node: Node) -> Value | None:
        """The indices are flat, so any shape of rank 4 serves."""
        if node.output.rank == 4:
            return None
        inputs = [reshape(b, x, shape=(1, 1, 1, product(x.shape))) for x in node.operands]
        flat = b.apply(MaxUnpooling(output_shape=(1, 1, 1, product(self.output_shape))), *inputs)
        return reshape(b, flat, shape=self.output_shape)


def ceil_overhang(window: Window, sizes: Shape) -> Shape:
    """The further end padding that lets a last, partial window count, unless that would start in the padding."""

    def overhang(size: Size, start: Size, padded: Size, span: Size, stride: int) -> Size:
        last = ceil_div(padded - span, stride) * stride
        return last + span - padded if last < size + start else 0

    return tuple(map(overhang, sizes, window.start_padding, window.padded(sizes), window.spans, window.strides))


def _extended(window: Window, overhang: Shape) -> dict[str, Any]:
    end = tuple(map(sum, zip(window.end_padding, overhang)))
    return {"window_size": window.size, **window._replace(end_padding=end).placement}


@layer
def max_pool(
    b: Builder,
    x: Value,
    *,
    kernel: Ints,
    stride: Ints | None = None,
    padding: Padding = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> Value:
    """PyTorch's MaxPool1d, 2d or 3d. The stride defaults to the kernel."""
    window = Window.of_layer(x, kernel, kernel if stride is None else stride, dilation, padding)
    overhang = ceil_overhang(window, x.shape[2:]) if ceil_mode else (0,) * (x.rank - 2)
    return b.apply(MaxPooling(**_extended(window, overhang)), x)


@layer
def avg_pool(
    b: Builder,
    x: Value,
    *,
    kernel: Ints,
    stride: Ints | None = None,
    padding: Padding = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    include_padding: bool = True,
) -> Value:
    """PyTorch's AvgPool1d, 2d or 3d. The stride defaults to the kernel."""
    window = Window.of_layer(x, kernel, kernel if stride is None else stride, dilation, padding)
    none = (0,) * (x.rank - 2)
    overhang = ceil_overhang(window, x.shape[2:]) if ceil_mode else none
    if include_padding and overhang != none:
        # The padding counts towards the mean and the overhang does not, so the padding becomes real zeros.
        if window.is_padded:
            start, end = (0, 0, *window.start_padding), (0, 0, *window.end_padding)
            x = b.op("padding", x, start_padding=start, end_padding=end)
        window, include_padding = window._replace(start_padding=none, end_padding=none), False
    return b.apply(AveragePooling(**_extended(window, overhang), include_padding=include_padding), x)


@layer
def global_avg_pool(b: Builder, x: Value, *, keep_dims: bool = True) -> Value:
    """The mean over all axes after the channels. They stay, with size 1, unless `keep_dims` is false."""
    expect(x.rank >= 3, f"a batch, channels and spatial axes are needed, not {list(x.shape)}")
    return b.op("reduce", x, function="average", axes=tuple(range(2, x.rank)), keep_dims=keep_dims)
