"""The emitted module and the device, on a stand-in for the bindings."""

import inspect
import re
import runpy
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import dmlc
from dmlc.golden import Suite, assert_close
from tests.pydirectml_target import bindings
from tests.support import GRAPHS, SUPERRES, cli, random, run_nodes, shared, spec_for


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydirectml", bindings)


def emitted(model, folder, **settings):
    return runpy.run_path(str(dmlc.generate(model, folder, emit="pydirectml", **settings)[0]))


def test_the_standin_has_the_documented_signatures():
    table = shared("dml-contract/pydirectml_api.md").read_text().split("All return")[0]
    rows = re.findall(r"^\| ([a-z_0-9, ]+) \| (.*) \|$", table, re.M)
    assert len(rows) > 15
    for names, parameters in rows:
        documented = [re.match(r"\w+", part)[0].replace("FA", "fused_activation") for part in parameters.split(", ")]
        for name in set(names.split(", ")) - {"gather"}:
            found = [key for key in inspect.signature(getattr(bindings, name)).parameters if key[0] != "_"]
            assert found == documented, name


@pytest.mark.parametrize("settings", [{}, {"optimize": False, "ownership": "app"}])
def test_superres_reproduces_its_goldens(tmp_path, settings):
    module = emitted(SUPERRES, tmp_path, **settings)
    for golden in Suite(SUPERRES).goldens():
        assert_close(module["Graph"](golden.dims).run(golden.inputs)["result"], golden.expected["result"])


def test_the_module_runs_as_a_script_at_the_inputs_size(tmp_path, monkeypatch):
    weights = shared("data/superres/weights.bin")
    assert cli("compile", SUPERRES, "-o", tmp_path, "--emit", "pydirectml", "--weights", weights).exit_code == 0
    crop = np.asarray(Image.open(shared("data/superres/crop.png")).convert("RGB")) / 255
    np.save(tmp_path / "in.npy", crop.transpose(2, 0, 1)[None])
    monkeypatch.setattr(sys, "argv", ["superres_graph.py", str(tmp_path / "in.npy"), str(tmp_path / "out.npz")])
    runpy.run_path(str(tmp_path / "superres_graph.py"), run_name="__main__")
    with np.load(tmp_path / "out.npz") as outputs:
        assert_allclose(outputs["result"], np.load(shared("data/superres/crop_expected.npy")), atol=1e-4)


@pytest.mark.parametrize(
    "nodes",
    [
        "{a: {op: conv, in: x, channels: 6, kernel: 3, stride: 2, groups: 2}, b: {op: leaky_relu}}",
        "{a: {op: conv_transpose, in: x, channels: 2, kernel: 3, stride: 2, padding: 1}}",
        "{a: {op: linear, in: x, features: 5}, b: {op: softmax}, c: {op: softmax, axis: 1}}",
        "{a: {op: transpose, in: x, axes: [0, 2, 3, 1]}, b: {op: tanh}, c: {op: neg}}",
        "{a: {op: max_pool, in: x, kernel: 3, stride: 2, padding: 1}, b: {op: avg_pool, kernel: 2}}",
        "{a: {op: pad, in: x, start: 2, mode: reflection}, b: {op: slice, starts: [1], axes: [2]}}",
        "{a: {op: sigmoid, in: x}, b: {op: div, in: [x, a]}, c: {op: sub, in: [b, 2]}, d: {op: join, in: [c, x]}}",
        "{a: {op: batch_norm, in: x}, b: {op: instance_norm}, c: {op: local_response_normalization, local_size: 3}}",
        "{a: {op: elu, in: x}, b: {op: softsign}, c: {op: hard_sigmoid}, d: {op: selu}}",
        "{a: {op: upsample, in: x, factor: [2, 3], mode: linear}, b: {op: value_scale_2d, bias: [1, 2, 3, 4]}}",
        "{a: {op: space_to_depth, in: x, block_size: 2}, "
        "b: {op: depth_to_space, block_size: 2, order: column_row_depth}}",
        "{a: {op: space_to_depth, in: x, block_size: 2, order: column_row_depth}, "
        "b: {op: depth_to_space, block_size: 4}}",
        "{a: {op: reshape, in: x, shape: [8, 6, 8]}, b: {op: gru, hidden: 3}}",
    ],
)
def test_the_device_agrees_with_cpu(nodes):
    inputs = {"x": random(2, 4, 6, 8)}
    assert_close(run_nodes(inputs, nodes, device="pydirectml", seed=1), run_nodes(inputs, nodes, seed=1))


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2", "style_transfer"])
def test_other_examples_reproduce_a_golden(tmp_path, name):
    model = GRAPHS / f"{name}.yaml"
    golden = Suite(model, vendor="amd", precision="fp32").goldens()[0]
    for output, actual in emitted(model, tmp_path)["Graph"](golden.dims).run(golden.inputs).items():
        assert_close(actual, golden.expected[output])


def test_dmlc_run_upscales_a_picture(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)).save(tmp_path / "in.png")
    pictures = []
    for device in ("pydirectml", "cpu"):
        result = cli("run", SUPERRES, "-i", tmp_path / "in.png", "-o", tmp_path / "out.png", "--device", device)
        assert result.exit_code == 0, result.output
        pictures.append(np.asarray(Image.open(tmp_path / "out.png"), int))
    assert_allclose(*pictures, atol=1)


@pytest.mark.parametrize(
    ("nodes", "dtype", "message"),
    [
        ("{odd: {op: exp, in: x}}", np.float32, r"model:\d+:\d+: odd: .*has no ELEMENT_WISE_EXP"),
        ("{odd: {op: pad, in: x, start: 1, mode: symmetric}}", np.float32, "odd: .*PaddingMode 'symmetric'"),
        ("{odd: {op: add, in: [x, x]}}", np.int32, "x is int32, and pydirectml has only float32"),
    ],
)
def test_what_the_bindings_lack_is_refused_by_name(tmp_path, nodes, dtype, message):
    with pytest.raises(dmlc.Error, match=message):
        emitted(spec_for({"x": np.zeros((2, 3, 4), dtype)}, nodes), tmp_path)
    assert not list(tmp_path.iterdir())


def test_names_stay_text(tmp_path):
    names = ["class", "dml", "a'\"\\\n)", "self", "é"]
    inputs = {name: random(2, seed=seed) for seed, name in enumerate(names)}
    module = emitted(spec_for(inputs, {"coding=x\nraise": {"op": "join", "in": names, "axis": 0}}), tmp_path)
    assert_allclose(*module["Graph"]().run(inputs).values(), np.concatenate(list(inputs.values())))


def test_the_module_checks_dims_inputs_and_weights(tmp_path):
    graph = emitted(SUPERRES, tmp_path)["Graph"]
    with pytest.raises(ValueError, match="it needs 4294967295 >="):
        graph({"height": 10**5, "width": 10**5})
    with pytest.raises(ValueError, match=r"'image' must be an array of shape \[1, 3, 4, 960\]"):
        graph({"height": 4}).run({"image": random(1, 3, 4, 4)})
    np.savez(tmp_path / "superres_graph.npz", other=np.ones(3))
    with pytest.raises(ValueError, match="built for other code"):
        graph()


def test_missing_bindings_are_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydirectml", None)
    with pytest.raises(dmlc.DeviceError, match="bindings cannot be imported"):
        dmlc.open_device("pydirectml")
