"""PyTorch's normalisation layers, with its names for their weights."""

from typing import Any

from dmlc.builder import Builder, Initial, layer
from dmlc.dims import Shape, equal, product
from dmlc.errors import hinted
from dmlc.graph import Value
from dmlc.ops.fields import Parameter, expect, expect_positive
from dmlc.ops.normalization import BatchNormalization
from dmlc.ops.views import per_channel, reshape
from dmlc.tensor import normalize_axis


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
        _channel_parameter(b, x, mean, "running_mean", Initial(0)),
        _channel_parameter(b, x, variance, "running_var", Initial(1)),
        _channel_parameter(b, x, 1.0 if scale is False else scale, "weight", Initial(1)),
        _channel_parameter(b, x, 0.0 if bias is False else bias, "bias", Initial(0)),
    )


@layer
def scale_shift(b: Builder, x: Value, *, scale: Parameter = True, shift: Parameter = True) -> Value:
    """x * scale + shift, per channel. Its weights are `weight` and `bias`."""
    if scale is not False:
        x = b.op("mul", x, _channel_parameter(b, x, scale, "weight", Initial(1)))
    return x if shift is False else b.op("add", x, _channel_parameter(b, x, shift, "bias", Initial(0)))


@layer
def layer_norm(
    b: Builder, x: Value, *, axis: int = -1, epsilon: float = 1e-5, scale: Parameter = True, bias: Parameter = True
) -> Value:
    """PyTorch's LayerNorm, over the axes from `axis` on. Its weights are `weight` and `bias`."""
    axes = range(normalize_axis(axis, x.rank), x.rank)
    parameters = _scale_and_bias(b, x, scale, bias, x.shape[axes[0] :])
    return b.op("mean_variance_normalization", x, *parameters, axes=axes, epsilon=epsilon)


@layer
def rms_norm(b: Builder, x: Value, *, axis: int = -1, epsilon: float = 2.0**-23, scale: Parameter = True) -> Value:
    """PyTorch's RMSNorm, over the axes from `axis` on. Its weight is `weight`."""
    axes = range(normalize_axis(axis, x.rank), x.rank)
    parameters = _scale_and_bias(b, x, scale, False, x.shape[axes[0] :])
    return b.op("mean_variance_normalization", x, *parameters, axes=axes, epsilon=epsilon, use_mean=False)


@layer
def instance_norm(
    b: Builder, x: Value, *, epsilon: float = 1e-5, scale: Parameter = True, bias: Parameter = True
) -> Value:
    """PyTorch's InstanceNorm with affine=True. Its weights are `weight` and `bias`."""
    expect(x.rank >= 3, f"a batch, channels and spatial axes are needed, not {list(x.shape)}")
    with hinted("PyTorch's default of affine=False is `scale: false, bias: false`"):
        parameters = [p and per_channel(b, p, x.rank) for p in _scale_and_bias(b, x, scale, bias, x.shape[1:2])]
    return b.op("mean_variance_normalization", x, *parameters, axes=range(2, x.rank), epsilon=epsilon)


@layer
def group_norm(
    b: Builder, x: Value, *, groups: int, epsilon: float = 1e-5, scale: Parameter = True, bias: Parameter = True
) -> Value:
    """PyTorch's GroupNorm. Its weights are `weight` and `bias`."""
    expect_positive(groups=groups)
    expect(x.rank >= 2 and equal(x.shape[1] % groups, 0), f"the channels of {list(x.shape)} make no {groups} groups")
    channels = (groups, x.shape[1] // groups)
    grouped = reshape(b, x, shape=(x.shape[0], *channels, product(x.shape[2:])))
    parameters = [p and reshape(b, p, shape=(*channels, 1)) for p in _scale_and_bias(b, x, scale, bias, x.shape[1:2])]
    y = b.op("mean_variance_normalization", grouped, *parameters, axes=(2, 3), epsilon=epsilon)
    return reshape(b, y, shape=x.shape)


def _scale_and_bias(b: Builder, x: Value, scale: Parameter, bias: Parameter, shape: Shape) -> list[Value | None]:
    wanted = [(scale, "weight", Initial(1)), (bias, "bias", Initial(0))]
    return [
        None if given is False else b.parameter(given, name, x.dtype, shape, start) for given, name, start in wanted
    ]
