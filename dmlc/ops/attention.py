"""Attention."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from dmlc.builder import Builder, Initial, layer
from dmlc.dims import Shape, Size, equal, hints, product
from dmlc.dml.desc import OperatorDesc
from dmlc.errors import Unsupported
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import expect, expect_positive, expect_same_dtype
from dmlc.ops.matrix import project
from dmlc.ops.movement import join
from dmlc.ops.slicing import narrow
from dmlc.ops.softmax import Softmax
from dmlc.ops.terms import Term, Terms, unwrap
from dmlc.ops.views import broadcast, reshape, transpose
from dmlc.tensor import DType, TensorType

_HEADS_FIRST = (0, 2, 1, 3)


class _Inputs(NamedTuple):
    """Types, arrays or values; None where absent."""

    query: Any = None
    key: Any = None
    value: Any = None
    query_key: Any = None
    key_value: Any = None
    query_key_value: Any = None
    bias: Any = None
    mask: Any = None
    position_bias: Any = None
    past_key: Any = None
    past_value: Any = None
    past_lengths: Any = None

    def sources(self) -> list[tuple[Any, int | None]]:
        """For the query, the key and the value: the tensor that holds it, and its place if that is a stack."""
        choices = [
            [(self.query, None), (self.query_key, 0), (self.query_key_value, 0)],
            [(self.key, None), (self.query_key, 1), (self.key_value, 0), (self.query_key_value, 1)],
            [(self.value, None), (self.key_value, 1), (self.query_key_value, 2)],
        ]
        found = [[source for source in sources if source[0] is not None] for sources in choices]
        expect(all(len(sources) == 1 for sources in found), "the query, the key and the value must each be given once")
        return [sources[0] for sources in found]


class MultiheadAttention(Op):
    """DirectML's fused attention on [batch, steps, heads * size] inputs, apart or stacked.

    Its outputs are the result, and the keys and values after those of the past as [batch, heads, steps, size].
    `key_value_head_count` defaults to `query_head_count`.
    """

    name = "multihead_attention"
    dml = ("MULTIHEAD_ATTENTION", "MULTIHEAD_ATTENTION1")
    undefined = (
        "Past sequence lengths and the mask of query and key starts are not documented, and are refused. Fewer key"
        " heads than query heads are not either; `cpu` follows ONNX Runtime's use of them for GroupQueryAttention."
    )
    scale: float
    mask_filter_value: float = -10000.0
    query_head_count: int
    key_value_head_count: int = 0
    mask_type: Literal["none", "key_sequence_length", "key_sequence_end_start", "boolean"] = "none"

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        """Broadcasts a boolean mask and the position bias to [batch, heads, queries, keys]."""
        op = cls(**fields)
        op = op.replace(key_value_head_count=op.key_value_head_count or op.query_head_count)
        given = _Inputs(*inputs)
        query, key, _ = op._head_shapes(given)
        full = {
            name: broadcast(b, x, shape=(*query[:3], key[2]))
            for name, x in (("mask", op.mask_type == "boolean" and given.mask), ("position_bias", given.position_bias))
            if x
        }
        return b.apply_all(op, *given._replace(**full))

    @property
    def _head_counts(self) -> tuple[int, int, int]:
        return self.query_head_count, self.key_value_head_count, self.key_value_head_count

    def _head_shapes(self, given: _Inputs, with_past: bool = True) -> list[Shape]:
        """[batch, heads, steps, size] of the query, the key and the value."""
        expect_positive(heads=self._head_counts)
        shapes: list[Shape] = []
        pasts = (None, given.past_key, given.past_value) if with_past else (None,) * 3
        for (x, place), heads, past in zip(given.sources(), self._head_counts, pasts):
            shape = tuple(x.shape)
            expect(len(shape) >= 3 if place is None else len(shape) == 5, f"an input has the shape {list(shape)}")
            batch, steps, width = shape[-3:] if place is None else (*shape[:2], shape[2] * shape[4])
            expect(equal(width % heads, 0), f"{width} features do not divide into {heads} heads")
            shapes.append((batch, heads, steps + (0 if past is None else past.shape[-2]), width // heads))
        return shapes

    def infer(self, *inputs: Any) -> tuple[TensorType, ...]:
        given = _Inputs(*inputs)
        if given.past_lengths:
            raise Unsupported("DirectML does not document what past sequence lengths do")
        expect_same_dtype(*given._replace(mask=None))
        expect(bool(given.mask) == (self.mask_type != "none"), "a mask and a mask_type go together")
        query, key, value = self._head_shapes(given)
        fits = all(map(equal, (query[0], query[3], *key[:3]), (key[0], key[3], *value[:3]))) and query[1] % key[1] == 0
        expect(fits, f"by heads, the query {list(query)}, the key {list(key)} and the value {list(value)} do not fit")
        width = sum(shape[1] * shape[3] for shape in (query, key, value))
        expect(not given.bias or equal(product(given.bias.shape), width), f"the bias needs {width} values")
        if given.mask and self.mask_type != "boolean":
            count = query[0] * (1 if self.mask_type == "key_sequence_length" else 2)
            expect(equal(product(given.mask.shape), count), f"the mask needs {count} values")
        dtype = given.sources()[0][0].dtype
        return tuple(TensorType(dtype, shape) for shape in ((query[0], query[2], query[1] * value[3]), key, value))

    def compute(self, xp: Namespace, *inputs: Array | None) -> tuple[Array, ...]:
        given, parts, offset = _Inputs(*inputs), [], 0
        pasts = None, given.past_key, given.past_value
        for (x, place), shape, past in zip(given.sources(), self._head_shapes(given, with_past=False), pasts):
            batch, heads, steps, size = hints(shape)
            x = xp.reshape(x if place is None else x[:, :, :, place, :], (batch, steps, heads, size))
            if given.bias is not None:
                x = x + xp.reshape(given.bias[..., offset : (offset := offset + heads * size)], (heads, size))
            x = xp.permute_dims(x, _HEADS_FIRST)
            parts.append(x if past is None else xp.concat([xp.reshape(past, past.shape[-4:]), x], axis=2))
        query, key, value = parts
        batch, heads, steps, size = query.shape
        # The queries that share a key are rows of one matrix.
        scores = xp.reshape(query, (batch, key.shape[1], -1, size)) @ key.mT
        scores = xp.reshape(scores, (batch, heads, steps, -1)) * self.scale
        if given.position_bias is not None:
            scores += xp.reshape(given.position_bias, given.position_bias.shape[-4:])
        weights = Softmax(axes=(3,)).compute(xp, self._masked(xp, scores, given.mask))
        y = xp.reshape(xp.reshape(weights, (batch, key.shape[1], -1, key.shape[2])) @ value, (batch, heads, steps, -1))
        return xp.reshape(xp.permute_dims(y, _HEADS_FIRST), (batch, steps, -1)), key, value

    def _masked(self, xp: Namespace, scores: Array, mask: Array) -> Array:
        if self.mask_type == "none":
            return scores
        if self.mask_type == "boolean":
            return xp.where(xp.reshape(mask, mask.shape[-4:]) == 0, scores + self.mask_filter_value, scores)
        if self.mask_type not in ("key_sequence_length", "key_sequence_end_start"):
            raise Unsupported(f"DirectML does not document what a {self.mask_type} mask does")
        end, *start = xp.unstack(xp.reshape(mask, (-1, scores.shape[0], 1, 1, 1)))
        keys = xp.arange(scores.shape[3], device=scores.device)
        return xp.where((keys < end) & (keys >= (start[0] if start else 0)), scores, self.mask_filter_value)

    def macs(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Size:
        query, key, value = self._head_shapes(_Inputs(*inputs))
        return product(query[:3]) * key[2] * (key[3] + value[3])

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        if version.endswith("1"):
            return self.struct_attributes(version)
        if self.query_head_count != self.key_value_head_count:
            return None
        unset = {name: self.defaults[name] for name in ("query_head_count", "key_value_head_count")}
        return self.struct_attributes(version, **unset, head_count=self.query_head_count)

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        if heads := desc.attributes.get("HeadCount"):
            given.update(query_head_count=heads, key_value_head_count=heads)
        return super().from_desc(desc, **given)

    def decompose(self, b: Builder, node: Node) -> Sequence[Value | None]:
        given, parts, f = _Inputs(*node.inputs), [], Terms(b)
        pasts = None, given.past_key, given.past_value
        offset: Size = 0
        for (x, place), shape, past in zip(given.sources(), self._head_shapes(given, with_past=False), pasts):
            batch, heads, steps, size = shape
            x = reshape(b, x if place is None else narrow(b, x, 3, place, 1), shape=(batch, steps, heads, size))
            if given.bias:
                bias = narrow(b, given.bias, given.bias.rank - 1, offset, heads * size)
                x, offset = b.op("add", x, reshape(b, bias, shape=(heads, size))), offset + heads * size
            x = transpose(b, x, axes=_HEADS_FIRST)
            parts.append(join(b, reshape(b, past, shape=past.shape[-4:]), x, axis=2) if past else x)
        query, key, value = parts
        addend = given.position_bias and f.reshape(given.position_bias, shape=given.position_bias.shape[-4:])
        if self.mask_type == "boolean":
            dropped = f.equal(reshape(b, given.mask, shape=given.mask.shape[-4:]), 0)
            penalty = f.affine(f.cast(dropped, dtype=query.dtype), alpha=self.mask_filter_value)
            addend = addend + penalty if addend else penalty
        scores = _scores(b, query, key, unwrap(addend), self.scale)
        if self.mask_type not in ("none", "boolean"):
            scores = f.where(self._kept_keys(b, given.mask, key), scores, self.mask_filter_value).value
        y = transpose(b, _weighted(b, scores, value), axes=_HEADS_FIRST)
        return [reshape(b, y, shape=node.output.shape), key, value]

    def _kept_keys(self, b: Builder, mask: Value, key: Value) -> Term:
        limits = reshape(b, mask, shape=(-1, 1, 1, 1))
        batch, keys = key.shape[0], Terms(b)(b.constant(np.arange(int(key.shape[2])), DType.INT32))
        kept = keys < narrow(b, limits, 0, 0, batch)
        return kept if self.mask_type == "key_sequence_length" else kept & (keys >= narrow(b, limits, 0, batch, batch))


def _for_each_query_head(b: Builder, x: Value, like: Value) -> Value:
    """Keys or values with fewer heads than the queries serve consecutive groups of them."""
    if min(x.rank, like.rank) < 4 or x.shape[-3] in (1, like.shape[-3]) or like.shape[-3] == 1:
        return x
    *batch, heads, steps, size = x.shape
    expect(equal(like.shape[-3] % heads, 0), f"{like.shape[-3]} query heads cannot share {heads} key heads")
    apart = reshape(b, x, shape=(*batch, heads, 1, steps, size))
    repeated = broadcast(b, apart, shape=(*batch, heads, like.shape[-3] // heads, steps, size))
    return reshape(b, repeated, shape=(*batch, like.shape[-3], steps, size))


def _scores(b: Builder, query: Value, key: Value, addend: Value | None, scale: float) -> Value:
    return b.op("gemm", query, _for_each_query_head(b, key, query), addend, trans_b="transpose", alpha=scale)


def _weighted(b: Builder, scores: Value, value: Value) -> Value:
    return b.op("gemm", b.op("softmax", scores), _for_each_query_head(b, value, scores))


def _with_causal(b: Builder, mask: Value | None, queries: Size, keys: Size, dtype: DType) -> Value:
    steps = [
        b.op("fill_value_sequence", output_shape=shape, output_dtype=DType.INT32) for shape in ((queries, 1), (keys,))
    ]
    ahead = b.op("less", *steps)
    return b.op("where", ahead, b.constant(-np.inf, dtype), mask or b.constant(0.0, dtype))


@layer
def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
) -> Value:
    """PyTorch's scaled_dot_product_attention on [..., heads, steps, size]. The mask is added to the scores.

    `scale` defaults to 1 / sqrt(size). Keys and values may have fewer heads than the queries.
    """
    expect(min(query.rank, key.rank, value.rank) >= 2, "attention needs inputs of rank 2 or more")
    expect_positive(size=query.shape[-1])
    if causal:
        mask = _with_causal(b, mask, query.shape[-2], key.shape[-2], query.dtype)
    return _weighted(b, _scores(b, query, key, mask, int(query.shape[-1]) ** -0.5 if scale is None else scale), value)


@layer
def self_attention(
    b: Builder, x: Value, mask: Value | None = None, *, heads: int, bias: bool = True, causal: bool = False
) -> Value:
    """PyTorch's MultiheadAttention of [batch, steps, features] with itself. The mask is added to the scores.

    Its weights are `in_proj_weight`, `in_proj_bias`, `out_proj.weight` and `out_proj.bias`.
    """
    expect(x.rank == 3, f"self_attention takes [batch, steps, features], not {list(x.shape)}")
    width = int(x.shape[2])
    expect_positive(heads=heads, features=width)

    def weights(prefix: str, rows: int, spread: float) -> tuple[Value, Value | None]:
        weight = b.parameter(True, f"{prefix}weight", x.dtype, (rows, width), Initial(spread=spread))
        return weight, b.parameter(True, f"{prefix}bias", x.dtype, (rows,), Initial()) if bias else None

    weight, biases = weights("in_proj_", 3 * width, (1.5 / width) ** 0.5)
    parts = [
        project(b, x, narrow(b, weight, 0, start, width), biases and narrow(b, biases, 0, start, width))
        for start in range(0, 3 * width, width)
    ]
    if causal:
        mask = _with_causal(b, mask, x.shape[1], x.shape[1], x.dtype)
    inputs = _Inputs(*parts)._replace(position_bias=mask)
    y = b.op("multihead_attention", *inputs, scale=(heads / width) ** 0.5, query_head_count=heads)
    return project(b, y, *weights("out_proj.", width, width**-0.5))
