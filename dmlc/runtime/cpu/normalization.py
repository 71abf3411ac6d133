"""Statistics for each channel, with channels last. NumPy's own sums are slow across a short innermost axis."""

from collections.abc import Callable, Sequence
from math import gcd, prod
from typing import Any

import numpy as np

from dmlc.dims import hints
from dmlc.dml.desc import TensorDesc
from dmlc.runtime.cpu.task import BLOCK_ELEMENTS, Compute, Finish, Task, is_packed_float32, widened
from dmlc.runtime.cpu.workers import for_each, scratch, shared_evenly, summed
from dmlc.tensor import DType, memory_order, packed_strides, same_addresses

_SWITCHES = ("normalize_variance", "use_mean", "use_variance")
# Pixels in a row, at most. Element-wise work wants long rows.
_ROW = 256


class _Table:
    """Packed tensors whose summed axes are outermost in memory, as rows of several pixels, in blocks."""

    def __init__(self, shape: Sequence[int], order: Sequence[int], axes: Sequence[int]) -> None:
        self._order, self.count = order, prod(shape[axis] for axis in axes)
        self.channels = prod(shape) // self.count
        self._width = max(gcd(self.count, _ROW), shape[order[len(axes) - 1]] if len(axes) > 1 else 1)
        self.blocks = shared_evenly(self.count // self._width, BLOCK_ELEMENTS // (4 * self._width * self.channels))
        self._ones = np.ones(self._width * max(rows.stop - rows.start for rows in self.blocks), np.float32)

    @staticmethod
    def of(tensors: Sequence[TensorDesc | None], axes: Sequence[int], first_axis: int = 0) -> _Table | None:
        """For what lies from `first_axis` on."""
        present = [x for x in tensors if x]
        shape, axes = hints(present[0].sizes)[first_axis:], [axis - first_axis for axis in axes]
        order = [axis for axis in memory_order(present[0].strides[first_axis:]) if axis in axes]
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        strides = packed_strides(shape, order + kept)
        fits = all(
            x.dtype in (DType.FLOAT32, DType.FLOAT16) and same_addresses(shape, x.strides[first_axis:], strides)
            for x in present
        )
        return _Table(shape, order + kept, axes) if fits and axes and prod(shape[x] for x in kept) > 1 else None

    def rows(self, array: np.ndarray) -> np.ndarray:
        return array.transpose(self._order).reshape(-1, self._width * self.channels)

    def along_row(self, values: Any) -> np.ndarray:
        row = np.empty((self._width, self.channels), np.float32)
        row[...] = np.ravel(values)
        return row.ravel()

    def sums(self, block: np.ndarray) -> np.ndarray:
        pixels = widened(block).reshape(-1, self.channels)
        return (self._ones[: len(pixels)] @ pixels).astype(np.float64)

    def total(self, terms: Callable[[slice], np.ndarray]) -> np.ndarray:
        return summed(self.blocks, lambda rows: self.sums(terms(rows)))

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance, from one pass over memory: each block is centred on its own mean."""
        means, variances = np.empty((2, len(self.blocks), self.channels))
        shares = np.array([rows.stop - rows.start for rows in self.blocks]) / len(x)

        def measure(index: int) -> None:
            values = widened(x[self.blocks[index]])
            count = len(values) * self._width
            means[index] = self.sums(values) / count
            centred = _centred(values, self.along_row(means[index]))
            variances[index] = self.sums(np.square(centred, out=centred)) / count

        for_each(range(len(self.blocks)), measure)
        mean = shares @ means
        return mean, shares @ (variances + (means - mean) ** 2)

    def affine(self, x: np.ndarray, y: np.ndarray, steps: Sequence[Any], finish: Finish, addend: Any = None) -> None:
        """y = (x - centre) * gain + offset + addend, where `steps` has the three for each channel."""
        centre, gain, offset = map(self.along_row, steps)

        def apply(rows: slice) -> None:
            out = y[rows]
            values = np.subtract(x[rows], centre, out=out) if is_packed_float32(out) else _centred(x[rows], centre)
            values *= gain
            values += offset
            if addend is not None:
                values += addend[rows]
            finish(values, out)

        for_each(self.blocks, apply)


def _centred(values: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.subtract(values, centre, out=scratch("product", *values.shape))


def reduce(task: Task) -> Compute | None:
    fields = vars(task.op)
    table = _Table.of(task.desc.inputs, fields["axes"]) if fields["function"] in ("sum", "average") else None
    if not table:
        return None
    divisor = table.count if fields["function"] == "average" else 1

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        outputs[0][...] = (table.total(table.rows(inputs[0]).__getitem__) / divisor).reshape(outputs[0].shape)

    return compute


def instance_normalization(task: Task) -> Compute | None:
    fields, finish = vars(task.op), task.finisher()
    per_channel = all(task.input_shape(slot)[2:] in ((), (1, 1)) for slot in (1, 2))
    if (
        len(task.output_shape) != 4
        or fields["axes"] != (2, 3)
        or not per_channel
        or False in map(fields.get, _SWITCHES)
    ):
        return None
    if not (table := _Table.of([task.desc.inputs[0], task.desc.outputs[0]], (2, 3), first_axis=1)):
        return None

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        for n, (x, y) in enumerate(zip(map(table.rows, inputs[0]), map(table.rows, outputs[0]))):
            scale, bias = (absent if v is None else v[n % len(v)].ravel() for v, absent in zip(inputs[1:], (1, 0)))
            mean, variance = table.moments(x)
            table.affine(x, y, (mean, scale / np.sqrt(variance + fields["epsilon"]), bias), finish)

    return compute


def batch_normalization_training(task: Task) -> Compute | None:
    tensors, finish = (task.desc.inputs[0], task.desc.inputs[3], task.desc.outputs[0]), task.finisher()
    if not (table := _Table.of(tensors, _shared_axes(task, 1))):
        return None

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        x, (scale, bias, addend) = table.rows(inputs[0]), inputs[1:]
        mean, variance = table.moments(x)
        steps = mean, scale.ravel() / np.sqrt(variance + vars(task.op)["epsilon"]), bias
        table.affine(x, table.rows(outputs[0]), steps, finish, None if addend is None else table.rows(addend))
        outputs[1][...], outputs[2][...] = mean.reshape(scale.shape), variance.reshape(scale.shape)

    return compute


def batch_normalization_training_grad(task: Task) -> Compute | None:
    if not (table := _Table.of((*task.desc.inputs[:2], task.desc.outputs[0]), _shared_axes(task, 4))):
        return None

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        x, grad = map(table.rows, inputs[:2])
        mean, variance, scale = (widened(values).ravel() for values in inputs[2:])
        centre, inverse = table.along_row(mean), 1 / np.sqrt(variance + vars(task.op)["epsilon"])

        def weighted(rows: slice) -> np.ndarray:
            centred = _centred(x[rows], centre)
            return np.multiply(centred, grad[rows], out=centred)

        of_scale, of_bias = table.total(weighted) * inverse, table.total(grad.__getitem__)
        steps, gain = (
            (mean, of_scale * inverse / -table.count, of_bias / -table.count),
            table.along_row(scale * inverse),
        )
        table.affine(x, table.rows(outputs[0]), steps, lambda values, out: np.multiply(values, gain, out=out), grad)
        outputs[1][...], outputs[2][...] = of_scale.reshape(inputs[4].shape), of_bias.reshape(inputs[4].shape)

    return compute


def _shared_axes(task: Task, slot: int) -> list[int]:
    return [axis for axis, size in enumerate(task.input_shape(slot)) if size == 1]
