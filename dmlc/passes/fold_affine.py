"""Folds batch norms, scales and shifts by constants into the weights of the operator beside them."""

from collections.abc import Callable

import numpy as np

from dmlc.graph import Graph, Node, Value
from dmlc.ops.convolution import Convolution
from dmlc.ops.matrix import Gemm
from dmlc.passes.context import Context
from dmlc.passes.patterns import Affine, as_affine, constant_of, is_plain, unbroadcast
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite


def fold_affine(graph: Graph, context: Context) -> Graph:
    def into_producer(b: Rewriter, node: Node) -> Replacement:
        affine = as_affine(node)
        found = affine and _host_of(b, affine)
        if not found:
            return None
        host, affine = found
        with b.at(host.name, host.origin):
            folded = _FOLDS[host.op.name](b, host, affine)
        if folded is None:
            context.declined(node, f"it does not line up with constant weights of {host.name}")
            return None
        context.did(node, f"folded into the weights of {host.name}")
        return b.op("reshape", folded, shape=node.output.shape)

    def into_reader(b: Rewriter, node: Node) -> Replacement:
        source = node.operands[0].producer if isinstance(node.op, Convolution) else None
        affine = as_affine(source) if source and b.uses[source.output] == 1 else None
        if not source or not affine:
            return None
        if reason := _input_refusal(node, affine):
            context.declined(source, reason)
            return None
        context.did(source, f"folded into the filter of {node.name}")
        return _before_convolution(b, node, affine)

    graph = rewrite(graph, into_producer)
    # Each sweep peels one operator off a chain such as (x / 255 - mean) / deviation.
    for _ in range(4):
        graph, before = rewrite(graph, into_reader), graph
        if graph is before:
            break
    return graph


def _host_of(b: Rewriter, affine: Affine) -> tuple[Node, Affine] | None:
    """The sole producer of the affine's input. A linear layer's closing reshape keeps the last axis."""
    reshaped = b.sole_producer(affine.x, "reshape")
    if reshaped and affine.x.rank and affine.varies_only_along(-1):
        inner = reshaped.operands[0]
        if inner.shape[-1:] == affine.x.shape[-1:]:
            shape = (1,) * (inner.rank - 1) + (-1,)
            affine = Affine(inner, affine.scale.reshape(shape), affine.shift.reshape(shape))
    host = b.sole_producer(affine.x, *_FOLDS)
    return (host, affine) if host and is_plain(host, *_FOLDS) else None


def _after_convolution(b: Rewriter, host: Node, affine: Affine) -> Value | None:
    op, (x, weights, bias) = host.op, host.inputs
    assert isinstance(op, Convolution) and weights
    if weights.data is None or (bias and bias.data is None) or not affine.varies_only_along(1):
        return None
    per_channel = (1, host.output.shape[1]) + (1,) * (weights.rank - 2)
    scale = np.broadcast_to(affine.scale, per_channel)
    grouped = weights.data.reshape(op.group_count, -1, *weights.data.shape[1:])
    along_outputs = (op.group_count, -1, 1) if op.direction == "forward" else (op.group_count, 1, -1)
    scaled = _scaled(b, weights, grouped, scale.reshape(along_outputs + (1,) * (weights.rank - 2)))
    shift = affine.shift + scale * (0 if not bias or bias.data is None else bias.data)
    return b.apply(op, x, scaled, _bias(b, host, bias, shift))


def _after_gemm(b: Rewriter, host: Node, affine: Affine) -> Value | None:
    op, (left, right, addend) = host.op, host.inputs
    assert isinstance(op, Gemm) and right
    old_shift = constant_of(addend) if addend else np.zeros(())
    if old_shift is None:
        return None
    if affine.scale.size == 1:
        op = op.replace(alpha=op.alpha * affine.scale.item())
    elif right.data is not None and affine.scale.size == affine.scale.shape[-1]:
        right = _scaled(b, right, right.data, affine.scale if op.trans_b == "none" else affine.scale.mT)
    else:
        return None
    shift = _bias(b, host, addend, op.beta * old_shift * affine.scale + affine.shift)
    return b.op("gemm", left, right, shift, **vars(op.replace(beta=1.0)))


def _after_normalization(b: Rewriter, host: Node, affine: Affine) -> Value | None:
    x, *given = host.inputs
    scale, bias = (constant_of(value) if value else np.full((), absent) for value, absent in zip(given, (1.0, 0.0)))
    if scale is None or bias is None:
        return None
    # Both are always given: below feature level 5.2, DirectML takes both or neither.
    arrays = np.broadcast_arrays(scale * affine.scale, bias * affine.scale + affine.shift)
    names = [value.name if value else f"{host.name}.{role}" for value, role in zip(given, ("weight", "bias"))]
    return b.apply(host.op, x, *(b.constant(_stored(host, a), host.output.dtype, n) for a, n in zip(arrays, names)))


_FOLDS: dict[str, Callable[[Rewriter, Node, Affine], Value | None]] = {
    "convolution": _after_convolution,
    "gemm": _after_gemm,
    "mean_variance_normalization": _after_normalization,
}


def _input_refusal(node: Node, affine: Affine) -> str | None:
    op, (_, weights, bias) = node.op, node.inputs
    assert isinstance(op, Convolution) and weights
    if weights.data is None or (bias and bias.data is None) or op.direction != "forward":
        return f"{node.name} is not a forward convolution with constant weights"
    if not affine.varies_only_along(1):
        return "it is not one scale and shift per channel"
    if affine.shift.any() and any(amount != 0 for amount in op.start_padding + op.end_padding):
        return f"{node.name} pads with zeros, which the shift would change at the borders"
    return None


def _before_convolution(b: Rewriter, node: Node, affine: Affine) -> Value:
    op, (_, weights, bias) = node.op, node.inputs
    assert isinstance(op, Convolution) and weights and weights.data is not None
    grouped = weights.data.reshape(op.group_count, -1, *weights.data.shape[1:])
    spatial = (1,) * (weights.rank - 2)
    scale, shift = (
        np.broadcast_to(term.ravel(), op.group_count * grouped.shape[2]).reshape(op.group_count, 1, -1, *spatial)
        for term in (affine.scale, affine.shift)
    )
    offset = (grouped * shift).sum(axis=tuple(range(2, grouped.ndim))).reshape(1, -1, *spatial)
    offset = offset + (0 if not bias or bias.data is None else bias.data)
    return b.apply(op, affine.x, _scaled(b, weights, grouped, scale), _bias(b, node, bias, offset))


def _scaled(b: Rewriter, weights: Value, data: np.ndarray, scale: np.ndarray) -> Value:
    """`data`, which is the weights in some shape, times `scale`. It keeps their name, and so their owner."""
    if (scale == 1).all():
        return weights
    product = data * scale.astype(np.promote_types(data.dtype, np.float32))
    return b.constant(product.reshape([int(size) for size in weights.shape]), weights.dtype, weights.name)


def _bias(b: Rewriter, host: Node, old: Value | None, data: np.ndarray) -> Value | None:
    if not data.any():
        return None
    # It is named after the old bias, or else after the shift that it comes from.
    candidates = [old] if old else b.original.operands if b.original and b.original.op != host.op else []
    names = [x.name for x in map(unbroadcast, candidates) if x.data is not None] or [f"{host.name}.bias"]
    return b.constant(_stored(host, data), host.output.dtype, names[-1])


def _stored(host: Node, data: np.ndarray) -> np.ndarray:
    return data.astype(np.promote_types(host.output.dtype.numpy, np.float32))
