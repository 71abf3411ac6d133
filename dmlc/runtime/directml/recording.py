"""Records dispatches, with their bindings, into a command list that can be executed again and again."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dmlc.runtime.directml.abi import d3d12, dml
from dmlc.runtime.directml.abi.com import pointers
from dmlc.runtime.directml.buffers import GpuBuffer
from dmlc.runtime.directml.commands import CommandList
from dmlc.runtime.directml.descs import Marshaller
from dmlc.runtime.directml.queue import Queue

_DESCRIPTOR_TYPE = d3d12.D3D12_DESCRIPTOR_HEAP_TYPE_CBV_SRV_UAV


class Range(NamedTuple):
    buffer: GpuBuffer
    offset: int
    size: int


class Dispatch(NamedTuple):
    """An initializer's input is a list of ranges: those of one graph."""

    target: dml.IDMLDispatchable
    descriptors: int
    inputs: Sequence[Range | list[Range | None] | None]
    outputs: Sequence[Range | None]
    temporary: Range | None
    persistent: Range | None = None


class Recorder:
    def __init__(self, queue: Queue, device: dml.IDMLDevice1) -> None:
        self.queue = queue
        self.handle = device.CreateCommandRecorder(dml.IDMLCommandRecorder)
        # One serves all: a table may be reset as soon as its dispatch is recorded.
        self.table = device.CreateBindingTable(dml.IDMLBindingTable, None)
        self.descriptor_bytes = queue.device.GetDescriptorHandleIncrementSize(_DESCRIPTOR_TYPE)


class Recording:
    """A command list and the descriptors that it reads. It does not keep its buffers alive."""

    def __init__(self, recorder: Recorder, descriptors: int) -> None:
        self._recorder = recorder
        self.commands = CommandList(recorder.queue)
        desc = d3d12.D3D12_DESCRIPTOR_HEAP_DESC(
            _DESCRIPTOR_TYPE, descriptors, d3d12.D3D12_DESCRIPTOR_HEAP_FLAG_SHADER_VISIBLE
        )
        self._heap = recorder.queue.device.CreateDescriptorHeap(d3d12.ID3D12DescriptorHeap, desc)
        # What it was recorded for, and the batch that last used it.
        self.key: Any = None
        self.ticket = 0

    def record(self, dispatches: Sequence[Dispatch], buffers: Sequence[GpuBuffer]) -> None:
        distinct = {buffer.resource.address: buffer for buffer in buffers}.values()
        changes = [buffer.barriers(d3d12.D3D12_RESOURCE_STATE_UNORDERED_ACCESS) for buffer in distinct]
        commands = self.commands
        commands.begin()
        commands.handle.SetDescriptorHeaps(1, pointers([self._heap]))
        if changes:
            commands.barriers([there for there, _ in changes])
        first = 0
        for dispatch in dispatches:
            if first:
                commands.barriers([d3d12.D3D12_RESOURCE_BARRIER(d3d12.D3D12_RESOURCE_BARRIER_TYPE_UAV)])
            self._record(dispatch, first)
            first += dispatch.descriptors
        if changes:
            commands.barriers([back for _, back in changes])
        self._recorder.queue.check()
        commands.end()

    def _record(self, dispatch: Dispatch, first_descriptor: int) -> None:
        recorder, table, marshaller = self._recorder, self._recorder.table, Marshaller()
        offset = first_descriptor * recorder.descriptor_bytes
        starts = self._heap.GetCPUDescriptorHandleForHeapStart(), self._heap.GetGPUDescriptorHandleForHeapStart()
        handles = [(start.ptr + offset,) for start in starts]
        table.Reset(dml.DML_BINDING_TABLE_DESC(dispatch.target.address, *handles, dispatch.descriptors))
        for bind, ranges in ((table.BindInputs, dispatch.inputs), (table.BindOutputs, dispatch.outputs)):
            bind(len(ranges), marshaller.array(dml.DML_BINDING_DESC, [_binding(marshaller, r) for r in ranges]))
        if dispatch.temporary:
            table.BindTemporaryResource(marshaller.address(_binding(marshaller, dispatch.temporary)))
        if dispatch.persistent:
            table.BindPersistentResource(marshaller.address(_binding(marshaller, dispatch.persistent)))
        recorder.handle.RecordDispatch(self.commands.handle, dispatch.target, table)
        table.Reset(None)  # Or it would keep the dispatchable alive.


def _binding(marshaller: Marshaller, bound: Range | list[Range | None] | None) -> dml.Tagged:
    if bound is None:
        return dml.DML_BINDING_DESC(dml.DML_BINDING_TYPE_NONE)
    if isinstance(bound, Range):
        return marshaller.tagged(dml.DML_BINDING_TYPE_BUFFER, _buffer_binding(bound))
    entries = marshaller.array(dml.DML_BUFFER_BINDING, list(map(_buffer_binding, bound)))
    return marshaller.tagged(dml.DML_BINDING_TYPE_BUFFER_ARRAY, dml.DML_BUFFER_ARRAY_BINDING(len(bound), entries))


def _buffer_binding(bound: Range | None) -> dml.DML_BUFFER_BINDING:
    if bound is None:
        return dml.DML_BUFFER_BINDING()
    return dml.DML_BUFFER_BINDING(bound.buffer.resource.address, bound.offset, bound.size)
