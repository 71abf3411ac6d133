"""Memory and execution on the host."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from typing import Any

import numpy as np

from dmlc.dims import hint
from dmlc.dml.memory import pack_weights
from dmlc.dml.program import Capabilities, Variant
from dmlc.errors import DeviceError, Error
from dmlc.plan.arena import plan_arena
from dmlc.runtime.cpu.kernels import kernel_for
from dmlc.runtime.device import Device, Executable, Memory


class CpuDevice(Device):
    """Its memory is NumPy arrays of bytes, and it does its work as soon as it is queued."""

    name = "cpu"
    description = f"NumPy {np.__version__} on {platform.machine()}"
    capabilities = Capabilities(layout="nhwc")

    def load(self, variant: Variant) -> Executable:
        return _CpuExecutable(self, variant)

    def allocate(self, size: int) -> Memory:
        try:
            return np.empty(size, np.uint8)
        except MemoryError:
            raise DeviceError(f"out of memory: {size:,} bytes are needed") from None

    def wrap(self, native: Any, size: int) -> Memory:
        array = np.from_dlpack(native)
        if not array.flags.c_contiguous or array.nbytes < size:
            raise Error(f"a wrapped tensor must be contiguous and hold {size:,} bytes")
        return array.reshape(-1).view(np.uint8)

    def upload(self, target: Memory, data: np.ndarray) -> None:
        target[: data.size] = data

    def download(self, source: Memory, into: np.ndarray) -> None:
        into[:] = source[: into.size]

    def copy(self, target: Memory, source: Memory, size: int, target_offset: int = 0, source_offset: int = 0) -> None:
        target[target_offset : target_offset + size] = source[source_offset : source_offset + size]


class _CpuExecutable(Executable):
    def __init__(self, device: CpuDevice, variant: Variant) -> None:
        plan = plan_arena(variant)
        arena, weights = device.allocate(plan.size), pack_weights(variant)
        self.memory: dict[int | None, np.ndarray | None] = {None: None}
        self.ports = []
        for index, buffer in enumerate(variant.buffers):
            if buffer.role in ("input", "output"):
                self.ports.append((index, buffer))
            elif buffer.role == "weight":
                self.memory[index] = weights[hint(buffer.offset) :][: hint(buffer.tensor.total_bytes)]
            else:
                self.memory[index] = arena[plan.offsets[index] :][: hint(buffer.tensor.total_bytes)]
        self.steps = [(kernel_for(operator.desc), operator) for operator in variant.operators]

    def dispatch(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> None:
        memory = self.memory | {i: (inputs if x.role == "input" else outputs)[x.name] for i, x in self.ports}
        for kernel, operator in self.steps:
            kernel([memory[i] for i in operator.inputs], [memory[i] for i in operator.outputs])
