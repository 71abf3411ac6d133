"""Custom operators, and looking inside a run."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmlc
from tests.sessions.models import AROUND, ORDER, RUNNING_SUM, reloaded
from tests.support import operator_types, random, run_nodes, shared, spec_for


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_graph_is_partitioned_around_a_function(device, precision):
    program = dmlc.compile(AROUND, custom={"order": ORDER}, precision=precision)
    assert [partition.on_host for partition in program.variants[0].partitions] == [False, True, False]
    session = dmlc.Session(program, device)
    for rows in (4, 7):
        x = np.random.default_rng(rows).integers(-9, 9, (rows, 3)).astype(np.float32)
        results = session.run({"x": x})
        assert_array_equal(results["y"], -np.sort(-2 * x, axis=0) + [1, 2, 3] + 2 * x)
        assert results["total"] == 2 * x.sum()


def test_a_spec_alone_runs_no_code_and_a_saved_program_holds_none():
    with pytest.raises(dmlc.Error, match="unknown operator 'order'"):
        dmlc.compile(AROUND)
    saved = reloaded(dmlc.compile(AROUND, custom={"order": ORDER}))
    with pytest.raises(dmlc.Error, match="'order' has no function"):
        dmlc.Session(saved, "cpu")
    assert dmlc.Session(saved, "cpu", custom={"order": ORDER}).run({"x": np.ones((5, 3))})["total"] == 30


def test_a_block_can_replace_an_operator_and_use_it(device):
    block = "{params: {cap: 1}, nodes: {low: {op: relu}, high: {op: min, in: [low, cap]}}}"
    y = run_nodes({"x": random(9)}, "y: {op: relu, cap: 0.5}", device=device, custom={"relu": block})
    assert_array_equal(y, np.clip(random(9), 0, 0.5))


@pytest.mark.parametrize(("model", "name"), [("relu.onnx", "relu"), ("noisy_relu.onnx", "NoisyRelu")])
def test_onnx_nodes_find_custom_operators(device, model, name):
    program = dmlc.compile(shared(f"data/winml/{model}"), custom={name: lambda x, **attributes: np.maximum(x, 0) + 7})
    assert operator_types(program) == ["HOST"]
    assert_array_equal(dmlc.Session(program, device).run({"X": random(5)})["Y"], np.maximum(random(5), 0) + 7)


@pytest.mark.parametrize(
    ("custom", "message"),
    [
        (lambda x: 1 / 0, "'mine' failed: ZeroDivisionError"),
        (lambda x: x[:2], r"gave float32\[2\], and its shape rule promised \[\[3\]\]"),
        (dmlc.Function(abs, shapes=lambda x: 3), "shape rule of 'mine' failed"),
    ],
)
def test_a_faulty_function_is_reported_at_its_node(custom, message):
    with pytest.raises(dmlc.Error, match=rf"model:\d+:\d+: .*{message}"):
        run_nodes({"x": random(3)}, "y: {op: mine}", custom={"mine": custom})


def test_any_intermediate_value_can_be_seen(device):
    x, weights = random(1, 2, 3, 3), {"mix.weight": random(4, 2, 1, 1), "mix.bias": np.zeros(4)}
    spec = spec_for({"x": x}, "{mix: {op: conv, channels: 4, kernel: 1}, act: {op: relu}, y: {op: exp}}")
    session = dmlc.Session(dmlc.compile(spec, weights=weights), device)
    mixed = np.einsum("nchw,oc->nohw", x, weights["mix.weight"][..., 0, 0])
    everything = session.trace({"x": x})
    assert list(everything) == ["act", "y"]
    assert_allclose(everything["act"], np.maximum(mixed, 0), atol=1e-6)
    assert_allclose(session.trace({"x": x}, ["mix"])["mix"], mixed, atol=1e-6)
    with pytest.raises(dmlc.Error, match="did you mean 'mix'"):
        session.trace({"x": x}, ["mixx"])


def test_profiling_times_each_operator_and_leaves_the_state(device):
    session = dmlc.Session(dmlc.compile(RUNNING_SUM), device)
    session.run({"x": [1, 1, 1]})
    timings = session.profile({"x": [1, 1, 1]})
    assert [timing.type for timing in timings] == operator_types(session.program)
    assert all(timing.seconds > 0 for timing in timings)
    assert session.trace({"x": [1, 1, 1]})["y"].tolist() == [12] * 3
    assert session.state["total"].tolist() == [11] * 3
