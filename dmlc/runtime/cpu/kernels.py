"""Turns a desc into a function on bytes: a fast kernel where one fits, or else the operator's definition."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import dmlc.ops  # noqa: F401
from dmlc.dml import memory, schema
from dmlc.dml.desc import OperatorDesc
from dmlc.op import op_from_desc
from dmlc.runtime.cpu import movement, normalization, pooling
from dmlc.runtime.cpu.blockwise import blockwise
from dmlc.runtime.cpu.convolution import convolution
from dmlc.runtime.cpu.matrix import gemm
from dmlc.runtime.cpu.task import Compute, Task, widened

# Takes the bytes behind each input slot and each output slot, None where the tensor is absent.
Kernel = Callable[[Sequence[np.ndarray | None], Sequence[np.ndarray | None]], None]

_FAST_KERNELS: dict[str, Callable[[Task], Compute | None]] = {
    "convolution": convolution,
    "gemm": gemm,
    "max_pooling": pooling.max_pooling,
    "max_pooling_grad": pooling.max_pooling_gradient,
    "mean_variance_normalization": normalization.instance_normalization,
    "batch_normalization_training": normalization.batch_normalization_training,
    "batch_normalization_training_grad": normalization.batch_normalization_training_grad,
    "reduce": normalization.reduce,
    "depth_to_space": movement.between_depth_and_space,
    "space_to_depth": movement.between_depth_and_space,
    "split": movement.split,
    "join": movement.join,
    "padding": movement.padding,
}


def compute_for(desc: OperatorDesc, constants: Sequence[np.ndarray | None] = ()) -> Compute:
    """`constants` has the values of the inputs that never change, so that they are prepared only once."""
    task = Task(desc, op_from_desc(desc), constants or [None] * len(desc.inputs))
    fast = _FAST_KERNELS.get(task.op.name)
    return (fast and fast(task)) or blockwise(task) or _by_definition(task)


def kernel_for(desc: OperatorDesc, constants: Sequence[np.ndarray | None] = ()) -> Kernel:
    compute = compute_for(desc, constants)

    def kernel(inputs: Sequence[np.ndarray | None], outputs: Sequence[np.ndarray | None]) -> None:
        sources, targets = (
            [memory.load(data, tensor) if tensor and data is not None else None for data, tensor in slots]
            for slots in (zip(inputs, desc.inputs), zip(outputs, desc.outputs))
        )
        with np.errstate(all="ignore"):
            compute(sources, targets)
        for data, tensor, target in zip(outputs, desc.outputs, targets):
            if tensor and tensor.dtype.bits == 4 and data is not None and target is not None:
                memory.store(data, tensor, target)  # It was loaded as a copy.

    return kernel


def _by_definition(task: Task) -> Compute:
    # An old version may lack the newest one's last inputs.
    absent = [None] * (len(schema.struct(task.op.dml[-1]).inputs) - len(task.desc.inputs))

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        results = task.op.run(np, [None if x is None else widened(x) for x in inputs] + absent)
        for out, result in zip(outputs, results):
            if out is not None:
                out[...] = np.reshape(result, out.shape)

    return compute
