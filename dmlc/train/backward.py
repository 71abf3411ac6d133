"""Reverse-mode differentiation. Each operator has its own rule; this walks the graph and adds up the results."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from dmlc.builder import Builder
from dmlc.graph import Node, Value
from dmlc.ops.matrix import Gemm


def influenced(nodes: Iterable[Node], sources: Iterable[Value]) -> set[Value]:
    """The sources, and every float that is computed from them through floats."""
    values = set(sources)
    for node in nodes:
        if not values.isdisjoint(node.inputs):
            values.update(value for value in node.outputs if value.dtype.is_float)
    return values


def differentiate(
    b: Builder, seeds: Iterable[tuple[Value, Value]], sources: Collection[Value], cuts: Collection[Node | None] = ()
) -> Mapping[Value, Value]:
    """Adds the backward pass of the builder's nodes, and gives the gradient of each source that has one.

    `seeds` pairs values with the loss's gradient for them. No gradient passes through the nodes in `cuts`.
    """
    stops = {*cuts, *(source.producer for source in sources)}
    forward = [node for node in b.nodes if node not in stops]
    wanted = influenced(forward, sources)
    parts: dict[Value, list[Value]] = defaultdict(list)
    for value, gradient in seeds:
        if value in wanted:
            parts[value].append(gradient)
    for node in reversed(forward):
        if any(value in parts for value in node.outputs):
            with b.at(f"{node.name}/gradient", node.origin):
                gradients = [_total(b, parts.pop(value)) if value in parts else None for value in node.outputs]
                for operand, part in zip(node.inputs, node.op.gradient(b, node, *gradients)):
                    if operand and part and operand in wanted:
                        parts[operand].append(part)
    return {source: _total(b, parts[source]) for source in sources if source in parts}


def _total(b: Builder, parts: Sequence[Value]) -> Value:
    if len(parts) > 2 and (product := _as_one_product(b, parts)):
        return product
    total, *others = parts
    for part in others:
        total = b.op("add", total, part)
    return total


def _as_one_product(b: Builder, parts: Sequence[Value]) -> Value | None:
    """A sum of products a.T @ b is one product of the stacked operands. An unrolled weight has one for each step."""
    op = Gemm(trans_a="transpose")
    nodes = [node for part in parts if (node := part.producer) and node.op == op and len(node.operands) == 2]
    if len(nodes) < len(parts):
        return None
    return b.apply(op, *(b.op("join", *side, axis=-2) for side in zip(*(node.operands for node in nodes))))
