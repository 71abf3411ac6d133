import numpy as np
import onnx.parser
import pytest
import torch
from onnx import numpy_helper
from torch.nn import functional as F

import dmlc
from tests.support import GRAPHS, growth, random, spec_for
from tests.train.models import MLP, Case, batch_for, pair, recurrent, spec_of, tensors, trainer_of


def assert_same(actual, expected, **tolerances):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        array = array.detach().numpy() if torch.is_tensor(array) else array
        np.testing.assert_allclose(actual[name], array, **{"rtol": 1e-4, "atol": 2e-6, **tolerances}, err_msg=name)


def torch_step(optimizer, case, weights, batch):
    optimizer.zero_grad()
    F.mse_loss(case.pytorch(weights, torch.tensor(batch["x"])), torch.tensor(batch["y"])).backward()


@pytest.mark.parametrize(
    ("ours", "kind", "theirs"),
    [
        ({"optimizer": "sgd"}, "SGD", {}),
        ({"optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.1}, "SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ({"optimizer": "adam"}, "Adam", {}),
        (
            {"epsilon": 0.01, "beta1": 0.5, "weight_decay": 0.1},
            "Adam",
            {"eps": 0.01, "betas": (0.5, 0.999), "weight_decay": 0.1},
        ),
        ({"optimizer": "adamw"}, "AdamW", {}),
        ({"optimizer": "adamw", "weight_decay": 0.5, "max_gradient_norm": 0.7}, "AdamW", {"weight_decay": 0.5}),
        ({"optimizer": "sgd", "max_gradient_norm": 0.7}, "SGD", {}),
    ],
    ids=str,
)
def test_fifty_steps_follow_torch_optim_while_the_rate_changes(ours, kind, theirs):
    trainer = trainer_of(MLP, **ours)
    weights = tensors(trainer.weights())
    optimizer = getattr(torch.optim, kind)(weights.values(), **theirs)
    for step in range(50):
        trainer.lr = optimizer.param_groups[0]["lr"] = 0.03 * 0.97**step
        batch = batch_for(MLP, trainer.network.weights, step)
        torch_step(optimizer, MLP, weights, batch)
        torch.nn.utils.clip_grad_norm_(weights.values(), ours.get("max_gradient_norm", np.inf))
        optimizer.step()
        trainer.step(batch)
    assert_same(trainer.weights(), weights)


def test_limits_on_the_step_and_on_the_weights():
    trainer = trainer_of(MLP, optimizer="sgd", lr=1, max_step=0.05, max_weight=0.3)
    weights, batch = tensors(trainer.weights()), batch_for(MLP, trainer.weights())
    torch_step(torch.optim.SGD(weights.values()), MLP, weights, batch)
    trainer.step(batch)
    assert_same(trainer.weights(), {k: (w - w.grad.clamp(-0.05, 0.05)).clamp(-0.3, 0.3) for k, w in weights.items()})


def test_frozen_weights_stay_and_are_saved_with_the_rest(tmp_path):
    trainer = trainer_of(MLP, freeze=["a.*"], optimizer="adamw")
    before, batch = trainer.weights(), batch_for(MLP, trainer.weights())
    trainer.step(batch)
    assert {name for name, array in trainer.weights().items() if (array == before[name]).all()} == {
        "a.weight",
        "a.bias",
    }
    trainer.save_weights(tmp_path / "w.safetensors")
    session = dmlc.Session(dmlc.compile(spec_of(MLP), weights=tmp_path / "w.safetensors"), "cpu")
    assert_same(session.run({"x": batch["x"][:1]}), trainer.predict({"x": batch["x"][:1]}))


def test_the_seed_decides_new_weights():
    first, again, other = (trainer_of(MLP, seed=seed).weights()["a.weight"] for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).all()


def normalized(training):
    def run(w, x):
        statistics = w["y.running_mean"], w["y.running_var"]
        return F.batch_norm(F.conv1d(x, w["a.weight"]), *statistics, *pair(w, "y"), training=training)

    return Case((4, 2, 5), "a: {op: conv, channels: 3, kernel: 2, bias: false}\ny: {op: batch_norm}", run)


@pytest.mark.parametrize("freeze", [[], ["*.running_*"]])
def test_batch_norm_follows_pytorch(freeze):
    case = normalized(training=not freeze)
    trainer = trainer_of(case, optimizer="sgd", lr=0.1, freeze=freeze)
    weights = tensors(trainer.weights())
    optimizer = torch.optim.SGD([w for w in weights.values() if w.requires_grad], 0.1)
    for step in range(5):
        batch = batch_for(case, trainer.weights(), step)
        torch_step(optimizer, case, weights, batch)
        optimizer.step()
        trainer.step(batch)
    assert_same(trainer.weights(), weights)
    expected = F.mse_loss(normalized(False).pytorch(weights, torch.tensor(batch["x"])), torch.tensor(batch["y"]))
    assert trainer.evaluate(batch) == (pytest.approx(expected.item(), rel=1e-5), None)


@pytest.mark.parametrize("batch_size", ["batch", 1])
def test_an_lstms_state_is_carried_from_step_to_step(batch_size):
    spec = spec_for(
        {},
        "r: {op: lstm, in: [x, h, c], out: [y, next_h, next_c], hidden: 5, batch_first: true}",
        outputs=["y", "next_h", "next_c"],
        state={"h": "next_h", "c": "next_c"},
        **({"dims": {"batch": 1}} if batch_size == "batch" else {}),
    ).replace(
        b"inputs: {}", f"inputs: {{x: [{batch_size}, 4, 2], h: [1, {batch_size}, 5], c: [1, {batch_size}, 5]}}".encode()
    )
    trainer = dmlc.Trainer(spec, "cpu", optimizer="sgd", lr=0.5, batch_size=3)
    weights, state = tensors(trainer.weights()), ()
    optimizer = torch.optim.SGD(weights.values(), 0.5)
    for step in range(5):
        if step == 3:
            trainer.reset_state()
            state = ()
        x, y = random(3, 4, 2, seed=step), random(3, 4, 5, seed=10 + step)
        optimizer.zero_grad()
        outputs, last = recurrent(torch.nn.LSTM, weights, torch.tensor(x), *state)
        F.mse_loss(outputs, torch.tensor(y)).backward()
        optimizer.step()
        state = (tuple(part.detach() for part in last),)
        trainer.step({"x": x, "y": y})
    assert_same(trainer.weights(), weights)


def test_batches_may_change_size_and_length_between_steps():
    trainer = dmlc.Trainer(GRAPHS / "time_series.yaml", "cpu", lr=0)
    for count, length in ((2, 8), (5, 8), (3, 16)):
        batch = {"signal": random(count, 4, length), "kind": np.arange(count) % 3}
        chosen = trainer.predict({"signal": batch["signal"]})["kind"][np.arange(count), batch["kind"]]
        assert trainer.step(batch).loss == pytest.approx(-np.log(chosen).mean(), rel=1e-5)


def test_evaluation_weighs_a_short_last_batch_by_its_samples():
    trainer = trainer_of(MLP, loss="cross_entropy", batch_size=4)
    x, labels = random(11, 6), np.arange(11) % 3
    scores = MLP.pytorch(tensors(trainer.weights()), torch.tensor(x))
    expected = F.cross_entropy(scores, torch.tensor(labels)).item(), (scores.argmax(1).numpy() == labels).mean()
    assert trainer.evaluate({"x": x, "y": labels}) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("on_standin", [False, True])
def test_a_step_that_overflows_changes_nothing(on_standin, request):
    case = normalized(training=True)
    with trainer_of(case, request.getfixturevalue("directml_device") if on_standin else "cpu") as trainer:
        batch = batch_for(case, trainer.weights())
        assert trainer.step(batch).applied
        before = trainer.session.state.read()
        assert not trainer.step(batch | {"y": batch["y"] * np.float32(1e37)}).applied
        assert_same(trainer.session.state.read(), before, rtol=0, atol=0)
        assert trainer.step(batch).applied


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.full((8, 6), np.nan)}, "'x' holds NaN or infinity"),
        ({"x": np.full((8, 6), 1e300)}, "cannot hold values as large"),
        ({"x": random(8, 5)}, r"'x'.*\[8, 5\]"),
        ({"x": np.full((8, 6), "a")}, "not numbers"),
        ({"y": np.full(8, 3)}, "class numbers from 0 to 2"),
        ({"y": np.full(8, 0.5)}, "class numbers from 0 to 2"),
        ({"y": np.full((8, 3), 0.5)}, "add up to 1"),
        ({"y": np.zeros(7, int)}, "'y'"),
    ],
)
def test_a_bad_batch_is_refused(change, message):
    trainer = trainer_of(MLP, loss="cross_entropy")
    before = trainer.weights()
    with pytest.raises(dmlc.Error, match=message):
        trainer.step({"x": random(8, 6), "y": np.zeros(8, int)} | change)
    assert_same(trainer.weights(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"optimiser": "adam"}, "did you mean 'optimizer'"),
        ({"loss": "hinge"}, "unknown loss"),
        ({"loss": {"z": "mse"}}, "no output 'z'"),
        ({"lr": float("nan")}, "lr must be at least 0 and finite"),
        ({"beta2": 1}, "less than 1"),
        ({"batch_size": 2.5}, "whole number"),
        ({"momentum": 0.9}, "momentum is for sgd"),
        ({"freeze": "b.*"}, "no weight matches"),
        ({"freeze": "*"}, "no weight left to train"),
        ({"precision": "fp16"}, "training runs in fp32"),
    ],
)
def test_bad_settings_are_refused(choices, message):
    with pytest.raises(dmlc.Error, match=message):
        trainer_of(MLP, **choices)


