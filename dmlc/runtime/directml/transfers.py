"""Copies to, from and within the GPU, through staging buffers and command lists that are used again."""

from collections import defaultdict
from collections.abc import Callable
from ctypes import byref, c_uint8, c_void_p
from functools import partial
from typing import Any

import numpy as np

from dmlc.runtime.directml.abi import d3d12
from dmlc.runtime.directml.buffers import GpuBuffer
from dmlc.runtime.directml.commands import CommandList
from dmlc.runtime.directml.queue import Queue

# A committed resource takes this much in any case.
_LEAST_STAGING_BYTES = 64 * 1024


class Transfers:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._idle_lists: list[CommandList] = []
        self._idle_staging: dict[tuple[int, int], list[GpuBuffer]] = defaultdict(list)

    def upload(self, target: GpuBuffer, data: np.ndarray, *, once: bool = False) -> None:
        """With `once`, the staging buffer is released afterwards."""
        if not data.size:
            return
        heap = d3d12.D3D12_HEAP_TYPE_UPLOAD
        staging = GpuBuffer.allocate(self._queue, data.size, heap) if once else self._staging(heap, data.size)
        _mapped(staging, data.size, reads=False)[:] = data
        staging.resource.Unmap(0, d3d12.D3D12_RANGE(0, data.size))
        self.copy(target, staging, data.size, 0, 0, *([] if once else [partial(self._put_back, staging)]))

    def download(self, source: GpuBuffer, into: np.ndarray) -> None:
        if not into.size:
            return
        staging = self._staging(d3d12.D3D12_HEAP_TYPE_READBACK, into.size)

        def read() -> None:
            # Mapped anew each time: on some systems it is Map that makes the GPU's writes visible.
            into[:] = _mapped(staging, into.size, reads=True)
            staging.resource.Unmap(0, d3d12.D3D12_RANGE())
            self._put_back(staging)

        self.copy(staging, source, into.size, 0, 0, read)

    def copy(
        self,
        target: GpuBuffer,
        source: GpuBuffer,
        size: int,
        target_offset: int,
        source_offset: int,
        *when_done: Callable[[], Any],
    ) -> None:
        if not size:
            return
        if target.resource.address == source.resource.address:
            # One buffer cannot be in both copy states.
            detour = GpuBuffer.allocate(self._queue, size)
            self.copy(detour, source, size, 0, source_offset)
            source, source_offset = detour, 0
        roles = (target, d3d12.D3D12_RESOURCE_STATE_COPY_DEST), (source, d3d12.D3D12_RESOURCE_STATE_COPY_SOURCE)
        changes = [buffer.barriers(state) for buffer, state in roles if buffer.heap == d3d12.D3D12_HEAP_TYPE_DEFAULT]
        commands = self._idle_lists.pop() if self._idle_lists else CommandList(self._queue)
        commands.begin()
        commands.barriers([there for there, _ in changes])
        commands.handle.CopyBufferRegion(target.resource, target_offset, source.resource, source_offset, size)
        commands.barriers([back for _, back in changes])
        commands.end()
        self._queue.add(commands.handle, (target, source), partial(self._idle_lists.append, commands), *when_done)

    def _staging(self, heap: int, size: int) -> GpuBuffer:
        # Powers of two, so that sizes that keep changing cannot make the pool grow without end.
        size = max(_LEAST_STAGING_BYTES, 1 << (size - 1).bit_length())
        idle = self._idle_staging[heap, size]
        return idle.pop() if idle else GpuBuffer.allocate(self._queue, size, heap)

    def _put_back(self, staging: GpuBuffer) -> None:
        self._idle_staging[staging.heap, staging.size].append(staging)


def _mapped(staging: GpuBuffer, size: int, *, reads: bool) -> np.ndarray:
    address = c_void_p()
    staging.resource.Map(0, d3d12.D3D12_RANGE(0, size if reads else 0), byref(address))
    return np.frombuffer(memoryview((c_uint8 * staging.size).from_address(address.value or 0)), np.uint8, size)
