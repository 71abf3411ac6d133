"""Hands out a model's weights by name, checked against the shapes that the graph infers."""

import zlib
from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np

from dmlc.builder import Initial
from dmlc.errors import Error, did_you_mean, warn
from dmlc.host import expect_memory

MAX_SEEDED_VALUES = 2**29

# Seeding this many values at a time keeps the temporaries in cache.
_BLOCK = 2**13
# PyTorch counts batches in its state dicts, and nothing reads the count.
_BOOKKEEPING = ".num_batches_tracked"


class StoredWeights:
    def __init__(self, arrays: Mapping[str, np.ndarray], source: str, shapeless: bool = False) -> None:
        self.arrays, self.source, self.shapeless = arrays, source, shapeless
        self._taken: set[str] = set()

    def take(self, name: str, shape: tuple[int, ...], initial: Initial) -> np.ndarray:
        if name not in self.arrays:
            raise Error(f"{self.source} has no weight {name!r}", hint=did_you_mean(name, self.arrays))
        try:
            array = np.asarray(self.arrays[name])
        except (TypeError, ValueError, RuntimeError) as refusal:  # A PyTorch tensor: in bfloat16, on a GPU, and so on.
            raise Error(f"the weight {name!r} in {self.source} is no NumPy array: {refusal}") from None
        if self.shapeless and array.size == prod(shape):
            array = array.reshape(shape)
        if array.shape != shape:
            found = f"{array.size} values" if self.shapeless else f"shape {list(array.shape)}"
            raise Error(f"the weight {name!r} in {self.source} has {found}, and shape {list(shape)} is needed")
        if array.dtype.kind not in "fiub":
            raise Error(f"the weight {name!r} in {self.source} holds {array.dtype}, not numbers")
        if not np.isfinite(array).all():
            raise Error(f"the weight {name!r} in {self.source} holds NaN or infinity")
        self._taken.add(name)
        return array

    def warn_of_unused(self) -> None:
        unused = [name for name in self.arrays if name not in self._taken and not name.endswith(_BOOKKEEPING)]
        if unused:
            more = f" and {len(unused) - 5} more" if len(unused) > 5 else ""
            warn(f"nothing uses these tensors of {self.source}: {', '.join(unused[:5])}{more}")


class SeededWeights:
    """Weights as PyTorch's layers would start them. Each depends only on the seed and its name."""

    def __init__(self, seed: int) -> None:
        self.seed, self._values = abs(seed), 0

    def take(self, name: str, shape: tuple[int, ...], initial: Initial) -> np.ndarray:
        self._values += prod(shape)
        if self._values > MAX_SEEDED_VALUES:
            raise Error(f"a model may have at most {MAX_SEEDED_VALUES:,} seeded values", hint="give a weights file")
        return seeded_uniform(
            self.seed, name, shape, np.float32, lambda u: initial.centre + initial.spread * (2 * u - 1)
        )

    def warn_of_unused(self) -> None:
        """Nothing is stored, so nothing is left over."""


def seeded_uniform(
    seed: int, name: str, shape: tuple[int, ...], dtype: type = np.float64, mapped: Callable[..., Any] = np.asarray
) -> np.ndarray:
    """Numbers in [0, 1) from PCG64's raw bits, which NumPy keeps stable across versions, unlike Generator's."""
    expect_memory(np.dtype(dtype).itemsize * prod(shape), f"seeding {name}{list(shape)}")
    bits = np.random.PCG64([seed, zlib.crc32(name.encode())])
    numbers: np.ndarray = np.empty(prod(shape), dtype)
    for start in range(0, numbers.size, _BLOCK):
        block = numbers[start : start + _BLOCK]
        block[:] = mapped((bits.random_raw(block.size) >> np.uint64(11)) * 2.0**-53)
    return numbers.reshape(shape)
