"""A variant on the GPU: its compiled graphs, their resources, and command lists ready to execute."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dmlc.dims import hint
from dmlc.dml.memory import pack_weights
from dmlc.dml.program import Buffer, Partition, Variant
from dmlc.errors import DeviceError, Error
from dmlc.runtime.device import Executable
from dmlc.runtime.directml.abi import dml
from dmlc.runtime.directml.abi.com import pointers
from dmlc.runtime.directml.buffers import GpuBuffer
from dmlc.runtime.directml.graphs import check_dtypes, compile_graph
from dmlc.runtime.directml.recording import Dispatch, Range, Recording

if TYPE_CHECKING:
    from dmlc.runtime.directml.device import DirectMLDevice

# With this many, an idle recording is recorded anew for other buffers, and no more are made.
KEPT_RECORDINGS = 16


class _Graph(NamedTuple):
    partition: Partition
    compiled: dml.IDMLCompiledOperator
    needs: dml.DML_BINDING_PROPERTIES
    persistent: Range | None


class DirectMLExecutable(Executable):
    def __init__(self, device: DirectMLDevice, variant: Variant) -> None:
        self._device, self._variant = device, variant
        self._graphs = list(map(self._compile, variant.partitions))
        self._inputs, self._outputs = variant.with_role("input"), variant.with_role("output")
        self._recordings: list[Recording] = []
        self._closed = False
        self._weights: Range | None = None
        self._shared: Range | None = None
        self._temporary: Range | None = None
        if self._graphs:
            self._initialize()

    def dispatch(self, inputs: Mapping[str, GpuBuffer], outputs: Mapping[str, GpuBuffer]) -> None:
        queue = self._device.queue
        with queue:
            if self._closed:
                raise DeviceError("the executable is closed")
            if not self._graphs:
                return
            bound = [inputs[port.name] for port in self._inputs] + [outputs[port.name] for port in self._outputs]
            key = [buffer.identity for buffer in bound]
            # A list cannot be executed again until it has finished, so each frame in flight has its own.
            idle = [recording for recording in self._recordings if recording.ticket <= queue.completed]
            recording = next((r for r in idle if r.key == key), None) or self._record(idle, bound, key)
            recording.ticket = queue.batch.ticket
            keeps = recording, bound, self._graphs, self._weights, self._shared, self._temporary
            queue.add(recording.commands.handle, keeps)

    def close(self) -> None:
        self._closed = True
        self._graphs, self._recordings = [], []
        self._weights = self._shared = self._temporary = None

    def _compile(self, partition: Partition) -> _Graph:
        check_dtypes(partition, self._device.dtypes)
        compiled = compile_graph(self._device.handle, partition, self._device.execution_flags)
        needs = compiled.GetBindingProperties()
        return _Graph(partition, compiled, needs, self._allocate(needs.PersistentResourceSize))

    def _initialize(self) -> None:
        """Run the initializer to its end, which also releases the upload and the weights that DirectML now owns."""
        device, variant, queue = self._device, self._variant, self._device.queue
        compiled = [graph.compiled for graph in self._graphs]
        initializer = device.handle.CreateOperatorInitializer(
            dml.IDMLOperatorInitializer, len(compiled), pointers(compiled)
        )
        needs = initializer.GetBindingProperties()
        all_needs = [needs, *(graph.needs for graph in self._graphs)]
        self._temporary = self._allocate(max(each.TemporaryResourceSize for each in all_needs))
        self._shared = self._allocate(hint(variant.shared_bytes))
        packed, resident = pack_weights(variant), variant.resident_weight_bytes
        self._weights, owned = self._upload(packed[:resident]), self._upload(packed[resident:])

        def owned_inputs(graph: _Graph) -> list[Range | None]:
            table = variant.bindings(graph.partition, "initialize")
            return [_within(owned, buffer, -resident) if bound else None for buffer, bound in table]

        inputs, outputs = list(map(owned_inputs, self._graphs)), [graph.persistent for graph in self._graphs]
        dispatch = Dispatch(initializer, _descriptors(needs), inputs, outputs, self._temporary_for(needs))
        recording = Recording(device.recorder, dispatch.descriptors)
        recording.record([dispatch], [used.buffer for used in (owned, dispatch.temporary, *outputs) if used])
        queue.add(recording.commands.handle, (recording, dispatch, compiled))
        queue.wait(queue.submit())

    def _record(self, idle: list[Recording], bound: list[GpuBuffer], key: list[object]) -> Recording:
        ports = self._port_ranges(bound)

        def locate(buffer: Buffer) -> Range:
            if buffer.role in ("input", "output"):
                return ports[buffer.role, buffer.name]
            return _within(self._weights if buffer.role == "weight" else self._shared, buffer)

        dispatches = [
            Dispatch(
                graph.compiled,
                _descriptors(graph.needs),
                [
                    locate(buffer) if used else None
                    for buffer, used in self._variant.bindings(graph.partition, "execute")
                ],
                [locate(self._variant.buffers[index]) for index in graph.partition.outputs],
                self._temporary_for(graph.needs),
                graph.persistent,
            )
            for graph in self._graphs
        ]
        if idle and len(self._recordings) >= KEPT_RECORDINGS:
            recording = min(idle, key=lambda each: each.ticket)
            self._recordings.remove(recording)  # Until it is whole again.
        else:
            recording = Recording(self._device.recorder, sum(dispatch.descriptors for dispatch in dispatches))
        own = self._weights, self._shared, self._temporary, *(graph.persistent for graph in self._graphs)
        recording.record(dispatches, bound + [used.buffer for used in own if used])
        recording.key = key
        self._recordings.append(recording)
        return recording

    def _port_ranges(self, bound: list[GpuBuffer]) -> dict[tuple[str, str], Range]:
        """Checked here, because DirectML answers a bad binding by removing the device."""
        ranges: dict[tuple[str, str], Range] = {}
        users: dict[int, str] = {}
        for port, buffer in zip(self._inputs + self._outputs, bound):
            size = hint(port.tensor.total_bytes)
            self._device.check_range(buffer, 0, size, f"the {port.role} {port.name!r}")
            if port.role == "output" and (other := users.get(buffer.resource.address)):
                raise Error(f"the output {port.name!r} shares its buffer with {other!r}; graphs do not run in place")
            users[buffer.resource.address] = port.name
            ranges[port.role, port.name] = Range(buffer, 0, size)
        return ranges

    def _temporary_for(self, needs: dml.DML_BINDING_PROPERTIES) -> Range | None:
        return self._temporary if needs.TemporaryResourceSize else None

    def _allocate(self, size: int) -> Range | None:
        # DirectML addresses buffers in 32-bit words.
        size += -size % 4
        return Range(GpuBuffer.allocate(self._device.queue, size), 0, size) if size else None

    def _upload(self, data: np.ndarray) -> Range | None:
        if target := self._allocate(data.size):
            self._device.transfers.upload(target.buffer, data, once=True)
        return target


def _within(resource: Range | None, buffer: Buffer, shift: int = 0) -> Range:
    assert resource
    return Range(resource.buffer, hint(buffer.offset) + shift, hint(buffer.tensor.total_bytes))


def _descriptors(needs: dml.DML_BINDING_PROPERTIES) -> int:
    # An initializer may need none, and a heap cannot be empty.
    return max(needs.RequiredDescriptorCount, 1)
