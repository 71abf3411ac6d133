"""GEMM straight into its output, a part for each thread."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dmlc.ops.matrix import Gemm
from dmlc.runtime.cpu.task import Compute, Task, widened
from dmlc.runtime.cpu.workers import for_each, shared_evenly, thread_count

_WHOLE = slice(None)


def gemm(task: Task) -> Compute:
    op, shape = task.op, task.output_shape
    assert isinstance(op, Gemm)
    left = task.prepared(0, lambda a: widened(a if op.trans_a == "none" else a.mT))
    right = task.prepared(1, lambda b: widened(b if op.trans_b == "none" else b.mT))
    finish = task.finisher()
    batch_axes = [axis for axis, size in enumerate(shape[:-2]) if size >= thread_count()]
    axis = batch_axes[0] if batch_axes else len(shape) - (1 if shape[-1] >= shape[-2] else 2)
    parts = shared_evenly(shape[axis], shape[axis])
    blocks = [tuple(part if i == axis else _WHOLE for i in range(len(shape))) for part in parts]

    def multiply(a: np.ndarray, b: np.ndarray, c: np.ndarray | None, out: np.ndarray) -> None:
        direct = out.dtype == np.float32 and out.itemsize in out.strides[-2:]
        values = np.matmul(a, b, out) if direct else a @ b
        if op.alpha != 1:
            values *= op.alpha
        if c is not None:
            values += c if op.beta == 1 else op.beta * widened(c)
        finish(values, out)

    def whole(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        multiply(left(inputs), right(inputs), inputs[2], outputs[0])

    def in_blocks(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        a, b, c = left(inputs), right(inputs), inputs[2]

        def work(block: tuple[slice, ...]) -> None:
            multiply(a[block[:-1]], b[*block[:-2], :, block[-1]], c if c is None else c[block], outputs[0][block])

        for_each(blocks, work)

    return whole if len(blocks) == 1 else in_blocks
