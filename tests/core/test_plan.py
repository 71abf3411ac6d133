"""Strides, bindings, variants and partitions of lowered Programs."""

import numpy as np
import pytest

import dmlc
from dmlc.dml.program import Capabilities, specialize
from dmlc.passes import split_partitions
from dmlc.plan.arena import Lifetime, pack, plan_arena
from tests.support import SUPERRES, operator_types, random, run_nodes, spec_for

SMALL = {"height": 10, "width": 12}


@pytest.mark.parametrize(
    ("settings", "layout"),
    [
        ({"vendor": "nvidia"}, "nhwc"),
        ({"vendor": 0x10DE}, "nhwc"),
        ({"vendor": "0x1002"}, "nchw"),
        ({"vendor": "intel"}, "nchw"),
        ({"vendor": "nvidia", "layout": "nchw"}, "nchw"),
    ],
)
def test_layout_changes_inner_strides_and_never_the_ports(settings, layout):
    (variant,) = dmlc.compile(SUPERRES, dims=SMALL, **settings).variants
    inner = variant.operators[0].desc.outputs[0]
    assert inner.sizes == (1, 32, 10, 12)
    assert inner.strides == {"nhwc": (3840, 1, 384, 32), "nchw": (3840, 120, 12, 1)}[layout]
    assert variant.with_role("input")[0].tensor.strides == (360, 120, 12, 1)
    assert variant.with_role("output")[0].tensor.strides == (1440, 480, 24, 1)


@pytest.mark.parametrize(
    ("device", "chosen"),
    [
        (Capabilities("nvidia"), ("nhwc", "fp16")),
        (Capabilities("amd"), ("nchw", "fp16")),
        (Capabilities("nvidia", fp16=False), ("nhwc", "fp32")),
        (Capabilities("nvidia", layout="nchw"), ("nchw", "fp16")),
    ],
)
def test_a_device_gets_its_variant(device, chosen):
    variant = dmlc.compile(SUPERRES, precision="fp16").select(device)
    assert (variant.layout, variant.precision) == chosen


@pytest.mark.parametrize(
    ("ownership", "app_owned"),
    [("dml", 0), ("app", 13), ({"conv1/*": "app"}, 2), ({"default": "app", "*6/*": "dml"}, 12)],
)
def test_each_weight_is_bound_in_exactly_one_table(ownership, app_owned):
    (variant,) = dmlc.compile(
        SUPERRES, vendor="amd", dims=SMALL, ownership=ownership, weights=_superres_weights()
    ).variants
    initialize, execute = (variant.bindings(variant.partitions[0], stage) for stage in ("initialize", "execute"))
    assert [entry.buffer for entry in initialize] == [entry.buffer for entry in execute]
    assert [entry.bound for entry in initialize] == [not entry.bound for entry in execute]
    assert execute[0].buffer.name == "image"
    weights = [entry.buffer for entry in execute[1:] if entry.bound]
    assert len(weights) == app_owned
    assert all(x.offset + x.tensor.total_bytes <= variant.resident_weight_bytes for x in weights)
    ranges = sorted((x.offset, x.offset + x.tensor.total_bytes) for x in variant.with_role("weight"))
    assert all(start % 16 == 0 for start, _ in ranges)
    assert all(end <= start for (_, end), (start, _) in zip(ranges, [*ranges[1:], (variant.weight_bytes, 0)]))


def _superres_weights():
    graph = dmlc.compiler.compilation(SUPERRES).model.graph
    return {x.name: np.abs(x.data) + 0.1 for x in graph.constants}


def test_views_are_strides_and_not_operators():
    inputs = {"x": random(2, 3, 4), "y": random(3, seed=1)}
    nodes = (
        "{t: {op: transpose, in: x, axes: [2, 0, 1]}, r: {op: reshape, shape: [2, 2, 2, 3]}, s: {op: add, in: [r, y]}}"
    )
    assert operator_types(dmlc.compile(spec_for(inputs, nodes))) == ["ELEMENT_WISE_ADD"]
    expected = inputs["x"].transpose(2, 0, 1).reshape(2, 2, 2, 3) + inputs["y"]
    np.testing.assert_array_equal(run_nodes(inputs, nodes), expected)


@pytest.mark.parametrize("seed", range(40))
def test_any_chain_of_views_reads_the_right_elements(seed):
    rng = np.random.default_rng(seed)
    expected = x = np.arange(48, dtype=np.float32).reshape(2, 4, 1, 6)
    nodes = {}
    for step in range(3):
        axes = rng.permutation(expected.ndim).tolist()
        shape = rng.permutation([[2, 24], [4, 2, 6], [2, 2, 2, 2, 3], [8, 1, 6], [48]][rng.integers(5)]).tolist()
        nodes |= {f"t{step}": {"op": "transpose", "axes": axes}, f"r{step}": {"op": "reshape", "shape": shape}}
        expected = expected.transpose(axes).reshape(shape)
    np.testing.assert_array_equal(run_nodes({"x": x}, nodes), expected)


