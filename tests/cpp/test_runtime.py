"""Compiled C++ on the stand-in, which fails any test that breaks DirectML's or D3D12's rules or leaks."""

from ctypes import byref, c_void_p
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmlc
from dmlc.compiler import compilation
from dmlc.dml.program import Capabilities, specialize
from dmlc.ops.evaluate import evaluate
from tests.cpp.app import Buffer, Built, Failure, Graph
from tests.standin.control import DEVICE_HUNG, E_INVALIDARG
from tests.support import GRAPHS, SUPERRES, random

pytestmark = pytest.mark.xdist_group("cpp")

ACCUMULATOR = b"""
dmlc: 1
dims: {batch: 2, length: 3}
inputs:
  x: {shape: [batch, 3]}
  unused: {shape: [4]}
  total: {shape: [1, 3]}
  steps: {shape: [length]}
nodes:
  sum: {op: reduce, function: sum, in: x, axes: [0]}
  next_total: {op: add, in: [total, sum]}
  next_steps: {op: add, in: [steps, 1]}
  y: {op: mul, in: [next_total, 2]}
outputs: [y, next_total, next_steps]
state:
  total: {from: next_total, initial: [[1, 2, 3]]}
  steps: {from: next_steps, initial: 10}
"""
BLOCKS = b"""
dmlc: 1
dims: {side: 8}
inputs: {x: {shape: [1, 1, side, side]}}
nodes: {y: {op: space_to_depth, in: x, block_size: 2}}
outputs: [y]
"""
HALVES = b"""
dmlc: 1
inputs: {x: {shape: [1, 2, 3, 3], dtype: float16}}
nodes: {y: {op: conv, in: x, channels: 3, kernel: 3}}
"""
HALF_WEIGHTS = {"y.weight": random(3, 2, 3, 3).astype(np.float16), "y.bias": np.float16([1e-6, -2, 3])}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    programs = {
        "dml": dmlc.compile(SUPERRES, precision="fp16"),
        "app": dmlc.compile(SUPERRES, precision="fp16", ownership="app"),
        "tiled": dmlc.compile(SUPERRES, vendor="amd", memory_budget="400KiB", defaults={"height": 48, "width": 16}),
        "accumulator": dmlc.compile(ACCUMULATOR),
        "blocks": dmlc.compile(BLOCKS),
        "halves": dmlc.compile(HALVES, weights=HALF_WEIGHTS),
        "lstm": dmlc.compile(GRAPHS / "lstm.yaml"),
    }
    return Built(tmp_path_factory.mktemp("cpp"), programs, embedded=["app"])


@pytest.fixture
def app(built):
    with built.app() as running:
        yield running


@cache
def frame(height, width, seed=0):
    """An image, and what the graph as written makes of it in float64."""
    image = np.random.default_rng(seed).random((1, 3, height, width), np.float32)
    graph = compilation(SUPERRES, dims={"height": height, "width": width}, optimize=False).model.graph
    return image, evaluate(graph, {"image": image})["result"]


def assert_upscales(graph, height, width):
    image, expected = frame(height, width)
    assert_allclose(graph.run(image)[0], expected, atol=1e-2 if graph.variant[1] == "fp16" else 1e-4)


@pytest.mark.parametrize("ownership", ["dml", "app"])
@pytest.mark.parametrize(("vendor", "layout"), [("nvidia", "nhwc"), ("amd", "nchw")])
@pytest.mark.parametrize(("fp16", "precision"), [(True, "fp16"), (False, "fp32")])
def test_each_adapter_gets_its_variant_and_the_right_result(built, ownership, vendor, layout, fp16, precision):
    with built.app(vendor=vendor, fp16=fp16) as app:
        for size in [(6, 8), (11, 5)]:
            graph = app.graph(ownership, *size)
            assert graph.variant == (layout, precision)
            assert_upscales(graph, *size)


def test_directml_is_handed_the_programs_own_descs(app):
    app.graph("dml", 7, 9)
    app.finish()
    variant = specialize(app.built.programs["dml"].select(Capabilities("nvidia")), {"height": 7, "width": 9})
    assert list(app.machine.compiled[0]) == [operator.desc for operator in variant.operators]


