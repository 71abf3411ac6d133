"""Pooling, instance normalisation and data movement, written so that any layout is read in its own order."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from dmlc.runtime.cpu.strips import Strip, Window, as_pixels, is_channels_last, strips, workspace
from dmlc.runtime.cpu.task import BLOCK_ELEMENTS, Compute, Task, is_packed_float32, widened
from dmlc.runtime.cpu.workers import for_each, scratch, shared_evenly
from dmlc.tensor import NHWC, packed_strides, same_addresses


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


def instance_normalization(task: Task) -> Compute | None:
    """With channels last, each channel's statistics span the whole image, so they are summed in blocks."""
    fields, shape = vars(task.op), task.output_shape
    tensors = task.desc.inputs[0], task.desc.outputs[0]
    per_channel = all(task.input_shape(slot)[2:] in ((), (1, 1)) for slot in (1, 2))
    if len(shape) != 4 or fields["axes"] != (2, 3) or not per_channel or False in map(fields.get, _SWITCHES):
        return None
    if not all(t and same_addresses(shape, t.strides, packed_strides(shape, NHWC)) for t in tensors) or shape[1] == 1:
        return None
    _, channels, height, width = shape
    blocks, finish = shared_evenly(height, BLOCK_ELEMENTS // (2 * width * channels)), task.finisher()
    shares = np.array([rows.stop - rows.start for rows in blocks]) / height

    def normalize(x: np.ndarray, scale: Any, bias: Any, y: np.ndarray) -> None:
        means, variances = np.empty((2, len(blocks), channels))

        def measure(index: int) -> None:
            values = widened(x[blocks[index]])
            average = np.full(values.size // channels, channels / values.size, np.float32)
            means[index] = mean = average @ values.reshape(-1, channels)
            centred = np.subtract(values, np.tile(mean, width), out=scratch("product", *values.shape))
            variances[index] = average @ np.square(centred, out=centred).reshape(-1, channels)

        for_each(range(len(blocks)), measure)
        mean = shares @ means
        gain = scale / np.sqrt(shares @ (variances + (means - mean) ** 2) + fields["epsilon"])
        centre, gain, offset = (
            np.tile(np.broadcast_to(v, channels).astype(np.float32), width) for v in (mean, gain, bias)
        )

        def apply(rows: slice) -> None:
            out = y[rows]
            values = np.subtract(x[rows], centre, out=out if is_packed_float32(out) else scratch("product", *out.shape))
            values *= gain
            values += offset
            finish(values, out)

        for_each(blocks, apply)

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        for n, (x, y) in enumerate(zip(as_pixels(inputs[0]), as_pixels(outputs[0]))):
            scale, bias = (absent if v is None else v[n % len(v)].ravel() for v, absent in zip(inputs[1:], (1, 0)))
            normalize(x.reshape(height, -1), scale, bias, y.reshape(height, -1))

    return compute


_SWITCHES = ("normalize_variance", "use_mean", "use_variance")


def depth_to_space(task: Task) -> Compute:
    k, (_, channels, height, width) = vars(task.op)["block_size"], task.output_shape
    depth_first = vars(task.op)["order"] == "depth_column_row"
    blocks = shared_evenly(height // k, 4 * BLOCK_ELEMENTS // (k * width * channels))

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        x = inputs[0].reshape(-1, *((k, k, channels) if depth_first else (channels, k, k)), height // k, width // k)
        source = x.transpose((0, 3, 4, 1, 5, 2) if depth_first else (0, 1, 4, 2, 5, 3))
        target = outputs[0].reshape(source.shape)
        for_each(blocks, lambda rows: np.copyto(target[:, :, rows], source[:, :, rows]))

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
