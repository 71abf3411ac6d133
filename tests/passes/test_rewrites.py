"""Each rewrite as a spec and the operators that it must become. The graph as written gives the expected values."""

import numpy as np
import pytest

import dmlc
from dmlc.compiler import compilation
from dmlc.dims import hint
from dmlc.ops.evaluate import evaluate
from dmlc.ops.views import View
from tests.passes.random_graphs import random_weights
from tests.support import SUPERRES, random, spec_for

CONV = "{op: conv, channels: 4, kernel: 3, padding: 1}"
CASES = {
    "constants": ("{a: {op: constant, value: [1, 4, 9, 16, 25, 36]}, b: {op: sqrt}, y: {op: max, in: [x, b]}}", "max"),
    "duplicates": ("{a: {op: exp, in: x}, b: {op: exp, in: x}, y: {op: mul, in: [a, b]}}", "exp mul"),
    "batch norm and activation": (f"{{a: {CONV}, b: {{op: batch_norm}}, y: {{op: relu}}}}", "convolution"),
    "scale of a linear layer": ("{a: {op: linear, features: 5}, b: {op: mul, in: [a, [1, 2, 3, 4, 5]]}}", "gemm"),
    "input scale": (f"{{a: {{op: div, in: [x, 255]}}, y: {CONV}}}", "convolution"),
    "input shift without padding": ("{a: {op: scale_shift}, y: {op: conv, channels: 2, kernel: 3}}", "convolution"),
    "input shift with padding": (f"{{a: {{op: sub, in: [x, 0.5]}}, y: {CONV}}}", "sub convolution"),
    "zero padding": (
        f"{{a: {{op: padding, start_padding: [0, 0, 1, 2], end_padding: [0, 0, 0, 1]}}, y: {CONV}}}",
        "convolution",
    ),
    "activation with another reader": (
        f"{{a: {CONV}, b: {{op: relu}}, y: {{op: mul, in: [a, b]}}}}",
        "convolution relu mul",
    ),
    "scale and shift": ("{a: {op: mul, in: [x, 2]}, b: {op: add, in: [a, 3]}, y: {op: mul, in: [b, 1]}}", "affine"),
    "sub-pixel": (
        "{a: {op: upsample, factor: 2}, b: {op: conv, channels: 4, kernel: 5, padding: 2}, y: {op: relu}}",
        "convolution depth_to_space",
    ),
    "sub-pixel through a mirror": (
        "{a: {op: upsample, factor: 2}, b: {op: padding, start_padding: [0, 0, 1, 1], end_padding: [0, 0, 1, 1],"
        " padding_mode: reflection}, y: {op: conv, channels: 2, kernel: 3}}",
        "padding convolution depth_to_space slice_window",
    ),
    "transposed convolution": (
        "{y: {op: conv_transpose, channels: 3, kernel: 2, stride: 2}}",
        "convolution depth_to_space",
    ),
    "linear upsampling stays": (f"{{a: {{op: upsample, factor: 2, mode: linear}}, y: {CONV}}}", "resample convolution"),
    "siblings": (
        "{q: {op: linear, in: x, features: 3}, k: {op: linear, in: x, features: 3, bias: false},"
        " v: {op: linear, in: x, features: 3}, a: {op: mul, in: [q, k]}, y: {op: max, in: [a, v]}}",
        "gemm split mul max",
    ),
    "gelu": (
        "{a: {op: div, in: [x, 1.4142135]}, b: {op: erf}, c: {op: add, in: [b, 1]}, d: {op: mul, in: [x, c]},"
        " y: {op: mul, in: [d, 0.5]}}",
        "gelu",
    ),
    "almost gelu": (
        "{a: {op: div, in: [x, 1.5]}, b: {op: erf}, c: {op: add, in: [b, 1]}, y: {op: mul, in: [x, c]}}",
        "div erf add mul",
    ),
    "swish": ("{a: {op: sigmoid}, y: {op: mul, in: [a, x]}}", "swish"),
    "layer norm": (
        "{m: {op: reduce, function: average, axes: -1}, d: {op: sub, in: [x, m]}, s: {op: mul, in: [d, d]},"
        " v: {op: reduce, function: average, axes: -1}, e: {op: add, in: [v, 1e-5]}, r: {op: sqrt},"
        " n: {op: div, in: [d, r]}, y: {op: mul, in: [n, [1, 2, 3, 4, 5, 6]]}}",
        "mean_variance_normalization",
    ),
    "attention": (
        "{k: {op: transpose, axes: [0, 1, 3, 2]}, s: {op: matmul, in: [x, k]}, t: {op: div, in: [s, 3]},"
        " m: {op: add, in: [t, [0, 0, -9, 0, -9]]}, p: {op: softmax}, y: {op: matmul, in: [p, x]}}",
        "multihead_attention",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_rewrite(case):
    nodes, operators = CASES[case]
    inputs = {"x": random(2, 4, 5, 6)}
    spec = spec_for(inputs, nodes)
    made = compilation(spec, weights=random_weights(spec, 0), vendor="amd", feature_level="6.4")
    final = made.stages[0][-1].graph
    assert " ".join(node.op.name for node in final.nodes if not isinstance(node.op, View)) == operators
    (expected,) = evaluate(made.model.graph, inputs).values()
    (actual,) = dmlc.Session(made.program, device="cpu").run(inputs).values()
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("optimize", "per_pixel"), [(False, 339_680), (True, 208_608)])
def test_superres_multiply_adds(optimize, per_pixel):
    graph = compilation(SUPERRES, vendor="amd", optimize=optimize).stages[0][-1].graph
    macs = sum(node.op.macs(node.input_types, [node.output.type]) for node in graph.nodes)
    assert hint(macs) == per_pixel * 540 * 960


def test_a_pass_says_why_it_declined():
    made = compilation(spec_for({"x": random(2, 4, 5, 6)}, CASES["input shift with padding"][0]), seed=0)
    (note,) = next(stage.notes for stage in made.stages[0] if stage.name == "fold_affine")
    assert (note.applied, note.node) == (False, "a") and "borders" in note.text
