"""Whole compiled steps against PyTorch's autograd. The rules alone are tested with their operators."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import dmlc
from tests.support import random, spec_for
from tests.train.models import CASES, MLP, Case, batch_for, pair, recurrent, tensors, trainer_of

# With momentum, the velocity after one step is the gradient itself.
AS_VELOCITY = {"optimizer": "sgd", "momentum": 0.5}


def assert_gradients(trainer, batch, loss_of):
    weights = tensors(trainer.weights())
    loss = loss_of(weights)
    loss.backward()
    step = trainer.step(batch)
    expected = {name: weight.grad.numpy() for name, weight in weights.items() if weight.grad is not None}
    actual = trainer.network.trained.unpack(trainer.session.state["train.velocity"])
    norm = np.linalg.norm(np.concatenate([x.ravel() for x in expected.values()]))
    assert step == pytest.approx((loss.item(), norm, True), rel=1e-5)
    assert actual.keys() == expected.keys()
    for name, gradient in expected.items():
        np.testing.assert_allclose(actual[name], gradient, rtol=1e-4, atol=1e-6 * norm, err_msg=name)


def assert_case(case, **choices):
    with trainer_of(case, **AS_VELOCITY, **choices) as trainer:
        batch = batch_for(case, trainer.weights())
        x, y = map(torch.tensor, batch.values())
        assert_gradients(trainer, batch, lambda w: F.mse_loss(case.pytorch(w, x), y))


@pytest.mark.parametrize("name", CASES)
def test_on_cpu(name):
    assert_case(CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_through_the_standin(name, directml_device):
    assert_case(CASES[name], device=directml_device)


@pytest.mark.parametrize("settings", [{"optimize": False}, {"vendor": "amd", "feature_level": "4.1"}], ids=str)
@pytest.mark.parametrize("name", ["lstm", "strided conv", "group_norm"])
def test_for_other_targets(name, settings):
    assert_case(CASES[name], **settings)


@pytest.mark.parametrize("name", ["conv of an upsample", "conv of a mirrored upsample"])
@pytest.mark.parametrize("optimize", [True, False])
def test_a_step_works_at_low_resolution_both_ways(name, optimize):
    (variant,) = trainer_of(CASES[name], optimize=optimize, layout="nhwc").session.program.variants
    resamples = [x for x in variant.operators if x.desc.type.startswith("RESAMPLE")]
    assert bool(resamples) != optimize


LABELS = np.array([0, 2, 1, 1, 0, 2, 2, 0])
SHARES = torch.tensor(random(8, 3)).softmax(1).numpy()


@pytest.mark.parametrize(
    ("loss", "ending", "target", "function"),
    [
        ("mse", "", SHARES, F.mse_loss),
        ("l1", "", SHARES, F.l1_loss),
        ("binary_cross_entropy", "", SHARES, F.binary_cross_entropy_with_logits),
        ("binary_cross_entropy", "sigmoid", SHARES, F.binary_cross_entropy_with_logits),
        ("cross_entropy", "", LABELS, F.cross_entropy),
        ("cross_entropy", "softmax", LABELS, F.cross_entropy),
        ("cross_entropy", "log_softmax", SHARES, F.cross_entropy),
    ],
)
@pytest.mark.parametrize("scale", [0, 1, 1000])
def test_losses_hold_at_logits_of_any_size(loss, ending, target, function, scale):
    x = random(8, 6)
    nodes = f"a: {{op: linear, features: 3}}\ny: {{op: {ending or 'identity'}}}"
    weights = {"a.weight": random(3, 6, seed=1) * scale, "a.bias": np.zeros(3, np.float32)}
    trainer = dmlc.Trainer(spec_for({"x": x}, nodes), "cpu", weights=weights, loss=loss, **AS_VELOCITY)
    assert_gradients(
        trainer,
        {"x": x, "y": target},
        lambda w: function(F.linear(torch.tensor(x), *pair(w, "a")), torch.tensor(target)),
    )


def test_each_pixel_has_its_classes_along_the_channels():
    case = CASES["strided conv"]
    x, labels = random(*case.shape), np.arange(36).reshape(3, 4, 3) % 6
    trainer = trainer_of(case, loss="cross_entropy", **AS_VELOCITY)
    expected = lambda w: F.cross_entropy(case.pytorch(w, torch.tensor(x)), torch.tensor(labels))  # noqa: E731
    assert_gradients(trainer, {"x": x, "y": labels}, expected)


def test_the_losses_of_several_outputs_add_up():
    x, first, second = random(8, 6), random(8, 7, seed=1), LABELS
    spec = spec_for({"x": x}, MLP.nodes, outputs=["a", "y"], train={"loss": {"a": "l1", "y": "cross_entropy"}})

    def loss(w):
        hidden = F.l1_loss(F.linear(torch.tensor(x), *pair(w, "a")), torch.tensor(first))
        return hidden + F.cross_entropy(MLP.pytorch(w, torch.tensor(x)), torch.tensor(second))

    assert_gradients(dmlc.Trainer(spec, "cpu", **AS_VELOCITY), {"x": x, "a": first, "y": second}, loss)


def test_a_model_that_reshapes_to_a_batch_of_one_runs_once_for_each_sample():
    nodes = "a: {op: conv, channels: 2, kernel: 3}\nrow: {op: reshape, shape: [1, -1]}\ny: {op: linear, features: 3}"
    case = Case((5, 2, 4, 4), nodes, lambda w, x: F.linear(F.conv2d(x, *pair(w, "a")).flatten(1), *pair(w, "y")))
    assert_case(case)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_truncation_cuts_the_gradient_between_spans(kind):
    def in_spans(w, x):
        outputs, state = [], ()
        for span in x.split([1, 3, 3], 1):
            y, last = recurrent(getattr(torch.nn, kind), w, span, *state)
            outputs.append(y)
            state = (tuple(part.detach() for part in last) if kind == "LSTM" else last.detach(),)
        return torch.cat(outputs, 1)

    nodes = f"r: {{op: {kind}, hidden: 5, batch_first: true}}\ny: {{op: identity}}"
    assert_case(Case((2, 7, 3), nodes, in_spans), truncate=3)


def test_an_operator_without_a_rule_is_named():
    nodes = "a: {op: conv, channels: 4, kernel: 1}\ny: {op: cumulative_product, axis: 2}"
    with pytest.raises(dmlc.Error, match=r"model:\d+:\d+: y: cumulative_product has no gradient rule"):
        trainer_of(Case((2, 2, 3, 3), nodes, None))


def test_an_operator_without_a_rule_is_fine_ahead_of_every_weight():
    nodes = "c: {op: cumulative_product, axis: 1}\ny: {op: linear, features: 2}"
    assert_case(Case((2, 3), nodes, lambda w, x: F.linear(x.cumprod(1), *pair(w, "y"))))


def test_weights_that_no_gradient_reaches_are_reported():
    case = Case((2, 3), "a: {op: linear, features: 2}\nf: {op: floor}\ny: {op: linear, features: 2}", None)
    with pytest.warns(UserWarning, match="no gradient reaches a.weight, a.bias"):
        trainer_of(case)
    with pytest.raises(dmlc.Error, match="no gradient reaches any weight"):
        trainer_of(case, freeze="y.*")
