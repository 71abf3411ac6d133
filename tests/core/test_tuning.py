"""Tuning records, and the bets that they may place."""

import json
import shutil

import numpy as np
import pytest

import dmlc
from dmlc import tuner
from dmlc.dml.program import Capabilities
from dmlc.runtime.timing import Times
from dmlc.tuning_records import Tuning, read_tunings, records_path, save_tuning
from tests.support import SUPERRES, cli, operator_types, random, run_nodes, spec_for


@pytest.fixture
def model(tmp_path):
    for file in SUPERRES.parent.glob("superres.*"):
        shutil.copy(file, tmp_path)
    return tmp_path / "superres.yaml"


@pytest.mark.parametrize("size", [(12, 14), (11, 9)])
@pytest.mark.parametrize("padding", [0, 1, 2, [3, 0, 1, 2]])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (4, 1), ([1, 5], 1), (7, 2), (2, 2)])
def test_bets_are_exact(size, padding, kernel, stride):
    inputs = {"x": random(2, 3, *size)}
    nodes = {"y": {"op": "conv", "channels": 3, "kernel": kernel, "stride": stride, "padding": padding}}
    actual = run_nodes(inputs, nodes, seed=0, bets=["thin_inputs", "thin_outputs"])
    np.testing.assert_allclose(actual, run_nodes(inputs, nodes, seed=0, optimize=False), atol=1e-5)


def test_bets_are_off_by_default():
    spec = spec_for({"x": random(1, 3, 8, 8)}, "{y: {op: conv, channels: 3, kernel: 3, padding: 1}}")
    assert operator_types(dmlc.compile(spec, seed=0)) == ["CONVOLUTION"]
    assert operator_types(dmlc.compile(spec, seed=0, bets=["thin_inputs"]))[:2] == ["SPACE_TO_DEPTH", "CONVOLUTION"]


def test_the_fastest_form_is_saved_and_used_by_that_device_alone(model, monkeypatch, tmp_path):
    # The default, the other layout, each bet, both bets, and then the band counts.
    times = iter([10, 12, 8, 9.9, 8.1, 7, 7.5, 7.5, 7.5])
    monkeypatch.setattr(
        tuner, "timing", type("Clock", (), {"on_device": print, "measure": lambda *_: Times(*[next(times)] * 3)})
    )
    result = cli("bench", model, "--tune", "--device", "cpu", "--seconds", 0.01, "-D", "height=32", "-D", "width=16")
    assert result.exit_code == 0, result.output
    (saved,) = read_tunings(model)
    assert (saved.target, saved.layout, saved.bets, saved.bands) == ("cpu", "nhwc", ("thin_outputs",), 2)

    program, image = dmlc.compile(model), {"image": np.abs(random(1, 3, 40, 21))}
    session = dmlc.Session(program, device="cpu")
    assert len(program.select(session.device.capabilities).partitions) > 1
    assert len(program.select(Capabilities("nvidia")).partitions) == 1
    expected = dmlc.Session(dmlc.compile(model, tuned=False), device="cpu").run(image)["result"]
    np.testing.assert_allclose(session.run(image)["result"], expected, atol=1e-4)
    assert cli("compile", model, "-o", tmp_path / "out").exit_code == 0


@pytest.mark.parametrize("vendor", ["any", "nvidia"])
def test_a_vendors_record_shapes_that_vendors_variant(model, vendor):
    save_tuning(model, Tuning("nvidia", "fp16", "nchw", ("thin_outputs",), 1))
    save_tuning(model, Tuning("amd", "fp32", "nhwc", (), 1))
    program = dmlc.compile(model, precision="fp16", vendor=vendor)
    tuned = program.select(Capabilities("nvidia"))
    assert (tuned.layout, tuned.precision) == ("nchw", "fp16")
    assert [operator.desc.type for operator in tuned.operators].count("DEPTH_TO_SPACE") == 2
    assert program.select(Capabilities("nvidia", fp16=False)).layout == "nhwc"
    assert program.select(Capabilities("amd")).precision == "fp16"


@pytest.mark.parametrize("content", ["{", "[]", {"dmlc-tuning": 2}, {"dmlc-tuning": 1, "records": [{"bets": []}]}])
def test_a_damaged_record_is_refused_by_name(model, content):
    records_path(model).write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(dmlc.Error, match="superres.yaml.tuning is not a usable"):
        dmlc.compile(model)
