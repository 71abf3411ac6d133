"""Windows Python under Wine. Microsoft's DirectML is never loaded."""

import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from tests.directml.abi_check import build_probe, disagreements
from tests.standin.build import library
from tests.support import GRAPHS, SUPERRES, cli
from tests.windows.wine import python, wine

HERE = Path(__file__).parent


def test_the_windows_abi_is_the_compilers(tmp_path):
    facts = json.loads(python("-m", "tests.directml.abi_facts").stdout)
    assert facts["arity(METHOD(ID3D12Resource, GetDesc))"] == 1
    assert disagreements(facts, wine(build_probe(facts, tmp_path, windows=True)).stdout) == []


def test_the_cli_compiles_and_runs_with_spaces_and_accents_in_paths(tmp_path):
    folder = tmp_path / "Mes modèles à moi"
    folder.mkdir()
    for file in GRAPHS.glob("superres.*"):
        shutil.copy(file, folder)
    model, picture = folder / SUPERRES.name, folder / "été 1.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 24, 3), np.uint8)).save(picture)

    python("-m", "dmlc", "compile", model, "-o", folder / "code généré")
    ran = python("-m", "dmlc", "run", model.name, "-i", picture, "-o", "résultat 2x.png", cwd=folder)
    assert "device: cpu" in ran.stderr

    cli("compile", model, "-o", folder / "linux")
    cli("run", model, "-i", picture, "-o", folder / "linux.png", "--device", "cpu")
    ours, theirs = ({f.name: f.read_bytes() for f in (folder / name).iterdir()} for name in ("linux", "code généré"))
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if ours[name] != theirs[name]] == []
    pictures = [np.asarray(Image.open(folder / name), int) for name in ("linux.png", "résultat 2x.png")]
    assert pictures[1].shape == (40, 48, 3)
    np.testing.assert_allclose(*pictures, atol=1)


def test_transfers_and_fences_work_on_wines_own_d3d12():
    assert "64 frames came back" in python(HERE / "on_wines_d3d12.py", display=True).stdout


def test_without_directml_the_devices_command_says_what_to_do():
    output = python("-m", "dmlc", "devices", display=True).stdout
    assert "directml --adapter 0" in output
    assert "cannot load directml.dll" in output
    assert "--library" in output


def test_the_device_runs_on_the_stand_ins_windows_build():
    lines = python(HERE / "on_the_stand_in.py", library(windows=True), SUPERRES).stdout.splitlines()
    assert lines[0] == "nvidia intel intel other nvidia intel"
    assert lines[1].endswith("passed; 177 of 177 operators agree with cpu")
    assert lines[2] == "Stand-in nvidia, driver 1.2.3.4, feature level 6.4 the GPU did not finish within 0.05 s"


def test_the_selftest_starts_its_worker_process(tmp_path):
    ran = python("-m", "dmlc", "selftest", "--device", "cpu", "-k", "GEMM", cwd=tmp_path)
    assert "2 passed" in ran.stdout
    assert "Windows" in json.loads((tmp_path / "dmlc-selftest.json").read_text())["system"]
