"""Small algebraic rules, each of which removes an operator or a weight."""

import numpy as np

from dmlc.graph import Graph, Node, Value
from dmlc.ops.matrix import Gemm
from dmlc.ops.normalization import BatchNormalization
from dmlc.ops.views import Transpose
from dmlc.passes.context import Context
from dmlc.passes.patterns import Affine, as_affine, is_plain
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite
from dmlc.tensor import DType


def simplify(graph: Graph, context: Context) -> Graph:
    def rule(b: Rewriter, node: Node) -> Replacement:
        for simplified, outcome in _RULES.get(node.op.name, ()):
            if result := simplified(b, node):
                context.did(node, outcome)
                return result
        return None

    return rewrite(graph, rule)


def _no_change(b: Rewriter, node: Node) -> Value | None:
    affine = as_affine(node)
    if affine and (affine.scale == 1).all() and not affine.shift.any():
        return affine.x
    return node.operands[0] if is_plain(node, "identity", "activation_identity") else None


def _cast_of_exact_cast(b: Rewriter, node: Node) -> Value | None:
    inner = node.operands[0].producer
    if not inner or inner.op.name != "cast":
        return None
    x, middle = inner.operands[0], inner.output.dtype
    # NumPy calls 64-bit integers safe in a double, which they are not.
    exact = np.can_cast(x.dtype.numpy, middle.numpy) and middle.bits > x.dtype.bits and not x.dtype.bits < 8
    return b.op("cast", x, dtype=node.output.dtype) if exact else None


def _scale_then_shift(b: Rewriter, node: Node) -> Value | None:
    """Only in this order: multiplying a shift out could cancel digits that the model keeps."""
    outer = as_affine(node)
    inner = as_affine(outer.x.producer) if outer and b.uses[outer.x] == 1 else None
    if not outer or not inner or inner.shift.any():
        return None
    return _affine_operator(b, node, Affine(inner.x, inner.scale * outer.scale, outer.shift))


def _affine_operator(b: Rewriter, node: Node, affine: Affine) -> Value | None:
    x, scale, shift = affine
    if x.dtype == DType.FLOAT64 or not 1e-30 < np.abs(scale).max(initial=0) < 1e30:
        return None
    if scale.size == shift.size == 1:
        return b.op("affine", x, alpha=scale.item(), beta=shift.item())
    if x.rank < 2 or not affine.varies_only_along(1):
        return None
    scale, shift = (array.astype(np.float32) for array in np.broadcast_arrays(scale, shift))
    terms = {"mean": np.zeros_like(scale), "variance": np.ones_like(scale), "scale": scale, "bias": shift}
    weights = [b.constant(data, x.dtype, f"{node.name}.{role}") for role, data in terms.items()]
    return b.apply(BatchNormalization(epsilon=0.0), x, *weights)


def _sum_into_gemm(b: Rewriter, node: Node) -> Value | None:
    for product, addend in (node.operands, node.operands[::-1]) if is_plain(node, "add") else ():
        host = b.sole_producer(product, "gemm")
        if host and is_plain(host, "gemm") and not host.inputs[2]:
            with b.at(host.name, host.origin):
                return b.apply(host.op.replace(beta=1.0), *host.inputs[:2], addend)
    return None


def _transpose_into_flag(b: Rewriter, node: Node) -> Value | None:
    """Strides would do, but drivers' fast paths look for packed rows and the flag."""
    op, inputs = node.op, list(node.inputs)
    assert isinstance(op, Gemm)
    for slot, flag in enumerate(("trans_a", "trans_b")):
        x = node.operands[slot]
        if x.producer and isinstance(view := x.producer.op, Transpose) and view.axes[-2] == x.rank - 1:
            inputs[slot] = b.op("transpose", x, axes=(*range(x.rank - 2), x.rank - 1, x.rank - 2))
            op = op.replace(**{flag: "transpose" if vars(op)[flag] == "none" else "none"})
    return None if op is node.op else b.apply(op, *inputs)


_REMOVED = (_no_change, "it changes nothing")
_MERGED = (_scale_then_shift, "merged with the scale before it")
_RULES = {
    "identity": [_REMOVED],
    "activation_identity": [_REMOVED],
    "affine": [_REMOVED, _MERGED],
    "mul": [_REMOVED, _MERGED],
    "div": [_REMOVED, _MERGED],
    "sub": [_REMOVED, _MERGED],
    "add": [_REMOVED, _MERGED, (_sum_into_gemm, "now the addend of the matrix product before it")],
    "cast": [(_cast_of_exact_cast, "merged with the cast before it")],
    "gemm": [(_transpose_into_flag, "a transpose became its flag")],
}
