"""A transposed convolution as forward ones: outputs that lie a stride apart use the same taps of the filter."""

from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import partial
from itertools import product
from math import gcd
from typing import Any, NamedTuple

from dmlc.runtime.cpu.strips import Window, as_picture
from dmlc.runtime.cpu.task import Compute, Task


class _Phase(NamedTuple):
    """Along one axis: those outputs, their taps from last to first, and the forward convolution's window."""

    outputs: slice
    taps: slice
    size: int
    dilation: int
    start: int


def convolution(task: Task, window: Window, forward: Callable[[Task, Window], Compute]) -> Compute | None:
    rows, columns = map(_phases, (1, *task.output_shape[2:])[-2:], *astuple(window))
    if not all(phase.size for phase in rows + columns):
        return None
    parts = [_one_phase(task, *pair, forward) for pair in product(rows, columns)]

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        for part in parts:
            part(inputs, outputs)

    return compute


def _phases(outputs: int, size: int, stride: int, dilation: int, start: int) -> list[_Phase]:
    phases, common = [], gcd(stride, dilation)
    for first in range(min(stride, outputs)):
        taps = [tap for tap in range(size) if (first + start - tap * dilation) % stride == 0]
        last = max(taps, default=0)
        backwards, padding = slice(last, None, -stride // common), (last * dilation - first - start) // stride
        phases.append(_Phase(slice(first, None, stride), backwards, len(taps), dilation // common, padding))
    return phases


def _one_phase(task: Task, rows: _Phase, columns: _Phase, forward: Callable[..., Compute]) -> Compute:
    def operands(arrays: Sequence[Any]) -> list[Any]:
        x, weights, bias = (None if x is None else as_picture(x) for x in arrays)
        if weights is not None:
            taken = weights[..., rows.taps, columns.taps]
            swapped = taken.reshape(vars(task.op)["group_count"], -1, *taken.shape[1:]).swapaxes(1, 2)
            weights = swapped.reshape(-1, *swapped.shape[2:])
        return [x, weights, bias]

    def results(arrays: Sequence[Any]) -> list[Any]:
        return [as_picture(arrays[0])[..., rows.outputs, columns.outputs]]

    window = Window((rows.size, columns.size), (1, 1), (rows.dilation, columns.dilation), (rows.start, columns.start))
    return task.through(operands, results, partial(forward, window=window))
