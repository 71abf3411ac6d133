"""Normalisations, and softmax."""

from dmlc.dims import Shape, product
from dmlc.dml.schema import snake_case
from dmlc.frontend.onnx.call import Call, converts, supported
from dmlc.graph import Value
from dmlc.ops.fields import Ints
from dmlc.ops.views import per_channel
from dmlc.tensor import DType, normalize_axes, normalize_axis


@converts("BatchNormalization")
def batch_normalization(
    c: Call,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> tuple[Value, ...]:
    if not training_mode and x.rank > 1 and _are_weights(x, x.shape[1:2], scale, bias, mean, variance):
        return (c.op("batch_norm", x, epsilon=epsilon, scale=scale, bias=bias, mean=mean, variance=variance),)
    rows = c.reshape(x, x.shape[0], product(x.shape[1:])) if not spatial or x.rank == 1 else x
    scale, bias, mean, variance = (
        per_channel(c.b, c.cast(p, x.dtype), rows.rank) for p in (scale, bias, mean, variance)
    )
    if not training_mode:
        y = c.op("batch_normalization", rows, mean, variance, scale, bias, epsilon=epsilon)
        return (c.reshape(y, *x.shape),)
    axes = (0, *range(2, x.rank))
    statistics = _moments(c, x, axes)
    running = (
        c.reshape(c.op("add", c.op("mul", old, momentum), c.op("mul", new, 1 - momentum)), -1)
        for old, new in zip((mean, variance), statistics)
    )
    return c.op("batch_normalization", x, *statistics, scale, bias, epsilon=epsilon), *running


def _are_weights(x: Value, shape: Shape, *parameters: Value | None) -> bool:
    """Whether the convenience layer can take them, which reads better in an imported spec."""
    return all(p.data is not None and p.type == (x.dtype, shape) for p in parameters if p)


def _moments(c: Call, x: Value, axes: Ints) -> tuple[Value, Value]:
    mean = c.op("reduce", x, function="average", axes=axes)
    centred = c.op("sub", x, mean)
    return mean, c.op("reduce", c.op("mul", centred, centred), function="average", axes=axes)


@converts("InstanceNormalization")
def instance_normalization(c: Call, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    if _are_weights(x, x.shape[1:2], scale, bias):
        return c.op("instance_norm", x, scale=scale, bias=bias, epsilon=epsilon)
    parameters = (per_channel(c.b, p, x.rank) for p in (scale, bias))
    return c.op("mean_variance_normalization", x, *parameters, axes=range(2, x.rank), epsilon=epsilon)


@converts("LayerNormalization")
def layer_normalization(
    c: Call,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Value, ...]:
    axes = tuple(range(normalize_axis(axis, x.rank), x.rank))
    if _are_weights(x, x.shape[axis:], scale, bias):
        y = c.op("layer_norm", x, axis=axis, epsilon=epsilon, scale=scale, bias=bias or False)
    else:
        y = c.op("mean_variance_normalization", x, scale, bias, axes=axes, epsilon=epsilon)
    if not c.wants(1) and not c.wants(2):
        return (y,)
    mean, variance = _moments(c, c.cast(x, DType.FLOAT32), axes)
    return y, mean, c.op("reciprocal", c.op("sqrt", c.op("add", variance, epsilon)))


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    c: Call, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    axes = range(normalize_axis(axis, x.rank), x.rank)
    y = c.op("mean_variance_normalization", x, c.cast(scale, x.dtype), axes=axes, epsilon=epsilon, use_mean=False)
    return c.cast(y, scale.dtype)


@converts("GroupNormalization")
def group_normalization(
    c: Call, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """The scale and bias are per group in opset 18, and per channel since."""
    grouped = c.reshape(x, x.shape[0], num_groups, x.shape[1] // num_groups, product(x.shape[2:]))
    parameters = (c.reshape(p, 1, num_groups, -1, 1) for p in (scale, bias))
    return c.reshape(c.op("mean_variance_normalization", grouped, *parameters, axes=(2, 3), epsilon=epsilon), *x.shape)


@converts("MeanVarianceNormalization")
def mean_variance_normalization(
    c: Call,
    x: Value,
    *,
    axes: Ints = (0, 2, 3),
    epsilon: float = 1e-9,
    across_channels: int = 0,
    normalize_variance: int = 1,
) -> Value:
    """ONNX adds its epsilon to the deviation, and DirectML to the variance."""
    mean, variance = _moments(c, x, normalize_axes(range(x.rank) if across_channels or not axes else axes, x.rank))
    centred = c.op("sub", x, mean)
    return c.op("div", centred, c.op("add", c.op("sqrt", variance), epsilon)) if normalize_variance else centred


@converts("LRN")
def local_response(
    c: Call, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    supported(size % 2, "an even size")
    images = x if x.rank == 4 else c.reshape(x, *x.shape[:2], product(x.shape[2:]), 1)
    fields = {"local_size": size, "alpha": alpha, "beta": beta, "bias": bias}
    return c.reshape(c.op("local_response_normalization", images, cross_channel=True, **fields), *x.shape)


@converts("LpNormalization")
def lp_normalization(c: Call, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    norm = c.op("reduce", x, function={1: "l1", 2: "l2"}[p], axes=(axis,))
    return c.op("where", c.op("equal", norm, 0), x, c.op("div", x, norm))


@converts("Softmax", "LogSoftmax", "Hardmax")
def softmax(c: Call, x: Value, *, axis: int | None = None) -> Value:
    """Before opset 13, these work over all the axes from `axis` on."""
    first = normalize_axis((-1 if c.opset >= 13 else min(1, x.rank - 1)) if axis is None else axis, x.rank)
    axes = (first,) if c.opset >= 13 else tuple(range(first, x.rank))
    return c.op(snake_case(c.node.op_type), x, axes=axes)
