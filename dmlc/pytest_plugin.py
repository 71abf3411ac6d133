"""Collects specs as tests. Pytest loads this in every run, so it imports the compiler only once it meets a spec."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from dmlc.errors import Error

if TYPE_CHECKING:
    from dmlc.golden.cases import Case
    from dmlc.golden.suite import Suite


def pytest_addoption(parser: pytest.Parser) -> None:
    meaning = "run golden tests on this device; cpu by default, and may be repeated"
    parser.getgroup("dmlc").addoption("--dmlc-device", action="append", metavar="DEVICE", help=meaning)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> ModelFile | None:
    """A spec that has cases or goldens, or that is named on the command line. Other specs may be mere fixtures."""
    if file_path.suffix not in (".yaml", ".yml"):
        return None
    keys = re.findall(rb"^(?:\xef\xbb\xbf)?(dmlc|tests):", file_path.read_bytes(), re.MULTILINE)
    if b"dmlc" not in keys:
        return None
    from dmlc.golden.store import golden_path

    wanted = b"tests" in keys or golden_path(file_path).exists() or parent.session.isinitpath(file_path)
    return ModelFile.from_parent(parent, path=file_path) if wanted else None


class ModelFile(pytest.File):
    def collect(self) -> Iterator[CaseItem]:
        from dmlc.golden.cases import read_cases

        try:
            cases = read_cases(self.path)
        except Error as error:
            raise self.CollectError(str(error)) from error
        return (CaseItem.from_parent(self, name=case.name, case=case) for case in cases)

    @cached_property
    def suite(self) -> Suite:
        from dmlc.golden.suite import Suite

        return Suite(self.path)

    def teardown(self) -> None:
        vars(self).pop("suite", None)


class CaseItem(pytest.Item):
    parent: ModelFile

    def __init__(self, *, case: Case, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.case = case

    def runtest(self) -> None:
        from dmlc.golden.assertions import assert_cases

        assert_cases(self.parent.suite, [self.case], self.config.getoption("dmlc_device") or ["cpu"])

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        known = isinstance(excinfo.value, AssertionError | Error) and str(excinfo.value)
        return known or super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int | None, str]:
        return self.path, None, f"{self.path.name}::{self.name}"
