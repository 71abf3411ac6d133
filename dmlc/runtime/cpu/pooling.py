"""Max pooling and its gradient, written so that any layout is read in its own order."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from dmlc.runtime.cpu.strips import Strip, Window, as_pixels, gathered, is_channels_last, strips, workspace
from dmlc.runtime.cpu.task import BLOCK_ELEMENTS, Compute, Task, copy_runs, select
from dmlc.runtime.cpu.workers import for_each
from dmlc.tensor import DType

_MOST_TAPS = 64


def max_pooling(task: Task) -> Compute | None:
    output = task.desc.outputs[0]
    if not output or not output.dtype.is_float or len(output.sizes) != 4 or any(task.desc.outputs[1:]):
        return None
    window = Window.of(task, task.desc.attributes["WindowSize"])
    if prod(window.size) > _MOST_TAPS:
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
    if not output or output.dtype != DType.FLOAT32 or len(shape) != 4 or prod(window.size) > _MOST_TAPS:
        return None
    is_padded = any(window.start + task.desc.attributes["EndPadding"])
    if is_padded or window.size != window.strides or window.dilations != (1, 1):
        return None
    places = list(np.ndindex(window.size))
    blocks = strips(pooled, BLOCK_ELEMENTS // (4 * shape[1] * len(places)))
    height, width = (count * size for count, size in zip(pooled[2:], window.size))

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        x, grad, y = map(as_pixels, (*inputs, outputs[0]))
        y[:, height:] = y[:, :, width:] = 0
        sources, targets = (window.patches(array, *pooled[2:]).transpose(3, 4, 0, 1, 2, 5) for array in (x, y))

        def work(strip: Strip) -> None:
            left = gathered("gradient", grad[strip], is_channels_last(x))
            peaks = workspace("product", left.shape, is_channels_last(x))
            together = workspace("patches", (len(places) * len(left), *left.shape[1:]), is_channels_last(x))
            taps = together.reshape(-1, *left.shape)
            for at, tap in zip(places, taps):
                copy_runs(tap, sources[at][strip])
            taps.max(0, out=peaks)
            for at, tap in zip(places, taps):
                select(tap == peaks, left, tap)
                left -= tap  # Of equal maxima, the first takes it all.
                copy_runs(targets[at][strip], tap)

        for_each(blocks, work)

    return compute
