"""Rules for the operators that move values about."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

from dmlc.runtime.cuda.fused.index import Index
from dmlc.runtime.cuda.fused.lower import Lowering, require, rule
from dmlc.runtime.cuda.fused.lower_pooling import MOST_TAPS
from dmlc.runtime.cuda.fused.source import Source
from dmlc.runtime.cuda.fused.tasks import Crop
from dmlc.runtime.cuda.fused.trace import Namespace, Traced
from dmlc.runtime.cuda.steps import Ref


@rule("slice_window")
def _slice(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    (x,), (y,) = inputs, outputs
    if min(op.input_window_strides) < 0:
        windows = zip(op.input_window_offsets, op.input_window_sizes, op.input_window_strides)
        axes = [(start + (size - 1) * (step < 0), step) for start, size, step in windows]

        def flipped(source: Source, at: Sequence[Index]) -> Traced:
            return source.read(x, [(i * step + first).within(n) for i, (first, step), n in zip(at, axes, x.sizes)])

        return lowering.gathering([x], y, flipped)
    offset = sum(start * stride for start, stride in zip(op.input_window_offsets, x.strides))
    strides = tuple(step * stride for step, stride in zip(op.input_window_strides, x.strides))
    part = x._replace(sizes=y.sizes, strides=strides, offset=offset)
    keeps_axes = all(new > 1 or old == 1 for new, old in zip(y.sizes, x.sizes))
    if strides == x.strides and keeps_axes and 2 * prod(y.sizes) > prod(x.sizes):
        lowering.tasks.append(Crop(lowering.name, (part,), y, is_copy=True, whole=x, starts=op.input_window_offsets))
    else:
        lowering.copy(part, y)
    return None


@rule("join", "split")
def _join_or_split(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    (whole,), parts = (outputs, inputs) if op.name == "join" else (inputs, outputs)
    offset = 0
    for part in parts:
        share = whole._replace(sizes=part.sizes, offset=offset)
        lowering.copy(*((part, share) if op.name == "join" else (share, part)))
        offset += part.sizes[op.axis] * whole.strides[op.axis]


@rule("depth_to_space", "space_to_depth")
def _blocks(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    (deep,), (wide,) = (inputs, outputs) if op.name == "depth_to_space" else (outputs, inputs)
    k, channels = op.block_size, wide.sizes[1]
    sizes = *wide.sizes[:2], deep.sizes[2], k, deep.sizes[3], k
    n, c, y, x = deep.strides
    channel, down, across = (
        (c, c * channels * k, c * channels) if op.order == "depth_column_row" else (c * k * k, c * k, c)
    )
    deep = deep._replace(sizes=sizes, strides=(n, channel, y, down, x, across))
    n, c, y, x = wide.strides
    wide = wide._replace(sizes=sizes, strides=(n, c, y * k, y, x * k, x))
    lowering.copy(*((deep, wide) if op.name == "depth_to_space" else (wide, deep)))


@rule("padding")
def _padding(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    pad(lowering, inputs[0], outputs[0], op.start_padding, op.padding_mode, op.padding_value)


def pad(lowering: Lowering, x: Ref, y: Ref, start: Sequence[int], mode: str = "constant", fill: float = 0) -> None:
    def source_index(at: Index, before: int, size: int, padded: int) -> Index:
        if mode == "constant" or size == padded:
            return (at - before).within(size)
        if size == 1:
            return Index()
        period = {"reflection": 2 * size - 2, "symmetric": 2 * size}.get(mode, size)
        turned = f"({at + -before % period} % {period})"
        mirrored = f"tl.minimum({turned}, {period - (mode == 'symmetric')} - {turned})"
        text = {"edge": f"tl.minimum(tl.maximum({at - before}, 0), {size - 1})", "wrap": turned}.get(mode, mirrored)
        return Index.of(text, size, at.guards)

    def padded(source: Source, at: Sequence[Index]) -> Traced:
        inside = list(map(source_index, at, start, x.sizes, y.sizes))
        return source.read_or(x, inside, fill) if mode == "constant" else source.read(x, inside)

    lowering.gathering([x], y, padded, is_copy=True)


@rule("resample")
def _resample(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    (x,), (y,) = inputs, outputs
    require(op.interpolation_mode in ("nearest_neighbor", "linear") and not vars(op).get("antialiased"))
    samples = [op.coordinates(axis, size) for axis, size in enumerate(x.sizes)]
    factors = [new // old for new, old in zip(y.sizes, x.sizes)]
    if _only_repeats(samples, x.sizes, factors):
        sizes = tuple(n for pair in zip(x.sizes, factors) for n in pair)
        repeated = tuple(n for stride in x.strides for n in (stride, 0))
        blocks = tuple(n for stride, k in zip(y.strides, factors) for n in (stride * k, stride))
        return lowering.copy(x._replace(sizes=sizes, strides=repeated), y._replace(sizes=sizes, strides=blocks))

    # For each axis that changes, its one or two neighbours: a table of their indices, and one of their shares.
    require(x.dtype.is_float)
    neighbours = {}
    for axis, at in enumerate(samples):
        if not np.array_equal(at, np.arange(x.sizes[axis])):
            sides = [(np.floor(at), 1 - at % 1), (np.ceil(at), at % 1)][: 1 + bool((at % 1).any())]
            neighbours[axis] = [
                (lowering.constant(i.astype("i4")), lowering.constant(w.astype("f4"))) for i, w in sides
            ]

    def sampled(source: Source, at: Sequence[Index]) -> Traced:
        def corner(tables: Sequence[tuple[Ref, Ref]]) -> Traced:
            there, shares = list(at), []
            for axis, (indices, weights) in zip(neighbours, tables):
                there[axis] = Index.of(source.fetch(indices, [at[axis]]), x.sizes[axis])
                shares.append(source.read(weights, [at[axis]]))
            return prod(shares, start=source.read(x, there))

        first, *others = map(corner, product(*neighbours.values()))
        return sum(others, first)

    tables = [table for sides in neighbours.values() for side in sides for table in side]
    return lowering.gathering([x, *tables], y, sampled)


@rule("resample_grad")
def _resample_gradient(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    """Of an enlargement that repeats each element: the sum of each block."""
    (grad,), (y,) = inputs, outputs
    factors = [large // small for large, small in zip(grad.sizes, y.sizes)]
    samples = [op.coordinates(axis, *sizes) for axis, sizes in enumerate(zip(y.sizes, grad.sizes))]
    require(_only_repeats(samples, y.sizes, factors) and prod(factors) <= MOST_TAPS)

    def summed(source: Source, at: Sequence[Index]) -> Traced:
        block = product(*([i * k + j for j in range(k)] for i, k in zip(at, factors)))
        first, *others = (source.read(grad, there) for there in block)
        return sum(others, first)

    lowering.gathering(inputs, y, summed)


def _only_repeats(samples: Sequence[np.ndarray], sizes: Sequence[int], factors: Sequence[int]) -> bool:
    return all(np.array_equal(at, np.arange(size).repeat(k)) for at, size, k in zip(samples, sizes, factors))


@rule("gather")
def _gather(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    (x, indices), (y,) = inputs, outputs
    rank, size = len(x.sizes), x.sizes[op.axis]
    after = rank - op.axis - 1

    def gathered(source: Source, at: Sequence[Index]) -> Traced:
        # Every shape is aligned at its end, with leading axes of size 1.
        at = [Index()] * rank + list(at)
        end = len(at) - after
        start = end - op.index_dimensions
        index = source.read(indices, [Index()] * (rank - op.index_dimensions) + at[start:end])
        index = Namespace.clip(Namespace.where(index < 0, index + size, index), 0, size - 1)
        chosen = Index.of(f"{index.text}.to(tl.int32)", size)
        return source.read(x, [*at[start - op.axis : start], chosen, *at[end:]])

    require(len(indices.sizes) == len(y.sizes) == rank)
    lowering.gathering(inputs, y, gathered)
