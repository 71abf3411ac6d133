"""Simplified address arithmetic against Python's own."""

from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from dmlc.runtime.cuda.fused.index import Index, unravel

SMALL = st.integers(1, 6)


@settings(deadline=None, derandomize=True)
@given(st.lists(st.tuples(SMALL, st.integers(1, 24)), min_size=1, max_size=3), st.integers(0, 30), st.integers(1, 36))
def test_division_keeps_its_value_and_its_bounds(terms, constant, divisor):
    index = sum((Index.of(name, extent) * times for name, (extent, times) in zip("abc", terms)), Index() + constant)
    parts = divmod(index, divisor)
    for values in product(*(range(extent) for extent, _ in terms)):
        names = dict(zip("abc", values))
        found = tuple(eval(str(part), names) for part in parts)
        assert found == divmod(constant + sum(x * times for x, (_, times) in zip(values, terms)), divisor)
        assert all(part.least <= value <= part.most for part, value in zip(parts, found))


def test_a_reshape_and_its_inverse_cancel():
    place = Index.of("place", 2 * 7 * 5)
    a, b, c = unravel(place, (2, 7, 5))
    assert a * 35 + b * 5 + c == place