@pytest.mark.parametrize("steps", [7, "steps"])
def test_a_sequences_steps_are_never_taken_for_samples(steps):
    spec = f"{{dmlc: 1, dims: {{steps: 7}}, inputs: {{x: [{steps}, 1, 2]}}, nodes: {{y: {{op: lstm, hidden: 3}}}}}}"
    with pytest.raises(dmlc.Error, match="y runs along the axis that training takes for the batch"):
        dmlc.Trainer(spec.encode(), "cpu")


def test_an_error_in_the_train_section_has_its_position():
    with pytest.raises(dmlc.Error, match=r"model:\d+:\d+: steps must be more than 0"):
        dmlc.Trainer(spec_of(MLP, train={"steps": 0}), "cpu")


def test_a_model_in_fp16_is_trained_in_fp32():
    batch = batch_for(MLP, trainer_of(MLP).weights())
    assert dmlc.Trainer(spec_of(MLP, precision="fp16"), "cpu").step(batch) == trainer_of(MLP).step(batch)


def test_an_onnx_model_trains_and_takes_its_weights_back():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]> g (float[1, 6] x) => (float[1, 3] y) {
            h = Gemm<transB = 1>(x, A, a)
            t = Tanh(h)
            y = Gemm<transB = 1>(t, Y, b)
        }""")
    names = {"a.weight": "A", "a.bias": "a", "y.weight": "Y", "y.bias": "b"}
    twin = trainer_of(MLP, lr=0.01)
    model.graph.initializer.extend(numpy_helper.from_array(x, names[name]) for name, x in twin.weights().items())
    trainer, batch = dmlc.Trainer(model.SerializeToString(), "cpu", lr=0.01), batch_for(MLP, twin.weights())
    for _ in range(3):
        assert trainer.step(batch) == pytest.approx(twin.step(batch), rel=1e-5)
    session = dmlc.Session(dmlc.compile(model.SerializeToString(), weights=trainer.weights()), "cpu")
    assert_same(session.run({"x": batch["x"][:1]}), twin.predict({"x": batch["x"][:1]}))


def test_memory_is_flat_over_ten_thousand_steps():
    trainer = trainer_of(Case((2, 3), "y: {op: linear, features: 2}", None), optimizer="sgd")
    batch = {"x": random(2, 3), "y": random(2, 2)}
    assert growth(lambda _: trainer.step(batch), range(100), range(10_000)) < 10_000


def test_steps_take_no_more_device_memory(standin):
    with trainer_of(MLP, standin.device()) as trainer:
        batch, used = batch_for(MLP, trainer.weights()), []
        for _ in range(100):
            trainer.step(batch)
            used.append((standin.memory_in_use, dict(standin.live)))
        assert used[-1] == used[9]
