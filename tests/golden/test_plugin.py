import subprocess
import sys
from pathlib import Path

import pytest

from dmlc.golden import assert_golden


def run_pytest(*arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", *arguments]
    return subprocess.run(command, capture_output=True, text=True).stdout


def test_collects_each_case_under_xdist(recorded):
    recorded.edit("{small:", "{new: {}, small:")
    Path("fixture.yaml").write_text("dmlc: 1\nnodes: broken")
    printed = run_pytest("-n", "2")
    assert "1 failed, 1 passed" in printed and "net.yaml::new" in printed and "has no golden" in printed


def test_leaves_other_projects_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ci.yaml").write_text("tests: [")
    (tmp_path / "test_other.py").write_text("import sys\ndef test_light(): assert 'numpy' not in sys.modules")
    assert "1 passed" in run_pytest()


def test_the_assertion_explains_a_failure(recorded):
    assert_golden(recorded.spec, "small", vendor="intel")
    recorded.edit("0.1", "0.3")
    with pytest.raises(AssertionError, match="results first part at act"):
        assert_golden(recorded.spec)
