"""Nodes that a target cannot take as they are."""

import numpy as np
import pytest

import dmlc
from dmlc.compiler import compilation
from dmlc.dml import schema
from tests.ops.core_cases import DIFFERENTIABLE
from tests.ops.one_node import run_node
from tests.support import SUPERRES, operator_types, random, run_nodes, spec_for

IMAGE = random(2, 3, 4, 5)


@pytest.mark.parametrize(
    ("node", "level", "expected"),
    [
        ("op: gelu", None, ["ELEMENT_WISE_ERF", "ACTIVATION_LINEAR", "ELEMENT_WISE_MULTIPLY"]),
        ("op: gelu", "5.1", ["ACTIVATION_GELU"]),
        ("op: swish", None, ["ACTIVATION_SIGMOID", "ELEMENT_WISE_MULTIPLY"]),
        ("op: softmax", None, ["ACTIVATION_SOFTMAX"]),
        ("op: softmax, axis: 1", "5.1", ["ACTIVATION_SOFTMAX1"]),
        ("op: max_pool, kernel: 2", "6.4", ["MAX_POOLING"]),
        ("op: max_pool, kernel: 2, dilation: 2", None, ["MAX_POOLING2"]),
        ("op: avg_pool, kernel: 2, dilation: 2", None, ["CONVOLUTION"]),
        ("op: avg_pool, kernel: 2, dilation: 2", "6.2", ["AVERAGE_POOLING1"]),
        ("op: instance_norm", None, ["MEAN_VARIANCE_NORMALIZATION"]),
        ("op: rms_norm", "6.3", ["MEAN_VARIANCE_NORMALIZATION2"]),
        ("op: resize, size: [8, 10]", None, ["UPSAMPLE_2D"]),
        ("op: resize, size: 7, mode: linear", None, ["RESAMPLE"]),
        ("op: resize, size: 7", None, ["RESAMPLE1"]),
        ("op: unfold, window_sizes: 2", "6.4", ["UNFOLD"]),
    ],
)
def test_the_oldest_version_or_a_decomposition(node, level, expected):
    spec = spec_for({"x": IMAGE}, f"y: {{{node}}}", weights={"seed": 0})
    assert operator_types(dmlc.compile(spec, feature_level=level, vendor="amd")) == expected


def test_a_node_may_raise_the_default_level_but_not_a_given_one():
    spec = spec_for({"x": np.ones(3, np.int64)}, "ratio: {op: div, in: [x, x]}")
    assert dmlc.compile(spec).variants[0].feature_level == "6.0"
    with pytest.raises(
        dmlc.Error, match=r"ratio: ELEMENT_WISE_DIVIDE needs feature level 6\.0 here, and the target is 5\.0"
    ):
        dmlc.compile(spec, feature_level="5.0")


def test_a_large_window_is_not_unfolded_by_a_far_larger_filter():
    program = dmlc.compile(spec_for({"x": random(1, 1, 50, 50)}, "y: {op: unfold, window_sizes: 48}"))
    assert operator_types(program) == ["UNFOLD"]


@pytest.mark.parametrize("activation", ["prelu", "softmax"])
def test_only_a_function_of_one_element_is_an_activation(activation):
    with pytest.raises(dmlc.Error, match="unknown activation"):
        dmlc.compile(spec_for({"x": IMAGE}, f"y: {{op: add, in: [x, x], fused_activation: {activation}}}"))


def test_a_dtype_that_no_level_takes_is_refused():
    with pytest.raises(dmlc.Error, match="takes InputTensor in float16, float32, not int8"):
        dmlc.compile(spec_for({"x": np.ones(3, np.int8)}, "y: {op: tanh}"))


def test_says_what_it_did_and_why():
    stages = compilation(spec_for({"x": IMAGE}, "act: {op: gelu}")).stages[0]
    (note,) = next(stage.notes for stage in stages if stage.name == "legalize")
    assert (note.node, note.text) == ("act", "decomposed: ACTIVATION_GELU needs feature level 5.1 here")


@pytest.mark.parametrize("case", [case for case in DIFFERENTIABLE if case.op != "cast"], ids=str)
def test_ranks_are_padded_for_old_levels(case):
    wanted = case.wanted()
    for actual, tensor in zip(run_node(case.op, case.inputs, case.fields, len(wanted), feature_level="3.1"), wanted):
        np.testing.assert_allclose(actual, tensor, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("shape", "level"), [((2, 1, 3, 2, 2, 1, 2, 3, 2, 2), None), ((2, 1, 3, 2, 2, 3), "2.1")])
