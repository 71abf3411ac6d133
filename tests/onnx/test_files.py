"""Damaged files, external data, and the report of what cannot be compiled."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import dmlc
from dmlc.errors import Unsupported
from tests.onnx.random_graphs import RandomGraph
from tests.onnx.support import model, run
from tests.support import cli, random

WEIGHT = random(3, 4)


def scaled():
    return model("(float[3, 4] x) => (float[3, 4] y) { y = Mul(x, w) }", w=WEIGHT)


def with_external_data(folder, location="w.data", **entries):
    folder.mkdir(exist_ok=True)
    (folder / "w.data").write_bytes(b"skip" + WEIGHT.tobytes())
    external = scaled()
    (tensor,) = external.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in ({"location": location, "offset": 4} | entries).items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(external.SerializeToString())
    return folder / "model.onnx"


def test_paths_bytes_and_streams(tmp_path):
    path, x = tmp_path / "Model.ONNX", random(3, 4, seed=1)
    onnx.save(scaled(), path)
    with path.open("rb") as stream:
        for given in (path, str(path), path.read_bytes(), stream):
            np.testing.assert_array_equal(run(given, {"x": x})[0], x * WEIGHT)


def test_every_truncation_is_reported():
    content = scaled().SerializeToString()
    # The file ends in the opsets. Those after the first are for domains that the model does not use.
    for length in range(1, content.index(b"com.microsoft") - 4):
        with pytest.raises(dmlc.Error, match="truncated, corrupt or not an ONNX model"):
            dmlc.compile(content[:length])


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_byte_gives_a_model_or_a_dmlc_error():
    generator, refused = np.random.default_rng(0), 0
    for seed in range(10):
        content = RandomGraph(seed, size=6).model(free=True).SerializeToString()
        for _ in range(100):
            damaged = bytearray(content)
            damaged[generator.integers(1, len(content))] = generator.integers(256)
            try:
                dmlc.compile(bytes(damaged), vendor="amd")
            except dmlc.Error:
                refused += 1
    assert refused > 200


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no graph"),
        (b"<!DOCTYPE html><title>404</title>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_the_command_line_explains_and_writes_nothing(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    result = cli("import", tmp_path / "model.onnx", "-o", tmp_path / "spec.yaml")
    assert result.exit_code == 2 and message in result.output
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_a_tensor_with_too_few_bytes():
    short = scaled()
    short.graph.initializer[0].dims[0] = 10**12
    with pytest.raises(dmlc.Error, match="the tensor 'w'.* is corrupt: it has 48 bytes"):
        dmlc.compile(short.SerializeToString())


def test_external_data(tmp_path):
    np.testing.assert_array_equal(run(with_external_data(tmp_path), {"x": WEIGHT})[0], WEIGHT * WEIGHT)


@pytest.mark.parametrize("location", ["../w.data", "..\\w.data", "{outside}", "C:\\w.data", "link"])
def test_external_data_stays_in_the_folder(tmp_path, location):
    with_external_data(tmp_path)
    path = with_external_data(tmp_path / "inner", location.format(outside=tmp_path / "w.data"))
    if location == "link":
        (path.parent / "link").symlink_to(tmp_path / "w.data")
    with pytest.raises(dmlc.Error, match="outside the model's folder"):
        dmlc.compile(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent"}, "cannot read the external data"),
        ({"offset": 8}, "w.data is truncated"),
        ({"offset": -4}, "is corrupt"),
        ({"length": "many"}, "is corrupt"),
    ],
)
def test_damaged_external_data(tmp_path, entries, message):
    with pytest.raises(dmlc.Error, match=message):
        dmlc.compile(with_external_data(tmp_path, **entries))


def test_bytes_have_no_folder_for_external_data(tmp_path):
    with pytest.raises(dmlc.Error, match="given by its path"):
        dmlc.compile(with_external_data(tmp_path).read_bytes())


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu(absent)", "nothing makes the value 'absent'"),
        ("a = Relu(y) y = Relu(a)", "a cycle"),
        ("y = Conv(x)", "Conv: its input 'weights' is missing"),
        ("y = Transpose<perm = [0, 5]>(x)", "node 'y': Transpose: axis 5 is out of range"),
        ("y = Softmax<novel = 1>(x)", "its attribute 'novel' is not supported"),
    ],
)
def test_malformed_graphs(nodes, message):
    with pytest.raises(dmlc.Error, match=message):
        dmlc.compile(model(f"(float[3, 3] x) => (float y) {{ {nodes} }}").SerializeToString())


def test_a_function_that_calls_itself():
    function = '<domain: "local", opset_import: ["local": 1]> Again(a) => (b) { b = local.Again(a) }'
    with pytest.raises(dmlc.Error, match="nest more than"):
        dmlc.compile(model("(float[3] x) => (float y) { y = local.Again(x) }", functions=function).SerializeToString())


@pytest.mark.parametrize(("opset", "message"), [(6, "older than 7"), (1000, "newer than")])
def test_opsets_out_of_range(opset, message):
    with pytest.raises(Unsupported, match=message):
        dmlc.compile(model("(float[3] x) => (float y) { y = Add(x, x) }", opset).SerializeToString())


def test_one_report_names_every_unsupported_node_that_an_output_needs():
    nodes = """[first] a = Det(x)  [second] b = local.Novel(a)  [third] c = Det(b)  [dead] d = Unique(x)
               [sized] e = Reshape(x, shape)  y = Add(c, e)"""
    with pytest.raises(Unsupported) as caught:
        dmlc.compile(model(f"(float[3, 3] x, int64[2] shape) => (float y) {{ {nodes} }}").SerializeToString())
    assert str(caught.value).splitlines() == [
        "model: 4 nodes cannot be compiled",
        "  Det: DirectML has no such operator",
        "    at 'first', 'third'",
        "  local.Novel: this operator is unknown",
        "    at 'second'",
        "  Reshape: its 'shape' depends on the values of an input, and must be known at compile time",
        "    at 'sized'",
    ]
