"""Random graphs against ONNX Runtime."""

import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import dmlc
from tests.onnx.random_graphs import RandomGraph
from tests.onnx.support import assert_close, imported, reference, run
from tests.support import random

SEEDS = range(100)
TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2}
TARGETS = [{"layout": layout, "precision": precision} for layout in ("nchw", "nhwc") for precision in TOLERANCES]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_layout_and_precision(seed):
    graph = RandomGraph(seed)
    model, inputs = graph.model(), {"x": random(*graph.shapes["x"], seed=seed)}
    expected = reference(model, inputs)
    for target in [*TARGETS, {"precision": "fp32", "optimize": False}]:
        assert_close(run(model, inputs, **target), expected, TOLERANCES[target["precision"]])


@pytest.mark.parametrize("seed", SEEDS)
def test_free_dimensions_give_the_same_at_other_sizes(seed):
    """Wherever the model itself is valid, either the guards hold and the Program is right, or it is compiled anew."""
    graph = RandomGraph(seed)
    model, (batch, channels, height, width) = graph.model(free=True), graph.shapes["x"]
    program = dmlc.compile(model.SerializeToString(), defaults={"batch": batch, "height": height, "width": width})
    for shape in [(batch, channels, height, width), (3, channels, height + 4, width), (1, channels, 5, width + 3)]:
        inputs = {"x": random(*shape)}
        try:
            expected = reference(model, inputs)
        except Fail, InvalidArgument, RuntimeException:
            assert shape != graph.shapes["x"]
        else:
            assert_close(run(program, inputs), expected, TOLERANCES["fp32"])


@pytest.mark.parametrize("seed", SEEDS[:40])
def test_imported_specs(seed, tmp_path):
    graph = RandomGraph(seed)
    model, inputs = graph.model(), {"x": random(*graph.shapes["x"])}
    assert_close(run(imported(model, tmp_path), inputs), reference(model, inputs), TOLERANCES["fp32"])
