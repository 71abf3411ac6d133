"""Removal, time-outs and exhausted memory, wherever they strike."""

import time

import pytest

import dmlc
from dmlc.errors import DeviceError
from dmlc.runtime.directml.abi import dml
from tests.directml.programs import X, assert_runs, chain
from tests.standin import StandIn
from tests.standin.control import DEVICE_RESET, E_INVALIDARG

# These cannot fail: they have no HRESULT, or the device only asks them why something else failed.
INFALLIBLE = ("Release", "Get", "Is", "Bind", "Record", "Barrier", "Copy", "Unmap", "SetDescriptorHeaps", "Execute")


def life(machine, program):
    session = dmlc.Session(program, machine.device())
    for _ in range(2):
        assert_runs(session, length=1)


def every_call(program):
    """Each call that a life makes, as its method and how many calls of that method come before it."""
    with StandIn() as machine:
        life(machine, program)
        return [(method, skip) for method, count in machine.calls.items() for skip in range(count)]


def test_survives_a_failure_of_any_call():
    program = chain(1, partitioned=True)
    calls = [(method, skip) for method, skip in every_call(program) if not any(word in method for word in INFALLIBLE)]
    assert len(calls) > 60
    for method, skip in calls:
        with StandIn() as machine:
            machine.fail(method, skip=skip)
            with pytest.raises(DeviceError, match="E_OUTOFMEMORY"):
                life(machine, program)
            life(machine, program)


def test_survives_removal_at_any_call():
    program = chain(1, partitioned=True)
    on_the_device = ("ID3D12", "IDML")
    calls = [call for call in every_call(program) if call[0].startswith(on_the_device) and "Release" not in call[0]]
    survived = []
    for method, skip in calls:
        with StandIn() as machine:
            machine.remove_device(DEVICE_RESET, at=method, skip=skip)
            try:
                life(machine, program)
                survived.append(method)
                continue
            except DeviceError as error:
                assert "DXGI_ERROR_DEVICE_RE" in str(error), method
            life(machine, program)
    # Only the very last call comes after the results have been read.
    assert survived == ["ID3D12Resource::Unmap"]


def test_removal_latches_and_a_new_session_works_while_the_old_one_lives(standin):
    old = dmlc.Session(chain(), standin.device())
    kept = old.upload(X)
    assert_runs(old)
    standin.remove_device()
    with pytest.raises(DeviceError, match="removed, because of DXGI_ERROR_DEVICE_HUNG"):
        old.run({"x": X})
    before = standin.calls
    for later in (lambda: old.run({"x": X}), kept.download):
        with pytest.raises(DeviceError, match="open a new session.*DXGI_ERROR_DEVICE_HUNG"):
            later()
    assert standin.calls == before
    assert_runs(dmlc.Session(chain(), standin.device()))


@pytest.mark.parametrize("skip", [0, 1], ids=["initializing", "running"])
def test_a_time_out_latches_and_frees_nothing_until_the_gpu_is_done(standin, skip):
    session = dmlc.Session(chain(), standin.device(timeout=0.05))
    standin.hang(at="ID3D12CommandQueue::ExecuteCommandLists", skip=skip)
    with pytest.raises(DeviceError, match="did not finish within 0.05 s"):
        session.run({"x": X})
    with pytest.raises(DeviceError, match="open a new session.*did not finish"):
        session.run({"x": X})
    session.device.close()
    assert standin.live["ID3D12Resource"]
    with dmlc.Session(chain(), "directml", **standin.settings) as new:
        assert_runs(new)

    standin.resume()
    deadline = time.monotonic() + 10
    while standin.live and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not standin.live


def test_the_time_limit_can_be_lifted(standin):
    assert_runs(dmlc.Session(chain(), standin.device(timeout=float("inf"))))


def test_running_out_of_memory_does_not_latch(standin, directml_device):
    standin.limit_memory(1_000_000)
    with pytest.raises(DeviceError, match="cannot allocate 2,000,000 bytes.*E_OUTOFMEMORY.*\n.*--memory-budget"):
        directml_device.allocate(2_000_000)
    directml_device.allocate(900_000)  # Dropped, and so kept as a spare, which must give way.
    assert directml_device.allocate(800_000).size == 800_000
    assert_runs(dmlc.Session(chain(), directml_device))


def test_a_refused_operator_is_named_with_its_line(standin, directml_device):
    standin.fail("IDMLDevice::CreateOperator", E_INVALIDARG, skip=2)
    with pytest.raises(DeviceError, match=r"model:\d+:\d+: product1 \(ELEMENT_WISE_MULTIPLY\).*E_INVALIDARG") as caught:
        dmlc.Session(chain(), directml_device).run({"x": X})
    assert "product1:" in caught.value.origin.text


def test_the_debug_layers_messages_reach_the_error(standin, monkeypatch):
    monkeypatch.setattr(dml, "DML_TENSOR_FLAG_OWNED_BY_DML", 4)
    with pytest.raises(DeviceError, match="debug layer: .*4 is not a valid DML_TENSOR_FLAGS"):
        dmlc.Session(chain(), standin.device(debug_layer=True)).run({"x": X})
    assert standin.take_violations()
