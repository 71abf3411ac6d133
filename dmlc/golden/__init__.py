"""Golden-output tests: record what a graph means, hold every target to it, and find where one parts from it."""

from dmlc.golden.assertions import assert_close, assert_golden
from dmlc.golden.suite import Golden, Suite
from dmlc.golden.tolerance import Tolerance

__all__ = ["Golden", "Suite", "Tolerance", "assert_close", "assert_golden"]