@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("op: exp", np.exp),
        ("op: add, in: [x, row]", lambda x: x + 1),
        ("op: reduce, function: sum, axes: [1, 2, 3]", lambda x: x.sum((1, 2, 3), keepdims=True)),
        ("op: cumulative_summation, axis: 2", lambda x: x.cumsum(2)),
        ("op: join, in: [x, x], axis: 1", lambda x: np.concatenate([x, x], 1)),
        ("op: slice, starts: 1, axes: 2", lambda x: x[:, :, 1:]),
        ("op: softmax, axis: 2", lambda x: np.exp(x) / np.exp(x).sum(2, keepdims=True)),
    ],
)
def test_ranks_over_the_limit_are_collapsed(node, expected, shape, level):
    x = random(*shape)
    inputs = {"x": x, "row": np.ones(shape[-1], np.float32)} if "row" in node else {"x": x}
    np.testing.assert_allclose(run_nodes(inputs, f"y: {{{node}}}", feature_level=level), expected(x), 1e-5, 1e-6)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("op: mul, in: [x, x]", lambda x: x * x),
        ("op: reduce, function: sum, axes: 3", lambda x: x.sum(3, keepdims=True)),
        ("op: relu", lambda x: x.clip(0)),
        ("op: max_pool, kernel: [1, 4]", lambda x: x.max(3, keepdims=True)),
        ("op: upsample, factor: [1, 2]", lambda x: x.repeat(2, 3)),
    ],
)
def test_narrow_integers_are_widened(node, expected, dtype):
    x = (np.array([[[[1, 9, 3, 11]]]]) - 5 * (dtype != "uint8")).astype(dtype)
    y = run_nodes({"x": x}, f"y: {{{node}}}", feature_level="3.1")
    assert y.dtype == dtype
    np.testing.assert_array_equal(y, expected(x))


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y: {op: relu, in: none}", np.zeros((2, 0))),
        ("at: {op: argmax, in: none, axes: 0}\ny: {op: cast, dtype: float32}", np.zeros((1, 0))),
        ("e: {op: exp, in: none}\ny: {op: join, in: [x, e]}", np.ones((2, 3))),
        ("t: {op: transpose, in: none}\ny: {op: gemm, in: [none, t]}", np.zeros((2, 2))),
        ("t: {op: transpose, in: none}\ny: {op: gemm, in: [none, t, 3.0], beta: 2}", np.full((2, 2), 6)),
        (
            "y: {op: padding, in: none, start_padding: [0, 1], end_padding: [0, 0], padding_value: 4}",
            np.full((2, 1), 4),
        ),
    ],
)
@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.filterwarnings("ignore::dmlc.errors.ModelWarning")
def test_empty_tensors(nodes, expected, optimize):
    nodes = f"none: {{op: slice, in: x, starts: 3, axes: 1}}\n{nodes}"
    y = run_nodes({"x": np.ones((2, 3), np.float32)}, nodes, optimize=optimize)
    np.testing.assert_array_equal(y, expected.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("op: clip, min: 0, max: 6", lambda x: x.clip(0, 6)),
        ("op: clip, min: -1", lambda x: x.clip(-1)),
        ("op: leaky_relu, alpha: 0.1", lambda x: np.maximum(x, 0.1 * x)),
        ("op: hard_swish", lambda x: x * (x / 6 + 0.5).clip(0, 1)),
        ("op: neg", np.negative),
        ("op: global_avg_pool", lambda x: x.mean((2, 3), keepdims=True)),
        ("op: reduce, function: max, axes: 3", lambda x: x.max(3, keepdims=True)),
    ],
)
def test_keeps_to_the_operators_that_a_consumer_has(node, expected):
    few = {"ACTIVATION_RELU", "ACTIVATION_LINEAR", "ELEMENT_WISE_ADD", "ELEMENT_WISE_MULTIPLY"}
    few |= {"AVERAGE_POOLING", "MAX_POOLING2"}
    x = IMAGE * 5
    program = dmlc.compile(spec_for({"x": x}, f"y: {{{node}}}"), operators=few)
    assert set(operator_types(program)) <= few
    np.testing.assert_allclose(dmlc.Session(program, device="cpu").run({"x": x})["y"], expected(x), 1e-5, 2e-6)


def test_the_sub_pixel_rewrite_survives_a_consumer_without_depth_to_space():
    image, operators = random(1, 3, 6, 7), set(schema.OPERATOR_TYPES) - {"DEPTH_TO_SPACE", "DEPTH_TO_SPACE1"}
    programs = [dmlc.compile(SUPERRES, operators=operators), dmlc.compile(SUPERRES, optimize=False)]
    assert set(operator_types(programs[0])) <= operators
    actual, expected = (dmlc.Session(p, device="cpu").run({"image": image})["result"] for p in programs)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_decompositions_leave_dimensions_free():
    spec = b"""
    dmlc: 1
    dims: {batch: 2, length: 4}
    weights: {seed: 0}
    inputs: {x: {shape: [batch, length, 8]}}
    nodes:
      attend: {op: self_attention, heads: 2, causal: true}
      norm: {op: rms_norm}
      pool: {op: avg_pool, kernel: 2, dilation: 2}
      choice: {op: softmax, axis: 1}
    """
    assert dmlc.compile(spec).valid_at({"batch": 1, "length": 9})
