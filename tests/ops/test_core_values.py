"""Element-wise, reduction and data-movement operators, through compiled Programs."""

import math

import array_api_compat.torch as torch_api
import numpy as np
import pytest
import torch

import dmlc
from dmlc.ops.error_function import erf
from tests.ops.core_cases import DIFFERENTIABLE, INTS, OTHERS, X, Y
from tests.ops.one_node import build, run_node
from tests.support import operator_types, random, run_nodes, spec_for

CASES = DIFFERENTIABLE + OTHERS


def assert_matches(actual, wanted):
    assert actual.shape == tuple(wanted.shape)
    if actual.dtype.kind == "f":
        np.testing.assert_allclose(actual, wanted.numpy(), rtol=1e-5, atol=1e-6)
    else:
        np.testing.assert_array_equal(actual, wanted.numpy())


@pytest.mark.parametrize("level", [None, "6.4"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_agrees_with_pytorch(case, level):
    wanted = case.wanted()
    for actual, tensor in zip(run_node(case.op, case.inputs, case.fields, len(wanted), feature_level=level), wanted):
        assert_matches(actual, tensor)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_definitions_work_on_pytorch_tensors_too(case):
    b, inputs, outputs = build(case)
    arrays = {value: torch.tensor(array.astype(value.dtype.numpy)) for value, array in zip(inputs, case.inputs)}
    for node in b.nodes:
        given = [
            x and (arrays[x] if x.data is None else torch.tensor(x.data.astype(x.dtype.numpy))) for x in node.inputs
        ]
        # PyTorch has no arithmetic on uint32, and leaves it to NumPy as it does `numpy_only` operators.
        if node.op.numpy_only or any(x is not None and x.dtype == torch.uint32 for x in given):
            results = node.op.run(np, [x if x is None else x.numpy() for x in given])
        else:
            results = node.op.run(torch_api, given)
        for value, result in zip(node.outputs, results):
            arrays[value] = torch.tensor(np.asarray(result).astype(value.dtype.numpy))
    for value, tensor in zip(outputs, case.wanted()):
        assert_matches(arrays[value].numpy(), tensor)


@pytest.mark.parametrize("op", ["neg", "difference_square", "clip_grad"])
def test_newer_operators_decompose_for_level_3(op):
    expected = {"neg": -X, "difference_square": (X - Y) ** 2, "clip_grad": Y * (X > 0)}[op]
    inputs, fields = [X] if op == "neg" else [X, Y], {"min": 0} if op == "clip_grad" else {}
    np.testing.assert_array_equal(run_node(op, inputs, fields, feature_level="3.0")[0], expected)


def test_wrap_padding_waits_for_its_feature_level():
    spec = spec_for({"x": X}, "y: {op: pad, start: 1, mode: wrap}")
    assert "PADDING" not in operator_types(dmlc.compile(spec))
    assert operator_types(dmlc.compile(spec, feature_level="6.4")) == ["PADDING"]


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slice_is_pythons(step):
    x, bounds = np.arange(5, dtype=np.float32), [-9, -5, -2, -1, 0, 1, 4, 5, 9]
    pairs = [(start, end) for start in bounds for end in bounds]
    nodes = {
        f"y{i}": {"op": "slice", "in": "x", "starts": a, "ends": z, "steps": step} for i, (a, z) in enumerate(pairs)
    }
    for (start, end), y in zip(pairs, run_nodes({"x": x}, nodes, list(nodes)), strict=True):
        np.testing.assert_array_equal(y, x[start:end:step])


def test_generators_follow_free_dimensions():
    session = dmlc.Session(
        dmlc.compile(b"""
        dmlc: 1
        dims: {n: 4}
        inputs: {x: [n, n]}
        nodes:
          ramp: {op: fill_value_sequence, output_shape: [n], value_start: 1, value_delta: 2}
          half: {op: fill_value_constant, output_shape: [n, 1], value: 0.5}
          eye:  {op: diagonal_matrix, output_shape: [n, n], value: 3}
          a: {op: add, in: [x, ramp]}
          b: {op: mul, in: [a, half]}
          c: {op: add, in: [b, eye]}
        """),
        device="cpu",
    )
    for n in (4, 7):
        x = random(n, n)
        expected = (x + np.arange(1, 2 * n, 2)) / 2 + 3 * np.eye(n)
        np.testing.assert_allclose(session.run({"x": x})["c"], expected, rtol=1e-6)


def test_data_movement_keeps_free_dimensions_symbolic():
    program = dmlc.compile(b"""
        dmlc: 1
        dims: {n: 8}
        inputs: {x: [2, n]}
        nodes:
          a: {op: pad, start: 1, end: 2, axes: 1, mode: wrap}
          b: {op: slice, starts: -2, steps: -2, axes: 1}
          c: {op: tile, repeats: [1, 2]}
          d: {op: split, count: 2, out: [left, right]}
          e: {op: gather, in: [right, [1, 1, 0]]}
        """)
    for n in (5, 8, 13):
        assert program.valid_at({"n": n})
        x = random(2, n)
        expected = np.pad(x, [(0, 0), (1, 2)], "wrap")[[1, 1, 0], -2::-2]
        np.testing.assert_array_equal(dmlc.Session(program, device="cpu").run({"x": x})["e"], expected)


@pytest.mark.parametrize("k", [1, 2, 3, 4, 6])
def test_top_k_orders_ties_by_index(k):
    x = np.array([1, 5, 3, 5, 3, 0], np.float32)
    assert run_node("top_k", [x], {"k": k}, 2)[1].tolist() == [1, 3, 2, 4, 0, 5][:k]


def test_embedding_takes_pytorchs_weight():
    table, ids = random(5, 3), np.array([[4, 0, 4]])
    y = run_nodes({"ids": ids}, "words: {op: embedding, count: 5, features: 3}", weights={"words.weight": table})
    np.testing.assert_array_equal(y, table[ids])


@pytest.mark.parametrize(
    ("state", "bits"),
    [  # The known answers that come with Random123.
        ([0] * 6, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([0xFFFFFFFF] * 6, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    ],
)
def test_philox(state, bits):
    y, following = run_node("random_generator", [np.array(state, np.uint32)], {"output_shape": [7]}, 2)
    assert y[:4].tolist() == bits
    assert following.tolist() == [(state[0] + 2) % 2**32, 0, 0, 0, *state[4:]]


def test_adam_follows_pytorch_where_epsilon_is_negligible():
    weight = torch.tensor(X, requires_grad=True)
    optimizer, state = torch.optim.Adam([weight], lr=0.1, eps=1e-12), [X, 0 * X, 0 * X]
    for step in (1, 2, 3):
        gradient = random(*X.shape, seed=step)
        weight.grad = torch.tensor(gradient)
        optimizer.step()
        inputs = [*state, gradient, np.array([step], np.uint32)]
        state = run_node("adam_optimizer", inputs, {"learning_rate": 0.1, "epsilon": 1e-12}, 3)
    np.testing.assert_allclose(state[0], weight.detach(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_within_four_epsilon(dtype):
    x = np.concatenate([np.linspace(-7, 7, 70_001), np.logspace(-30, 0, 99), [np.inf, -np.inf, np.nan]]).astype(dtype)
    np.testing.assert_allclose(erf(np, x), [math.erf(value) for value in x], rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("gather", [X, np.array([2])], "index 2 is out of range"),
        ("gather", [X, np.array([-3])], "index -3 is out of range"),
        ("gather_nd", [X, np.array([[0, 3]])], "index 3 is out of range"),
        ("scatter", [X[0, 0], np.array([1, 1]), Y[0, 0, :2]], "share an index"),
    ],
)
def test_bad_indices_are_errors_at_run_time(op, inputs, message):
    with pytest.raises(dmlc.Error, match=message):
        run_node(op, inputs, {})


@pytest.mark.parametrize(
    ("op", "inputs", "fields", "message"),
    [
        ("slice", [X], {"steps": 0}, "cannot be 0"),
        ("slice", [X], {"starts": [0, 0], "ends": [1, 1, 1]}, "has 2 values"),
        ("split", [X], {"count": 2}, "does not divide"),
        ("split", [X], {"sizes": [4, -1]}, "cannot split"),
        ("pad", [X], {"start": -3}, "cannot crop"),
        ("pad", [INTS], {"start": 1, "value": 0.5}, "not a value of int32"),
        ("top_k", [X], {"k": 5}, "cannot take 5 of 4"),
        ("gather", [X, Y], {}, "must be integers"),
        ("where", [X, X, Y], {}, "must be bool"),
        ("bit_and", [X, Y], {}, "must be integers"),
        ("one_hot", [INTS], {"depth": 0}, "at least 1"),
    ],
)
def test_bad_fields_are_named(op, inputs, fields, message):
    with pytest.raises(dmlc.Error, match=message):
        run_node(op, inputs, fields)
