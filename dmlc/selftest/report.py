"""The file that a user attaches to a bug report."""

import json
import platform
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dmlc import __version__
from dmlc.dml.schema import OPERATOR_TYPES
from dmlc.selftest.checks import Outcome

FORMAT_VERSION = 1
BAD = ("failed", "error", "crashed")


def passing_operators(outcomes: Sequence[Outcome]) -> set[str]:
    """Those that passed a check and fell short in none."""
    passed = {outcome.operator for outcome in outcomes if outcome.operator and outcome.status == "passed"}
    return passed - {outcome.operator for outcome in outcomes if outcome.status in BAD}


def summary(outcomes: Sequence[Outcome]) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in Counter(o.status for o in outcomes).most_common())
    return f"{counts}; {len(passing_operators(outcomes))} of {len(OPERATOR_TYPES)} operators agree with cpu"


def render(device: Mapping[str, Any], settings: Mapping[str, Any], outcomes: Sequence[Outcome]) -> str:
    """What went wrong comes first."""
    report = {
        "dmlc_selftest": FORMAT_VERSION,
        "summary": summary(outcomes),
        "versions": {"dmlc": __version__, "python": platform.python_version(), "numpy": np.__version__},
        "system": platform.platform(),
        "device": device,
        "settings": settings,
        "checks": [outcome._asdict() for outcome in sorted(outcomes, key=lambda outcome: outcome.status not in BAD)],
    }
    return json.dumps(report, indent=1, default=str) + "\n"
