"""Finds layer norm, GELU and the swishes where an exporter has spelled them out."""

import math

from dmlc.graph import Graph, Node, Value
from dmlc.passes.context import Context
from dmlc.passes.patterns import as_affine, is_plain, scalar_of, unbroadcast
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite


def recognize(graph: Graph, context: Context) -> Graph:
    def rule(b: Rewriter, node: Node) -> Replacement:
        if not is_plain(node, "mul", "div", "affine") or not node.output.dtype.is_float:
            return None
        found = _gated(b, node) or _normalized(b, node)
        if found and found.producer:
            context.did(node, f"recognised as {found.producer.op.name}")
        return found

    return rewrite(graph, rule)


def _producer(value: Value, *names: str) -> Node | None:
    node = unbroadcast(value).producer
    return node if is_plain(node, *names) else None


def _scalar_affine(value: Value) -> tuple[Value, float, float]:
    """`value` as x * scale + shift; if it is no such thing, x is the value itself."""
    affine = as_affine(value.producer)
    if affine and affine.scale.size == affine.shift.size == 1:
        return affine.x, affine.scale.item(), affine.shift.item()
    return value, 1.0, 0.0


def _factors(b: Rewriter, node: Node, depth: int = 3) -> tuple[float, list[Value]]:
    """The node as a number times some values, however the product is bracketed."""
    x, scale, shift = _scalar_affine(node.output)
    if shift or (x is node.output and not is_plain(node, "mul")):
        return 1.0, [node.output]
    values = []
    for part in node.operands if x is node.output else [x]:
        inner = b.sole_producer(part, "mul", "div", "affine") if depth else None
        inner_scale, inner_values = _factors(b, inner, depth - 1) if inner else (1.0, [part])
        scale *= inner_scale
        values += inner_values
    return scale, values


def _close(actual: float, expected: float) -> bool:
    """To within fp32's rounding. A constant that fp16 has rounded means something else."""
    return math.isclose(actual, expected, rel_tol=1e-6)


def _gated(b: Rewriter, node: Node) -> Value | None:
    """x times a function of x."""
    scale, values = _factors(b, node)
    for x, gate in (values, values[::-1]) if len(values) == 2 else ():
        inner, gain, offset = _scalar_affine(gate)
        function = _producer(inner, "erf", "sigmoid", "hard_sigmoid")
        if not function:
            continue
        source, slope, shift = (x, 1.0, 0.0) if function.operands[0] is x else _scalar_affine(function.operands[0])
        if source is not x or shift or inner.shape != function.output.shape:
            continue
        kind = function.op.name
        if kind == "erf" and _close(slope, math.sqrt(0.5)) and _close(scale * gain, 0.5) and _close(gain, offset):
            return b.op("gelu", x)
        if kind == "sigmoid" and (scale * gain, offset) == (1, 0):
            return b.op("swish", x, sigmoid_input_scale=slope)
        if kind == "hard_sigmoid" and (scale * gain, offset, slope) == (1, 0, 1):
            return b.op("hard_swish", x, **vars(function.op))
    return None


def _normalized(b: Rewriter, node: Node) -> Value | None:
    """d / sqrt(mean(d^2) + epsilon), where d is x less its mean over the same axes."""
    root = _producer(node.operands[1], "sqrt") if node.op.name == "div" else None
    centred = node.operands[0].producer
    if not root or not centred or not is_plain(centred, "sub"):
        return None
    variance, scale, epsilon = _scalar_affine(root.operands[0])
    x = centred.operands[0]
    first, second = _mean_of(centred.operands[1]), _mean_of(variance)
    if not first or not second or scale != 1 or epsilon < 0 or first.operands[0] is not x or first.op != second.op:
        return None
    if _squared(second.operands[0]) is not centred.output:
        return None
    return b.op("mean_variance_normalization", x, axes=vars(first.op)["axes"], epsilon=epsilon)


def _mean_of(value: Value) -> Node | None:
    node = _producer(value, "reduce")
    return node if node and vars(node.op)["function"] == "average" else None


def _squared(value: Value) -> Value | None:
    node = value.producer
    if not node or not is_plain(node, "mul", "pow", "constant_pow"):
        return None
    if node.op.name == "mul":
        return node.operands[0] if node.operands[0] is node.operands[1] else None
    exponent = scalar_of(node.operands[1]) if node.op.name == "pow" else vars(node.op)["exponent"]
    return node.operands[0] if exponent == 2 else None
