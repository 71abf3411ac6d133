"""Convolution, forward and transposed, in one to three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

import numpy as np

from dmlc.builder import Builder, Initial, layer
from dmlc.dims import Shape, Size, equal, hints, product
from dmlc.graph import Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import Ints, Parameter, expect, expect_positive, expect_same_dtype, per_axis
from dmlc.ops.views import per_channel
from dmlc.ops.windows import Padding, resolve_padding, span, taps, window_positions
from dmlc.tensor import TensorType


class Convolution(Op):
    """DirectML's convolution, with its filter and bias as inputs.

    The filter is [out, in / groups, ...] going forward and [in, out / groups, ...] going backward. The bias is
    [1, out, 1, ...].
    """

    name = "convolution"
    dml = ("CONVOLUTION",)
    numpy_only = True
    strides: Ints = (1,)
    dilations: Ints = (1,)
    start_padding: Shape = (0,)
    end_padding: Shape = (0,)
    output_padding: Shape = (0,)
    group_count: int = 1
    mode: Literal["cross_correlation", "convolution"] = "cross_correlation"
    direction: Literal["forward", "backward"] = "forward"
    fused_activation: Op | None = None

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        x, weights, *bias = filter(None, inputs)
        for name in ("strides", "dilations", "start_padding", "end_padding", "output_padding"):
            fields[name] = per_axis(name, fields.get(name, cls.defaults[name]), x.rank - 2)
        return b.apply(cls(**fields), x, weights, *(per_channel(b, vector, x.rank) for vector in bias))

    def infer(self, x: TensorType, weights: TensorType, bias: TensorType | None) -> TensorType:
        expect_same_dtype(x, weights, bias)
        expect(x.rank >= 3, f"a convolution needs a batch, channels and spatial axes, not {list(x.shape)}")
        expect(weights.rank == x.rank, f"the filter {list(weights.shape)} must have the input's rank, {x.rank}")
        expect_positive(groups=self.group_count)
        outer, inner = weights.shape[0], weights.shape[1] * self.group_count
        channels_in, channels = (inner, outer) if self.direction == "forward" else (outer, inner)
        expect(equal(outer % self.group_count, 0), f"{outer} channels do not divide into {self.group_count} groups")
        expect(equal(x.shape[1], channels_in), f"the filter takes {channels_in} channels, not {x.shape[1]}")
        expect(not bias or equal(bias.shape[1], channels), f"the bias needs {channels} values")
        sizes = self._spatial_sizes(x.shape[2:], tuple(map(int, weights.shape[2:])))
        return TensorType(x.dtype, (x.shape[0], channels, *(n + extra for n, extra in zip(sizes, self.output_padding))))

    def _spatial_sizes(self, sizes: Shape, window: Ints) -> Shape:
        geometry = window, self.strides, self.dilations, self.start_padding, self.end_padding
        if self.direction == "forward":
            expect(not any(self.output_padding), "only a transposed convolution takes output_padding")
            return window_positions(sizes, *geometry)
        return tuple((n - 1) * s + span(k, d) - start - end for n, k, s, d, start, end in zip(sizes, *geometry))

    def compute(self, xp: Namespace, x: Array, weights: Array, bias: Array | None) -> Array:
        """The definition, one filter tap at a time. Devices have faster kernels."""
        if self.mode == "convolution":
            weights = np.flip(weights, tuple(range(2, x.ndim)))
        grouped = weights.reshape(self.group_count, -1, *weights.shape[1:])
        y = self._gather(x, grouped) if self.direction == "forward" else self._scatter(x, grouped)
        return y if bias is None else y + bias

    def _gather(self, x: Array, grouped: Array) -> Array:
        batch, window = x.shape[0], grouped.shape[3:]
        sizes = hints(self._spatial_sizes(x.shape[2:], window))
        padded: Array = np.pad(x, [(0, 0), (0, 0), *zip(hints(self.start_padding), hints(self.end_padding))])
        y = np.zeros((batch, *grouped.shape[:2], prod(sizes)), x.dtype)
        for tap, under in taps(window, self.strides, self.dilations, sizes):
            y += grouped[..., *tap].copy() @ padded[..., *under].reshape(batch, self.group_count, -1, prod(sizes))
        return y.reshape(batch, -1, *sizes)

    def _scatter(self, x: Array, grouped: Array) -> Array:
        batch, sizes, window = x.shape[0], x.shape[2:], grouped.shape[3:]
        kept = [n + extra for n, extra in zip(self._spatial_sizes(sizes, window), self.output_padding)]
        whole = hints(n + start + end for n, start, end in zip(kept, self.start_padding, self.end_padding))
        y: Array = np.zeros((batch, self.group_count * grouped.shape[2], *whole), x.dtype)
        columns = x.reshape(batch, self.group_count, -1, prod(sizes))
        for tap, under in taps(window, self.strides, self.dilations, sizes):
            y[..., *under] += (grouped[..., *tap].mT.copy() @ columns).reshape(batch, -1, *sizes)
        return y[..., *(slice(start, start + n) for start, n in zip(self.start_padding, kept))]

    def macs(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Size:
        swept = outputs[0] if self.direction == "forward" else inputs[0]
        return product(swept.shape) * product(inputs[1].shape[1:])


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
) -> Value:
    """PyTorch's Conv1d, Conv2d or Conv3d, by the input's rank. Its weights are `weight` and `bias`."""
    expect(3 <= x.rank <= 5, f"conv takes [batch, channels] and 1 to 3 more axes, not {list(x.shape)}")
    expect_positive(channels=channels, groups=groups)
    expect(equal(x.shape[1] % groups, 0), f"{x.shape[1]} input channels do not divide into {groups} groups")
    given = {"kernel": kernel, "stride": stride, "dilation": dilation}
    window, strides, dilations = (per_axis(name, values, x.rank - 2) for name, values in given.items())
    start, end = resolve_padding(padding, x.shape[2:], window, strides, dilations)
    shape = (channels, int(x.shape[1]) // groups, *window)
    initial = Initial(spread=prod(shape[1:]) ** -0.5)
    return b.op(
        "convolution",
        x,
        b.parameter(filter, "weight", x.dtype, shape, initial),
        None if bias is False else b.parameter(bias, "bias", x.dtype, (channels,), initial),
        strides=strides,
        dilations=dilations,
        start_padding=start,
        end_padding=end,
        group_count=groups,
    )
