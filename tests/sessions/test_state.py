"""Outputs that feed the next run."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dmlc
from tests.sessions.models import AFFINE, RUNNING_SUM, reloaded
from tests.support import random, spec_for


@pytest.fixture
def session(device):
    return dmlc.Session(reloaded(dmlc.compile(RUNNING_SUM)), device)


def test_state_carries_over_and_can_be_read_set_and_reset(session):
    assert (list(session.inputs), list(session.outputs), list(session.state)) == (["x"], ["y"], ["total"])
    assert session.state["total"].tolist() == [10] * 3
    assert [session.run({"x": [1, 2, 3]})["y"].tolist() for _ in range(3)] == [[11, 12, 13], [12, 14, 16], [13, 16, 19]]
    assert session.state["total"].tolist() == [13, 16, 19]
    session.state["total"] = [0, 0, 100]
    assert session.run({"x": [1, 1, 1]})["y"].tolist() == [1, 1, 101]
    session.state.reset()
    assert session.run({"x": [1, 1, 1]})["y"].tolist() == [11] * 3


def test_state_stays_on_the_device(session, monkeypatch):
    x, y = session.upload(np.ones(3, np.float32)), session.allocate("y")
    session.run({"x": x}, {"y": y})
    with monkeypatch.context() as patch:
        for method in ("upload", "download", "copy", "allocate"):
            patch.setattr(session.device, method, None)
        for _ in range(4):
            session.run({"x": x}, {"y": y})
    assert y.download().tolist() == [15] * 3


def test_a_caller_who_gives_the_state_gets_the_next(session):
    assert session.run({"x": [1, 1, 1], "total": [1, 2, 3]})["next"].tolist() == [2, 3, 4]
    assert session.run({"x": [1, 1, 1]}, {"next": "device"})["next"].download().tolist() == [3, 4, 5]


def test_its_size_changes_only_after_a_reset(session):
    session.run({"x": [1, 1, 1]})
    with pytest.raises(dmlc.Error, match="reset"):
        session.run({"x": [1, 1]})
    assert session.state["total"].tolist() == [11] * 3
    session.state.reset()
    assert session.run({"x": [1, 1]})["y"].tolist() == [11, 11]


def test_a_session_can_pair_ports_that_the_model_does_not():
    session = dmlc.Session(dmlc.compile(AFFINE), "cpu", state={"x": "y"})
    assert [session.run({}, ["y"])["y"][0, 0] for _ in range(4)] == [1, 3, 7, 15]


def test_initial_values_can_come_from_the_weights():
    spec = spec_for({"x": random(3)}, "y: {op: neg}", state={"x": {"from": "y", "initial": "start"}})
    session = dmlc.Session(dmlc.compile(spec, weights={"start": random(3)}), "cpu")
    session.run({})
    assert_array_equal(session.state["x"], -random(3))


@pytest.mark.parametrize(
    ("state", "message"), [({"x": "z"}, "no output 'z'"), ({"w": "y"}, "no input 'w'"), ({"x": "y"}, "cannot feed")]
)
def test_a_wrong_pair_is_refused_with_its_line(state, message):
    with pytest.raises(dmlc.Error, match=rf"model:\d+:\d+: .*{message}"):
        dmlc.compile(spec_for({"x": random(2, 3)}, "y: {op: transpose}", state=state))
