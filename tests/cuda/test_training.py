"""Training steps, whose weights change from run to run, against PyTorch's autograd and the `cpu` device."""

import numpy as np
import pytest

import dmlc
from dmlc.dml.program import specialize
from tests.support import GRAPHS, random
from tests.train.models import CASES
from tests.train.test_gradients import assert_case

EXAMPLES = {
    "time_series": {"signal": random(4, 4, 16), "kind": np.array([0, 2, 1, 1])},
    "digits": {"pixels": np.abs(random(9, 1, 8, 8)), "digit": np.arange(9)},
}


@pytest.mark.parametrize("name", CASES)
def test_gradients_match_autograd(name, device):
    assert_case(CASES[name], device=device)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_follow_cpu(name, device):
    """With SGD, since Adam turns the rounding error of a gradient that should be 0 into a whole step."""
    batch, choices = EXAMPLES[name], {"optimizer": "sgd", "momentum": 0.9, "lr": 0.05}
    found, expected = (dmlc.Trainer(GRAPHS / f"{name}.yaml", place, **choices) for place in (device, "cpu"))
    for _ in range(4):
        assert found.step(batch) == pytest.approx(expected.step(batch), rel=1e-4)
    for key, weight in expected.weights().items():
        np.testing.assert_allclose(found.weights()[key], weight, rtol=1e-4, atol=1e-6, err_msg=key)


def test_a_step_that_is_not_finite_changes_nothing(device):
    batch = EXAMPLES["digits"]
    trainer = dmlc.Trainer(GRAPHS / "digits.yaml", device, batch_size=9)
    assert trainer.step(batch).applied
    before = trainer.session.state.read()
    assert not trainer.step(batch | {"pixels": np.full_like(batch["pixels"], 3e38)}).applied
    for key, values in trainer.session.state.read().items():
        np.testing.assert_array_equal(values, before[key], err_msg=key)


def test_each_unrolled_step_is_one_kernel_each_way_and_they_share_their_code(fused, monkeypatch):
    from dmlc.runtime.cuda.fused import launch

    compiled, compile_kernel = [], launch.compile_kernel
    monkeypatch.setattr(launch, "compile_kernel", lambda *given: compiled.append(given) or compile_kernel(*given))
    monkeypatch.setattr("dmlc.runtime.cuda.fused.tune._still_open", lambda key, kernels, gpu: kernels[:1])

    def counts(steps):
        compiled.clear()
        program = dmlc.Trainer(GRAPHS / "time_series.yaml", "cpu", defaults={"length": 4 * steps}).session.program
        loaded = fused.load(specialize(program.select(fused.capabilities), program.dims | {"batch": 4}))
        assert all(step.name.endswith(")") for step in loaded.steps), "a step runs on PyTorch's kernels"
        return np.array([len(loaded.steps), len(compiled)])

    more_kernels, more_compiled = counts(16) - counts(8)
    assert more_kernels <= 2 * 8 + 2
    assert more_compiled <= 2
