"""The passes, in order."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from dmlc.graph import Graph, Node
from dmlc.passes.context import Context, Note
from dmlc.passes.fold_affine import fold_affine
from dmlc.passes.fold_constants import fold_constants
from dmlc.passes.fold_padding import fold_padding
from dmlc.passes.fuse_activations import fuse_activations
from dmlc.passes.layout import assign_layout
from dmlc.passes.legalize import legalize
from dmlc.passes.merge_duplicates import merge_duplicates
from dmlc.passes.merge_siblings import merge_siblings
from dmlc.passes.ownership import assign_ownership
from dmlc.passes.precision import convert_precision
from dmlc.passes.recognize import recognize
from dmlc.passes.recognize_attention import recognize_attention
from dmlc.passes.simplify import simplify
from dmlc.passes.split_partitions import split_partitions
from dmlc.passes.subpixel import subpixel
from dmlc.passes.verify import verify
from dmlc.passes.widen_thin import widen_thin


class Pass(NamedTuple):
    run: Callable[[Graph, Context], Graph]
    # A target needs it, so it runs at -O0 too.
    required: bool = False

    @property
    def name(self) -> str:
        return self.run.__name__


class Stage(NamedTuple):
    """The graph as one pass left it."""

    name: str
    graph: Graph
    notes: list[Note]


# fmt: off
# These run once, for all variants.
REWRITES = [
    Pass(fold_constants),
    Pass(merge_duplicates),
    Pass(recognize),      # while the exporter's patterns are whole
    Pass(fold_padding),
    Pass(fold_affine),    # while each scale still follows its convolution
    Pass(simplify),       # the scales that found no filter
    Pass(recognize_attention),  # once scale and mask are inside the first product
    Pass(subpixel),
    Pass(merge_siblings),
    Pass(widen_thin),
]
PER_PRECISION = [
    Pass(convert_precision, required=True),
    Pass(legalize, required=True),
    Pass(fuse_activations),
]
PER_LAYOUT = [
    Pass(assign_layout, required=True),
    Pass(assign_ownership, required=True),
    Pass(split_partitions, required=True),
]
# fmt: on


def run_passes(passes: Sequence[Pass], stages: list[Stage], context: Context, verified: set[Node]) -> list[Stage]:
    """`stages` and one more for each pass."""
    stages = list(stages)
    for step in passes:
        if step.required or context.options.optimize:
            notes: list[Note] = []
            graph = step.run(stages[-1].graph, replace(context, notes=notes))
            if graph.nodes is not stages[-1].graph.nodes:
                verify(graph, step.name, verified)
            stages.append(Stage(step.name, graph, notes))
    return stages
