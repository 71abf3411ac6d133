"""Winograd's F(4x4, 3x3): a 4x4 tile of outputs from 36 products for each pair of channels, not 144.

The matrices evaluate polynomials at 0, 1, -1, 2, -2 and infinity (Lavin and Gray, 2015). Tiles and channels
lie along the last axis throughout, so that each transform is a matrix product too.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from dmlc.runtime.cpu.strips import Window, as_pixels
from dmlc.runtime.cpu.task import Compute, Task, copy_runs, floats
from dmlc.runtime.cpu.workers import for_each, scratch, shared_evenly, split, summed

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
_TAPS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_FILTER = np.kron(_TAPS, _TAPS)
_OUTPUT = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]], np.float32)

_LEAST_CHANNELS = 16
_LEAST_TILES = 48
# Tiles times channels in one block. It outgrows the second-level cache, but threads wait less for the GIL.
_BLOCK = 16384

# Some images, and rows and columns of their tiles.
type _Block = tuple[slice, slice, slice]


def suits(window: Window, channels: Sequence[int], batch: int, sizes: Sequence[int], is_constant: bool = False) -> bool:
    """Its filter is four times the size, which takes enough tiles to repay, and more if each run transforms it."""
    return (
        window.size == (3, 3)
        and window.strides == window.dilations == (1, 1)
        and min(channels) >= _LEAST_CHANNELS
        and min(sizes) >= 7
        and batch * prod(-(-size // 4) for size in sizes) >= _LEAST_TILES * (1 if is_constant else 4)
    )


def convolution(task: Task, window: Window, direct: Callable[[], Compute]) -> Compute:
    """An infinity or a NaN would spoil whole tiles, so a run that meets one is done again by `direct()`."""
    (batch, channels, *sizes), depth = task.output_shape, task.input_shape()[1]
    filters = task.prepared(1, lambda w: floats(_FILTER @ w.transpose(2, 3, 1, 0).reshape(9, -1)))
    bias, finish = task.prepared(2, lambda b: floats(b).ravel()), task.finisher()
    blocks = _blocks(batch, sizes, max(depth, channels))

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        x, y, shift = as_pixels(inputs[0]), as_pixels(outputs[0]), bias(inputs)
        weights, spoiled = filters(inputs).reshape(6, 6, depth, channels), []

        def work(block: _Block) -> None:
            images, rows, columns = block
            spectra = _spectra(_INPUT, x, window.start, block, "patches")
            products = np.matmul(spectra, weights, out=scratch("product", *spectra.shape[:3], channels))
            if shift is not None:
                products[1, 1] += shift  # The output transform weighs this one by 1 for every pixel.
            values = _transform(_OUTPUT, products, "patches", "product").reshape(4, 4, *_counts(block), channels)
            if not np.isfinite(np.vdot(values, values)):
                spoiled.append(block)
            finish(values, values)
            out = y[images, 4 * rows.start : 4 * rows.stop, 4 * columns.start : 4 * columns.stop]
            _scatter(values.transpose(2, 3, 0, 4, 1, 5), out)

        for_each(blocks, work)
        if spoiled:
            direct()(inputs, outputs)

    return compute


def filter_gradient(window: Window, direct: Callable[..., np.ndarray], x: np.ndarray, grad: np.ndarray) -> np.ndarray:
    """The same algorithm transposed. It gives [row, column, channel of x, channel of the gradient]."""

    def products(block: _Block) -> np.ndarray:
        of_x = _spectra(_INPUT, x, window.start, block, "patches")
        return of_x.mT @ _spectra(_OUTPUT.T, grad, (0, 0), block, "gradient")

    total = summed(_blocks(len(grad), grad.shape[1:3], max(x.shape[3], grad.shape[3])), products)
    found = floats(_FILTER.T @ total.reshape(36, -1)).reshape(3, 3, *total.shape[2:])
    return found if np.isfinite(found).all() else direct(x, grad)


def _blocks(batch: int, sizes: Sequence[int], channels: int) -> list[_Block]:
    down, across = (-(-size // 4) for size in sizes)
    tiles = max(_LEAST_TILES, _BLOCK // channels)
    if tiles >= down * across and batch > 1:
        return [(n, slice(0, down), slice(0, across)) for n in shared_evenly(batch, tiles // (down * across))]
    parts = [(rows, columns) for rows in shared_evenly(down, tiles // across) for columns in split(across, tiles)]
    return [(slice(n, n + 1), *part) for n in range(batch) for part in parts]


def _counts(block: _Block) -> list[int]:
    return [part.stop - part.start for part in block]


def _spectra(matrix: np.ndarray, x: np.ndarray, start: tuple[int, ...], block: _Block, result: str) -> np.ndarray:
    """The block's tiles of x, transformed: [6, 6, tile, channel], in the workspace `result`."""
    (images, rows, columns), counts, side = block, _counts(block), matrix.shape[1]
    tiling = Window((side, side), (4, 4), (1, 1), start)
    patches = tiling.patches(tiling.source(x[images], rows, columns), *counts[1:])
    gathered = scratch(result, side, side, *counts, x.shape[3])
    copy_runs(gathered, patches.transpose(3, 4, 0, 1, 2, 5))
    return _transform(matrix, gathered, "product", result).reshape(6, 6, prod(counts), -1)


def _transform(matrix: np.ndarray, tiles: np.ndarray, halfway: str, result: str) -> np.ndarray:
    """matrix @ tile @ matrix.T for each tile, through the two named workspaces."""
    size, side = matrix.shape
    columns = tiles.reshape(side, side, -1).swapaxes(0, 1)
    rows_done = np.matmul(matrix, columns, out=scratch(halfway, side, size, columns.shape[2]))
    return np.matmul(matrix, rows_done.swapaxes(0, 1), out=scratch(result, size, size, columns.shape[2]))


def _scatter(tiles: np.ndarray, out: np.ndarray) -> None:
    """`tiles` is [batch, tile row, row, tile column, column, channel]. The last tiles may overhang `out`."""
    batch, down, _, across, _, channels = tiles.shape
    if out.shape[1:3] == (4 * down, 4 * across):
        copy_runs(out.reshape(tiles.shape), tiles)
    else:
        np.copyto(out, tiles.reshape(batch, 4 * down, 4 * across, channels)[:, : out.shape[1], : out.shape[2]])
