"""Inputs, outputs, device tensors and free dimensions."""

import io

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import dmlc
from tests.sessions.models import AFFINE, copier
from tests.support import random, spec_for


@pytest.fixture
def session(device):
    return dmlc.Session(dmlc.compile(AFFINE), device)


def test_loads_from_a_path_bytes_or_a_stream(tmp_path):
    (tmp_path / "affine.yaml").write_bytes(AFFINE)
    for source in (tmp_path / "affine.yaml", AFFINE, io.BytesIO(AFFINE)):
        session = dmlc.Session(dmlc.compile(source), "cpu")
        assert str(session.inputs["x"].shape) == "(n, 3)"
        assert session.outputs["y"].numpy == np.float32
        assert session.run({"x": [[0, 1, 2]]})["y"].tolist() == [[1, 3, 5]]


@pytest.mark.parametrize("given", [np.float64, np.float16, np.int16, np.asfortranarray, torch.tensor, np.dtype(">f4")])
def test_converts_what_loses_nothing(session, given):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    y = session.run({"x": x.astype(given) if isinstance(given, np.dtype) else given(x)})["y"]
    assert y.dtype == np.float32
    assert_array_equal(y, 2 * x + 1)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, r"'x', float32\[n, 3\], is missing"),
        ({"xx": random(2, 3)}, r"no input 'xx'\n.*did you mean 'x'"),
        ({"x": random(2, 4)}, r"must have shape \[n, 3\], which is \[2, 3\] here, not \[2, 4\]"),
        ({"x": random(3)}, r"must have shape \[n, 3\], not \[3\]"),
        ({"x": random(0, 3)}, r"must have shape \[n, 3\]"),
        ({"x": np.ones((2, 3), np.int64)}, r"must be float32\[n, 3\], and int64"),
        ({"x": np.ones((2, 3), complex)}, "complex128"),
        ({"x": np.full((2, 3), 1e300)}, "cannot hold"),
        ({"x": None}, "NoneType"),
        ({"x": [[1], [2, 3]]}, "needs an array"),
        (random(2, 3), "by name"),
    ],
)
def test_refuses_a_wrong_input_and_shows_what_it_expected(inputs, message):
    with pytest.raises(dmlc.Error, match=message):
        dmlc.Session(dmlc.compile(AFFINE), "cpu").run(inputs)


def test_results_are_the_callers_to_keep(session):
    first = session.run({"x": random(2, 3)})["y"]
    session.run({"x": random(2, 3, seed=1)})
    assert_array_equal(first, 2 * random(2, 3) + 1)


@pytest.mark.parametrize(
    "into", [np.empty((2, 3), np.float32), np.empty((3, 2), np.float32).T, np.empty((2, 3)), torch.empty(2, 3)]
)
def test_fills_the_callers_array(session, into):
    into[...] = 0
    assert session.run({"x": random(2, 3)}, {"y": into})["y"] is into
    assert_array_equal(into, 2 * random(2, 3) + 1)


def test_an_array_can_be_both_input_and_output(device):
    x = random(3, 3)
    expected = x.T.copy()
    dmlc.Session(dmlc.compile(spec_for({"x": x}, "y: {op: transpose}")), device).run({"x": x}, {"y": x})
    assert_array_equal(x, expected)


@pytest.mark.parametrize(
    "into", [np.empty((3, 2), np.float32), np.empty((2, 3), np.int32), np.broadcast_to(0.0, (2, 3)), 5]
)
def test_refuses_a_wrong_target(into):
    with pytest.raises(dmlc.Error, match="the output 'y'"):
        dmlc.Session(dmlc.compile(AFFINE), "cpu").run({"x": random(2, 3)}, {"y": into})


def test_separate_buffers_are_planes_or_batch_items(device):
    session, x = dmlc.Session(copier(), device), random(2, 3, 4, 5)
    assert_array_equal(session.run({"x": list(x)})["y"], x)
    assert_array_equal(session.run({"x": [x[:1], x[1:]]})["y"], x)
    planes = [np.empty((4, 5), np.float32) for _ in range(3)]
    session.run({"x": list(x[0])}, {"y": planes})
    assert_array_equal(planes, x[0])


def test_a_binding_is_checked_once_and_run_many_times(session):
    x, y = random(2, 3), np.empty((2, 3), np.float32)
    binding = session.bind({"x": x}, {"y": y})
    for value in range(3):
        x[...] = value
        binding.run()
        assert (y == 2 * value + 1).all()
    with pytest.raises(dmlc.Error, match="shape"):
        session.bind({"x": random(2, 2)})


def test_returns_only_the_listed_outputs(device):
    spec = spec_for(
        {"x": random(5)}, "{a: {op: relu}, b: {op: greater, in: [x, 0]}}", outputs={"a": "a", "b": {"dtype": "bool"}}
    )
    results = dmlc.Session(dmlc.compile(spec), device).run({"x": random(5)}, ["b"])
    assert list(results) == ["b"]
    assert results["b"].dtype == bool
    assert_array_equal(results["b"], random(5) > 0)


