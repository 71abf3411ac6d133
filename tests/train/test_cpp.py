"""The generated C++ trains through the stand-in, which computes with the `cpu` kernels: not a DirectML result."""

import json

import numpy as np

import dmlc
from dmlc.train.export import export
from tests.cpp.app import Built
from tests.support import GRAPHS, cli
from tests.train.test_command import EXAMPLES

SPEC = GRAPHS / "time_series.yaml"


def test_the_cpp_step_lowers_the_loss_and_its_weights_predict(tmp_path):
    built = Built(
        tmp_path, {purpose: export(SPEC, purpose, {"dims": {"length": 16}})[0] for purpose in ("step", "predict")}
    )
    data = EXAMPLES["time_series"](12, 16)
    targets, trainer = np.eye(3)[data["kind"]], dmlc.Trainer(SPEC, "cpu")
    with built.app() as app:
        step = app.graph("step", 12)
        reports = np.array([step.run(data["signal"], targets, 0.01)[0] for _ in range(25)])
        (predicted,) = app.graph("predict", 12).run(data["signal"], step.state(0))
    assert reports[-1, 0] < reports[0, 0] / 2
    np.testing.assert_allclose(reports, [trainer.step(data) for _ in reports], rtol=1e-3)
    np.testing.assert_allclose(predicted, trainer.predict(data)["kind"], atol=1e-3)


def test_the_command_writes_the_step_with_a_map_of_its_weights(tmp_path):
    assert cli("compile", SPEC, "--train", "step", "-o", tmp_path).exit_code == 0
    assert "train_learning_rate" in (tmp_path / "time_series_step_graph.h").read_text()
    trainer = dmlc.Trainer(SPEC, "cpu")
    vector = trainer.session.state["train.weights"]
    places = json.loads((tmp_path / "time_series_step_graph.json").read_text())["train.weights"]
    found = {name: vector[x["offset"] :][: np.prod(x["shape"])].reshape(x["shape"]) for name, x in places.items()}
    np.testing.assert_equal(found, trainer.weights())
