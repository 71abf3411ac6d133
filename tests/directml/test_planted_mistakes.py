"""The stand-in is worth what it catches. Each mistake is planted between the device and the library."""

from contextlib import suppress
from ctypes import POINTER, c_void_p, cast
from dataclasses import replace

import numpy as np
import pytest

import dmlc
from dmlc.errors import DeviceError
from dmlc.runtime.directml import descs
from dmlc.runtime.directml.abi import com, d3d12, dml
from dmlc.runtime.directml.commands import CommandList
from dmlc.runtime.directml.executable import KEPT_RECORDINGS
from tests.directml.programs import X, chain, expected
from tests.standin import StandIn


@pytest.fixture
def plant(monkeypatch):
    """`mistake(call, *arguments)` takes the place of every call of the method."""

    def planted(name, mistake):
        bind = com.Method.bind

        def bind_wrongly(method, instance):
            call = bind(method, instance)
            return (lambda *arguments: mistake(call, *arguments)) if method.label.endswith(name) else call

        monkeypatch.setattr(com.Method, "bind", bind_wrongly)

    return planted


def at(address, struct):
    return cast(c_void_p(address), POINTER(struct))


def skipped(call, *arguments):
    return 0


def without_barriers(kind):
    return lambda call, count, barriers: None if barriers[0].Type == kind else call(count, barriers)


def changed(position, **changes):
    """Changes fields of a struct argument, each by a function of its value."""

    def mistake(call, *arguments):
        for name, change in changes.items() if arguments[position] else ():
            setattr(arguments[position], name, change(getattr(arguments[position], name)))
        return call(*arguments)

    return mistake


def misbound(**changes):
    def mistake(call, count, bindings):
        if (first := at(bindings, dml.DML_BINDING_DESC)[0]).Type == dml.DML_BINDING_TYPE_BUFFER:
            changed(0, **changes)(id, at(first.Desc, dml.DML_BUFFER_BINDING)[0])
        call(count, bindings)

    return mistake


def owned_weight_bound_to_execute(call, count, bindings):
    if count == 2 and (entries := at(bindings, dml.DML_BINDING_DESC))[0].Type == dml.DML_BINDING_TYPE_BUFFER:
        entries[1] = entries[0]
    call(count, bindings)


def array_bound_as_buffer(call, count, bindings):
    at(bindings, dml.DML_BINDING_DESC)[0].Type = dml.DML_BINDING_TYPE_BUFFER
    call(count, bindings)


def after(count, mistake):
    """Lets the first calls through."""
    calls = iter(range(1000))
    return lambda call, *arguments: call(*arguments) if next(calls) < count else mistake(call, *arguments)


def twice(call, *arguments):
    call(*arguments)
    return call(*arguments)


MISTAKES = [
    ("ResourceBarrier", without_barriers(d3d12.D3D12_RESOURCE_BARRIER_TYPE_UAV), "a UAV barrier is missing"),
    (
        "ResourceBarrier",
        without_barriers(d3d12.D3D12_RESOURCE_BARRIER_TYPE_TRANSITION),
        "transition barrier is missing",
    ),
    ("ResourceBarrier", twice, "StateBefore"),
    ("SetDescriptorHeaps", skipped, "has not set the table's heap"),
    ("BindInputs", lambda call, count, bindings: call(count - 1, bindings), "5 bindings for 6 operators"),
    ("BindInputs", array_bound_as_buffer, "takes DML_BINDING_TYPE_BUFFER_ARRAY"),
    ("BindInputs", owned_weight_bound_to_execute, "is OWNED_BY_DML"),
    ("BindInputs", skipped, "an input is not bound"),
    ("BindInputs", misbound(Offset=lambda offset: offset + 4), "not aligned to 16"),
    ("BindInputs", misbound(SizeInBytes=lambda size: size - 4), "has 56 bytes, and needs 60"),
    ("BindOutputs", misbound(SizeInBytes=lambda size: size + 2**20), "runs past its buffer"),
    ("BindOutputs", after(1, misbound(Offset=lambda offset: 0)), "overlaps another binding"),
    ("BindTemporaryResource", skipped, "the temporary resource is not bound"),
    ("BindPersistentResource", skipped, "the persistent resource is not bound"),
    ("IDMLBindingTable::Reset", changed(0, SizeInDescriptors=lambda count: count - 1), "descriptors, and needs"),
    ("GetDescriptorHandleIncrementSize", skipped, "descriptors were rewritten after recording"),
    ("GetDescriptorHandleIncrementSize", lambda call, kind: 32, "between two descriptors"),
    ("CompileGraph", changed(0, InputEdgeCount=lambda count: count - 1), "has no edge"),
    ("CreateDescriptorHeap", changed(0, Flags=lambda flags: 0), "not shader-visible"),
    ("CreateCommittedResource", changed(2, Flags=lambda flags: 0), "does not allow unordered access"),
    ("CopyBufferRegion", lambda call, *arguments: call(*arguments[:-1], 2**20), "runs past a resource"),
    ("Close", skipped, "not closed"),
    ("ExecuteCommandLists", after(1, twice), "previous execution has not finished"),
    ("GetCompletedValue", lambda call: call() + 1, "while the GPU may still use it"),
]


