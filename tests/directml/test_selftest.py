"""`dmlc selftest`, run on the stand-in."""

import json
import os
import signal
import time
from dataclasses import replace
from functools import partial

import pytest

from dmlc.dml.schema import OPERATOR_TYPES
from dmlc.runtime.cpu import CpuDevice
from dmlc.selftest.checks import all_checks
from dmlc.selftest.isolation import Runner
from dmlc.selftest.report import passing_operators
from tests.standin import StandIn
from tests.support import GRAPHS, SUPERRES, cli


def checks(*names):
    return [next(check for check in all_checks([]) if check.name == f"{name} #1 fp32") for name in names]


def test_every_operator_agrees_through_the_stand_in(directml_device):
    outcomes = [outcome for check in all_checks([]) if (outcome := check.run(directml_device))]
    assert [outcome for outcome in outcomes if outcome.status != "passed"] == []
    assert passing_operators(outcomes) == set(OPERATOR_TYPES)


@pytest.mark.parametrize("model", sorted(GRAPHS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_agrees_through_the_stand_in(directml_device, model):
    outcomes = [check.run(directml_device) for check in all_checks([model]) if not check.operator]
    assert [outcome.status for outcome in outcomes] == ["passed"] * 4, outcomes


def test_what_an_older_adapter_lacks_is_skipped():
    with StandIn(feature_level="5.0", fp16=False) as machine:
        (gelu, relu), device = checks("ACTIVATION_GELU", "ACTIVATION_RELU"), machine.device()
        assert gelu.run(device)[1:3] == ("skipped", "it needs feature level 5.1")
        assert replace(relu, precision="fp16").run(device)[1:3] == ("skipped", "the device has no fp16")


class BadDriver(CpuDevice):
    """Crashes on one operator, hangs on one, fails on one and miscomputes one."""

    def load(self, variant):
        (operator,) = variant.operators
        if operator.desc.type == "ELEMENT_WISE_ABS":
            os.kill(os.getpid(), signal.SIGKILL)
        if operator.desc.type == "ELEMENT_WISE_FLOOR":
            time.sleep(60)
        assert operator.desc.type != "ELEMENT_WISE_EXP", "a driver bug"
        if operator.desc.type == "ELEMENT_WISE_SIN":
            operator = replace(operator, desc=replace(operator.desc, type="ELEMENT_WISE_COS"))
        return super().load(replace(variant, partitions=(replace(variant.partitions[0], operators=(operator,)),)))


def test_a_crash_costs_one_check():
    names = [f"ELEMENT_WISE_{name}" for name in ("ABS", "SIN", "EXP", "CEIL")]
    crashed, failed, error, passed = Runner(BadDriver).run(checks(*names))
    assert crashed[1:3] == ("crashed", "the process ended with signal 9")
    assert (failed.status, error.status, passed.status) == ("failed", "error", "passed")
    assert "elements are off" in failed.details
    assert "a driver bug" in error.details


def test_a_hang_costs_one_check():
    runner = Runner(BadDriver)
    outcomes = runner.run(checks("ELEMENT_WISE_CEIL", "ELEMENT_WISE_FLOOR", "ELEMENT_WISE_CEIL"))
    assert next(outcomes).status == "passed"
    runner.seconds = 0.1
    assert next(outcomes)[1:3] == ("crashed", "there was no answer within 0.1 s")
    runner.seconds = 60
    assert [outcome.status for outcome in outcomes] == ["passed"]


def open_stand_in(name, **settings):
    return StandIn().device(**settings)


def test_the_command_writes_a_report(tmp_path, monkeypatch):
    monkeypatch.setattr("dmlc.cli.commands.selftest.open_device", open_stand_in)
    result = cli("selftest", SUPERRES, "-k", "superres", "--debug-layer", "-o", tmp_path / "report.json")
    assert result.exit_code == 0, result.output
    assert "directml (Stand-in nvidia, driver 1.2.3.4, feature level 6.4): 4 passed" in result.output
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["device"]["vendor"], report["settings"], len(report["checks"])) == (
        "nvidia",
        {"debug_layer": True},
        4,
    )


def open_bad_driver(name):
    return BadDriver()


def test_the_commands_exit_status(tmp_path, monkeypatch):
    selftest = partial(cli, "selftest", SUPERRES, "-o", tmp_path / "report.json", "-k")
    assert selftest("no such check").exit_code == 2
    missing = selftest("RELU", "--library", tmp_path)
    assert (missing.exit_code, "cannot load" in missing.output, list(tmp_path.iterdir())) == (2, True, [])
    monkeypatch.setattr("dmlc.cli.commands.selftest.open_device", open_bad_driver)
    assert selftest("WISE_SIN ").exit_code == 1
    assert json.loads((tmp_path / "report.json").read_text())["checks"][0]["status"] == "failed"
