"""Choosing an adapter, a library and a device."""

import ctypes
from functools import partial

import numpy as np
import pytest

import dmlc
from dmlc.runtime.directml.libraries import Libraries
from tests.directml.programs import X, assert_runs, chain
from tests.standin import WARP, Adapter, StandIn
from tests.support import cli, spec_for

LAPTOP = Adapter("intel", integrated=True, feature_level="5.0", fp16=False), WARP, Adapter("nvidia")


@pytest.fixture
def install(monkeypatch):
    """Makes a stand-in the system's libraries."""

    def installed(machine):
        monkeypatch.setattr(Libraries, "_load", lambda self, name: ctypes.CDLL(str(machine.path)))
        return machine

    return installed


@pytest.mark.parametrize(
    ("adapter", "vendor"),
    [
        (None, "nvidia"),
        ("high-performance", "nvidia"),
        ("low-power", "intel"),
        ("default", "intel"),
        ("WARP", "other"),
        (1, "nvidia"),
        ("2", "other"),
        ("luid:100001002", "nvidia"),
    ],
)
def test_adapter_choice(adapter, vendor):
    with StandIn(*LAPTOP) as machine:
        assert machine.device(adapter=adapter).capabilities.vendor == vendor


def test_capabilities_are_queried():
    with StandIn(*LAPTOP) as machine:
        device = machine.device(adapter="low-power")
        assert (device.capabilities.feature_level, device.capabilities.fp16) == ("5.0", False)
        assert device.description == "Stand-in intel, driver 1.2.3.4, feature level 5.0"


def test_a_compute_only_adapter_runs():
    with StandIn(compute_only=True) as machine:
        assert_runs(dmlc.Session(chain(), machine.device()))


@pytest.mark.parametrize(
    ("machine", "settings", "message"),
    [
        (StandIn, {"adapter": 1}, "there is no adapter 1"),
        (StandIn, {"adapter": "warp"}, "there is no adapter warp"),
        (StandIn, {"adapter": -1}, "unknown adapter -1"),
        (StandIn, {"adapter": "lowpower"}, "did you mean 'low-power'"),
        (StandIn, {"adapter": 0, "queue": 1}, "not both"),
        (StandIn, {"timeout": 0}, "positive"),
        (partial(StandIn, WARP), {}, "no hardware adapter\n.*--adapter warp"),
        (partial(StandIn, feature_level="2.0"), {}, "DXGI_ERROR_UNSUPPORTED.*\n.*predates graphs.*--library"),
        (partial(StandIn, debug_layers=False), {"debug_layer": True}, "COMPONENT_MISSING.*\n.*Graphics Tools"),
    ],
)
def test_refusals(machine, settings, message):
    with machine() as opened, pytest.raises(dmlc.Error, match=message):
        opened.device(**settings)


def test_a_missing_library_is_named(standin, tmp_path):
    with pytest.raises(dmlc.Error, match=f"cannot load {tmp_path}/libdirectml.so"):
        dmlc.open_device("directml", system_library=standin.path, library=tmp_path)


def test_auto_takes_hardware_only(install):
    with install(StandIn(*LAPTOP)), dmlc.Session(chain()) as session:
        assert session.device.name == "directml"
    with install(StandIn(WARP)):
        assert dmlc.open_device().name != "directml"


def test_directml_by_name_or_by_setting_never_falls_back(install):
    with install(StandIn(WARP)):
        for name, settings in ("directml", {}), ("auto", {"timeout": 5}):
            with pytest.raises(dmlc.Error, match="no hardware adapter"):
                dmlc.open_device(name, **settings)
    with pytest.raises(dmlc.Error, match="adapter is a setting of the directml device, not of cpu"):
        dmlc.open_device("cpu", adapter=0)


def test_the_devices_command(install):
    with install(StandIn(*LAPTOP)):
        lines = [" ".join(line.split()) for line in cli("devices").output.splitlines()]
    assert lines[:3] == [
        "directml --adapter 0 Stand-in intel, driver 1.2.3.4 (intel, 0.0 GiB, luid:100001000)",
        "feature level 5.0, no fp16",
        "directml --adapter 1 Stand-in nvidia, driver 1.2.3.4 (nvidia, 8.0 GiB, luid:100001002)",
    ]
    assert lines[-1].startswith("cpu NumPy")


def test_the_run_command_takes_directmls_options(install, tmp_path):
    (tmp_path / "net.yaml").write_bytes(spec_for({"x": X}, "y: {op: tanh}"))
    np.save(tmp_path / "x.npy", X)
    with install(StandIn(*LAPTOP)) as machine:
        files = tmp_path / "net.yaml", "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npy"
        result = cli("run", *files, "--adapter", "warp", "--debug-layer", "--no-meta-commands", "--timeout", 3)
        assert "device: directml (Stand-in microsoft" in result.output
        assert machine.calls["ID3D12Debug::EnableDebugLayer"] == 1
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), np.tanh(X), rtol=1e-6)
