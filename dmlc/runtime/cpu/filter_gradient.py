"""A convolution whose window is larger than its output, as the gradient of a filter is.

With the batch and the channels changed back, it is a sum over pixels of one product for each strip.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from dmlc.runtime.cpu import winograd
from dmlc.runtime.cpu.strips import LEAST_PIXELS, Strip, Window, as_pixels, gathered, is_channels_last, strips
from dmlc.runtime.cpu.task import BLOCK_ELEMENTS, Compute, Task, is_packed_float32
from dmlc.runtime.cpu.workers import summed


def suits(task: Task) -> bool:
    return task.constants[1] is None and prod(task.input_shape(1)[2:]) > prod(task.output_shape[2:])


def convolution(task: Task) -> Compute:
    groups, (given, made, *size) = vars(task.op)["group_count"], task.output_shape
    window, finish = Window.of(task, size), task.finisher()
    window = replace(window, strides=window.dilations, dilations=window.strides)
    form: Callable[[np.ndarray, np.ndarray], np.ndarray] = partial(_by_patches, window, groups)
    batch, *sizes = task.input_shape(1)[1:]
    if groups == 1 and winograd.suits(window, (given, made), batch, sizes):
        form = partial(winograd.filter_gradient, window, form)

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        x, grad, bias = inputs
        by_group = np.moveaxis(x.reshape(given, groups, -1, *x.shape[2:]), (2, 1), (0, 1))
        found = form(as_pixels(by_group.reshape(-1, groups * given, *x.shape[2:])), as_pixels(grad.swapaxes(0, 1)))
        values = found.transpose(2, 3, 0, 1).reshape(outputs[0].shape)
        finish(values if bias is None else values + bias, outputs[0])

    return compute


def _by_patches(window: Window, groups: int, x: np.ndarray, grad: np.ndarray) -> np.ndarray:
    """[window row, window column, channel of a group of x, channel of the gradient]"""
    batch, height, width, made = grad.shape
    depth = prod(window.size) * x.shape[3]

    def product(strip: Strip) -> np.ndarray:
        rows = window.patch_rows(x[strip.images], strip.rows, width, groups)
        part = grad[strip]
        part = part if is_packed_float32(part) else gathered("gradient", part, is_channels_last(part))
        return rows.mT @ part.reshape(-1, groups, made // groups).swapaxes(0, 1)

    blocks = strips((batch, made, height, width), max(LEAST_PIXELS, BLOCK_ELEMENTS // (depth + made)))
    return summed(blocks, product).swapaxes(0, 1).reshape(*window.size, -1, made)
