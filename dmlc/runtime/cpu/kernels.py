"""Turns a desc into a function on arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

import dmlc.ops  # noqa: F401
from dmlc.dml import memory, schema
from dmlc.dml.desc import OperatorDesc
from dmlc.op import op_from_desc

# Takes the bytes behind each input slot and each output slot, None where the tensor is absent.
Kernel = Callable[[Sequence[np.ndarray | None], Sequence[np.ndarray | None]], None]


def kernel_for(desc: OperatorDesc) -> Kernel:
    op = op_from_desc(desc)
    absent = [None] * (len(schema.struct(op.dml[-1]).inputs) - len(desc.inputs))

    def kernel(inputs: Sequence[np.ndarray | None], outputs: Sequence[np.ndarray | None]) -> None:
        arrays = [
            _widened(memory.load(data, t)) if t and data is not None else None for data, t in zip(inputs, desc.inputs)
        ]
        with np.errstate(all="ignore"):
            for data, tensor, result in zip(outputs, desc.outputs, op.run(np, arrays + absent)):
                if tensor and data is not None:
                    memory.store(data, tensor, np.asarray(result))

    return kernel


def _widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype == np.float16 else array
