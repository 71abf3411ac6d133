"""Memory and execution on the host."""

import platform
from typing import Any

import numpy as np

from dmlc.dml.program import Capabilities, Variant
from dmlc.errors import Error
from dmlc.host import expect_memory, out_of_memory
from dmlc.options import parse_precision
from dmlc.runtime.cpu import half_sums, kernels
from dmlc.runtime.cpu.executable import CpuExecutable
from dmlc.runtime.device import Device, Executable, Memory


class CpuDevice(Device):
    """Its memory is NumPy arrays of bytes, and it does its work as soon as it is queued."""

    name = "cpu"
    description = f"NumPy {np.__version__} on {platform.machine()}"
    capabilities = Capabilities(layout="nhwc", device=name)
    in_host_memory = True

    def __init__(self, accumulate: str = "fp32") -> None:
        """With `accumulate="fp16"`, operators in fp16 also keep their running sums in it."""
        self._kernels = half_sums if parse_precision(accumulate) == "fp16" else kernels

    def load(self, variant: Variant) -> Executable:
        return CpuExecutable(variant, self._kernels.compute_for)

    def allocate(self, size: int) -> Memory:
        expect_memory(size, "a tensor")
        try:
            return np.empty(size, np.uint8)
        except MemoryError as error:
            raise out_of_memory(error) from None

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
