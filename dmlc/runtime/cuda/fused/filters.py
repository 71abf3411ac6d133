"""A 2-D convolution in forms that suit tensor cores, all with the same results."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

Pair = tuple[int, int]


@dataclass(frozen=True)
class Filter:
    """Each place of the window gives a block of output pixels.

    `weights` is [block rows, block columns, out channels, window rows, window columns, in channels].
    """

    weights: np.ndarray
    strides: Pair
    dilations: Pair
    padding: Pair

    @staticmethod
    def forward(weights: np.ndarray, strides: Pair, dilations: Pair, padding: Pair) -> Filter:
        """From [out, in, rows, columns]."""
        return Filter(weights.transpose(0, 2, 3, 1)[None, None], strides, dilations, padding)

    @staticmethod
    def transposed(weights: np.ndarray, strides: Pair, dilations: Pair, padding: Pair) -> Filter:
        """From [in, out, rows, columns]: each pixel of a block takes the taps that land on it."""
        # For each axis and tap: how far back the input pixel lies, and the place in the block.
        taps = [
            [divmod(tap * dilation - before, stride) for tap in range(size)]
            for size, stride, dilation, before in zip(weights.shape[2:], strides, dilations, padding)
        ]
        top, left = (axis[-1][0] for axis in taps)
        window = [axis[-1][0] - axis[0][0] + 1 for axis in taps]
        spread = np.zeros((*strides, weights.shape[1], *window, weights.shape[0]), weights.dtype)
        for (i, (up, row)), (j, (back, column)) in product(*map(enumerate, taps)):
            spread[row, column, :, top - up, left - back] = weights[:, :, i, j].T
        return Filter(spread, (1, 1), (1, 1), (top, left))

    @property
    def block(self) -> Pair:
        return self.weights.shape[0], self.weights.shape[1]

    @property
    def window(self) -> Pair:
        return self.weights.shape[3], self.weights.shape[4]

    def widened(self, rows: int, columns: int) -> Filter:
        """Do that many places at once. It multiplies by zeros, but fills the tensor cores and loads less."""
        (tall, wide), (down, across), (high, broad) = self.block, self.strides, self.window
        outputs, inputs = self.weights.shape[2], self.weights.shape[5]
        window = high + (rows - 1) * down, broad + (columns - 1) * across
        spread = np.zeros((rows, tall, columns, wide, outputs, *window, inputs), self.weights.dtype)
        for i, j in product(range(rows), range(columns)):
            spread[i, :, j, :, :, i * down : i * down + high, j * across : j * across + broad] = self.weights
        weights = spread.reshape(rows * tall, columns * wide, outputs, *window, inputs)
        return replace(self, weights=weights, strides=(down * rows, across * columns))

    def with_channels(self, outputs: int, inputs: int) -> Filter:
        """Padded with zeros."""
        extra = [0, 0, outputs - self.weights.shape[2], 0, 0, inputs - self.weights.shape[5]]
        return replace(self, weights=np.pad(self.weights, [(0, amount) for amount in extra]))
