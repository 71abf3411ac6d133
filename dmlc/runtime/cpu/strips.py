"""Cuts a sliding-window operator into strips of output rows that fit the cache.

Arrays here are indexed [batch, row, column, channel], whatever their order in memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dmlc.ops.windows import span
from dmlc.runtime.cpu.task import Task, copy_runs
from dmlc.runtime.cpu.workers import scratch, shared_evenly, thread_count

# BLAS repacks the filter for every product, which only this many pixels repay.
LEAST_PIXELS = 384


class Strip(NamedTuple):
    images: slice
    rows: slice


@dataclass(frozen=True)
class Window:
    """A 2-D window; a 1-D one has a single row."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    start: tuple[int, ...]

    @staticmethod
    def of(task: Task, size: Sequence[int]) -> Window:
        def pair(name: str, absent: int) -> tuple[int, ...]:
            return (absent, absent, *task.desc.attributes.get(name, ()))[-2:]

        return Window((1, *size)[-2:], pair("Strides", 1), pair("Dilations", 1), pair("StartPadding", 0))

    def source(self, x: np.ndarray, rows: slice, columns: slice, fill: float = 0.0) -> np.ndarray:
        """The input under those outputs: a view if it needs no padding, or else a copy in the same order."""
        (top, bottom), (left, right) = (
            (part.start * stride - start, (part.stop - 1) * stride + span(size, dilation) - start)
            for part, size, stride, dilation, start in zip(
                (rows, columns), self.size, self.strides, self.dilations, self.start
            )
        )
        inside = x[:, max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
        shape = (len(x), bottom - top, right - left, x.shape[3])
        if inside.shape == shape and x.dtype == np.float32:
            return inside
        padded = workspace("padded", shape, is_channels_last(x))
        above, before = max(-top, 0), max(-left, 0)
        below, after = above + inside.shape[1], before + inside.shape[2]
        for border in padded[:, :above], padded[:, below:], padded[:, :, :before], padded[:, :, after:]:
            if border.size:
                border.fill(fill)
        padded[:, above:below, before:after] = inside
        return padded

    def patches(self, source: np.ndarray, rows: int, columns: int) -> np.ndarray:
        """A view of `source` as [batch, row, column, window row, window column, channel]."""
        image, row, column, channel = source.strides
        steps = (row * self.strides[0], column * self.strides[1], row * self.dilations[0], column * self.dilations[1])
        return as_strided(source, (len(source), rows, columns, *self.size, source.shape[3]), (image, *steps, channel))

    def patch_rows(self, x: np.ndarray, rows: slice, width: int, groups: int) -> np.ndarray:
        """[group, pixel, window row and column and channel], copied along whichever runs are contiguous."""
        source = self.source(x, rows, slice(0, width))
        if self.size == self.strides == (1, 1) and source.flags.c_contiguous:
            return source.reshape(-1, groups, x.shape[3] // groups).swapaxes(0, 1)
        patches = self.patches(source, rows.stop - rows.start, width)
        grouped = patches.reshape(*patches.shape[:5], groups, -1)
        pixels = prod(patches.shape[:3])
        channels_last = is_channels_last(source)
        ordered = grouped.transpose((5, 0, 1, 2, 3, 4, 6) if channels_last else (5, 3, 4, 6, 0, 1, 2))
        copy = scratch("patches", *ordered.shape)
        copy_runs(copy, ordered)
        return copy.reshape(groups, pixels, -1) if channels_last else copy.reshape(groups, -1, pixels).mT


def as_pixels(array: np.ndarray) -> np.ndarray:
    """A view of a [batch, channel, (row,) column] array in this module's order."""
    return as_picture(array).transpose(0, 2, 3, 1)


def as_picture(array: np.ndarray) -> np.ndarray:
    """A signal is a picture of one row."""
    return array if array.ndim == 4 else array[:, :, None]


def is_channels_last(x: np.ndarray) -> bool:
    return x.shape[-1] > 1 and x.strides[-1] == x.itemsize


def workspace(purpose: str, shape: tuple[int, ...], channels_last: bool) -> np.ndarray:
    if channels_last:
        return scratch(purpose, *shape)
    return scratch(purpose, shape[3], *shape[:3]).transpose(1, 2, 3, 0)


def gathered(purpose: str, x: np.ndarray, channels_last: bool) -> np.ndarray:
    copy = workspace(purpose, x.shape, channels_last)
    copy_runs(copy, x)
    return copy


def strips(output_shape: tuple[int, ...], pixels: int) -> list[Strip]:
    """Strips of about `pixels` outputs: several small images, or some rows of one."""
    batch, (height, width) = output_shape[0], (1, *output_shape[2:])[-2:]
    if pixels >= height * width and batch >= thread_count():
        return [Strip(images, slice(0, height)) for images in shared_evenly(batch, pixels // (height * width))]
    return [Strip(slice(n, n + 1), rows) for n in range(batch) for rows in shared_evenly(height, pixels // width)]
