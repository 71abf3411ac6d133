"""What a fast kernel is made from, and what it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dmlc.dims import hints
from dmlc.dml.desc import OperatorDesc, TensorDesc
from dmlc.op import Op
from dmlc.tensor import TensorType

# Fills the output arrays from the input arrays, one for each slot. Either may have any strides.
type Compute = Callable[[Sequence[Any], Sequence[Any]], None]
# `finish(values, out)` applies a fused activation on the way into the output. It may change `values`.
type Finish = Callable[[np.ndarray, np.ndarray], Any]
type Views = Callable[[Sequence[Any]], Sequence[Any]]

# Float32 elements that a block may keep in play: small enough for the caches, large enough to repay Python.
BLOCK_ELEMENTS = 384 * 1024
_SHORT_RUN = 256


@dataclass(frozen=True)
class Task:
    desc: OperatorDesc
    op: Op
    # For each input slot, its values if they never change.
    constants: Sequence[np.ndarray | None]

    def input_shape(self, slot: int = 0) -> tuple[int, ...]:
        tensor = self.desc.inputs[slot]
        return hints(tensor.sizes) if tensor else ()

    @property
    def output_shape(self) -> tuple[int, ...]:
        tensor = self.desc.outputs[0]
        return hints(tensor.sizes) if tensor else ()

    def prepared(self, slot: int, prepare: Callable[[np.ndarray], Any]) -> Callable[[Sequence[Any]], Any]:
        """Gives `prepare` of that input, computed only once if it is constant, or None if it is absent."""
        if (constant := self.constants[slot]) is None and self.desc.inputs[slot]:
            return lambda inputs: prepare(inputs[slot])
        ready = None if constant is None else prepare(constant)
        return lambda inputs: ready

    def through(self, operands: Views, results: Views, kernel: Callable[[Task], Compute]) -> Compute:
        """Runs the kernel that `kernel` makes for other views of the inputs and outputs."""

        def described(views: Views, tensors: Sequence[TensorDesc | None]) -> tuple[TensorDesc | None, ...]:
            arrays = views([x and np.broadcast_to(np.float32(0), hints(x.sizes)) for x in tensors])
            return tuple(x and TensorDesc.packed(TensorType(x.dtype, new.shape)) for x, new in zip(tensors, arrays))

        inputs, outputs = described(operands, self.desc.inputs), described(results, self.desc.outputs)
        compute = kernel(Task(replace(self.desc, inputs=inputs, outputs=outputs), self.op, operands(self.constants)))
        return lambda inputs, outputs: compute(operands(inputs), results(outputs))

    def finisher(self) -> Finish:
        activation = vars(self.op).get("fused_activation")
        if activation is None:
            return lambda values, out: None if values is out else np.copyto(out, values)
        if clamp := as_clamp(activation):
            return clamp
        return lambda values, out: np.copyto(out, activation.compute(np, values))


def as_clamp(op: Op) -> Finish | None:
    """ReLU or clip on floats. NumPy vectorises `clip` against scalars, and not `maximum`."""
    if op.name not in ("relu", "clip"):
        return None
    least, most = np.array([vars(op).get("min", 0), vars(op).get("max", np.inf)], np.float32)
    return lambda values, out: values.clip(least, max(least, most), out)


def copy_runs(target: np.ndarray, source: np.ndarray) -> None:
    """`copyto` for equal shapes. NumPy is slow to start each contiguous run, so short ones go as single elements."""
    run, outer = source.itemsize, source.ndim
    while outer and (source.shape[outer - 1] == 1 or source.strides[outer - 1] == target.strides[outer - 1] == run):
        outer -= 1
        run *= source.shape[outer]
    if source.itemsize < run <= _SHORT_RUN and source.dtype == target.dtype:
        target, source = (x.reshape(*x.shape[:outer], -1).view(f"V{run}") for x in (target, source))
    np.copyto(target, source)


def select(condition: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """float32 `values` where the condition holds, and else 0. `where` would branch, and a product make NaN."""
    np.multiply(values.view(np.int32), condition, out=out.view(np.int32))


def widened(array: np.ndarray) -> np.ndarray:
    """fp16 is stored as such, and computed in fp32."""
    return array.astype(np.float32) if array.dtype == np.float16 else array


def floats(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32)


def is_packed_float32(array: np.ndarray) -> bool:
    return array.flags.c_contiguous and array.dtype == np.float32
