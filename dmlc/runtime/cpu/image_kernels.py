"""Pooling and data movement, written so that any layout is read in its own order."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from dmlc.runtime.cpu.strips import Strip, Window, as_pixels, gathered, is_channels_last, strips, workspace
from dmlc.runtime.cpu.task import BLOCK_ELEMENTS, Compute, Task, copy_runs, select
from dmlc.runtime.cpu.workers import for_each, shared_evenly
from dmlc.tensor import DType


def max_pooling(task: Task) -> Compute | None:
    output = task.desc.outputs[0]
    if not output or not output.dtype.is_float or len(output.sizes) != 4 or any(task.desc.outputs[1:]):
        return None
    window = Window.of(task, task.desc.attributes["WindowSize"])
    if prod(window.size) > 64:
        return None
    blocks = strips(task.output_shape, BLOCK_ELEMENTS // task.output_shape[1])

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        x, y = as_pixels(inputs[0]), as_pixels(outputs[0])

        def work(strip: Strip) -> None:
            out = y[strip]
            values = window.source(x[strip.images], strip.rows, slice(0, out.shape[2]), -np.inf)
            # Rows first, while whole rows are contiguous; then columns, on what is left.
            halfway = workspace("product", (*out.shape[:2], *values.shape[2:]), is_channels_last(values))
            for axis, target in (1, halfway), (2, out):
                size, stride, dilation = window.size[axis - 1], window.strides[axis - 1], window.dilations[axis - 1]
                along, into = values.swapaxes(0, axis), target.swapaxes(0, axis)
                first, *rest = (along[tap * dilation :: stride][: len(into)] for tap in range(size))
                for tap in rest or [first]:
                    first = np.maximum(first, tap, out=into)
                values = target

        for_each(blocks, work)

    return compute


def max_pooling_gradient(task: Task) -> Compute | None:
    """For windows that do not overlap. Each tap's values are copied together first, so that rows are long."""
    shape, pooled, output = task.output_shape, task.input_shape(1), task.desc.outputs[0]
    window = Window.of(task, task.desc.attributes["WindowSize"])
    is_tiling = (
        window.size == window.strides
        and window.dilations == (1, 1)
        and not any(task.desc.attributes["StartPadding"] + task.desc.attributes["EndPadding"])
    )
    if not output or output.dtype != DType.FLOAT32 or len(shape) != 4 or not is_tiling or prod(window.size) > 64:
        return None
    blocks = strips(pooled, BLOCK_ELEMENTS // (4 * shape[1] * prod(window.size)))
    height, width = (count * size for count, size in zip(pooled[2:], window.size))

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        x, grad, y = map(as_pixels, (*inputs, outputs[0]))
        y[:, height:] = y[:, :, width:] = 0
        sources, targets = (window.patches(array, *pooled[2:]).transpose(3, 4, 0, 1, 2, 5) for array in (x, y))

        def work(strip: Strip) -> None:
            left = gathered("gradient", grad[strip], is_channels_last(x))
            taps = {
                at: gathered(f"tap {at}", sources[at][strip], is_channels_last(x)) for at in np.ndindex(window.size)
            }
            peaks = workspace("product", left.shape, is_channels_last(x))
            first, *others = taps.values()
            for tap in others or [first]:
                first = np.maximum(first, tap, out=peaks)
            for at, tap in taps.items():
                select(tap == peaks, left, tap)
                left -= tap  # Of equal maxima, the first takes it all.
                copy_runs(targets[at][strip], tap)

        for_each(blocks, work)

    return compute


def between_depth_and_space(task: Task) -> Compute:
    k, to_space = vars(task.op)["block_size"], task.op.name == "depth_to_space"
    _, channels, height, width = task.output_shape if to_space else task.input_shape()
    depth_first = vars(task.op)["order"] == "depth_column_row"
    blocks = shared_evenly(height // k, 4 * BLOCK_ELEMENTS // (k * width * channels))

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        deep, wide = (inputs[0], outputs[0]) if to_space else (outputs[0], inputs[0])
        deep = deep.reshape(-1, *((k, k, channels) if depth_first else (channels, k, k)), height // k, width // k)
        deep = deep.transpose((0, 3, 4, 1, 5, 2) if depth_first else (0, 1, 4, 2, 5, 3))
        source, target = (deep, wide.reshape(deep.shape)) if to_space else (wide.reshape(deep.shape), deep)
        for_each(blocks, lambda rows: np.copyto(target[:, :, rows], source[:, :, rows]))

    return compute


def split(task: Task) -> Compute:
    axis, sizes = vars(task.op)["axis"], vars(task.op)["sizes"]
    parts = [(*[slice(None)] * axis, slice(end - size, end)) for size, end in zip(sizes, accumulate(sizes))]

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        for out, part in zip(outputs, parts):
            out[...] = inputs[0][part]

    return compute


def join(task: Task) -> Compute:
    axis = task.desc.attributes["Axis"]

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        np.concatenate(inputs, axis, out=outputs[0])

    return compute


def padding(task: Task) -> Compute:
    """Copies the inside once, and then fills each border from what is already in the output."""
    op, sizes = task.op, task.input_shape()
    start, end = (task.desc.attributes[name] for name in ("StartPadding", "EndPadding"))
    inside = tuple(slice(before, before + size) for before, size in zip(start, sizes))
    constant = vars(op)["padding_mode"] == "constant"
    borders = []
    for axis, (size, before, after) in enumerate(zip(sizes, start, end)):
        at = np.r_[:before, before + size : before + size + after]
        # The operator itself, applied to indices, says which element each border repeats.
        sources = op.replace(start_padding=(before,), end_padding=(after,)).compute(np, np.arange(size) + float(before))
        borders += [(axis, at, None if constant else sources[at].astype(np.intp))] * bool(at.size)

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        outputs[0][inside] = inputs[0]
        for axis, at, sources in borders:
            along = outputs[0].swapaxes(0, axis)
            along[at] = vars(op)["padding_value"] if sources is None else along[sources]

    return compute
