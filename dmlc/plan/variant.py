"""Assembles one variant of a Program."""

from dmlc.dml import contract
from dmlc.dml.program import Variant
from dmlc.graph import Graph
from dmlc.options import Options
from dmlc.plan.lower import lower
from dmlc.plan.partitions import connect_partitions
from dmlc.plan.resources import place_shared, place_weights


def plan_variant(graph: Graph, options: Options, vendor: str | None, layout: str, precision: str) -> Variant:
    lowered = lower(graph, options)
    partitions, buffers = connect_partitions(lowered.groups, lowered.buffers)
    resident_weight_bytes, weight_bytes = place_weights(buffers)
    shared_bytes = place_shared(buffers, partitions)
    variant = Variant(
        vendor=vendor,
        layout=layout,
        precision=precision,
        feature_level=min(lowered.level, options.feature_level or lowered.level),
        buffers=tuple(buffers),
        partitions=tuple(partitions),
        weight_bytes=weight_bytes,
        resident_weight_bytes=resident_weight_bytes,
        shared_bytes=shared_bytes,
    )
    contract.check(variant)
    return variant
