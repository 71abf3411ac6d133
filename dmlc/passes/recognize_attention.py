"""Turns product, softmax and product into DirectML's attention operator, on targets that have one."""

from dmlc.dml import schema
from dmlc.graph import Graph, Node, Value
from dmlc.ops.matrix import Gemm
from dmlc.passes.context import Context
from dmlc.passes.patterns import is_plain
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite

_OPERATOR = "MULTIHEAD_ATTENTION"
_POSITION_BIAS_SLOT = 8


def recognize_attention(graph: Graph, context: Context) -> Graph:
    def rule(b: Rewriter, node: Node) -> Replacement:
        scores = _scores_of(b, node)
        if scores is None:
            return None
        if context.level < (needed := schema.struct(_OPERATOR).level):
            context.declined(node, f"DirectML's attention operator needs feature level {needed}")
            return None
        context.did(node, "recognised as multihead_attention")
        return _attention(b, scores, node)

    return rewrite(graph, rule)


def _scores_of(b: Rewriter, node: Node) -> Node | None:
    """The product of queries and keys, if `node` weighs values by its softmax. Heads are axis 1."""
    if not is_plain(node, "gemm") or node.output.rank != 4 or node.inputs[2]:
        return None
    softmax = b.sole_producer(node.inputs[0], "softmax")
    scores = softmax and b.sole_producer(softmax.inputs[0], "gemm")
    if not softmax or not scores or not is_plain(scores, "gemm") or vars(softmax.op)["axes"] != (3,):
        return None
    first, second = vars(scores.op), vars(node.op)
    return scores if (first["beta"], second["alpha"], second["trans_a"]) == (1, 1, "none") else None


def _attention(b: Rewriter, scores: Node, node: Node) -> Value:
    assert isinstance(scores.op, Gemm) and isinstance(node.op, Gemm)

    def heads_merged(x: Value, steps_last: bool) -> Value:
        by_step = b.op("transpose", x, axes=(0, 3, 1, 2) if steps_last else (0, 2, 1, 3))
        return b.op("flatten", by_step, start=2)

    inputs: list[Value | None] = [
        heads_merged(scores.operands[0], scores.op.trans_a == "transpose"),
        heads_merged(scores.operands[1], scores.op.trans_b == "none"),
        heads_merged(node.operands[1], node.op.trans_b == "transpose"),
    ]
    inputs += [None] * (_POSITION_BIAS_SLOT - len(inputs)) + [scores.inputs[2]]
    batch, heads, steps, size = node.output.shape
    y = b.op("multihead_attention", *inputs, scale=scores.op.alpha, query_head_count=int(heads))
    return b.op("transpose", b.op("reshape", y, shape=(batch, steps, heads, size)), axes=(0, 2, 1, 3))
