"""Convolution through BLAS, a strip at a time. The shape decides which form is fastest."""

from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dmlc.ops.convolution import Convolution
from dmlc.runtime.cpu import filter_gradient, transposed, winograd
from dmlc.runtime.cpu.strips import LEAST_PIXELS, Strip, Window, as_pixels, is_channels_last, strips, workspace
from dmlc.runtime.cpu.task import BLOCK_ELEMENTS, Compute, Task, floats, is_packed_float32
from dmlc.runtime.cpu.workers import for_each, scratch, split

_THIN_CHANNELS = 4


def convolution(task: Task) -> Compute | None:
    op, size = task.op, task.input_shape(1)[2:]
    assert isinstance(op, Convolution)
    if op.mode != "cross_correlation" or len(size) > 2:
        return None
    if op.direction == "backward":
        return transposed.convolution(task, Window.of(task, size), _forward)
    return filter_gradient.convolution(task) if filter_gradient.suits(task) else _forward(task, Window.of(task, size))


def _forward(task: Task, window: Window) -> Compute:
    (outputs, inputs, *size), groups = task.input_shape(1), vars(task.op)["group_count"]
    batch, _, *sizes = task.output_shape
    if groups == 1 and winograd.suits(window, (inputs, outputs), batch, sizes, task.constants[1] is not None):
        return winograd.convolution(task, window, cache(lambda: _unrolled(task, window)))
    is_thin = outputs <= _THIN_CHANNELS and inputs >= 4 * outputs
    if groups == 1 and window.strides == (1, 1) and is_thin and prod(size) > 1:
        return _thin(task, window)
    form = _depthwise if groups == outputs > 1 and inputs == 1 else _unrolled
    is_one_row = prod(task.input_shape()[2:-1] + task.output_shape[2:-1]) == window.size[0] == 1
    is_long = task.output_shape[-1] * inputs * groups * size[-1] > BLOCK_ELEMENTS
    return _as_column(form, task, window) if is_one_row and is_long else form(task, window)


def _as_column(form: Callable[[Task, Window], Compute], task: Task, window: Window) -> Compute:
    """A strip is at least one row, which for a long signal would be all of it. So the signal is stood on end."""

    def turned(arrays: Sequence[Any]) -> list[Any]:
        return [None if x is None else x.reshape(*x.shape[:2], -1, 1) for x in arrays]

    standing = Window(*(pair[::-1] for pair in astuple(window)))
    return task.through(turned, turned, lambda column: form(column, standing))


def _unrolled(task: Task, window: Window) -> Compute:
    """Copies each strip's patches into rows, and multiplies them by the filter."""
    groups = vars(task.op)["group_count"]
    channels, *patch = task.input_shape(1)
    depth = prod(patch)
    matrix = task.prepared(1, lambda w: floats(as_pixels(w)).reshape(groups, -1, depth).mT.copy())
    bias, finish = task.prepared(2, lambda b: floats(b).ravel()), task.finisher()
    blocks = strips(task.output_shape, max(LEAST_PIXELS, BLOCK_ELEMENTS // (depth * groups + channels)))

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        x, y, weights, shift = as_pixels(inputs[0]), as_pixels(outputs[0]), matrix(inputs), bias(inputs)

        def work(strip: Strip) -> None:
            out = y[strip]
            rows = window.patch_rows(x[strip.images], strip.rows, out.shape[2], groups)
            values = out if is_packed_float32(out) else workspace("product", out.shape, is_channels_last(out))
            by_group = values.reshape(rows.shape[1], groups, -1).swapaxes(0, 1)
            np.matmul(rows, weights, out=by_group)
            if shift is not None:
                values += shift
            finish(values, out)

        for_each(blocks, work)

    return compute


def _thin(task: Task, window: Window) -> Compute:
    """For a few output channels: each input pixel is multiplied by every tap, and the results are shifted."""
    channels, depth = task.input_shape(1)[:2]
    (high, wide), (down, across) = window.size, window.dilations
    matrix = task.prepared(1, lambda w: floats(as_pixels(w).transpose(1, 2, 0, 3)).reshape(-1, depth))
    bias, finish = task.prepared(2, lambda b: floats(b).reshape(-1, 1)), task.finisher()
    blocks = strips(task.output_shape, 8 * high * task.output_shape[-1])
    chunk, overlap = BLOCK_ELEMENTS // (high * wide * channels + depth), (wide - 1) * across

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        x, y, weights, shift = as_pixels(inputs[0]), as_pixels(outputs[0]), matrix(inputs), bias(inputs)

        def work(strip: Strip) -> None:
            out = y[strip]
            source = window.source(x[strip.images], strip.rows, slice(0, out.shape[2]))
            # As one long line of pixels, a tap is a fixed offset. Sums that wrap round a row are dropped.
            line, row_step = source.reshape(-1, depth), down * source.shape[2]
            lead = (high - 1) * row_step
            sums = scratch("product", channels, lead + len(line))
            sums[...] = 0 if shift is None else shift
            for part in split(len(line) - overlap, chunk):
                count = part.stop - part.start
                taps = scratch("patches", high, wide, channels, count + overlap)
                np.matmul(weights, line[part.start : part.stop + overlap].T, out=taps.reshape(len(weights), -1))
                steps = (taps.strides[0], taps.strides[1] + 4 * across, *taps.strides[2:])
                for row, row_sum in enumerate(as_strided(taps, (high, wide, channels, count), steps).sum(1)):
                    sums[:, lead - row * row_step :][:, part] += row_sum
            values = sums[:, lead:].T.reshape(*source.shape[:3], channels)
            finish(values[:, : out.shape[1], : out.shape[2]], out)

        for_each(blocks, work)

    return compute


def _depthwise(task: Task, window: Window) -> Compute:
    """One filter for each channel, so no matrix product: whole rows are multiplied and summed."""
    channels, width = task.output_shape[1], task.output_shape[-1]

    def along_row(values: np.ndarray) -> np.ndarray:
        return floats(np.broadcast_to(values[..., None, :], (*values.shape[:-1], width, channels)))

    taps = task.prepared(1, lambda w: along_row(as_pixels(w)[..., 0].transpose(1, 2, 0)))
    bias, finish = task.prepared(2, lambda b: along_row(b.ravel())), task.finisher()
    blocks = strips(task.output_shape, BLOCK_ELEMENTS // (channels * (1 + prod(window.strides))))

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        x, y, weights, shift = as_pixels(inputs[0]), as_pixels(outputs[0]), taps(inputs), bias(inputs)

        def work(strip: Strip) -> None:
            out = y[strip]
            patches = window.patches(window.source(x[strip.images], strip.rows, slice(0, width)), *out.shape[1:3])
            values = out if is_packed_float32(out) else scratch("product", *out.shape)
            if patches.strides[2] == channels * patches.strides[5]:
                # A row's pixels and channels are one run, which einsum does not notice by itself.
                runs = patches.transpose(0, 1, 3, 4, 2, 5).reshape(*out.shape[:2], *window.size, -1)
                np.einsum(
                    "nyijq,ijq->nyq", runs, weights.reshape(*window.size, -1), out=values.reshape(*runs.shape[:2], -1)
                )
            else:
                np.einsum("nyxijc,ijxc->nyxc", patches, weights, out=values)
            if shift is not None:
                values += shift
            finish(values, out)

        for_each(blocks, work)

    return compute
