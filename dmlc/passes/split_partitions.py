"""Cuts a graph that is too large for one DirectML dispatch."""

from dataclasses import replace

from dmlc.dims import hint
from dmlc.graph import Graph, Value
from dmlc.ops.views import beneath_views
from dmlc.passes.context import Context

# A persistent resource is one buffer of under 4 GiB, and DirectML may pad the weights that it copies there.
MAX_OWNED_BYTES = 3 * 2**30
# About a second on an integrated GPU. Windows resets a GPU that one submission holds for two.
MAX_MACS = 500 * 10**9


def split_partitions(graph: Graph, context: Context) -> Graph:
    starts = set(graph.partition_starts)
    owned: set[Value] = set()
    owned_bytes = macs = 0
    for node in graph.nodes:
        weights = graph.owned_by_dml.intersection(map(beneath_views, node.operands))
        work = hint(node.op.macs(node.input_types, [value.type for value in node.outputs]))
        too_large = owned_bytes and owned_bytes + _bytes(weights - owned) > MAX_OWNED_BYTES
        if node not in starts and (too_large or (macs and work and macs + work > MAX_MACS)):
            limit = "a persistent resource's size" if too_large else "the GPU's time-out"
            context.did(node, f"starts a new partition, to stay within {limit}")
            starts.add(node)
        if node in starts:
            owned, owned_bytes, macs = set(), 0, 0
        owned_bytes, macs = owned_bytes + _bytes(weights - owned), macs + work
        owned |= weights
    return graph if starts == graph.partition_starts else replace(graph, partition_starts=frozenset(starts))


def _bytes(values: frozenset[Value]) -> int:
    return sum(value.default_bytes for value in values)
