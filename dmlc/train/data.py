"""Samples: checked against a model, and cut into batches that depend only on the step."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dmlc.dims import evaluate
from dmlc.errors import Error, did_you_mean
from dmlc.frontend.weights import seeded_uniform
from dmlc.runtime.shapes import solve
from dmlc.runtime.tensors import converted
from dmlc.train.network import Column, Network

Batch = dict[str, np.ndarray]

# A whole data set is checked in pieces of about this many bytes.
_PIECE_BYTES = 2**24


def prepare(columns: Mapping[str, Column], batch: Mapping[str, Any]) -> Batch:
    """The arrays as the graph takes them. Class numbers become rows of probabilities."""
    _expect_all(columns, batch)
    return {name: _prepared(column, np.asarray(batch[name])) for name, column in columns.items()}


def _expect_all(columns: Mapping[str, Column], arrays: Mapping[str, Any]) -> None:
    if not isinstance(arrays, Mapping):
        raise Error(f"arrays are given by name: {', '.join(columns)}")
    for name, column in columns.items():
        if name not in arrays:
            role = "the target of that output" if column.loss else "that input"
            unused = [other for other in arrays if other not in columns]
            raise Error(f"no array is named {name!r}, for {role}", hint=did_you_mean(name, unused))


def _holds_classes(column: Column, array: np.ndarray) -> bool:
    return column.loss == "cross_entropy" and array.ndim == len(column.port.shape) - 1


def _prepared(column: Column, array: np.ndarray) -> np.ndarray:
    port = column.port
    what = f"the array {port.name!r}"
    if array.dtype.kind not in "buif":
        raise Error(f"{what} holds {array.dtype}, not numbers")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise Error(f"{what} holds NaN or infinity")
    if _holds_classes(column, array):
        classes = np.arange(int(port.shape[column.class_axis]))
        before, after = array.shape[: column.class_axis], array.shape[column.class_axis :]
        rows = array.reshape(*before, 1, *after) == classes.reshape(-1, *(1,) * len(after))
        if np.count_nonzero(rows) != array.size:
            raise Error(f"{what} must hold class numbers from 0 to {classes[-1]}")
        return rows.astype(np.float32)
    if port.image and port.dtype.is_float and array.dtype == np.uint8 and port.image.range[1] < 255:
        raise Error(f"{what} holds bytes, and the model's range is {list(port.image.range)}", hint="scale them first")
    if column.loss.endswith("cross_entropy") and not 0 <= array.min(initial=0) <= array.max(initial=0) <= 1:
        raise Error(f"{what} must hold probabilities, from 0 to 1")
    if column.loss == "cross_entropy" and np.abs(array.sum(column.class_axis) - 1).max(initial=0) > 1e-2:
        raise Error(f"{what} must add up to 1 over its classes", hint="class numbers go without that axis")
    if array.ndim == len(port.shape) - 1 and port.shape[-1] == 1:
        array = array[..., None]
    if array.dtype.kind != "f" and (port.dtype.is_float or np.array_equal(array.astype(port.numpy), array)):
        return array.astype(port.numpy)
    return converted(array, port, what)


class Samples:
    """Arrays by name, each with its samples along the batch axis of its input or output."""

    def __init__(self, network: Network, arrays: Mapping[str, Any], rows: np.ndarray | None = None) -> None:
        """`rows` picks some of the samples."""
        self._network, self._columns = network, network.columns
        _expect_all(self._columns, arrays)
        self._arrays = {name: np.asarray(arrays[name]) for name in self._columns}
        self._axes = {name: _sample_axis(self._columns[name], array) for name, array in self._arrays.items()}
        counts = {name: array.shape[self._axes[name]] for name, array in self._arrays.items()}
        if len(set(counts.values())) > 1 or 0 in counts.values():
            found = ", ".join(f"{name} has {count}" for name, count in counts.items())
            raise Error(f"every array needs the same number of samples, at least one: {found}")
        self._rows = np.arange(max(counts.values())) if rows is None else rows
        # With state, each sample continues the one before it.
        self.is_stream = bool(network.model.state)
        self._order: tuple[Any, np.ndarray] = (None, self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, positions: np.ndarray) -> Batch:
        rows = self._rows[positions]
        return {name: array[(slice(None),) * self._axes[name] + (rows,)] for name, array in self._arrays.items()}

    def dims(self) -> dict[str, int]:
        """The free dimensions besides the batch, as the arrays have them."""
        network, first = self._network, prepare(self._columns, self.take(np.arange(1)))
        sizes = {
            name: [pair for axis, pair in enumerate(zip(column.port.shape, first[name].shape)) if axis != column.axis]
            for name, column in self._columns.items()
        }
        of_inputs = [pair for name, pairs in sizes.items() if not self._columns[name].loss for pair in pairs]
        dims = solve(network.model.graph.dims, {}, of_inputs)
        for name, pairs in sizes.items():
            column = self._columns[name]
            if first[name].ndim != len(column.port.shape) or any(evaluate(size, dims) != n for size, n in pairs):
                needed = [str(evaluate(size, dims)) for size in column.port.shape]
                needed[column.axis] = "samples"
                found = list(self._arrays[name].shape)
                raise Error(f"the array {name!r} is {found}, and [{', '.join(needed)}] is needed")
        return {name: size for name, size in dims.items() if name != network.batch}

    def checksum(self) -> int:
        """Reads every sample, so that a bad one is refused before the first step."""
        each = max(sum(array.nbytes for array in self.take(np.arange(1)).values()), 1)
        total = 0
        for piece in np.array_split(np.arange(len(self)), min(len(self), -(-len(self) * each // _PIECE_BYTES))):
            for array in prepare(self._columns, self.take(piece)).values():
                total = zlib.crc32(np.ascontiguousarray(array).data, total)
        return total

    def split(self, share: float, seed: int) -> tuple[Samples, Samples]:
        """The rest, and that share: a stream's end, or else samples at random."""
        count = max(1, round(len(self) * share))
        if count >= len(self):
            raise Error(f"holding out {count} of {len(self)} samples leaves none to train on")
        rows = self._rows if self.is_stream else self._rows[_shuffled(len(self), seed, "validation")]
        return Samples(self._network, self._arrays, rows[:-count]), Samples(self._network, self._arrays, rows[-count:])

    def batch_at(self, step: int, size: int, seed: int) -> tuple[Batch, bool]:
        """A step's batch, and whether it starts a pass over the samples. A pass leaves out what fills no batch.

        A stream is cut into as many lanes as the batch has samples, and each step takes the next of every lane.
        """
        per_pass = len(self) // size
        number, place = divmod(step, per_pass)
        if self.is_stream:
            return self.take(np.arange(size) * per_pass + place), place == 0
        if self._order[0] != (seed, number):
            self._order = (seed, number), _shuffled(len(self), seed, f"pass {number}")
        return self.take(self._order[1][place * size :][:size]), place == 0

    def one_pass(self, size: int) -> Iterator[tuple[Batch, int]]:
        """Batches in order, each with its number of samples."""
        size = min(size, len(self))
        if self.is_stream:
            return ((self.batch_at(step, size, 0)[0], size) for step in range(len(self) // size))
        pieces = np.split(np.arange(len(self)), range(size, len(self), size))
        return ((self.take(piece), len(piece)) for piece in pieces)


def _sample_axis(column: Column, array: np.ndarray) -> int:
    axis = column.axis - (_holds_classes(column, array) and column.class_axis < column.axis)
    if array.ndim <= axis:
        raise Error(f"the array {column.port.name!r} is {list(array.shape)}, with no axis for its samples")
    return axis


def _shuffled(count: int, seed: int, purpose: str) -> np.ndarray:
    return np.argsort(seeded_uniform(seed, purpose, (count,)), kind="stable")
