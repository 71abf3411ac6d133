"""DirectML behind the Device interface."""

import weakref
from typing import Any

import numpy as np

from dmlc.dml.program import Capabilities, Variant
from dmlc.errors import Error
from dmlc.runtime.device import Device, Executable
from dmlc.runtime.directml import connect
from dmlc.runtime.directml.abi import dml
from dmlc.runtime.directml.buffers import BufferPool, GpuBuffer
from dmlc.runtime.directml.executable import DirectMLExecutable
from dmlc.runtime.directml.libraries import Libraries, PathLike
from dmlc.runtime.directml.recording import Recorder
from dmlc.runtime.directml.transfers import Transfers
from dmlc.tensor import DType

DEFAULT_TIMEOUT = 15.0


class DirectMLDevice(Device):
    """Its memory is D3D12 buffers.

    | setting | |
    |---|---|
    | adapter | high-performance (if not given), low-power, default, warp, an index, or luid:HEX |
    | queue | a pointer to the caller's ID3D12CommandQueue, in place of an adapter |
    | library | the DirectML library or its folder, in place of the system's |
    | system_library | one library in place of the system's D3D12, DXGI and DXCore |
    | debug_layer | turn on both debug layers, and raise the errors that they report |
    | meta_commands | False keeps DirectML from using the driver's own kernels |
    | timeout | the seconds after which a wait gives the device up |
    """

    name = "directml"

    def __init__(
        self,
        *,
        adapter: str | int | None = None,
        queue: Any = None,
        library: PathLike | None = None,
        system_library: PathLike | None = None,
        debug_layer: bool = False,
        meta_commands: bool = True,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        if not timeout > 0:
            raise Error(f"the timeout must be a positive number of seconds, not {timeout}")
        if queue is not None and adapter is not None:
            raise Error("give an adapter or a queue, not both")
        libraries = Libraries(library, system_library)
        if queue is None:
            wanted = "high-performance" if adapter is None else adapter
            chosen, self.queue = connect.open_queue(libraries, wanted, timeout, debug_layer)
        else:
            chosen, self.queue = connect.adopt_queue(libraries, queue, timeout)
        # Also when it is merely dropped, nothing may be released before the GPU is done with it.
        self._close = weakref.finalize(self, self.queue.close)
        try:
            with self.queue:
                self.handle = connect.open_directml(libraries, self.queue, debug_layer)
                level = connect.query_feature_level(self.handle)
                self.dtypes = connect.query_dtypes(self.handle, level)
                self.recorder = Recorder(self.queue, self.handle)
        except Error:
            self.close()
            raise
        self._pool = BufferPool(self.queue)
        self.transfers = Transfers(self.queue)
        self.execution_flags = 0 if meta_commands else dml.DML_EXECUTION_FLAG_DISABLE_META_COMMANDS
        self.capabilities = Capabilities(chosen.vendor, DType.FLOAT16 in self.dtypes, level)
        self.description = f"{chosen.description}, feature level {level}"

    def load(self, variant: Variant) -> Executable:
        with self.queue:
            self._pool.clear()  # Sizes are changing.
            return DirectMLExecutable(self, variant)

    def allocate(self, size: int) -> GpuBuffer:
        with self.queue:
            return self._pool.allocate(size)

    def wrap(self, native: Any, size: int) -> GpuBuffer:
        with self.queue:
            return GpuBuffer.wrap(self.queue, native, size)

    def native(self, memory: GpuBuffer) -> int:
        """The address of the ID3D12Resource, which is valid for as long as `memory` is kept."""
        with self.queue:
            memory.returns_to = None  # The caller may take a reference of their own.
            return memory.resource.address

    def upload(self, target: GpuBuffer, data: np.ndarray) -> None:
        with self.queue:
            self.check_range(target, 0, data.size)
            self.transfers.upload(target, data)

    def download(self, source: GpuBuffer, into: np.ndarray) -> None:
        with self.queue:
            self.check_range(source, 0, into.size)
            self.transfers.download(source, into)

    def copy(
        self, target: GpuBuffer, source: GpuBuffer, size: int, target_offset: int = 0, source_offset: int = 0
    ) -> None:
        with self.queue:
            self.check_range(target, target_offset, size)
            self.check_range(source, source_offset, size)
            self.transfers.copy(target, source, size, target_offset, source_offset)

    def submit(self) -> int:
        with self.queue:
            return self.queue.submit()

    def wait(self, ticket: int) -> None:
        self.queue.wait(ticket)

    def close(self) -> None:
        self._close()

    def check_range(self, buffer: GpuBuffer, offset: int, size: int, what: str = "a copy") -> None:
        if not buffer.resource.address or buffer.resource.family is not self.handle.family:
            raise Error(f"the buffer for {what} belongs to another session's device")
        if min(offset, size) < 0 or offset + size > buffer.size:
            raise Error(f"{what} needs {size:,} bytes from offset {offset:,}, and its buffer has {buffer.size:,}")
