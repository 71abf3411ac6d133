"""Convolution and pooling."""

from operator import add
from typing import Any

from dmlc.dims import Shape, Size, equal, product
from dmlc.frontend.onnx.call import Call, converts, supported
from dmlc.graph import Value
from dmlc.ops.fields import Ints
from dmlc.ops.pooling import ceil_overhang
from dmlc.ops.windows import Window
from dmlc.tensor import DType, TensorType


def window_of(
    x: Value,
    size: Shape = (),
    *,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
) -> Window:
    """From the attributes that sliding windows share."""
    padding: Any = {"NOTSET": pads or 0, "VALID": 0, "SAME_UPPER": "same", "SAME_LOWER": "same"}[auto_pad or "NOTSET"]
    window = Window.of_layer(x, tuple(map(int, size or kernel_shape)), strides or (1,), dilations or (1,), padding)
    if auto_pad == "SAME_LOWER":
        return window._replace(start_padding=window.end_padding, end_padding=window.start_padding)
    return window


@converts("Conv")
def conv(c: Call, x: Value, weights: Value, bias: Value | None = None, *, group: int = 1, **window: Any) -> Value:
    placement = window_of(x, weights.shape[2:], **window).placement
    return c.op("convolution", x, weights, bias, group_count=group, **placement)


@converts("ConvTranspose")
def conv_transpose(
    c: Call,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    output_padding: Ints = (),
    output_shape: Ints = (),
    auto_pad: str = "NOTSET",
    **attributes: Any,
) -> Value:
    window = window_of(x, weights.shape[2:], **attributes)
    extra: list[Size] = list(output_padding or [0] * (x.rank - 2))
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[2 - x.rank :] or [size * stride for size, stride in zip(x.shape[2:], window.strides)]
        start, end = [], []
        for axis, (size, span, stride, goal) in enumerate(zip(x.shape[2:], window.spans, window.strides, wanted)):
            total = (size - 1) * stride + span + extra[axis] - goal
            if total < 0:
                extra[axis], total = extra[axis] - total, 0
            start.append(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2)
            end.append(total - start[-1])
        window = window._replace(start_padding=tuple(start), end_padding=tuple(end))
    fields = {"group_count": group, "output_padding": extra, **window.placement}
    return c.op("convolution", x, weights, bias, direction="backward", **fields)


def _rounds_up(ceil_mode: int, attributes: dict[str, Any]) -> bool:
    return bool(ceil_mode) and attributes.get("auto_pad", "NOTSET") == "NOTSET"


def _pooling(x: Value, ceil_mode: int, attributes: dict[str, Any]) -> dict[str, Any]:
    window = window_of(x, **attributes)
    if _rounds_up(ceil_mode, attributes):
        window = window._replace(end_padding=tuple(map(add, window.end_padding, ceil_overhang(window, x.shape[2:]))))
    return {"window_size": window.size, **window.placement}


@converts("MaxPool")
def max_pool(c: Call, x: Value, *, ceil_mode: int = 0, storage_order: int = 0, **window: Any) -> Any:
    if not c.wants(1):
        return c.op("max_pooling", x, **_pooling(x, ceil_mode, window))
    supported(not storage_order, "numbering the indices by column")
    y, indices = c.b.ops("max_pooling", x, index_dtype=DType.UINT32, **_pooling(x, ceil_mode, window))
    return y, c.cast(indices, DType.INT64)


@converts("AveragePool")
def average_pool(c: Call, x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **attributes: Any) -> Value:
    kernel, stride, dilation, start, end = window_of(x, **attributes)
    fields = {"ceil_mode": _rounds_up(ceil_mode, attributes), "include_padding": bool(count_include_pad)}
    # ONNX's tests count the overhang of a dilated window toward the average, and its runtime does not.
    supported(not all(fields.values()) or max(dilation) == 1, "count_include_pad with dilations and ceil_mode")
    return c.op("avg_pool", x, kernel=kernel, stride=stride, dilation=dilation, padding=start + end, **fields)


@converts("LpPool")
def lp_pool(c: Call, x: Value, *, p: int = 2, ceil_mode: int = 0, **window: Any) -> Value:
    return c.op("lp_pooling", x, p=p, **_pooling(x, ceil_mode, window))


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(c: Call, x: Value) -> Value:
    function = "max" if c.node.op_type == "GlobalMaxPool" else "average"
    return c.op("reduce", x, function=function, axes=range(2, x.rank))


@converts("GlobalLpPool")
def global_lp_pool(c: Call, x: Value, *, p: int = 2) -> Value:
    if p in (1, 2):
        return c.op("reduce", x, function=f"l{p}", axes=range(2, x.rank))
    total = c.op("reduce", c.op("constant_pow", c.op("abs", x), exponent=p), function="sum", axes=range(2, x.rank))
    return c.op("constant_pow", total, exponent=1 / p)


@converts("MaxUnpool")
def max_unpool(c: Call, x: Value, indices: Value, output_shape: Shape = (), **window: Any) -> Value:
    supported(x.rank <= 5, "a window with more than three axes")
    shape = (*x.shape[:2], *window_of(x, **window).covered(x.shape[2:]))
    # ONNX's tests and its runtime disagree on what the indices mean in a larger output.
    supported(not output_shape or equal(product(output_shape), product(shape)), "an output_shape that adds padding")
    return c.op("max_unpooling", x, c.cast(indices, DType.UINT32), output_shape=shape)


@converts("Col2Im")
def columns_to_image(c: Call, x: Value, image_shape: Shape, block_shape: Ints, **attributes: Any) -> Value:
    shape = (x.shape[0], x.shape[1] // product(block_shape), *image_shape)
    placement = window_of(Value("image", TensorType(x.dtype, shape)), block_shape, **attributes).placement
    return c.op("fold", x, window_sizes=block_shape, output_shape=shape, **placement)
