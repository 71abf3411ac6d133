"""`dmlc compile --tests`, run on the stand-in."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import dmlc
from dmlc.emit.cpp.goldens import emit_test
from dmlc.golden import Suite, Tolerance
from dmlc.golden.tolerance import compare
from tests.cpp.app import build_on_standin
from tests.standin import StandIn
from tests.standin.program import run_program
from tests.support import SUPERRES, cli

SPEC = """
dmlc: 1
inputs:
  x: {shape: [1, 2, 3, 4]}
  total: {shape: [1, 2, 3, 4]}
nodes:
  next: {op: add, in: [x, total]}
  y: {op: tanh}
outputs: [y, next]
state: {total: next}
"""


def test_superres_reproduces_its_goldens_in_every_variant(tmp_path, capfd):
    result = cli("compile", SUPERRES, "-o", tmp_path, "--tests", "--precision", "fp16")
    assert result.exit_code == 0, result.output
    program = build_on_standin(tmp_path, tmp_path.glob("*.cpp"))
    with StandIn():
        assert run_program(program, tmp_path) == 0
    assert f"{4 * len(Suite(SUPERRES).cases)} passed, 0 failed" in capfd.readouterr().out
    with StandIn(feature_level="2.0"):
        assert run_program(program, tmp_path) == 1, "skipping everything is no pass"
    shutil.copy(tmp_path / "superres_graph.weights", tmp_path / "superres_graph_test.data")
    assert run_program(program, tmp_path) == 2


def test_each_kind_of_limit_is_judged_as_in_python(tmp_path, capfd):
    model = tmp_path / "net.yaml"
    model.write_text(SPEC)
    assert cli("test", model, "--update").exit_code == 0
    (golden,) = Suite(model).goldens()
    true = golden.expected["y"]
    off = true.copy()
    off[0, :, 0, 0] = 1.5
    limits = [
        *(Tolerance(atol=n) for n in (3, 0.4)),
        *(Tolerance(rtol=n) for n in (2, 0.3)),
        *(Tolerance(ulp=n) for n in (1e8, 1e5)),
        *(Tolerance(atol=1e-3, pixels_off=n) for n in (0.09, 0.08)),
        *(Tolerance(psnr=n) for n in (5, 30)),
        *(Tolerance(top_k=n) for n in (4, 1)),
        *(Tolerance(cosine=n) for n in (0.9999, 1e-9)),
    ]
    off[0, 0, 1] += 1e-4 * np.arange(4)
    wrong = replace(golden, expected={**golden.expected, "y": off})
    cases = [replace(wrong, tolerances={**golden.tolerances, ("y", "fp32"): limit}) for limit in limits]
    verdicts = ["FAIL" if compare(true, off, limit).problems else "ok" for limit in limits]
    assert 5 <= verdicts.count("ok") <= 9
    clipped = replace(golden, expected={**golden.expected, "y": true.clip(0, 0.5)}, clipped={"y": (0, 0.5)})

    program = dmlc.compile(model)
    dmlc.generate(program, tmp_path)
    for name, content in emit_test(program, [*cases, golden, clipped], None).items():
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    built = build_on_standin(tmp_path, tmp_path.glob("*.cpp"))
    capfd.readouterr()
    with StandIn():
        assert run_program(built, tmp_path) == 1
    assert [line.split()[0] for line in capfd.readouterr().out.splitlines()[:-1]] == [*verdicts, "ok", "ok"]


def test_a_model_without_goldens_is_refused(tmp_path):
    (tmp_path / "net.yaml").write_text(SPEC)
    with pytest.raises(dmlc.Error, match="has no golden"):
        dmlc.generate(tmp_path / "net.yaml", tmp_path / "out", tests=True)
    assert not (tmp_path / "out").exists()
