"""Other ways to say a node: without its fusion, or without an operator that a consumer such as pydirectml lacks."""

from collections.abc import Sequence
from math import isinf, prod
from types import SimpleNamespace

from dmlc.builder import Builder
from dmlc.dims import product
from dmlc.graph import Node, Value
from dmlc.ops.pointwise import scaled
from dmlc.ops.terms import Terms
from dmlc.ops.views import reshape, transpose


def unfused(b: Builder, node: Node) -> Sequence[Value] | None:
    if not (activation := vars(node.op).get("fused_activation")):
        return None
    first, *rest = b.apply_all(node.op.replace(fused_activation=None), *node.inputs)
    return [b.apply(activation, first), *rest]


def substituted(b: Builder, node: Node) -> Value | None:
    substitute = _SUBSTITUTES.get(node.op.name)
    return substitute(b, node) if substitute and node.output.dtype.is_float else None


def _identity_as_affine(b: Builder, node: Node) -> Value:
    alpha, beta = vars(node.op)["scale_bias"] or (1.0, 0.0)
    return b.op("affine", node.operands[0], alpha=alpha, beta=beta)


def _clip_as_relus(b: Builder, node: Node) -> Value | None:
    """Within rounding of the bounds, however large x is."""
    f, low, high = Terms(b), vars(node.op)["min"], vars(node.op)["max"]
    if any(not isinf(bound) and abs(bound) > 256 for bound in (low, high)):
        return None  # A distant bound would round away the digits of the values between.
    x = scaled(node.op, f(node.operands[0]))
    if not isinf(high):
        x = f.affine(f.relu(f.affine(x, alpha=-1.0, beta=high)), alpha=-1.0, beta=high)
    if not isinf(low):
        x = f.relu(x) if low == 0 else f.affine(f.relu(f.affine(x, beta=-low)), beta=low)
    return x.value


def _reduce_as_pooling(b: Builder, node: Node) -> Value | None:
    x, function, axes = node.operands[0], vars(node.op)["function"], vars(node.op)["axes"]
    if function not in ("average", "sum", "max"):
        return None
    kept = [axis for axis in range(x.rank) if axis not in axes]
    count = prod(int(x.shape[axis]) for axis in axes)
    rows = reshape(
        b, transpose(b, x, axes=(*kept, *axes)), shape=(1, product(x.shape[axis] for axis in kept), 1, count)
    )
    y = b.op("max_pooling" if function == "max" else "average_pooling", rows, window_size=(1, count))
    return reshape(b, b.op("affine", y, alpha=float(count)) if function == "sum" else y, shape=node.output.shape)


def _as_views(b: Builder, node: Node) -> Value:
    """For an operator whose definition only reshapes and transposes: runs that definition on the graph."""
    views = SimpleNamespace(
        reshape=lambda x, shape: reshape(b, x, shape=shape), permute_dims=lambda x, axes: transpose(b, x, axes=axes)
    )
    return node.op.compute(views, *node.operands)


_SUBSTITUTES = {
    "depth_to_space": _as_views,
    "space_to_depth": _as_views,
    "identity": _identity_as_affine,
    "clip": _clip_as_relus,
    "reduce": _reduce_as_pooling,
}
