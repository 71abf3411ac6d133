"""Assertions for users' own tests, under any test runner."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dmlc.compiler import PathLike
from dmlc.errors import Error, did_you_mean
from dmlc.golden.cases import Case
from dmlc.golden.runner import run_case
from dmlc.golden.suite import Suite
from dmlc.golden.tolerance import Tolerance, compare
from dmlc.options import parse_precision
from dmlc.runtime.device import Device
from dmlc.runtime.devices import open_device


def assert_golden(model: PathLike, case: str | None = None, *, device: str | Device = "cpu", **settings: Any) -> None:
    """What `dmlc test` checks, for one case or all of them. `settings` are those of `dmlc.compile`."""
    __tracebackhide__ = True
    suite = Suite(model, **settings)
    cases = [known for known in suite.cases if case in (None, known.name)]
    if not cases:
        raise Error(f"{model} has no case {case!r}", hint=did_you_mean(str(case), [x.name for x in suite.cases]))
    assert_cases(suite, cases, [device])


def assert_close(actual: ArrayLike, expected: ArrayLike, *, precision: str = "fp32", **limits: Any) -> None:
    """Compare two arrays as `dmlc test` does. `limits` are the fields of a `Tolerance`."""
    __tracebackhide__ = True
    comparison = compare(np.asarray(actual), np.asarray(expected), Tolerance(**limits), parse_precision(precision))
    if comparison.problems:
        raise AssertionError(str(comparison))


def assert_cases(suite: Suite, cases: Sequence[Case], devices: Sequence[str | Device]) -> None:
    __tracebackhide__ = True
    with ExitStack() as stack:
        opened = [stack.enter_context(closing(open_device(x))) if isinstance(x, str) else x for x in devices]
        ran = [outcome for case in cases for outcome in run_case(suite, case, opened)]
    if failures := [f"{outcome.title}\n{outcome.details}" for outcome in ran if outcome.problems]:
        raise AssertionError("\n\n".join(failures))
    if not ran:
        raise AssertionError("no case applies to this precision and device")
