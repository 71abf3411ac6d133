"""Finds the remedy that brings a node to the lowest feature level, in the fewest operators."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

from dmlc.builder import Builder
from dmlc.dims import recording_guards
from dmlc.errors import Error, Unsupported
from dmlc.graph import Node, Value, live_nodes
from dmlc.ops.versions import choose_version
from dmlc.ops.views import View
from dmlc.passes.legalize import dtypes, ranks, substitutes
from dmlc.passes.rewrite import Replacement

# Sorts after every feature level.
_NEVER = "never"


class Remedy(NamedTuple):
    # Gives None where it does not apply. What it makes may need remedies in turn.
    apply: Callable[[Builder, Node], Replacement]
    outcome: str


# Of two that do equally well, the earlier is taken.
_REMEDIES = [
    Remedy(substitutes.unfused, "its activation became an operator of its own"),
    Remedy(lambda b, node: node.op.decompose(b, node), "decomposed"),
    Remedy(ranks.padded, "padded to rank 4"),
    Remedy(ranks.collapsed, "neighbouring axes were merged"),
    Remedy(dtypes.in_int32, "computed in int32"),
    Remedy(dtypes.in_float32, "computed in float32"),
    Remedy(substitutes.substituted, "replaced"),
]


class Cost(NamedTuple):
    # No lower than the level aimed for.
    level: str
    operators: int


class Verdict(NamedTuple):
    cost: Cost
    # None leaves the node as it is.
    remedy: Remedy | None = None
    obstacle: str = ""


def is_operator(node: Node) -> bool:
    return not isinstance(node.op, View) and not node.op.runs_on_host


class Search:
    """Tries remedies on scratch graphs, once for each combination of operator and types."""

    def __init__(self, level: str, operators: Collection[str] | None) -> None:
        self.level, self.operators = level, operators
        self.verdicts: dict[Hashable, Verdict] = {}

    def verdict(self, node: Node, used: Sequence[Value]) -> Verdict:
        key = node.op, tuple(node.input_types), tuple(map(used.__contains__, node.outputs))
        if (found := self.verdicts.get(key)) is None:
            # A remedy that leads back to this node fails.
            self.verdicts[key] = Verdict(Cost(_NEVER, 0))
            # What a discarded attempt assumes of the free dimensions must not bind the Program.
            with recording_guards():
                found = self.verdicts[key] = self._decide(node, used)
        return found

    def _decide(self, node: Node, used: Sequence[Value]) -> Verdict:
        try:
            desc, level = choose_version(node, used, self.level, self.operators)
        except Unsupported as refusal:
            level, obstacle = _NEVER, refusal.message
        else:
            if level <= self.level:
                return Verdict(Cost(self.level, 1))
            obstacle = f"{desc.type} needs feature level {level} here"
        tried = (Verdict(self._cost(remedy, node, used), remedy, obstacle) for remedy in _REMEDIES)
        best = min(tried, key=lambda verdict: verdict.cost)
        return best if best.cost.level < level else Verdict(Cost(level, 1))

    def _cost(self, remedy: Remedy, node: Node, used: Sequence[Value]) -> Cost:
        b = Builder()
        try:
            result = remedy.apply(b, node)
        except Error:
            result = None
        if result is None:
            return Cost(_NEVER, 0)
        results = [result] if isinstance(result, Value) else result
        outputs = [new for old, new in zip(node.outputs, results) if new and old in used]
        nodes = live_nodes(b.nodes, outputs)
        read = {value for made in nodes for value in made.operands}.union(outputs)
        costs = [
            self.verdict(made, [value for value in made.outputs if value in read]).cost
            for made in filter(is_operator, nodes)
        ]
        return Cost(max((cost.level for cost in costs), default=self.level), sum(cost.operators for cost in costs))
