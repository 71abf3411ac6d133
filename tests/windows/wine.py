"""Runs Windows programs under Wine, in the prefix that .ci/wine-setup prepares."""

import os
import subprocess
from pathlib import Path

from filelock import FileLock

from tests.support import ROOT, tool, unavailable

_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
HOME = Path(os.environ.get("DMLC_WINE_HOME", _CACHE / "dmlc" / "wine"))


def windows_path(path):
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")


def wine(*command, display=False, check=True, cwd=None):
    """With `display`, under a virtual X server, which Wine's own D3D12 needs."""
    if not (HOME / "recipe").exists():
        unavailable("needs the Wine prefix that .ci/wine-setup prepares")
    environment = os.environ | {
        "WINEPREFIX": str(HOME / "prefix"),
        "WINEDEBUG": "-all",
        # An empty load order disables a library: Microsoft licenses DirectML.dll for Windows only, and the
        # debugger would turn a crash into a hang.
        "WINEDLLOVERRIDES": "directml,winedbg.exe,mscoree,mshtml=",
        "PYTHONPATH": windows_path(ROOT),
        "LC_ALL": "C.UTF-8",
    }
    words = [windows_path(word) if isinstance(word, Path) else str(word) for word in command]
    launcher = [tool("xvfb-run"), "--auto-servernum"] if display else []
    # A prefix has one desktop, tied to one X server, so each program gets the prefix to itself from start to end.
    script = 'wineserver -p0; timeout 120 "$@"; status=$?; timeout 10 wineserver --wait; exit $status'
    with FileLock(HOME / "lock"):
        done = subprocess.run(
            [*launcher, "sh", "-c", script, "sh", tool("wine"), *words],
            env=environment,
            cwd=cwd,
            input="",
            capture_output=True,
            text=True,
            errors="replace",
        )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def python(*arguments, **options):
    return wine(HOME / "python" / "python.exe", *arguments, **options)
