"""Convolution, forward and transposed, in one to three dimensions."""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dmlc.builder import Builder, Initial, layer
from dmlc.dims import Shape, Size, equal, hint, hints, product
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.activations import before_activation
from dmlc.ops.fields import Ints, Parameter, expect, expect_positive, expect_same_dtype, per_axis
from dmlc.ops.slicing import Slice, narrow
from dmlc.ops.views import per_channel, reshape, transpose
from dmlc.ops.windows import Padding, Window, Windowed
from dmlc.tensor import TensorType

# The most elements of the input's patches that `compute` copies out at once, unless one row has more.
_PATCH_ELEMENTS = 2**21


class Convolution(Windowed):
    """DirectML's convolution, with its filter and bias as inputs.

    The filter is [out, in / groups, ...] going forward and [in, out / groups, ...] going backward. The bias is
    [1, out, 1, ...].
    """

    name = "convolution"
    dml = ("CONVOLUTION",)
    numpy_only = True
    output_padding: Shape = (0,)
    group_count: int = 1
    mode: Literal["cross_correlation", "convolution"] = "cross_correlation"
    direction: Literal["forward", "backward"] = "forward"
    fused_activation: Op | None = None

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        x, weights, *bias = filter(None, inputs)
        return super().build(b, x, weights, *(per_channel(b, vector, x.rank) for vector in bias), **fields)

    def infer(self, x: TensorType, weights: TensorType, bias: TensorType | None) -> TensorType:
        expect_same_dtype(x, weights, bias)
        expect(weights.rank == x.rank, f"the filter {list(weights.shape)} must have the input's rank, {x.rank}")
        expect_positive(groups=self.group_count)
        outer, inner = weights.shape[0], weights.shape[1] * self.group_count
        channels_in, channels = (inner, outer) if self.direction == "forward" else (outer, inner)
        expect(equal(outer % self.group_count, 0), f"{outer} channels do not divide into {self.group_count} groups")
        expect(equal(x.shape[1], channels_in), f"the filter takes {channels_in} channels, not {x.shape[1]}")
        expect(not bias or equal(bias.shape[1], channels), f"the bias needs {channels} values")
        sizes = self._output_sizes(self.window_of(weights.shape[2:]), x.shape[2:])
        return TensorType(x.dtype, (x.shape[0], channels, *sizes))

    def _output_sizes(self, window: Window, sizes: Shape) -> Shape:
        if self.direction == "forward":
            expect(not any(self.output_padding), "only a transposed convolution takes output_padding")
            return window.positions(sizes)
        window.validate()
        sizes = tuple(size + extra for size, extra in zip(window.covered(sizes), self.output_padding))
        expect(all(size > 0 for size in sizes), f"the padding leaves an output of {list(sizes)}")
        return sizes

    def compute(self, xp: Namespace, x: Array, weights: Array, bias: Array | None) -> Array:
        """The definition. Devices have faster kernels."""
        if self.mode == "convolution":
            weights = np.flip(weights, tuple(range(2, x.ndim)))
        window = self.window_of(weights.shape[2:])
        sizes = hints(self._output_sizes(window, x.shape[2:]))
        grouped = weights.reshape(self.group_count, -1, *weights.shape[1:])
        y = (_gather if self.direction == "forward" else _scatter)(x, grouped, window, sizes)
        return y if bias is None else y + bias

    def macs(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Size:
        swept = outputs[0] if self.direction == "forward" else inputs[0]
        return product(swept.shape) * product(inputs[1].shape[1:])

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        x, weights = node.operands[:2]
        grad = before_activation(b, node, grads[0])
        window = self.window_of(weights.shape[2:])
        plain = self.replace(fused_activation=None, output_padding=(0,) * (x.rank - 2))
        if self.direction == "forward":
            opposite = plain.replace(direction="backward", output_padding=window.left_over(x.shape[2:]))
            swept, result = x, grad
        else:
            opposite = plain.replace(direction="forward")
            swept, result = grad, x
        return [
            _cropped(b, b.apply(opposite, grad, weights), x.shape),
            plain._filter_gradient(b, swept, result, weights.shape),
            node.inputs[2] and b.op("reduce", grad, function="sum", axes=(0, *range(2, x.rank))),
        ]

    def _filter_gradient(self, b: Builder, swept: Value, result: Value, shape: Shape) -> Value:
        """A convolution too: the batch serves as its channels, and strides and dilations change places."""
        swap = (1, 0, *range(2, swept.rank))
        if mirrored := self._mirrored(shape, swept, result):
            swapped = mirrored._filter_gradient(b, result, swept, tuple(shape[axis] for axis in swap))
            return transpose(b, swapped, axes=swap)
        batch, sizes = swept.shape[0], swept.shape[2:]
        grouped = reshape(b, swept, shape=(batch, self.group_count, shape[1], *sizes))
        channels_first = transpose(b, grouped, axes=(2, 1, 0, *range(3, grouped.rank)))
        images = reshape(b, channels_first, shape=(shape[1], self.group_count * batch, *sizes))
        op = self.replace(direction="forward", mode="cross_correlation", strides=self.dilations, dilations=self.strides)
        gradient = _cropped(b, transpose(b, b.apply(op, images, transpose(b, result, axes=swap)), axes=swap), shape)
        if self.mode == "cross_correlation":
            return gradient
        steps = (1, 1) + (-1,) * len(sizes)
        flip = Slice(input_window_offsets=(0,) * len(shape), input_window_sizes=shape, input_window_strides=steps)
        return b.apply(flip, gradient)

    def _mirrored(self, shape: Shape, swept: Value, result: Value) -> Convolution | None:
        """For a filter with few outputs: sliding the result over the input instead gathers fewer channels."""
        if self.group_count > 1 or max(self.strides) > 1 or 4 * hint(shape[0]) > hint(shape[1]):
            return None
        start = tuple(n - 1 - before for n, before in zip(self.window_of(shape[2:]).spans, self.start_padding))
        end = tuple(n - m + before for n, m, before in zip(swept.shape[2:], result.shape[2:], self.start_padding))
        mode = "convolution" if self.mode == "cross_correlation" else "cross_correlation"
        return self.replace(mode=mode, start_padding=start, end_padding=end) if min(start + end) >= 0 else None


def _cropped(b: Builder, x: Value, shape: Shape) -> Value:
    for axis, size in enumerate(shape):
        x = narrow(b, x, axis, 0, size)
    return x


def _gather(x: Array, grouped: Array, window: Window, sizes: Ints) -> Array:
    """Multiplies the filter by the input's patches, a band of rows at a time."""
    batch, groups, count = x.shape[0], grouped.shape[0], len(sizes)
    spatial = tuple(range(2, x.ndim))
    patches: Array = sliding_window_view(window.pad(np, x), hints(window.spans), spatial)
    patches = patches[..., *(slice(None, None, step) for step in window.strides + window.dilations)]
    patches = np.moveaxis(patches, spatial, range(-count, 0))
    matrix = grouped.reshape(*grouped.shape[:2], -1)
    y: Array = np.empty((batch, groups * grouped.shape[1], *sizes), x.dtype)
    rows = max(1, _PATCH_ELEMENTS * sizes[0] // max(patches.size, 1))
    for top in range(0, sizes[0], rows):
        band = (..., slice(top, top + rows), *(slice(None),) * (count - 1))
        columns = np.ascontiguousarray(patches[band]).reshape(batch, groups, matrix.shape[2], prod(y[band].shape[2:]))
        y[band] = (matrix @ columns).reshape(y[band].shape)
    return y


def _scatter(x: Array, grouped: Array, window: Window, sizes: Ints) -> Array:
    columns = x.reshape(x.shape[0], *grouped.shape[:2], -1)
    taps = grouped.reshape(*grouped.shape[:3], -1).transpose(3, 0, 2, 1).copy()
    return window.scatter(np, ((tap @ columns).reshape(x.shape[0], -1, *x.shape[2:]) for tap in taps), sizes)


@layer
def conv(
    b: Builder,
    x: Value,
    *,
    channels: int,
    kernel: Ints,
    stride: Ints = (1,),
    padding: Padding = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
    filter: Parameter = True,
    bias: Parameter = True,
    gain: float = 1.0,
) -> Value:
    """PyTorch's Conv1d, Conv2d or Conv3d, by the input's rank. Its weights are `weight` and `bias`.

    `gain` widens the range of a seeded filter: 2.45 is He's initialisation. It leaves loaded weights alone.
    """
    window = Window.of_layer(x, kernel, stride, dilation, padding)
    shape = (channels, _per_group(x, channels, groups)[0], *window.size)
    weights = _weights(b, x, shape, channels, filter, bias, gain)
    return b.op("convolution", x, *weights, group_count=groups, **window.placement)


@layer
def conv_transpose(
    b: Builder,
    x: Value,
    *,
    channels: int,
    kernel: Ints,
    stride: Ints = (1,),
    padding: Padding = (0,),
    output_padding: Ints = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
    filter: Parameter = True,
    bias: Parameter = True,
    gain: float = 1.0,
) -> Value:
    """PyTorch's ConvTranspose1d, 2d or 3d, with `conv`'s fields. "same" padding multiplies the size by the stride."""
    window = Window.of_layer(x, kernel, stride, dilation, "valid" if padding == "same" else padding)
    extra = per_axis("output_padding", output_padding, x.rank - 2)
    if padding == "same":
        totals = [span + more - step for span, more, step in zip(window.spans, extra, window.strides)]
        expect(min(totals) >= 0, '"same" padding needs a kernel that spans the stride')
        window = window._replace(
            start_padding=tuple(total // 2 for total in totals),
            end_padding=tuple(total - total // 2 for total in totals),
        )
    shape = (x.shape[1], _per_group(x, channels, groups)[1], *window.size)
    weights = _weights(b, x, shape, channels, filter, bias, gain)
    fields = {"group_count": groups, "direction": "backward", "output_padding": extra}
    return b.op("convolution", x, *weights, **fields, **window.placement)


def _per_group(x: Value, channels: int, groups: int) -> tuple[int, int]:
    """The input and output channels of each group."""
    expect_positive(channels=channels, groups=groups, input_channels=x.shape[1])
    for count, side in ((int(x.shape[1]), "input"), (channels, "output")):
        expect(count % groups == 0, f"{count} {side} channels do not divide into {groups} groups")
    return int(x.shape[1]) // groups, channels // groups


def _weights(
    b: Builder, x: Value, shape: Shape, channels: int, filter: Parameter, bias: Parameter, gain: float
) -> tuple[Value, Value | None]:
    spread = int(product(shape[1:])) ** -0.5
    return (
        b.parameter(filter, "weight", x.dtype, shape, Initial(spread=gain * spread)),
        None if bias is False else b.parameter(bias, "bias", x.dtype, (channels,), Initial(spread=spread)),
    )
