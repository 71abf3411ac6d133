"""Runs in flight, threads, lost devices, and memory over long lives."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dmlc
from tests.sessions.models import AFFINE, RUNNING_SUM
from tests.support import growth, random, spec_for


def test_frames_in_flight_on_one_binding_keep_apart(device):
    x = np.empty((2, 3), np.float32)
    binding = dmlc.Session(dmlc.compile(AFFINE), device).bind({"x": x})
    pending = []
    for frame in range(20):
        x[...] = frame
        pending.append(binding.run_async())
    binding.session.wait()
    assert all(run.done() for run in pending)
    assert [run.result()["y"].tolist() for run in pending] == [[[2 * frame + 1] * 3] * 2 for frame in range(20)]


def test_runs_can_be_awaited(device):
    session = dmlc.Session(dmlc.compile(AFFINE), device)

    async def both():
        first, second = (session.run_async({"x": [[value] * 3]}) for value in (1, 2))
        return (await second)["y"][0, 0], (await first)["y"][0, 0]

    assert asyncio.run(both()) == (5, 3)


def test_run_async_returns_before_the_cpu_has_done_the_work():
    go = threading.Event()
    program = dmlc.compile(spec_for({"x": random(3)}, "y: {op: stall}"), custom={"stall": lambda x: x * go.wait(30)})
    session = dmlc.Session(program, "cpu")
    pending = [session.run_async({"x": random(3)}) for _ in range(3)]
    assert not any(run.done() for run in pending)
    go.set()
    assert_array_equal(pending[-1].result()["y"], random(3))


def test_waiting_and_queued_runs_keep_their_order(device):
    session = dmlc.Session(dmlc.compile(RUNNING_SUM), device)
    for _ in range(5):
        session.run_async({"x": [1, 1, 1]})
    assert session.run({"x": [0, 0, 0]})["y"].tolist() == [15] * 3


def test_threads_each_get_their_own_answers(device):
    session = dmlc.Session(dmlc.compile(AFFINE), device)

    def mistakes(thread):
        inputs = [np.full((1 + thread % 2, 3), 1000 * thread + run, np.float32) for run in range(1000)]
        return sum(not np.array_equal(session.run({"x": x})["y"], 2 * x + 1) for x in inputs)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(mistakes, range(8))) == [0] * 8


def test_work_goes_to_the_callers_queue_in_order(standin):
    app = dmlc.Session(dmlc.compile(AFFINE), standin.device())
    session = dmlc.Session(app.program, standin.device(queue=app.device.queue.handle.address))
    x, y = app.allocate("x"), app.allocate("y")
    binding = session.bind({"x": session.wrap(x.native, "x")}, {"y": session.wrap(y.native, "y")})
    for frame in range(3):
        # The app waits only for its own fence, and only at the end of the frame.
        x.upload(np.full((2, 3), frame, np.float32))
        app.flush()
        binding.run_async()
        assert (y.download() == 2 * frame + 1).all()
    assert standin.calls["ID3D12Device::CreateCommandQueue"] == 1
    session.wait()


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_host_memory_is_flat_over_many_runs_and_shapes(device):
    session, x = dmlc.Session(dmlc.compile(AFFINE), device), random(2, 3)
    assert growth(lambda _: session.run({"x": x}), range(100), range(10_000)) < 50_000
    # Keeping even one buffer of each shape would come to 2.4 MB.
    assert growth(lambda rows: session.run({"x": random(rows, 3)}), range(1200, 1230), range(1000, 1200)) < 200_000


def test_directml_objects_are_flat_over_many_runs_and_shapes(standin):
    session = dmlc.Session(dmlc.compile(AFFINE), standin.device())

    def held_after(sizes):
        for rows in sizes:
            session.run({"x": np.zeros((rows, 3), np.float32)})
        return sum(standin.live.values()), standin.memory_in_use

    assert held_after([2] * 10) == held_after([2] * 10_000)
    before, after = held_after(range(250, 230, -1)), held_after(range(230, 30, -1))
    assert after[0] <= before[0]
    assert after[1] <= before[1]


def test_a_lost_device_leaves_others_working_and_can_be_replaced(standin):
    program, x = dmlc.compile(AFFINE), random(2, 3)
    lost, other = dmlc.Session(program, "directml", **standin.settings), dmlc.Session(program, "cpu")
    assert_array_equal(lost.run({"x": x})["y"], other.run({"x": x})["y"])
    standin.remove_device()
    for _ in range(2):
        with pytest.raises(dmlc.DeviceError):
            lost.run_async({"x": x}).result()
    assert_array_equal(other.run({"x": x})["y"], 2 * x + 1)
    with dmlc.Session(program, "directml", **standin.settings) as fresh:
        assert_array_equal(fresh.run({"x": x})["y"], 2 * x + 1)
    lost.close()