@pytest.mark.parametrize(("method", "mistake", "complaint"), MISTAKES, ids=[complaint for *_, complaint in MISTAKES])
def test_catches(plant, standin, method, mistake, complaint):
    plant(method, mistake)
    with suppress(DeviceError), dmlc.Session(chain(partitioned=True), "directml", **standin.settings) as session:
        session.run({"x": X})
    assert complaint in standin.take_violations()


def test_catches_a_graph_that_was_never_initialized(plant, standin):
    def all_but_the_initializer(call, commands, target, table):
        return isinstance(target, dml.IDMLOperatorInitializer) or call(commands, target, table)

    plant("RecordDispatch", all_but_the_initializer)
    with pytest.raises(DeviceError, match="DXGI_ERROR_INVALID_CALL"):
        dmlc.Session(chain(), standin.device()).run({"x": X})
    assert "never initialized" in standin.take_violations()


def test_catches_descriptors_and_allocators_reused_in_flight(standin, directml_device):
    device = directml_device
    executable, buffers = device.load(chain().variants[0]), [device.allocate(X.nbytes) for _ in range(3)]
    executable.dispatch({"x": buffers[0]}, {"y": buffers[1]})
    device.submit()
    (recording,) = executable._recordings
    with pytest.raises(DeviceError):
        recording.commands.begin()
    assert "the allocator is reset while the GPU may still use it" in standin.take_violations()

    in_flight, recording.commands = recording.commands, CommandList(device.queue)
    executable._recordings *= KEPT_RECORDINGS
    recording.ticket = 0
    with pytest.raises(DeviceError):
        executable.dispatch({"x": buffers[0]}, {"y": buffers[2]})
    assert "descriptors are rewritten while the GPU may still use them" in standin.take_violations()
    standin.resume()
    del in_flight


def test_catches_a_leak(plant):
    plant("IUnknown::Release", skipped)
    with pytest.raises(AssertionError, match="leaked.*ID3D12Fence"), StandIn() as machine:
        machine.device()


def test_catches_a_use_after_release(standin, directml_device):
    buffer = directml_device.allocate(16)
    buffer.resource.Release()
    with pytest.raises(DeviceError):
        directml_device.upload(buffer, np.zeros(16, np.uint8))
    assert "is used after its release" in standin.take_violations()


def test_results_read_too_early_are_poison(directml_device):
    device = directml_device
    buffer, early = device.allocate(8), np.zeros(8, np.uint8)
    device.upload(buffer, np.ones(8, np.uint8))
    device.download(buffer, early)
    read = device.queue.batch.when_done[-1]
    ticket = device.submit()
    read()
    assert np.isnan(early.view(np.float32)).all()
    device.wait(ticket)
    assert early.tolist() == [1] * 8


def test_results_come_from_the_descs_that_were_handed_over(directml_device, monkeypatch):
    monkeypatch.setattr(descs, "hints", lambda sizes: tuple(sizes)[::-1])
    monkeypatch.setattr(descs, "packed_strides", lambda sizes: None)
    program = dmlc.compile(b"{dmlc: 1, inputs: {x: {shape: [3, 5]}}, nodes: {y: {op: cumulative_summation, axis: 1}}}")
    result = dmlc.Session(program, directml_device).run({"x": X})["y"]
    np.testing.assert_allclose(result, X.cumsum(0), rtol=1e-5)


def test_the_gaps_of_a_strided_output_are_poisoned(directml_device, monkeypatch):
    lay_out = descs.Marshaller._tensor

    def every_other(marshaller, tensor):
        return lay_out(marshaller, replace(tensor, sizes=(1, 1, 1, 8), strides=(0, 0, 0, 2)))

    monkeypatch.setattr(descs.Marshaller, "_tensor", every_other)
    result = dmlc.Session(chain(1), directml_device).run({"x": X})["y"].ravel()
    np.testing.assert_allclose(result[::2], expected(length=1).ravel()[::2], rtol=1e-5)
    assert np.isnan(result[1::2]).all()
