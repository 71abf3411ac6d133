"""Data movement, written so that any layout is read in its own order."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from dmlc.runtime.cpu.task import BLOCK_ELEMENTS, Compute, Task
from dmlc.runtime.cpu.workers import for_each, shared_evenly


def between_depth_and_space(task: Task) -> Compute:
    k, to_space = vars(task.op)["block_size"], task.op.name == "depth_to_space"
    _, channels, height, width = task.output_shape if to_space else task.input_shape()
    depth_first = vars(task.op)["order"] == "depth_column_row"
    blocks = shared_evenly(height // k, 4 * BLOCK_ELEMENTS // (k * width * channels))

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        deep, wide = (inputs[0], outputs[0]) if to_space else (outputs[0], inputs[0])
        deep = deep.reshape(-1, *((k, k, channels) if depth_first else (channels, k, k)), height // k, width // k)
        deep = deep.transpose((0, 3, 4, 1, 5, 2) if depth_first else (0, 1, 4, 2, 5, 3))
        source, target = (deep, wide.reshape(deep.shape)) if to_space else (wide.reshape(deep.shape), deep)
        for_each(blocks, lambda rows: np.copyto(target[:, :, rows], source[:, :, rows]))

    return compute


def split(task: Task) -> Compute:
    axis, sizes = vars(task.op)["axis"], vars(task.op)["sizes"]
    parts = [(*[slice(None)] * axis, slice(end - size, end)) for size, end in zip(sizes, accumulate(sizes))]

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        for out, part in zip(outputs, parts):
            out[...] = inputs[0][part]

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
