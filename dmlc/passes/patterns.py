"""Questions about nodes and values that several passes ask."""

from typing import Any, NamedTuple

import numpy as np

from dmlc.dml import schema
from dmlc.graph import Node, Value
from dmlc.op import Op
from dmlc.ops.normalization import BatchNormalization
from dmlc.ops.pointwise import Pointwise
from dmlc.ops.views import Broadcast


def unbroadcast(value: Value) -> Value:
    return value.producer.operands[0] if value.producer and isinstance(value.producer.op, Broadcast) else value


def constant_of(value: Value | None) -> np.ndarray | None:
    """A constant's data, with size 1 along the axes that it is broadcast over."""
    return unbroadcast(value).data if value else None


def scalar_of(value: Value | None) -> float | None:
    data = constant_of(value)
    return data.item() if data is not None and data.size == 1 else None


def is_plain(node: Node | None, *names: str) -> bool:
    """Whether the node is one of these operators, with nothing fused into it."""
    fields = vars(node.op) if node and node.op.name in names else None
    return fields is not None and not fields.get("fused_activation") and not fields.get("scale_bias")


def is_activation(op: Op) -> bool:
    """Whether it is element-wise, and of a kind that DirectML can fuse."""
    fusable = isinstance(op, Pointwise) and any(schema.struct(version).fusable for version in op.dml)
    return fusable and not vars(op).get("scale_bias")


class Affine(NamedTuple):
    """x * scale + shift. Both are finite float64 arrays of x's rank that broadcast to it."""

    x: Value
    scale: np.ndarray
    shift: np.ndarray

    def varies_only_along(self, axis: int) -> bool:
        return all(array.size == array.shape[axis] for array in (self.scale, self.shift))


def as_affine(node: Node | None) -> Affine | None:
    if not node or not node.output.dtype.is_float:
        return None
    with np.errstate(all="ignore"):
        found = _affine_terms(node)
    if found is None:
        return None
    x, *terms = found
    scale, shift = (np.array(term, np.float64, ndmin=x.rank) for term in terms)
    return Affine(x, scale, shift) if np.isfinite(scale).all() and np.isfinite(shift).all() else None


def _affine_terms(node: Node) -> tuple[Value, Any, Any] | None:
    op = node.op
    if op.name == "affine":
        return node.operands[0], vars(op)["alpha"], vars(op)["beta"]
    if op.name == "identity" and vars(op)["scale_bias"]:
        return node.operands[0], vars(op)["scale_bias"][0], vars(op)["scale_bias"][1]
    if isinstance(op, BatchNormalization) and not op.fused_activation:
        parameters = [data.astype(np.float64) for data in map(constant_of, node.inputs[1:]) if data is not None]
        if len(parameters) < 4:
            return None
        mean, variance, scale, bias = parameters
        scale = scale / np.sqrt(variance + op.epsilon)
        return node.operands[0], scale, bias - mean * scale
    if not is_plain(node, "add", "sub", "mul", "div"):
        return None
    left, right = node.operands
    if (data := constant_of(right)) is not None:
        data = data.astype(np.float64)
        terms: dict[str, tuple[Any, Any]] = {
            "add": (1.0, data),
            "sub": (1.0, -data),
            "mul": (data, 0.0),
            "div": (1 / data, 0.0),
        }
        return left, *terms[op.name]
    if (data := constant_of(left)) is not None and op.name != "div":
        terms = {"add": (1.0, data), "sub": (-1.0, data), "mul": (data, 0.0)}
        return right, *terms[op.name]
    return None
