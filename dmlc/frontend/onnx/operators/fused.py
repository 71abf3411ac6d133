"""The fused float operators that ONNX Runtime's optimiser writes into models, in its com.microsoft domain."""

from typing import Any

from dmlc.frontend.onnx.call import Call, converts, supported
from dmlc.frontend.onnx.operators.attention import merge_heads, split_heads
from dmlc.frontend.onnx.operators.elementwise import REGULAR, gelu
from dmlc.frontend.onnx.operators.matrix import gemm, swap_last
from dmlc.frontend.onnx.operators.normalization import layer_normalization, rms_normalization
from dmlc.frontend.onnx.operators.shapes import along, arange
from dmlc.frontend.onnx.operators.windows import conv
from dmlc.graph import Value
from dmlc.ops.fields import Floats
from dmlc.tensor import DType


def add_all(c: Call, x: Value, *addends: Value | None) -> Value:
    for addend in filter(None, addends):
        x = c.op("add", x, addend)
    return x


@converts("com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def bias_gelu(c: Call, x: Value, bias: Value | None = None) -> Value:
    return gelu(c, add_all(c, x, bias), approximate="tanh" if c.node.op_type == "FastGelu" else "none")


def _activate(c: Call, x: Value, activation: str, parameters: Floats) -> Value:
    name, defaults = ("clip", {"min": 0, "max": 0}) if activation == "Clip" else REGULAR[activation]
    return c.op(name, x, **defaults | dict(zip(defaults, parameters)))


@converts("com.microsoft.FusedConv")
def fused_conv(
    c: Call,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str,
    activation_params: Floats = (),
    **attributes: Any,
) -> Value:
    return _activate(c, add_all(c, conv(c, x, weights, bias, **attributes), addend), activation, activation_params)


@converts("com.microsoft.FusedGemm")
def fused_gemm(c: Call, *inputs: Value, activation: str, **attributes: Any) -> Value:
    parameters = tuple(attributes.pop(f"activation_{name}") for name in REGULAR[activation][1])
    return _activate(c, gemm(c, *inputs, **attributes), activation, parameters)


@converts("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    c: Call,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
    trans_batch_a: int = 0,
    trans_batch_b: int = 0,
) -> Value:
    def arranged(x: Value, batch: int, last: int) -> Value:
        x = c.transpose(x, *range(1, x.rank - 1), 0, x.rank - 1) if batch else x
        return swap_last(c, x) if last and x.rank > 1 else x

    y = c.op("matmul", arranged(a, trans_batch_a, trans_a), arranged(b, trans_batch_b, trans_b))
    return y if alpha == 1 else c.op("mul", y, alpha)


def _with_sum(c: Call, y: Value, total: Value) -> tuple[Value | None, ...]:
    supported(not c.wants(1) and not c.wants(2), "giving the mean and the deviation")
    return y, None, None, total


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    c: Call,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value | None, ...]:
    total = add_all(c, x, bias, skip)
    return _with_sum(c, layer_normalization(c, total, scale, shift, epsilon=epsilon)[0], total)


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    c: Call, x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value | None, ...]:
    total = add_all(c, x, bias, skip)
    return _with_sum(c, rms_normalization(c, total, scale, epsilon=epsilon), total)


@converts("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(
    c: Call,
    tokens: Value,
    segments: Value | None = None,
    token_table: Any = None,
    position_table: Any = None,
    segment_table: Value | None = None,
    scale: Any = None,
    shift: Value | None = None,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, ...]:
    lookups = (
        (token_table, tokens),
        (position_table, positions or arange(c, tokens.shape[1])),
        (segment_table, segments),
    )
    total = add_all(c, *(c.op("gather", table, indices) for table, indices in lookups if indices))
    y = c.op("mean_variance_normalization", total, scale, shift, axes=(2,), epsilon=epsilon)
    mask = mask or c.op("broadcast", c.b.constant(0, DType.INT32), shape=tokens.shape)
    return y, c.op("reduce", mask, function="sum", axes=(1,), keep_dims=False), total


@converts("com.microsoft.Attention")
def self_attention(
    c: Call,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    *,
    qkv_hidden_sizes: tuple[int, ...] = (),
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    **attributes: Any,
) -> Value:
    supported(not past and not do_rotary, "a past state or a rotary embedding")
    sizes = qkv_hidden_sizes or (weights.shape[1] // 3,) * 3
    query, key, value = c.b.ops("split", add_all(c, c.op("matmul", x, weights), bias), axis=2, sizes=sizes)
    return multihead_attention(c, query, key, value, None, mask, score_bias, **attributes)


@converts("com.microsoft.MultiHeadAttention")
def multihead_attention(
    c: Call,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> Value:
    parts = [x for x in (query, key, value) if x and x.rank == 3]
    supported(len(parts) == 3, "a packed query, key or value")
    if bias:
        parts = [*map(add_all, [c] * 3, parts, c.b.ops("split", bias, axis=0, sizes=[x.shape[2] for x in parts]))]
    query, key, value = (split_heads(c, x, num_heads) for x in parts)
    if mask:
        if mask.rank == 1:
            supported(mask.shape[0] == query.shape[0], "a mask that gives starts as well as lengths")
            mask = c.op("less", arange(c, key.shape[2]), along(c, mask, 0, 2))
        supported(mask.rank < 4, "a mask of rank 4")
        hidden = c.op("equal", c.reshape(mask, mask.shape[0], 1, -1, mask.shape[-1]), 0)
        score_bias = add_all(c, c.op("mul", c.cast(hidden, query.dtype), mask_filter_value), score_bias)
    y = c.op("attention", query, key, value, score_bias, scale=scale or None, causal=bool(unidirectional))
    return merge_heads(c, y)