def test_a_recurrent_graph_matches_the_cpu_device(app):
    program = app.built.programs["lstm"]
    graph = app.graph("lstm", *program.dims.values())
    names = [port.name for port in program.inputs if port.name not in {pair.input for pair in program.state}]
    arrays = [random(*tensor.shape) for tensor in graph.inputs]
    expected = dmlc.Session(program, device="cpu").run(dict(zip(names, arrays)))
    assert_allclose(graph.run(*arrays)[0], expected[program.outputs[0].name], atol=1e-5)


def test_float16_weights_are_stored_as_such_and_widened_for_the_fp32_variant(built):
    assert (built.folder / "halves_graph.weights").stat().st_size == 24 + 2 * (54 + 3)
    x = random(1, 2, 3, 3, seed=1).astype(np.float16)
    expected = (x * HALF_WEIGHTS["y.weight"].astype(float)).sum(axis=(1, 2, 3)) + HALF_WEIGHTS["y.bias"]
    with built.app() as app:
        assert_allclose(app.graph("halves", precision="fp32").run(x)[0].ravel(), expected, rtol=1e-3)
    with built.app(fp16=False) as app, pytest.raises(Failure, match="halves: the device has no float16"):
        app.graph("halves")


def test_overrides(built):
    with built.app(vendor="nvidia") as app:
        assert app.graph("dml", 4, 4, layout="nchw", precision="fp32").variant == ("nchw", "fp32")
        with pytest.raises(Failure, match="tiled: it was compiled without a variant"):
            app.graph("tiled", 48, 16, layout="nhwc")
        app.finish()
    with built.app(vendor="intel", fp16=False) as app:
        assert_upscales(app.graph("dml", 6, 8, layout="nhwc"), 6, 8)
        with pytest.raises(Failure, match="no float16"):
            app.graph("dml", 4, 4, precision="fp16")


def test_a_low_feature_level_is_named(built):
    needed = built.programs["accumulator"].feature_level
    with built.app(feature_level="2.0") as app, pytest.raises(Failure, match="UNSUPPORTED; put DirectML's redistrib"):
        app.graph("accumulator", 2, 3)
    with built.app(feature_level=needed) as app:
        app.graph("accumulator", 2, 3)
        app.finish()


def test_frames_in_flight_keep_their_own_bindings(app):
    graph = app.graph("dml", 6, 8, precision="fp32")
    for seeds in ([0, 1, 2], [3, 4, 5]):
        pending = [graph.record(frame(6, 8, seed)[0]) for seed in seeds]
        for seed, wait in zip(seeds, pending):
            assert_allclose(wait()[0], frame(6, 8, seed)[1], atol=1e-4)


def test_the_standin_sees_too_many_frames_in_flight(app):
    graph = app.graph("dml", 6, 8, frames=1)
    with pytest.raises(Failure):
        graph.record(frame(6, 8)[0])
        graph.run(frame(6, 8)[0])
    assert "descriptor" in app.machine.take_violations()


def test_resize_leaves_work_in_flight_alone_and_frees_it_later(app):
    graph = app.graph("dml", 6, 8, precision="fp32")
    app.finish()
    graph.call("release_upload")
    compiled = app.machine.live["IDMLCompiledOperator"]
    earlier = graph.record(frame(6, 8)[0])
    graph.resize(11, 5)
    graph.call("initialize")
    assert graph.outputs[0].shape == (1, 3, 22, 10)
    assert_upscales(graph, 11, 5)
    assert_allclose(earlier()[0], frame(6, 8)[1], atol=1e-4)
    graph.call("release_upload")
    assert app.machine.live["IDMLCompiledOperator"] == compiled
    assert_upscales(graph, 11, 5)


def test_release_upload_frees_the_weights_that_directml_owns(app):
    graph = app.graph("dml", 6, 8)
    app.finish()
    before = app.machine.memory_in_use
    graph.call("release_upload")
    weights = sum(buffer.tensor.total_bytes for buffer in app.built.programs["dml"].variants[0].with_role("weight"))
    assert before - app.machine.memory_in_use >= 2 * weights
    assert not app.machine.live["IDMLOperatorInitializer"]
    assert_upscales(graph, 6, 8)


