"""Command lists that are recorded more than once."""

from dmlc.runtime.directml.abi import d3d12
from dmlc.runtime.directml.abi.com import CallError
from dmlc.runtime.directml.queue import Lost, Queue


class CommandList:
    """A list with an allocator of its own, so that it can be reset whatever else is in flight."""

    def __init__(self, queue: Queue) -> None:
        self._allocator = queue.device.CreateCommandAllocator(d3d12.ID3D12CommandAllocator, queue.list_type)
        self.handle = queue.device.CreateCommandList(
            d3d12.ID3D12GraphicsCommandList, 0, queue.list_type, self._allocator, None
        )
        self._open = True

    def begin(self) -> None:
        if not self._open:
            self._allocator.Reset()
            self.handle.Reset(self._allocator, None)
            self._open = True

    def end(self) -> None:
        self._open = False
        try:
            self.handle.Close()
        except CallError as error:
            raise Lost(error.message) from None

    def barriers(self, barriers: list[d3d12.D3D12_RESOURCE_BARRIER]) -> None:
        self.handle.ResourceBarrier(len(barriers), (d3d12.D3D12_RESOURCE_BARRIER * len(barriers))(*barriers))
