"""Triton's interpreter accepts code that its compiler refuses, so the compiler sees the kernels too."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.usefixtures("fused")
@pytest.mark.parametrize("capability", ["86", "90"])
def test_kernels_compile_without_warnings(capability, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.cuda.compile_for_a_gpu", capability]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "bundle of" in done.stdout
