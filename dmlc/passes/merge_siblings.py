"""Runs the convolutions or matrix products that read one input as one wider operator, such as Q, K and V."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from dmlc.dims import hint
from dmlc.graph import Graph, Node, Value
from dmlc.op import Op
from dmlc.ops.convolution import Convolution
from dmlc.ops.matrix import Gemm
from dmlc.passes.context import Context
from dmlc.passes.patterns import constant_of, is_activation
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite


class Sibling(NamedTuple):
    node: Node
    # The activation that is its only reader. It moves ahead of the split, where it can still be fused.
    activation: Node | None

    @property
    def result(self) -> Value:
        return (self.activation or self.node).output

    @property
    def width(self) -> int:
        return hint(self.node.output.shape[1])


def merge_siblings(graph: Graph, context: Context) -> Graph:
    if context.options.weight_ownership:
        context.declined(None, "weights with owners of their own stay apart")
        return graph
    families: dict[Hashable, list[Sibling]] = defaultdict(list)
    for node in filter(_can_widen, graph.nodes):
        readers = graph.readers.get(node.output, [])
        follows = readers[0] if graph.uses[node.output] == len(readers) == 1 and is_activation(readers[0].op) else None
        window = node.operands[1].shape[2:]
        families[node.op, node.inputs[0], window, follows and follows.op].append(Sibling(node, follows))
    chosen = {s.result.producer: family for family in families.values() if _pays(family, context) for s in family}
    parts: dict[Node | None, Value] = {}

    def rule(b: Rewriter, node: Node) -> Replacement:
        if b.original in chosen and b.original not in parts:
            family = chosen[b.original]
            parts.update(zip((sibling.result.producer for sibling in family), _merged(b, family)))
            context.did(family[0].node, f"merged with {', '.join(s.node.name for s in family[1:])}")
        return parts.get(b.original)

    return rewrite(graph, rule) if chosen else graph


def _can_widen(node: Node) -> bool:
    op = node.op
    if isinstance(op, Convolution):
        suits = op.group_count == 1 and op.direction == "forward"
    else:
        addend = constant_of(node.inputs[2]) if isinstance(op, Gemm) else None
        suits = isinstance(op, Gemm) and node.output.rank == 2 and (addend is None or len(addend) == 1)
    return suits and node.operands[1].data is not None and all(constant_of(x) is not None for x in node.operands[2:])


def _pays(family: Sequence[Sibling], context: Context) -> bool:
    """The split is one more operator, and copies the result: it must save dispatches or traffic."""
    if len(family) < 2:
        return False
    node = family[0].node
    if len(family) > 2 or 2 * sum(sibling.width for sibling in family) <= hint(node.operands[0].shape[1]):
        return True
    context.declined(node, f"splitting it from {family[1].node.name} afterwards would cost more than merging saves")
    return False


def _merged(b: Rewriter, family: Sequence[Sibling]) -> tuple[Value, ...]:
    first = family[0].node
    op: Op = first.op
    x, dtype = b.replaced.get(first.operands[0], first.operands[0]), first.output.dtype
    axis = 1 if isinstance(op, Gemm) and op.trans_b == "none" else 0
    with b.at(first.name, first.origin):
        weights = [sibling.node.operands[1] for sibling in family]
        joined = np.concatenate([np.asarray(weight.data) for weight in weights], axis)
        inputs = [x, b.constant(joined, dtype, "+".join(weight.name for weight in weights))]
        if any(sibling.node.inputs[2] for sibling in family):
            inputs.append(b.constant(np.concatenate(list(map(_bias, family))), dtype, f"{first.name}.bias"))
        y = b.op(op.name, *inputs, **vars(op))
        y = b.apply(family[0].activation.op, y) if family[0].activation else y
        parts = b.ops("split", y, axis=1, sizes=tuple(sibling.width for sibling in family))
    for part, sibling in zip(parts, family):
        part.name = sibling.result.name
    return parts


def _bias(sibling: Sibling) -> np.ndarray:
    data = constant_of(sibling.node.inputs[2])
    return np.broadcast_to(np.float32(0) if data is None else data.ravel(), sibling.width)
