"""ONNX's Attention, where it is plain. With masks, caches or caps, ONNX's own definition of it serves."""

from typing import Any

from dmlc.frontend.onnx.call import Call, converts
from dmlc.graph import Value
from dmlc.tensor import DType


def split_heads(c: Call, x: Value, heads: int) -> Value:
    return c.transpose(c.reshape(x, *x.shape[:2], heads, x.shape[2] // heads), 0, 2, 1, 3)


def merge_heads(c: Call, x: Value) -> Value:
    return c.op("flatten", c.transpose(x, 0, 2, 1, 3), start=2)


@converts("Attention")
def attention(
    c: Call,
    *inputs: Value,
    scale: float | None = None,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    **others: Any,
) -> Any:
    query, key, value, *extras = inputs
    if any(extras) or others or any(map(c.wants, (1, 2, 3))) or value.dtype is not query.dtype:
        return NotImplemented
    # As in PyTorch's kernels, the scores and their softmax are never rounded to float16.
    parts = [c.cast(x, DType.FLOAT32) if x.dtype is DType.FLOAT16 else x for x in (query, key, value)]
    if query.rank == 3:
        parts = [split_heads(c, x, count) for x, count in zip(parts, (q_num_heads, kv_num_heads, kv_num_heads))]
    y = c.cast(c.op("attention", *parts, scale=scale, causal=bool(is_causal)), query.dtype)
    return merge_heads(c, y) if query.rank == 3 else y