@pytest.mark.parametrize("name", ["dml", "tiled"])
def test_a_frame_allocates_and_creates_nothing(app, name):
    graph = app.graph(name, 48, 16)
    buffers = graph.buffers(frame(48, 16)[0])
    calls, allocations = app.machine.calls, app.exports.allocation_count()
    assert allocations > 0
    graph.dispatch(*buffers)
    assert app.exports.allocation_count() == allocations
    made = app.machine.calls - calls
    assert not [method for method in made if "Create" in method or "Fence" in method]
    assert made.total() <= 5 + 7 * graph.partitions
    app.finish()


def test_graphs_share_the_apps_directml_device_descriptors_and_temporary(app):
    app.call("app_make_dml")
    graphs = [Graph(app, "dml"), Graph(app, "tiled")]
    for graph in graphs:
        graph.create(48, 16, lent=True)
    assert app.machine.live["IDMLDevice"] == 1 and not app.machine.live["ID3D12DescriptorHeap"]
    with pytest.raises(Failure, match="call use_descriptors first"):
        graphs[0].call("initialize")
    app.exports.app_make_heap(5 + sum(graph.descriptors for graph in graphs))
    temporary = Buffer(app.allocate(256 + max(graph.temporary_bytes for graph in graphs)).resource, 256)
    with pytest.raises(Failure, match="with room for"):
        graphs[1].call("use_descriptors", 6 + graphs[0].descriptors)
    for graph, first in zip(graphs, [5, 5 + graphs[0].descriptors]):
        graph.call("use_descriptors", first)
        graph.call("use_temporary", byref(temporary))
        graph.call("initialize")
    for wait in [graph.record(frame(48, 16)[0]) for graph in graphs]:
        assert_allclose(wait()[0], frame(48, 16)[1], atol=1e-2)


def test_partitions_can_be_submitted_separately(app):
    graph = app.graph("tiled", 47, 13)
    assert graph.partitions > 3
    assert_upscales(graph, 47, 13)
    image, expected = frame(47, 13, seed=1)
    inputs, outputs = graph.buffers(image)
    for partition in range(graph.partitions):
        graph.dispatch(inputs, outputs, partition)
        app.finish()
    assert_allclose(app.read(graph.outputs[0], outputs[0]), expected, atol=1e-4)
    with pytest.raises(Failure, match=f"it has {graph.partitions} partitions"):
        graph.dispatch(inputs, outputs, graph.partitions)


def test_state_alternates_resets_and_outlives_a_resize_that_keeps_its_sizes(app):
    graph = app.graph("accumulator", 2, 3)
    assert [tensor.size for tensor in graph.inputs] == [24, 0]
    runs = [graph.record(np.ones((2, 3)), None) for _ in range(3)]
    assert [wait()[0].tolist() for wait in runs] == [[[6, 8, 10]], [[10, 12, 14]], [[14, 16, 18]]]
    assert graph.state(1).tolist() == [13] * 3

    graph.resize(5, 3)
    graph.call("initialize")
    assert graph.run(np.ones((5, 3)), None)[0].tolist() == [[24, 26, 28]]
    graph.call("reset_state")
    assert graph.state(0).tolist() == [[1, 2, 3]]
    graph.run(np.ones((5, 3)), None)

    graph.resize(5, 7)
    graph.call("initialize")
    assert graph.state(0).tolist() == [[1, 2, 3]] and graph.state(1).tolist() == [10] * 7


@pytest.mark.parametrize(
    ("name", "dims", "message"),
    [
        ("blocks", [7], r"model:\d+: it needs .*side.*; got side=7"),
        ("dml", [0, 8], "dims must be at least 1; got height=0, width=8"),
        ("dml", [20000, 20000], r"superres.yaml:\d+.*: it needs 4294967295 >= .*height\*width"),
        ("dml", [2**32 - 1, 2**32 - 1], "the dims are too large"),
    ],
)
def test_bad_dims_are_refused_before_directml_sees_them(app, name, dims, message):
    with pytest.raises(Failure, match=message):
        app.graph(name, *dims)
    assert not app.machine.calls["IDMLDevice::CreateOperator"]