def test_awkward_outputs_each_get_an_operator_of_their_own():
    inputs = {"x": random(3), "unused": random(2)}
    nodes = "{y: {op: relu, in: x}, seven: {op: constant, value: 7}}"
    same, first, second, seven = run_nodes(inputs, nodes, {"same": "x", "first": "y", "second": "y", "seven": "seven"})
    np.testing.assert_array_equal(same, inputs["x"])
    np.testing.assert_array_equal([first, second], [np.maximum(inputs["x"], 0)] * 2)
    assert seven.shape == () and seven == 7


def test_large_graphs_are_split_and_give_the_same_result(monkeypatch):
    inputs = {"image": np.abs(random(1, 3, 10, 12))}
    expected = dmlc.Session(dmlc.compile(SUPERRES), device="cpu").run(inputs)["result"]
    monkeypatch.setattr(split_partitions, "MAX_OWNED_BYTES", 300_000)
    program = dmlc.compile(SUPERRES, vendor="nvidia", dims=SMALL)
    (variant,) = program.variants
    assert len(variant.partitions) > 1
    for partition in variant.partitions:
        assert sum(x.tensor.total_bytes for x, bound in variant.bindings(partition, "initialize") if bound) <= 300_000
    np.testing.assert_allclose(dmlc.Session(program, device="cpu").run(inputs)["result"], expected, atol=1e-5)


def test_superres_fits_a_64_mib_budget_at_540p():
    program = dmlc.compile(SUPERRES, vendor="nvidia", precision="fp16", memory_budget="64MiB")
    assert all(plan_arena(specialize(variant, program.dims)).size <= 64 * 2**20 for variant in program.variants)
    assert program.broken_guard({"height": 400, "width": 700}) is None
    assert program.broken_guard({"height": 1080, "width": 1920})


def test_a_budget_that_cannot_be_met_names_the_node():
    nodes = "{a: {op: conv, channels: 64, kernel: 3}, norm: {op: instance_norm}, b: {op: max_pool, kernel: 8}}"
    with pytest.raises(dmlc.Error, match=r"norm \(mean_variance_normalization\) cannot be tiled"):
        dmlc.compile(spec_for({"x": random(1, 3, 128, 128)}, nodes), seed=0, memory_budget="2MiB")


def test_a_size_that_breaks_a_guard_recompiles_the_same_model_or_none(tmp_path, monkeypatch):
    spec = "{dmlc: 1, dims: {n: 2}, weights: w.npz, inputs: {x: [n]}, nodes: {y: {op: affine, alpha: n}}}"
    (tmp_path / "net.yaml").write_text(spec)
    np.savez(tmp_path / "w.npz")
    monkeypatch.chdir(tmp_path)
    session = dmlc.Session(dmlc.compile("net.yaml"), device="cpu")
    monkeypatch.undo()
    assert session.run({"x": np.ones(3, np.float32)})["y"].tolist() == [3, 3, 3]
    np.savez(tmp_path / "w.npz", retrained=1)
    with pytest.raises(dmlc.Error, match="w.npz has changed"):
        session.run({"x": np.ones(4, np.float32)})


def test_thousands_of_tensors_that_are_alive_together_pack_without_gaps():
    lifetimes = {step: Lifetime(256, step, 10_000 - step) for step in range(5000)}
    assert sorted(pack(lifetimes).offsets.values()) == list(range(0, 5000 * 256, 256))


@pytest.mark.parametrize(
    "nodes",
    [
        "{a: {op: upsample, factor: 3}, b: {op: conv, channels: 2, kernel: 1, stride: 3, padding: 2}, y: {op: relu}}",
        "{a: {op: tile, repeats: [1, 1, 6, 1]}, b: {op: add, in: [x, a]}, y: {op: relu}}",
    ],
)
def test_bands_of_an_image_that_is_one_row_high(nodes):
    spec = f"dmlc: 1\ndims: {{h: 1}}\ninputs: {{x: [1, 2, h, 8]}}\nnodes: {nodes}".encode()
    whole, banded = (
        dmlc.Session(dmlc.compile(spec, seed=0, bands=bands), device="cpu").run({"x": random(1, 2, 1, 8)})["y"]
        for bands in (1, 3)
    )
    np.testing.assert_allclose(banded, whole, atol=1e-6)
