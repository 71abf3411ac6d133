"""Buffers.

Every command list finds its buffers in the COMMON state and leaves them so. Lists can then follow one another in any
order, and the caller's own work can come between submissions, when buffers decay to COMMON in any case.
"""

from collections import deque
from typing import Any

from dmlc.errors import Error
from dmlc.runtime.directml.abi import d3d12
from dmlc.runtime.directml.abi.com import CallError, Result
from dmlc.runtime.directml.queue import Queue

SPARE_BUFFERS = 8

_FIRST_STATES = {
    d3d12.D3D12_HEAP_TYPE_DEFAULT: d3d12.D3D12_RESOURCE_STATE_COMMON,
    d3d12.D3D12_HEAP_TYPE_UPLOAD: d3d12.D3D12_RESOURCE_STATE_GENERIC_READ,
    d3d12.D3D12_HEAP_TYPE_READBACK: d3d12.D3D12_RESOURCE_STATE_COPY_DEST,
}


class GpuBuffer:
    def __init__(self, resource: d3d12.ID3D12Resource, size: int, heap: int = d3d12.D3D12_HEAP_TYPE_DEFAULT) -> None:
        self.resource, self.size, self.heap = resource, size, heap
        # Stands for the buffer without keeping it alive. An address would not do: a later buffer may get it.
        self.identity = object()
        self.returns_to: deque[GpuBuffer] | None = None
        self._barriers: dict[int, tuple[Any, Any]] = {}

    def __del__(self) -> None:
        if self.returns_to is not None and self.resource.address:
            spare = GpuBuffer(self.resource, self.size)
            spare.identity = self.identity  # So that lists recorded for this buffer serve again.
            self.returns_to.append(spare)

    @classmethod
    def allocate(cls, queue: Queue, size: int, heap: int = d3d12.D3D12_HEAP_TYPE_DEFAULT) -> GpuBuffer:
        desc = d3d12.D3D12_RESOURCE_DESC(
            Dimension=d3d12.D3D12_RESOURCE_DIMENSION_BUFFER,
            Width=max(size, 4),
            Height=1,
            DepthOrArraySize=1,
            MipLevels=1,
            SampleDesc=(1, 0),
            Layout=d3d12.D3D12_TEXTURE_LAYOUT_ROW_MAJOR,
            Flags=d3d12.D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS if heap == d3d12.D3D12_HEAP_TYPE_DEFAULT else 0,
        )
        try:
            resource = queue.device.CreateCommittedResource(
                d3d12.ID3D12Resource, d3d12.D3D12_HEAP_PROPERTIES(heap), 0, desc, _FIRST_STATES[heap], None
            )
        except CallError as error:
            error.message = f"cannot allocate {size:,} bytes: {error.message}"
            if error.code == Result.E_OUTOFMEMORY:
                error.hint = "the adapter is out of memory; --precision fp16 and --memory-budget need less"
            raise
        return cls(resource, size, heap)

    @classmethod
    def wrap(cls, queue: Queue, pointer: Any, size: int) -> GpuBuffer:
        resource = d3d12.ID3D12Resource.shared_with(pointer, queue.device.family)
        desc = resource.GetDesc()
        if resource.GetDevice(d3d12.ID3D12Device).address != queue.device.address:
            raise Error("the resource belongs to another D3D12 device", hint="open the session on its queue")
        if desc.Dimension != d3d12.D3D12_RESOURCE_DIMENSION_BUFFER or desc.Width < size:
            raise Error(f"the resource must be a buffer of at least {size:,} bytes")
        resource.GetHeapProperties(heap := d3d12.D3D12_HEAP_PROPERTIES(), None)
        if (
            heap.Type != d3d12.D3D12_HEAP_TYPE_DEFAULT
            or not desc.Flags & d3d12.D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS
        ):
            raise Error("the resource must be in a DEFAULT heap, and allow unordered access")
        return cls(resource, desc.Width)

    def barriers(self, state: int) -> tuple[Any, Any]:
        """The transitions from COMMON to `state`, and back."""
        if state not in self._barriers:
            common = d3d12.D3D12_RESOURCE_STATE_COMMON
            self._barriers[state] = self._transition(common, state), self._transition(state, common)
        return self._barriers[state]

    def _transition(self, before: int, after: int) -> d3d12.D3D12_RESOURCE_BARRIER:
        change = self.resource.address, d3d12.D3D12_RESOURCE_BARRIER_ALL_SUBRESOURCES, before, after
        return d3d12.D3D12_RESOURCE_BARRIER(d3d12.D3D12_RESOURCE_BARRIER_TYPE_TRANSITION, 0, change)


class BufferPool:
    """Keeps the last few buffers that were dropped, so that a loop which allocates its outputs creates nothing."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._spares: deque[GpuBuffer] = deque(maxlen=SPARE_BUFFERS)

    def allocate(self, size: int) -> GpuBuffer:
        # A buffer can be dropped on any thread at any time, so the deque is only ever popped and appended to.
        spares = [self._spares.popleft() for _ in range(len(self._spares))]
        buffer = next((spare for spare in spares if spare.size == size), None)
        self._spares.extend(spare for spare in spares if spare is not buffer)
        del spares
        buffer = buffer or self._create(size)
        buffer.returns_to = self._spares
        return buffer

    def clear(self) -> None:
        self._spares.clear()

    def _create(self, size: int) -> GpuBuffer:
        try:
            return GpuBuffer.allocate(self._queue, size)
        except CallError as error:
            if error.code != Result.E_OUTOFMEMORY or not self._spares:
                raise
        self.clear()
        return GpuBuffer.allocate(self._queue, size)
