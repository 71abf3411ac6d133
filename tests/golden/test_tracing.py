"""Faults are planted in each place in turn, and must be found there."""

import numpy as np
import pytest

from dmlc.golden import assert_golden
from dmlc.op import OPS
from dmlc.passes import pipeline
from dmlc.passes.rewrite import rewrite
from dmlc.plan import arena
from dmlc.runtime.cpu import executable, kernels


@pytest.mark.parametrize("factor", [1.01, 1.000001])
def test_a_changed_filter_is_traced_to_its_weight(recorded, factor):
    recorded.weights["second.weight"][3] *= factor
    recorded.save_weights()
    printed = recorded.test(status=1)
    assert "net.yaml:9:3: the weight 'second.weight' has changed" in printed and "first part at second" in printed
    assert ("elements are off; the worst is [" in printed) == (factor == 1.01)


def test_a_faulty_pass_is_named_with_the_node(recorded, monkeypatch):
    def hasty(graph, context):
        return rewrite(graph, lambda b, node: b.op("softsign", *node.inputs) if node.op.name == "tanh" else None)

    monkeypatch.setattr(pipeline, "REWRITES", [pipeline.REWRITES[0], pipeline.Pass(hasty), *pipeline.REWRITES[1:]])
    assert "net.yaml:10:3: results first part in the pass hasty, at bend" in recorded.test(status=1)
    recorded.test("-O0")


@pytest.mark.parametrize(("precision", "factor"), [("fp32", 1.002), ("fp16", 1.1), ("fp32", np.nan)])
def test_a_faulty_kernel_is_named_with_the_node(recorded, monkeypatch, precision, factor):
    def sloppy(task):
        return lambda inputs, outputs: np.copyto(outputs[0], np.abs(inputs[0]) * factor)

    monkeypatch.setitem(kernels._FAST_KERNELS, "abs", sloppy)
    printed = recorded.test("--precision", precision, status=1)
    assert "net.yaml:11:3: results first part at size: on cpu, its abs is off" in printed


def test_a_changed_node_or_definition_is_traced(recorded, monkeypatch):
    recorded.edit("0.1", "0.11")
    assert "net.yaml:8:3: results first part at act" in recorded.test(status=1)
    recorded.edit("0.11", "0.1")
    monkeypatch.setattr(OPS["tanh"], "compute", lambda self, xp, x: xp.sin(x))
    assert "net.yaml:10:3: results first part at bend" in recorded.test(status=1)


def test_a_changed_input_is_named(recorded):
    recorded.edit("{dims", "{seed: 5, dims")
    assert "the input 'image' is not the one that was recorded" in recorded.test(status=1)
    recorded.edit("height: 9", "height: 10")
    assert "its shape is [1, 3, 10, 12], and [1, 3, 9, 12] is expected" in recorded.test(status=1)


def test_an_overflow_in_fp16_is_traced_to_where_it_starts(project):
    project.weights["first.weight"] *= 300
    project.save_weights()
    project.edit("{dims", "{inputs: {image: {range: [0, 900]}}, dims")
    project.test("--update")
    assert "results first part at first, where fp16 overflows" in project.test("--precision", "fp16", status=1)


def test_overlapping_buffers_are_blamed_on_the_plan(project, monkeypatch):
    project.edit("{op: abs}", "{op: max, in: [bend, act]}")
    project.test("--update")

    def overlapping(variant):
        plan = arena.plan_arena(variant)
        return plan._replace(offsets=dict.fromkeys(plan.offsets, 0))

    monkeypatch.setattr(executable, "plan_arena", overlapping)
    assert "memory plan is at fault" in project.test(status=1)


@pytest.mark.parametrize("setting", [{"memory_budget": "64KiB"}, {"device": "directml"}])
def test_a_faulty_kernel_is_found_in_tiles_and_behind_directmls_interface(project, monkeypatch, standin, setting):
    project.write_tests("{large: {dims: {height: 64, width: 64}}}")
    project.test("--update")
    setting = {"device": standin.device()} if "device" in setting else setting | {"dims": {"height": 64, "width": 64}}
    monkeypatch.setitem(kernels._FAST_KERNELS, "abs", lambda task: lambda x, y: np.copyto(y[0], x[0]))
    with pytest.raises(AssertionError, match="net.yaml:11:3: results first part at size"):
        assert_golden(project.spec, vendor="nvidia", precision="fp32", **setting)
