"""Draws the border between fp32 and fp16 where it takes the fewest casts: a minimum cut."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Hashable, Sequence
from math import inf

from dmlc.dims import hint
from dmlc.graph import Graph, Node, Value
from dmlc.ops.views import beneath_views
from dmlc.tensor import DType

_FP32, _FP16 = "fp32", "fp16"
# A weight of this many elements is worth a cast to store in half the space.
_LARGE_WEIGHT = 2**16

_Network = dict[Hashable, dict[Hashable, float]]


def is_heavy(node: Node) -> bool:
    """Whether running it in fp16 is worth any casts around it."""
    if hint(node.op.macs(node.input_types, [x.type for x in node.outputs])):
        return True
    return any(x.data is not None and x.data.size >= _LARGE_WEIGHT for x in map(beneath_views, node.operands))


def cheaper_in_fp32(graph: Graph, candidates: Sequence[Node], kept: Collection[Node]) -> set[Node]:
    """The light nodes that join `kept` to save casts. Where it makes no difference, a node takes fp16."""
    if not kept:
        return set()
    vertex: dict[Node | None, Hashable] = {None: _FP32}
    vertex.update({node: _FP32 if node in kept else _FP16 if is_heavy(node) else node for node in candidates})

    # A value costs one cast if the nodes that touch it are not all on one side, however many they are.
    touching: dict[Value, dict[Hashable, None]] = defaultdict(dict)
    costs: Counter[Value] = Counter()
    ends = [(x, node) for node in candidates for x in node.operands] + [(x, None) for x in graph.outputs.values()]
    for value, reader in ends:
        if (base := beneath_views(value)).dtype == DType.FLOAT32 and base.data is None:
            touching[base].update(dict.fromkeys([vertex[base.producer], vertex[reader]]))
            costs[base] = 2 if _could_fuse(graph, base, reader) else 1

    network: _Network = defaultdict(lambda: defaultdict(float))
    for value, vertices in touching.items():
        network[value, "in"][value, "out"] = costs[value]
        for end in vertices:
            network[end][value, "in"] = network[value, "out"][end] = inf
    return {end for end in _source_side(network) if isinstance(end, Node)}


def _could_fuse(graph: Graph, value: Value, reader: Node | None) -> bool:
    """A cast between an operator and its activation would also cost their fusion."""
    hosts = value.producer is not None and "fused_activation" in vars(value.producer.op) and graph.uses[value] == 1
    return hosts and reader is not None and any(name.startswith("ACTIVATION") for name in reader.op.dml)


def _source_side(network: _Network) -> set[Hashable]:
    """Pushes flow from fp32 to fp16 until none fits. Each search starts at one value, so it stays local."""
    settled: set[Hashable] = {_FP32}
    for start in list(network[_FP32]):
        while start not in settled:
            came_from: dict[Hashable, Hashable] = {start: None}
            queue = deque([start])
            while queue and _FP16 not in came_from:
                here = queue.popleft()
                for there, room in network[here].items():
                    if room and there not in came_from and there not in settled:
                        came_from[there] = here
                        queue.append(there)
            if _FP16 not in came_from:
                settled.update(came_from)
                continue
            there = _FP16
            while (here := came_from[there]) is not None:
                network[here][there] -= 1
                network[there][here] += 1
                there = here
    return settled