def test_bad_buffers_and_call_orders_are_refused_without_losing_the_device(app):
    graph = Graph(app, "dml")
    assert app.text("graph_describe", graph.handle) == b"[[],[],[],0,0,0,0,0]"
    with pytest.raises(Failure, match="create has not succeeded"):
        graph.call("initialize")
    graph.create(6, 8)
    (image,), (result,) = graph.buffers(frame(6, 8)[0])
    with pytest.raises(Failure, match="call record_initialize first"):
        graph.dispatch([image], [result])
    graph.call("initialize")
    with pytest.raises(Failure, match="called already"):
        graph.call("initialize")
    for bad, why in [
        (Buffer(), "it is null"),
        (app.allocate(16), "it is too small"),
        (Buffer(result.resource, 4), "not aligned"),
        (Buffer(result.resource, 16), "overlaps an output"),
    ]:
        with pytest.raises(Failure, match=rf"dml: the buffer for image \(576 bytes\) is unfit: .*{why}"):
            graph.dispatch([bad], [result])
    assert_upscales(graph, 6, 8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1], "damaged or cut short"),
        (lambda data: data + b"!", "damaged or cut short"),
        (lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:], "damaged or cut short"),
        (lambda data: data[:8] + b"\2" + data[9:], "format version 2, and this code reads 1"),
        (lambda data: b"PK", "not dmlc weights"),
    ],
)
def test_damaged_weights_are_refused(app, tmp_path, change, message):
    path = tmp_path / "poids é.bin"
    path.write_bytes(change((app.built.folder / "dml_graph.weights").read_bytes()))
    with pytest.raises(Failure, match=f"poids é.bin: {message}"):
        app.graph("dml", 6, 8, weights=path)


def test_missing_and_foreign_weights_are_refused(app):
    with pytest.raises(Failure, match="built for other code"):
        app.graph("dml", 6, 8, weights=app.built.folder / "lstm_graph.weights")
    with pytest.raises(Failure, match="cannot open the weights file 'absent'"):
        app.graph("dml", 6, 8, weights="absent")


def test_a_refused_operator_is_reported_with_its_line(app):
    app.machine.fail("IDMLDevice::CreateOperator", E_INVALIDARG, skip=1)
    with pytest.raises(Failure, match=r"dml: superres.yaml:\d+.*: conv\d.conv: cannot create it: E_INVALIDARG"):
        app.graph("dml", 6, 8)


def test_a_resize_that_runs_out_of_memory_at_any_call_leaves_the_graph_as_it_was(app):
    graph = app.graph("dml", 6, 8)
    before = app.machine.calls
    graph.resize(6, 8)
    graph.call("initialize")
    fallible = {m: n for m, n in (app.machine.calls - before).items() if "Create" in m or m.endswith(("Graph", "Map"))}
    assert len(fallible) >= 7
    live = app.machine.live
    for method, count in fallible.items():
        for skip in range(count):
            app.machine.fail(method, skip=skip)
            with pytest.raises(Failure, match="E_OUTOFMEMORY"):
                graph.resize(11, 5)
            assert app.machine.live == live
    assert_upscales(graph, 6, 8)


@pytest.mark.parametrize("at", ["IDMLDevice::CompileGraph", "IDMLBindingTable::BindInputs", None])
def test_a_removed_device_fails_every_later_call_and_a_new_one_works(app, at):
    graph = app.graph("dml", 6, 8)
    buffers = graph.buffers(frame(6, 8)[0])
    app.finish()
    app.machine.remove_device(DEVICE_HUNG, at)
    for _ in range(2):
        with pytest.raises(Failure, match="reason: DXGI_ERROR_DEVICE_HUNG"):
            graph.resize(4, 4) if at and "Compile" in at else graph.dispatch(*buffers)
    app.exports.app_close()
    app.call("app_open")
    assert_upscales(app.graph("dml", 6, 8), 6, 8)


def test_float16_conversions_are_numpys(built):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    singles = np.empty(halves.size, np.float32)
    built.exports.widen_all(c_void_p(halves.ctypes.data), c_void_p(singles.ctypes.data), halves.size)
    assert_array_equal(singles, halves.astype(np.float32))

    ordered = np.unique(singles[np.isfinite(singles)])
    ties = np.append((ordered[1:] + ordered[:-1]) / 2, np.float32([65520, 1e9, 1e-9, np.inf, np.nan]))
    probes = np.concatenate([ordered, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    narrowed = np.empty(probes.size, np.float16)
    built.exports.narrow_all(c_void_p(probes.ctypes.data), c_void_p(narrowed.ctypes.data), probes.size)
    with np.errstate(over="ignore"):
        assert_array_equal(narrowed, probes.astype(np.float16))
