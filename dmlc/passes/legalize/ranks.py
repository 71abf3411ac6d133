"""Changes a node's rank. Every operator takes rank 4, at every feature level."""

from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from typing import Any

from dmlc.builder import Builder
from dmlc.dims import Shape, product, same_shape
from dmlc.graph import Node, Value
from dmlc.op import Op
from dmlc.ops.local_response import LocalResponse
from dmlc.ops.normalization import BatchNormalization, BatchNormalizationGrad
from dmlc.ops.pointwise import Pointwise
from dmlc.ops.views import reshape

_RANK = 4

# The fields with a value for each axis: sizes, and others with the value that leaves an axis alone.
_SIZES = ("output_shape", "input_window_sizes")
_NEUTRAL = {"input_window_offsets": 0, "input_window_strides": 1, "start_padding": 0, "end_padding": 0, "repeats": 1}


def padded(b: Builder, node: Node) -> Sequence[Value] | None:
    """Adds leading axes of size 1 to every tensor."""
    extra, fields = _RANK - max(_ranks(node)), vars(node.op)
    if extra <= 0 or "strides" in fields or "scales" in fields or isinstance(node.op, LocalResponse):
        return None  # These tell the batch and the channels from the other axes, and decompose by themselves.
    leading = dict.fromkeys(_SIZES, 1) | _NEUTRAL
    changed: dict[str, Any] = {name: (leading[name],) * extra + fields[name] for name in fields.keys() & leading}
    if "axis" in fields:
        changed["axis"] = fields["axis"] + extra
    if "axes" in fields:
        changed["axes"] = tuple(axis + extra for axis in fields["axes"])
    return _reshaped(b, node, node.op.replace(**changed), lambda shape: (1,) * (_RANK - len(shape)) + shape)


def collapsed(b: Builder, node: Node) -> Sequence[Value] | None:
    """Merges neighbouring axes that the operator treats alike."""
    rank, fields = node.output.rank, vars(node.op)
    if rank <= _RANK or _ranks(node) != {rank} or not _works_axis_by_axis(node.op):
        return None
    runs = _runs(node)
    if len(runs) == rank:
        return None

    def merged(shape: Shape) -> Shape:
        return tuple(product(shape[axis] for axis in run) for run in runs)

    run_of = {axis: index for index, run in enumerate(runs) for axis in run}
    changed: dict[str, Any] = {name: merged(fields[name]) for name in fields.keys() & _SIZES}
    for name in fields.keys() & _NEUTRAL:
        values = [[fields[name][axis] for axis in run if fields[name][axis] != _NEUTRAL[name]] for run in runs]
        changed[name] = tuple(found[0] if found else _NEUTRAL[name] for found in values)
    if "axis" in fields:
        changed["axis"] = run_of[fields["axis"]]
    if "axes" in fields:
        changed["axes"] = tuple(sorted({run_of[axis] for axis in fields["axes"]}))
    return _reshaped(b, node, node.op.replace(**changed), merged)


def _ranks(node: Node) -> set[int]:
    return {value.rank for value in (*node.operands, *node.outputs)}


def _works_axis_by_axis(op: Op) -> bool:
    fields = vars(op).keys()
    if fields & {"strides", "index_dimensions"}:
        return False
    element_wise = Pointwise | BatchNormalization | BatchNormalizationGrad
    return (
        isinstance(op, element_wise) or op.name.startswith("fill_value") or bool(fields & {"axis", "axes", *_NEUTRAL})
    )


def _runs(node: Node) -> list[list[int]]:
    fields, shapes = vars(node.op), [value.shape for value in (*node.operands, *node.outputs)]

    def treatment(axis: int) -> Hashable:
        """Equal for axes that may merge, and None for an axis that makes no difference."""
        if axis == fields.get("axis") or any(fields[name][axis] != _NEUTRAL[name] for name in fields.keys() & _NEUTRAL):
            return axis
        sizes = [shape[axis] for shape in shapes]
        if "input_window_sizes" in fields and (len(set(sizes)) > 1 or fields["input_window_sizes"][axis] != sizes[0]):
            return axis
        return None if set(sizes) == {1} else (axis in fields.get("axes", ()), *(size == 1 for size in sizes))

    treatments = [treatment(axis) for axis in range(node.output.rank)]
    for axis in range(1, len(treatments)):
        if treatments[axis] is None and (axis in fields.get("axes", ())) == (axis - 1 in fields.get("axes", ())):
            treatments[axis] = treatments[axis - 1]
    keys = [(kind, axis in fields.get("axes", ())) for axis, kind in enumerate(treatments)]
    return [list(run) for _, run in groupby(range(len(keys)), keys.__getitem__)]


def _reshaped(b: Builder, node: Node, op: Op, reshaping: Callable[[Shape], Shape]) -> Sequence[Value] | None:
    outputs = b.apply_all(op, *(x and reshape(b, x, shape=reshaping(x.shape)) for x in node.inputs))
    if not all(same_shape(new.shape, reshaping(old.shape)) for new, old in zip(outputs, node.outputs)):
        return None
    return [reshape(b, new, shape=old.shape) for new, old in zip(outputs, node.outputs)]
