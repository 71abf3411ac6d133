"""Small models from ONNX's text format, and ONNX Runtime as the reference."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import dmlc
from tests.support import cli


def model(graph, opset=18, functions="", **initializers):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    parsed = onnx.parser.parse_model(f"{header} test {graph} {functions}")
    parsed.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items())
    return parsed


def source(given):
    return given.SerializeToString() if isinstance(given, onnx.ModelProto) else given


def reference(given, inputs, exact_integers=False):
    """Unoptimised, so that it computes the model as written.

    Without VNNI, its products of uint8 and int8 saturate. The remedy, `exact_integers`, is one of its optimisations.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if exact_integers:
        options.add_session_config_entry("session.x64quantprecision", "1")
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(source(given), options).run(None, inputs)


def run(given, inputs, **settings):
    program = given if isinstance(given, dmlc.Program) else dmlc.compile(source(given), **settings)
    return list(dmlc.Session(program, device="cpu").run(inputs).values())


def assert_close(found, expected, tolerance=1e-5):
    """Within `tolerance` of each output's largest magnitude."""
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(x, y, 0, tolerance * np.abs(y.astype(float)).max(initial=0), strict=True)


def assert_matches(given, inputs, tolerance=1e-5, **settings):
    assert_close(run(given, inputs, **settings), reference(given, inputs), tolerance)


def imported(given, folder, *options):
    """The spec that `dmlc import` writes."""
    if isinstance(source(given), bytes):
        (folder / "model.onnx").write_bytes(source(given))
        given = folder / "model.onnx"
    result = cli("import", given, "-o", folder / "spec.yaml", *options)
    assert result.exit_code == 0, result.output
    return folder / "spec.yaml"
