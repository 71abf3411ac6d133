"""Normalisations."""

from __future__ import annotations

from typing import Any

from dmlc.builder import Builder, Initial, layer
from dmlc.graph import Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import Ints, Parameter, expect, expect_same_dtype
from dmlc.ops.views import common_shape, per_channel
from dmlc.tensor import TensorType


def _broadcast_parameters(x: TensorType, *parameters: TensorType | None) -> TensorType:
    expect_same_dtype(x, *parameters)
    for parameter in filter(None, parameters):
        fits = parameter.rank == x.rank and common_shape([x.shape, parameter.shape]) == x.shape
        expect(fits, f"{list(parameter.shape)} must have the rank of {list(x.shape)} and broadcast to it")
    return x


class BatchNormalization(Op):
    """scale * (x - mean) / sqrt(variance + epsilon) + bias, with all five as inputs."""

    name = "batch_normalization"
    dml = ("BATCH_NORMALIZATION",)
    spatial: bool = True
    epsilon: float = 1e-5
    fused_activation: Op | None = None

    def infer(self, x: TensorType, *parameters: TensorType) -> TensorType:
        return _broadcast_parameters(x, *parameters)

    def compute(self, xp: Namespace, x: Array, mean: Array, variance: Array, scale: Array, bias: Array) -> Array:
        return (x - mean) * (scale / xp.sqrt(variance + self.epsilon)) + bias


class MeanVarianceNormalization(Op):
    """Brings x to zero mean and unit variance over `axes`, then applies the optional scale and bias."""

    name = "mean_variance_normalization"
    dml = ("MEAN_VARIANCE_NORMALIZATION1",)
    axes: Ints
    normalize_variance: bool = True
    epsilon: float = 1e-5
    fused_activation: Op | None = None

    def infer(self, x: TensorType, *parameters: Any) -> TensorType:
        return _broadcast_parameters(x, *parameters)

    def compute(self, xp: Namespace, x: Array, scale: Array | None, bias: Array | None) -> Array:
        y = x - xp.mean(x, axis=self.axes, keepdims=True)
        if self.normalize_variance:
            y = y / xp.sqrt(xp.mean(y * y, axis=self.axes, keepdims=True) + self.epsilon)
        y = y if scale is None else y * scale
        return y if bias is None else y + bias


def _channel_parameter(b: Builder, x: Value, given: Any, suffix: str, initial: Initial) -> Value:
    expect(x.rank >= 2, f"a batch axis and a channel axis are needed, and the shape is {list(x.shape)}")
    return per_channel(b, b.parameter(given, suffix, x.dtype, x.shape[1:2], initial), x.rank)


@layer
def batch_norm(
    b: Builder,
    x: Value,
    *,
    epsilon: float = 1e-5,
    scale: Parameter = True,
    bias: Parameter = True,
    mean: Parameter = True,
    variance: Parameter = True,
) -> Value:
    """PyTorch's BatchNorm in eval mode. Its weights are `weight`, `bias`, `running_mean` and `running_var`."""
    return b.apply(
        BatchNormalization(epsilon=epsilon),
        x,
        _channel_parameter(b, x, mean, "running_mean", Initial(0, trainable=False)),
        _channel_parameter(b, x, variance, "running_var", Initial(1, trainable=False)),
        _channel_parameter(b, x, 1.0 if scale is False else scale, "weight", Initial(1)),
        _channel_parameter(b, x, 0.0 if bias is False else bias, "bias", Initial(0)),
    )


@layer
def scale_shift(b: Builder, x: Value, *, scale: Parameter = True, shift: Parameter = True) -> Value:
    """x * scale + shift, per channel. Its weights are `weight` and `bias`."""
    if scale is not False:
        x = b.op("mul", x, _channel_parameter(b, x, scale, "weight", Initial(1)))
    return x if shift is False else b.op("add", x, _channel_parameter(b, x, shift, "bias", Initial(0)))
