"""ONNX's single-node cases: each is right or clearly refused."""

import re
from functools import cache

import dmlc
from tests.onnx.node_cases import node_cases, outcome
from tests.onnx.support import imported
from tests.support import ROOT


@cache
def on_cpu():
    return [outcome(case) for case in node_cases()]


def right_cases():
    return [case for case, result in zip(node_cases(), on_cpu()) if result.verdict == "right"]


def failures(outcomes):
    return [f"{result.case}: {result.detail}" for result in outcomes if result.verdict != "right"]


def test_none_is_wrong_and_as_many_are_right_as_the_manual_says():
    assert not failures(result for result in on_cpu() if result.verdict != "refused")
    stated = re.search(r"\*\*([\d,]+) right", (ROOT / "docs" / "onnx.md").read_text(encoding="utf-8"))[1]
    assert len(right_cases()) >= int(stated.replace(",", "")) >= 1000


def test_the_same_are_right_through_the_directml_device_and_the_stand_in(directml_device):
    assert not failures(outcome(case, directml_device) for case in right_cases())


def test_the_same_are_right_from_imported_specs(tmp_path):
    def from_spec(content):
        return dmlc.compile(imported(content, tmp_path))

    assert not failures(outcome(case, compile=from_spec) for case in right_cases())
