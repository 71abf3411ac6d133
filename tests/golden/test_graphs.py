"""Every example holds to its committed goldens."""

import pytest

from dmlc.golden import assert_golden
from tests.support import GRAPHS


@pytest.mark.parametrize("spec", sorted(GRAPHS.rglob("*.yaml")), ids=lambda path: path.stem)
def test_example(spec):
    assert_golden(spec)
