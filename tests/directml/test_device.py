"""The `directml` device on the stand-in, which fails a test for any broken rule or leaked object."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import dmlc
from dmlc.golden import assert_golden
from dmlc.runtime.directml.abi import d3d12
from dmlc.runtime.directml.buffers import GpuBuffer
from dmlc.runtime.directml.executable import KEPT_RECORDINGS
from tests.directml.programs import X, assert_runs, chain, expected
from tests.standin import Adapter, StandIn
from tests.support import SUPERRES, random, shared, spec_for


def created(calls):
    return [name for name in calls if "Create" in name or "Compile" in name]


def as_bytes(array):
    return array.ravel().view(np.uint8)


def read(device, memory, size):
    device.download(memory, data := np.empty(size, np.uint8))
    device.wait(device.submit())
    return data


@pytest.mark.parametrize("ownership", ["dml", "app"])
@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_reproduces_the_samples_crop_at_two_resolutions(vendor, ownership):
    data = shared("data/superres")
    image = np.asarray(Image.open(data / "crop.png").convert("RGB"), np.float32).transpose(2, 0, 1)[None] / 255
    wanted = np.load(data / "crop_expected.npy")
    program = dmlc.compile(SUPERRES, weights=data / "weights.bin", ownership=ownership)
    with StandIn(vendor=vendor) as machine, dmlc.Session(program, machine.device()) as session:
        np.testing.assert_allclose(session.run({"image": image})["result"], wanted, atol=1e-4)
        # Away from the cut, a corner of the picture gives the same corner of the result.
        corner = session.run({"image": image[..., :30, :21]})["result"]
        np.testing.assert_allclose(corner[..., :40, :22], wanted[..., :40, :22], atol=1e-4)

        filters = [desc.inputs[1] for desc in machine.compiled[0] if desc.type == "CONVOLUTION"]
        assert {tensor.owned for tensor in filters} == {ownership == "dml"}
        assert {tensor.strides[1] == 1 for tensor in filters} == {vendor == "nvidia"}


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_reproduces_the_examples_goldens(vendor):
    with StandIn(vendor=vendor) as machine:
        assert_golden(SUPERRES, device=machine.device(), vendor=vendor)


@pytest.mark.parametrize("fp16", [True, False])
def test_falls_back_from_fp16(fp16):
    program = dmlc.compile(SUPERRES, precision="fp16")
    with StandIn(fp16=fp16) as machine:
        dmlc.Session(program, machine.device()).run({"image": random(1, 3, 4, 4)})
        dtypes = {str(desc.inputs[0].dtype) for desc in machine.compiled[0] if desc.type == "CONVOLUTION"}
        assert dtypes == {"float16" if fp16 else "float32"}


@pytest.mark.parametrize("temporary", [True, False])
@pytest.mark.parametrize("ownership", ["dml", "app"])
@pytest.mark.parametrize("partitioned", [True, False])
def test_partitions_ownership_and_empty_resources(partitioned, ownership, temporary):
    with StandIn(temporary=temporary) as machine:
        session = dmlc.Session(chain(partitioned=partitioned, ownership=ownership), machine.device())
        assert_runs(session)
        assert_runs(session, -X)
        assert len(machine.compiled) == (6 if partitioned else 1)


@pytest.mark.parametrize("ownership", ["dml", "app"])
def test_a_tiled_graph_matches_the_whole_one(standin, directml_device, ownership):
    inputs, dims = {"image": random(1, 3, 96, 40)}, {"height": 96, "width": 40}
    tiled = dmlc.compile(SUPERRES, dims=dims, ownership=ownership, memory_budget="1500KiB")
    wanted = dmlc.Session(dmlc.compile(SUPERRES), "cpu").run(inputs)["result"]
    np.testing.assert_allclose(dmlc.Session(tiled, directml_device).run(inputs)["result"], wanted, atol=1e-4)
    assert len(standin.compiled) > 1


@pytest.mark.parametrize("outputs", [None, {"y": "device"}])
def test_a_steady_run_creates_nothing_and_its_calls_do_not_grow_with_the_graph(outputs):
    counts = []
    for program in chain(1), chain(30), chain(30, partitioned=True):
        with StandIn() as machine:
            session = dmlc.Session(program, machine.device())
            for _ in range(3):
                session.run({"x": X}, outputs)
            before = machine.calls
            session.run({"x": X}, outputs)
            counts.append(machine.calls - before)
    assert counts[0] == counts[1] == counts[2]
    assert created(counts[0]) == []
    assert counts[0]["ID3D12CommandQueue::ExecuteCommandLists"] == 1
    assert counts[0]["IDMLCommandRecorder::RecordDispatch"] == 0


@pytest.mark.parametrize("ownership", ["dml", "app"])
def test_the_weights_are_on_the_device_once(standin, directml_device, ownership):
    variant = dmlc.compile(SUPERRES, dims={"height": 4, "width": 4}, ownership=ownership).variants[0]
    executable = directml_device.load(variant)
    assert variant.weight_bytes * 0.99 < standin.memory_in_use < variant.weight_bytes * 1.02
    assert not {"IDMLOperator", "IDMLOperatorInitializer"} & set(standin.live)
    executable.close()
    assert standin.memory_in_use == 0


def test_many_frames_in_flight_keep_their_own_data(standin, directml_device):
    device = directml_device
    executable = device.load(chain().variants[0])
    x, y = device.allocate(X.nbytes), device.allocate(X.nbytes)
    frame, results = X.copy(), np.empty((300, *X.shape), np.float32)
    for index, result in enumerate(results):
        frame[:] = X + index / 100
        device.upload(x, as_bytes(frame))
        executable.dispatch({"x": x}, {"y": y})
        device.download(y, as_bytes(result))
    device.wait(device.submit())
    np.testing.assert_allclose(results, [expected(X + index / 100) for index in range(300)], rtol=1e-5)
    assert standin.live["ID3D12GraphicsCommandList"] < 200  # Of 900 that were queued.


def test_ever_new_buffers_are_rebound_and_not_kept_alive(standin, directml_device):
    device = directml_device
    executable = device.load(chain().variants[0])
    for index in range(3 * KEPT_RECORDINGS):
        x, y = device.allocate(X.nbytes + 4 * index), device.allocate(X.nbytes + 4 * index)
        device.upload(x, as_bytes(X * index))
        executable.dispatch({"x": x}, {"y": y})
        np.testing.assert_allclose(read(device, y, X.nbytes).view("f"), expected(X * index).ravel(), rtol=1e-5)
    assert standin.live["ID3D12DescriptorHeap"] == KEPT_RECORDINGS
    assert standin.live["ID3D12Resource"] < 16


def test_all_may_be_dropped_while_the_gpu_is_busy(standin):
    device = dmlc.open_device("directml", **standin.settings)
    executable, x, y = device.load(chain().variants[0]), device.allocate(X.nbytes), device.allocate(X.nbytes)
    device.upload(x, as_bytes(X))
    executable.dispatch({"x": x}, {"y": y})
    device.download(y, result := np.empty(X.nbytes, np.uint8))
    device.submit()
    executable.close()
    device.cycle = device
    del executable, x, y, device
    gc.collect()
    np.testing.assert_allclose(result.view("f"), expected().ravel(), rtol=1e-5)
    assert not standin.live


def test_threads_share_a_session(directml_device):
    session = dmlc.Session(chain(), directml_device)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: assert_runs(session, X + index / 50), range(200)))


def test_copies_with_offsets_within_and_between_buffers(directml_device):
    device, data = directml_device, np.arange(40, dtype=np.uint8)
    first, second = device.allocate(40), device.allocate(40)
    device.upload(first, data)
    device.copy(second, first, 40)
    device.copy(second, second, 20, 5, 0)
    device.copy(second, first, 3, 37, 1)
    assert read(device, second, 40).tolist() == [*range(5), *range(20), *range(25, 37), 1, 2, 3]
    with pytest.raises(dmlc.Error, match="needs 8 bytes from offset 36, and its buffer has 40"):
        device.copy(second, first, 8, 36)


def test_works_on_the_callers_queue_and_resources(standin):
    app = standin.device()
    x, y = app.allocate(X.nbytes), app.allocate(X.nbytes)
    before = standin.calls
    with dmlc.Session(
        chain(), "directml", queue=ctypes.c_void_p(app.queue.handle.address), **standin.settings
    ) as session:
        assert session.device.capabilities.vendor == "nvidia"
        inputs, outputs = {"x": session.wrap(app.native(x), "x")}, {"y": session.wrap(app.native(y), "y")}
        app.upload(x, as_bytes(X))
        app.submit()
        session.run(inputs, outputs)
    assert not {"D3D12CreateDevice", "ID3D12Device::CreateCommandQueue"} & set(standin.calls - before)
    np.testing.assert_allclose(read(app, y, X.nbytes).view("f"), expected().ravel(), rtol=1e-5)


def test_what_directml_would_answer_with_removal_is_refused_first():
    with StandIn(Adapter(), Adapter("amd")) as machine:
        device, other = machine.device(adapter=0), machine.device(adapter=1)
        executable = device.load(chain().variants[0])
        fitting, small, foreign = device.allocate(60), device.allocate(56), other.allocate(60)
        upload = GpuBuffer.allocate(device.queue, 60, d3d12.D3D12_HEAP_TYPE_UPLOAD)
        for pointer, message in [
            (device.native(small), "at least 60 bytes"),
            (other.native(foreign), "another D3D12 device"),
            (device.native(upload), "DEFAULT heap"),
            (device.queue.handle.address, "not an ID3D12Resource"),
            (0, "a pointer to an ID3D12Resource is needed"),
            (X, "a pointer to an ID3D12Resource is needed"),
        ]:
            with pytest.raises(dmlc.Error, match=message):
                device.wrap(pointer, 60)
        alias = device.wrap(device.native(fitting), 60)
        for output, message in [(small, "needs 60 bytes"), (foreign, "another session"), (alias, "in place")]:
            with pytest.raises(dmlc.Error, match=message):
                executable.dispatch({"x": fitting}, {"y": output})
        assert_runs(dmlc.Session(chain(), device))


def test_a_dtype_that_the_adapter_lacks_is_named_with_its_line():
    half = X.astype(np.float16)
    variant = dmlc.compile(spec_for({"x": half}, "y: {op: relu}")).variants[0]
    with (
        StandIn(fp16=False) as machine,
        pytest.raises(dmlc.Error, match=r"model:\d+:\d+: y: its InputTensor is float16"),
    ):
        machine.device().load(variant)
