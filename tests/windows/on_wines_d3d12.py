"""Run by Windows Python: the device's D3D12 half on Wine's own D3D12, which shares no code with the stand-in."""

import numpy as np

from dmlc.runtime.directml import connect
from dmlc.runtime.directml.abi import d3d12
from dmlc.runtime.directml.buffers import GpuBuffer
from dmlc.runtime.directml.libraries import Libraries
from dmlc.runtime.directml.transfers import Transfers

adapter, queue = connect.open_queue(Libraries(), 0, timeout=60, debug_layer=False)
transfers = Transfers(queue)
random = np.random.default_rng(0)
with queue:
    frames = [random.integers(0, 256, 3_000_001, np.uint8) for _ in range(4)] + [np.arange(200, dtype=np.uint8)] * 60
    first, second = GpuBuffer.allocate(queue, 3_000_001), GpuBuffer.allocate(queue, 3_000_100)
    wrapped = GpuBuffer.wrap(queue, second.resource.address, 3_000_100)
    results = [np.zeros(frame.size + 7, np.uint8) for frame in frames]
    for frame, result in zip(frames, results):
        transfers.upload(first, frame)
        transfers.copy(wrapped, first, frame.size, 7, 0)
        transfers.copy(second, second, 7, 0, 20)
        transfers.download(second, result)
        ticket = queue.submit()
queue.wait(ticket)
for frame, result in zip(frames, results):
    np.testing.assert_array_equal(result, np.concatenate([frame[13:20], frame]))

# Each method that returns a struct.
assert wrapped.size == 3_000_100
assert int(queue.device.GetAdapterLuid()) == adapter.luid
assert connect.adopt_queue(Libraries(), queue.handle.address, 60)[0].description == adapter.description
desc = d3d12.D3D12_DESCRIPTOR_HEAP_DESC(0, 4, d3d12.D3D12_DESCRIPTOR_HEAP_FLAG_SHADER_VISIBLE)
heap = queue.device.CreateDescriptorHeap(d3d12.ID3D12DescriptorHeap, desc)
assert heap.GetCPUDescriptorHandleForHeapStart().ptr
assert heap.GetGPUDescriptorHandleForHeapStart().ptr
queue.close()
print(f"{len(frames)} frames came back from {adapter.description}")
