"""Symbolic sizes against Python's own integer arithmetic."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dmlc.dims import equal, evaluate, recording_guards, render, strongest, symbol

H, W = symbol("h", 12), symbol("w", 7)
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
leaves = st.sampled_from(["h", "w"]) | st.integers(-6, 9)
trees = st.recursive(leaves, lambda inner: st.tuples(st.sampled_from(list(OPERATORS)), inner, inner), max_leaves=8)


def work_out(tree, names):
    if isinstance(tree, tuple):
        return OPERATORS[tree[0]](work_out(tree[1], names), work_out(tree[2], names))
    return names.get(tree, tree)


@settings(max_examples=600, derandomize=True, deadline=None)
@given(trees, st.integers(1, 50), st.integers(1, 50))
def test_a_size_has_the_integer_value_wherever_its_guards_hold(tree, h, w):
    dims = {"h": h, "w": w}
    try:
        expected, _ = work_out(tree, dims), work_out(tree, {"h": 12, "w": 7})
    except ZeroDivisionError:
        return
    with recording_guards() as log:
        size = work_out(tree, {"h": H, "w": W})
    if all(guard.holds(dims) for guard in log.guards):
        assert evaluate(size, dims) == eval(render(size), dims) == expected


def test_equal_polynomials_compare_equal():
    assert (H + 1) * (H - 1) == H * H - 1
    assert ((H + 1) // 2 + 1) // 2 == (H + 3) // 4
    assert (H + 2) * (W + 2) * 6 // (W + 2) == 6 * H + 12
    assert 2 * H // 2 - H == 0


@pytest.mark.parametrize(
    ("question", "guards"),
    [
        (lambda: H >= 1, []),
        (lambda: H >= 5, ["h >= 5"]),
        (lambda: W < H, ["h >= w+1"]),
        (lambda: equal(H % 4, 0), ["h == 4*(h//4)"]),
        (lambda: int(W), ["w == 7"]),
    ],
)
def test_a_question_records_what_its_answer_assumes(question, guards):
    with recording_guards() as log:
        assert question()
    assert list(map(str, log.guards)) == guards


def test_implied_guards_are_dropped():
    with recording_guards() as log:
        assert H >= 3 and H >= 9 and 2 * H * W <= 900 and 5 * H * W <= 900 and W >= 2
    assert list(map(str, strongest(log.guards))) == ["h >= 9", "900 >= 5*h*w", "w >= 2"]
