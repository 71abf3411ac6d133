"""Winograd's F(4x4, 3x3): a 4x4 tile of outputs from 36 products for each pair of channels, not 144.

The matrices evaluate polynomials at 0, 1, -1, 2, -2 and infinity (Lavin and Gray, 2015). Tiles and channels
lie along the last axis throughout, so that each transform is a matrix product too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from dmlc.runtime.cpu.strips import Window, as_pixels
from dmlc.runtime.cpu.task import Compute, Task, floats
from dmlc.runtime.cpu.workers import for_each, scratch, shared_evenly, split

_INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    np.float32,
)
_FILTER = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]], np.float32)

_LEAST_CHANNELS = 16
_LEAST_TILES = 48
# Tiles times channels in one block. It outgrows the second-level cache, but threads wait less for the GIL.
_BLOCK = 16384


def suits(task: Task, window: Window) -> bool:
    """Its filter is four times the size, which takes a constant filter and enough tiles to repay."""
    batch, _, *sizes = task.output_shape
    return (
        window.size == (3, 3)
        and window.dilations == (1, 1)
        and task.constants[1] is not None
        and min(task.input_shape(1)[:2]) >= _LEAST_CHANNELS
        and min(sizes) >= 7
        and batch * prod(-(-size // 4) for size in sizes) >= _LEAST_TILES
    )


def convolution(task: Task, window: Window, direct: Callable[[], Compute]) -> Compute:
    """An infinity or a NaN would spoil whole tiles, so a run that meets one is done again by `direct()`."""
    batch, channels, height, width = task.output_shape
    filters = task.prepared(1, lambda w: floats(np.einsum("ak,bl,oikl->abio", _FILTER, _FILTER, w, optimize=True)))
    bias, finish = task.prepared(2, lambda b: floats(b).ravel()), task.finisher()
    tiling = replace(window, size=(6, 6), strides=(4, 4))
    down, across = -(-height // 4), -(-width // 4)
    tiles = max(_LEAST_TILES, _BLOCK // max(task.input_shape(1)[:2]))
    if tiles >= down * across and batch > 1:
        blocks = [(n, slice(0, down), slice(0, across)) for n in shared_evenly(batch, tiles // (down * across))]
    else:
        parts = [(rows, columns) for rows in shared_evenly(down, tiles // across) for columns in split(across, tiles)]
        blocks = [(slice(n, n + 1), *part) for n in range(batch) for part in parts]

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        x, y, weights, shift = as_pixels(inputs[0]), as_pixels(outputs[0]), filters(inputs), bias(inputs)
        spoiled = []

        def work(block: tuple[slice, slice, slice]) -> None:
            images, rows, columns = block
            grid = (images.stop - images.start, rows.stop - rows.start, columns.stop - columns.start)
            patches = tiling.patches(tiling.source(x[images], rows, columns), *grid[1:])
            gathered = scratch("patches", 6, 6, *grid, x.shape[3])
            np.copyto(gathered, patches.transpose(3, 4, 0, 1, 2, 5))
            spectra = _transform(_INPUT, gathered, "product", "patches").reshape(6, 6, prod(grid), -1)
            products = np.matmul(spectra, weights, out=scratch("product", 6, 6, prod(grid), channels))
            if shift is not None:
                products[1, 1] += shift  # The output transform weighs this one by 1 for every pixel.
            values = _transform(_OUTPUT, products, "patches", "product").reshape(4, 4, *grid, channels)
            if not np.isfinite(np.vdot(values, values)):
                spoiled.append(block)
            finish(values, values)
            out = y[images, 4 * rows.start : 4 * rows.stop, 4 * columns.start : 4 * columns.stop]
            _scatter(values.transpose(2, 3, 0, 4, 1, 5), out)

        for_each(blocks, work)
        if spoiled:
            direct()(inputs, outputs)

    return compute


def _transform(matrix: np.ndarray, tiles: np.ndarray, halfway: str, result: str) -> np.ndarray:
    """matrix @ tile @ matrix.T for each tile, through the two named workspaces."""
    size, length = len(matrix), tiles.size // 36
    rows_done = np.matmul(matrix, tiles.reshape(6, 6, length).swapaxes(0, 1), out=scratch(halfway, 6, size, length))
    return np.matmul(matrix, rows_done.swapaxes(0, 1), out=scratch(result, size, size, length))


def _scatter(tiles: np.ndarray, out: np.ndarray) -> None:
    """`tiles` is [batch, tile row, row, tile column, column, channel]. The last tiles may overhang `out`."""
    batch, down, _, across, _, channels = tiles.shape
    if out.shape[1:3] == (4 * down, 4 * across):
        np.copyto(out.reshape(tiles.shape), tiles)
    else:
        np.copyto(out, tiles.reshape(batch, 4 * down, 4 * across, channels)[:, : out.shape[1], : out.shape[2]])
