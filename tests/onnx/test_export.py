"""Exported models pass the checker, and ONNX Runtime gets the right results from them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel
from PIL import Image

import dmlc
from dmlc.compiler import compilation
from dmlc.dims import evaluate as evaluate_size
from dmlc.emit.onnx import compile_settings, emit
from dmlc.errors import ModelWarning
from dmlc.ops.evaluate import evaluate
from tests.onnx.node_cases import node_cases
from tests.passes.random_graphs import random_spec, random_weights
from tests.support import GRAPHS, SUPERRES, cli, random, shared


def run_in_onnxruntime(model, inputs):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, options)
    return dict(zip((port.name for port in session.get_outputs()), session.run(None, inputs)))


def exported(program):
    (model,) = emit(program).values()
    return model


def assert_same_as_written(model, inputs=None, dims=None, **settings):
    made = compilation(model, **compile_settings(settings))
    dims = {**made.program.dims, **(dims or {})}
    inputs = inputs or {
        port.name: np.abs(random(*(evaluate_size(size, dims) for size in port.shape))).astype(port.numpy)
        for port in made.program.inputs
    }
    actual = run_in_onnxruntime(exported(made.program), inputs)
    for name, expected in evaluate(made.model.graph, inputs, dims).items():
        np.testing.assert_allclose(actual[name], expected, 0, 1e-4 * max(1, np.abs(expected).max()))


def test_superres_keeps_its_names_dims_and_image_marks(tmp_path):
    data = shared("data/superres")
    assert cli("compile", SUPERRES, "--weights", data / "weights.bin", "--emit", "onnx", "-o", tmp_path).exit_code == 0
    model = onnx.load(tmp_path / "superres.onnx")
    assert [dim.dim_param for dim in model.graph.input[0].type.tensor_type.shape.dim[2:]] == ["height", "width"]
    assert "DepthToSpace" in {node.op_type for node in model.graph.node}
    assert dmlc.compile(tmp_path / "superres.onnx").inputs[0].image == dmlc.compile(SUPERRES).inputs[0].image
    image = np.asarray(Image.open(data / "crop.png").convert("RGB"), np.float32).transpose(2, 0, 1)[None] / 255
    result = run_in_onnxruntime(model.SerializeToString(), {"image": image})["result"]
    np.testing.assert_allclose(result, np.load(data / "crop_expected.npy"), rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2", "style_transfer", "transformer_encoder", "lstm"])
def test_examples_at_other_sizes_than_their_defaults(name):
    wanted = {"batch": 2, "height": 64, "width": 96, "steps": 5, "length": 5}
    dims = {dim: wanted.get(dim, default) for dim, default in dmlc.compile(GRAPHS / f"{name}.yaml").dims.items()}
    assert_same_as_written(GRAPHS / f"{name}.yaml", dims=dims)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    spec, inputs = random_spec(seed)
    assert_same_as_written(spec, inputs, weights=random_weights(spec, seed), optimize=bool(seed % 4))


def failure(case, model, inputs, expected):
    try:
        results = run_in_onnxruntime(model, inputs)
        for port, wanted in zip(case.model.graph.output, expected):
            np.testing.assert_allclose(results[port.name], wanted, case.rtol, case.atol, strict=True)
    except Exception as error:
        return error
    return None


def test_onnx_node_cases_survive_the_round_trip():
    """A case may fail only where ONNX Runtime lacks a kernel, or fails the original model too."""
    right, wrong = 0, []
    for case in node_cases():
        given, expected = (
            [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in side]
            for side in case.data_sets[0]
        )
        inputs = dict(zip((port.name for port in case.model.graph.input), given))
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        for name in [name for name, x in list(inputs.items())[1:] if x.dtype == np.int64 and x.ndim < 2]:
            model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
        try:
            written = exported(dmlc.compile(model.SerializeToString(), **compile_settings({})))
        except dmlc.Error:
            continue
        onnx.checker.check_model(written, full_check=True)
        error = failure(case, written, inputs, expected)
        right += not error
        if error and not isinstance(error, NoKernel) and not failure(case, model.SerializeToString(), inputs, expected):
            wrong.append(f"{case.name}: {error}")
    assert not wrong, "\n".join(wrong)
    assert right >= 1000


@pytest.mark.parametrize(
    "node",
    [
        "{op: conv, channels: 3, kernel: 3, padding: 1}",
        "{op: conv, channels: 1, kernel: 3}",
        "{op: conv, channels: 8, kernel: 3, stride: 2, padding: same}",
        "{op: max_pool, kernel: 3, stride: 2, ceil_mode: true}",
        "{op: avg_pool, kernel: 3, stride: 2, padding: 1, ceil_mode: true}",
        "{op: avg_pool, kernel: 3, stride: 2, padding: same, include_padding: false}",
    ],
)
@pytest.mark.parametrize("size", [(8, 8), (7, 10)])
def test_padding_that_follows_a_free_dimension(node, size):
    spec = f"dmlc: 1\ndims: {{h: 8, w: 8}}\ninputs: {{x: [1, 4, h, w]}}\nnodes: {{y: {node}}}".encode()
    assert_same_as_written(spec, {"x": random(1, 4, *size)}, dict(zip("hw", size)), seed=0)


def test_a_size_that_the_model_depends_on_gets_a_warning(tmp_path):
    spec = b"dmlc: 1\ndims: {n: 8}\ninputs: {x: [1, 2, n]}\nnodes: {y: {op: resize, size: 5}}"
    with pytest.warns(ModelWarning, match="right only where .*n"):
        dmlc.generate(spec, tmp_path, emit="onnx")