def test_device_tensors_upload_copy_and_download(session):
    source, target = session.upload(random(2, 3)), session.allocate("x")
    target.copy_from(source)
    source.upload(np.zeros((2, 3)))
    session.flush()
    assert target.device is session.device
    assert_array_equal(target.download(), random(2, 3))
    assert not source.download().any()
    with pytest.raises(dmlc.Error, match=r"must be float32\[5, 3\]"):
        session.allocate("y", dims={"n": 5}).copy_from(source)
    with pytest.raises(dmlc.Error, match="in place"):
        session.run({"x": source}, {"y": source})


def test_wraps_the_callers_own_memory_and_gives_it_back(session):
    owners = [session.upload(random(2, 3)), session.allocate("y")]
    natives = [owner.native for owner in owners]
    x, y = (session.wrap(native, (2, 3), "float32") for native in natives)
    assert session.run({"x": x}, {"y": y})["y"].native is natives[1]
    assert_array_equal(owners[1].download(), 2 * random(2, 3) + 1)


def test_one_session_feeds_the_next_on_the_device(session, monkeypatch):
    second = dmlc.Session(dmlc.compile(AFFINE), session.device)
    with monkeypatch.context() as patch:
        patch.setattr(session.device, "download", None)
        between = session.run_async({"x": random(2, 3)}, {"y": "device"}).result()["y"]
    assert_allclose(second.run({"x": between})["y"], 4 * random(2, 3) + 3, rtol=1e-6)
    with pytest.raises(dmlc.Error, match="device=other.device"):
        dmlc.Session(dmlc.compile(AFFINE), "cpu").run({"x": between})


def test_ports_in_the_targets_layout_keep_their_logical_values(device):
    spec = b"""
dmlc: 1
inputs: {x: {shape: [1, 3, 4, 5], layout: target, image: rgb}}
nodes: {y: {op: relu}}
outputs: {y: {layout: target, image: rgb}}
"""
    program = dmlc.compile(spec, layout="nhwc")
    session, x = dmlc.Session(program, device), random(1, 3, 4, 5)
    tensor = session.allocate("x")
    tensor.upload(x)
    for given in (x, tensor):
        assert_array_equal(session.run({"x": given})["y"], np.maximum(x, 0))
    with pytest.raises(dmlc.Error, match="with strides"):
        session.run({"x": session.upload(x)})
    picture = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
    assert_array_equal(session.run({"x": dmlc.Frame(picture, bounds=(0, 0, 5, 4))})["y"], picture)


def test_solves_dimensions_from_expressions():
    spec = b"""
dmlc: 1
dims: {a: 2, b: 2, c: 2}
inputs: {x: [2*a + 1, a*b], y: [(c + 1)//2]}
nodes: {u: {op: reshape, in: x, shape: [2*a + 1, a, b]}, v: {op: broadcast, in: y, shape: [c, (c + 1)//2]}}
outputs: [u, v]
"""
    session = dmlc.Session(dmlc.compile(spec), "cpu")
    assert session.run({"x": random(7, 15), "y": random(1)})["u"].shape == (7, 3, 5)
    with pytest.raises(dmlc.Error, match="leave the dimension c open, from 5 to 6"):
        session.run({"x": random(7, 15), "y": random(3)})
    assert session.run({"x": random(7, 15), "y": random(3)}, dims={"c": 5})["v"].shape == (5, 3)
    with pytest.raises(dmlc.Error, match="must have shape"):
        session.run({"x": random(6, 15), "y": random(1)})


def test_a_size_that_a_pass_assumed_is_compiled_anew():
    spec = b"{dmlc: 1, dims: {n: 2}, inputs: {x: [n]}, nodes: {y: {op: grow}}}"
    grow = dmlc.Function(lambda x: x.repeat(2), shapes=lambda x: (x.dtype, [2 * int(x.shape[0])]))
    session = dmlc.Session(dmlc.compile(spec, custom={"grow": grow}), "cpu")
    assert session.run({"x": [1, 2, 3]})["y"].tolist() == [1, 1, 2, 2, 3, 3]


def test_new_sizes_compile_once_into_a_bounded_cache(device, monkeypatch):
    loaded, closed, load = [], [], device.load

    def counting(variant):
        executable, rows = load(variant), variant.buffers[0].tensor.sizes[0]
        close = executable.close
        executable.close = lambda: (closed.append(rows), close())
        loaded.append(rows)
        return executable

    monkeypatch.setattr(device, "load", counting)
    with dmlc.Session(dmlc.compile(AFFINE), device, cache_size=2) as session:
        for rows in (5, 6, 5, 6, 7, 6, 5):
            assert_array_equal(session.run({"x": random(rows, 3)})["y"], 2 * random(rows, 3) + 1)
        assert (loaded, closed) == ([5, 6, 7, 5], [5, 7])
    assert sorted(closed) == sorted(loaded)
    with pytest.raises(dmlc.Error, match="closed"):
        session.run({"x": random(2, 3)})
