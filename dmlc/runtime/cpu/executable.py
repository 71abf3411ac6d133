"""A variant's operators in order, over one planned arena."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from dmlc.dims import hint
from dmlc.dml import memory
from dmlc.dml.desc import TensorDesc
from dmlc.dml.program import Buffer, Operator, Variant
from dmlc.errors import Error
from dmlc.host import expect_memory
from dmlc.plan.arena import plan_arena
from dmlc.runtime.cpu.kernels import compute_for, kernel_for
from dmlc.runtime.cpu.workers import WORKERS, aligned_bytes
from dmlc.runtime.device import Executable, Memory

# The size of an operator's output, on average, from which a pool of threads pays.
POOLED_BYTES = 4 * 2**20


class CpuExecutable(Executable):
    def __init__(self, variant: Variant, compute_for: Callable[..., Any] = compute_for) -> None:
        self._compute_for = compute_for
        plan = plan_arena(variant)
        # The outputs have their addresses by now, but take up no memory until they are written.
        needed = plan.size + sum(hint(buffer.tensor.total_bytes) for buffer in variant.with_role("output"))
        expect_memory(needed, "this run", "give smaller inputs, or tile the graph with a memory budget")
        arena = aligned_bytes(plan.size)
        self._stored = {i: arena[at:][: hint(variant.buffers[i].tensor.total_bytes)] for i, at in plan.offsets.items()}
        self._stored |= {i: _weight_bytes(x) for i, x in enumerate(variant.buffers) if x.role == "weight"}
        self._buffers = variant.buffers
        # The slots that read or write the caller's memory, which are filled in for each run.
        self._ports: list[tuple[list[Any], int, bool, str, Callable[[Memory], np.ndarray]]] = []
        written = sum(hint(x.tensor.total_bytes) for x in variant.buffers if x.role not in ("input", "weight"))
        self._threads = WORKERS.pooled if written >= POOLED_BYTES * len(variant.operators) else nullcontext
        with self._threads():
            self._steps = [self._step(operator) for operator in variant.operators]

    @np.errstate(all="ignore")
    def dispatch(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> None:
        for slots, slot, is_input, name, view in self._ports:
            slots[slot] = view((inputs if is_input else outputs)[name])
        try:
            with self._threads():
                for compute, sources, targets, operator in self._steps:  # noqa: B007
                    compute(sources, targets)
        except Error as error:
            error.origin = error.origin or operator.origin
            raise
        finally:
            for slots, slot, *_ in self._ports:
                slots[slot] = None

    def _step(self, operator: Operator) -> tuple[Callable[..., None], list[Any], list[Any], Operator]:
        desc = operator.desc
        # NumPy cannot view 4-bit values, so such an operator gets its bytes.
        as_bytes = any(tensor and tensor.dtype.bits == 4 for _, tensor in desc.tensors())
        sources = self._slots(operator.inputs, desc.inputs, as_bytes)
        targets = self._slots(operator.outputs, desc.outputs, as_bytes)
        if as_bytes:
            return kernel_for(desc), sources, targets, operator
        is_weight = [index is not None and self._buffers[index].role == "weight" for index in operator.inputs]
        return (
            self._compute_for(desc, [x if fixed else None for x, fixed in zip(sources, is_weight)]),
            sources,
            targets,
            operator,
        )

    def _slots(
        self, indices: tuple[int | None, ...], tensors: tuple[TensorDesc | None, ...], as_bytes: bool
    ) -> list[Any]:
        slots: list[Any] = [None] * len(indices)
        for slot, (index, tensor) in enumerate(zip(indices, tensors)):
            if index is None or tensor is None:
                continue
            view = np.asarray if as_bytes else memory.viewer(tensor)
            if index in self._stored:
                slots[slot] = view(self._stored[index])
            else:
                self._ports.append((slots, slot, self._buffers[index].role == "input", self._buffers[index].name, view))
        return slots


def _weight_bytes(weight: Buffer) -> np.ndarray:
    """The Program's own array where that already lies as the desc says, or else a copy that does."""
    data, tensor = weight.data, weight.tensor
    assert data is not None
    is_packed = tensor.dtype.bits != 4 and tensor.strides == TensorDesc.packed(tensor.type).strides
    if is_packed and data.dtype == tensor.dtype.numpy and data.flags.c_contiguous and data.flags.aligned:
        return data.reshape(-1).view(np.uint8)
    stored = aligned_bytes(hint(tensor.total_bytes))
    memory.store(stored, tensor, data)
    return stored
