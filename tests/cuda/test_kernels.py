"""Generated kernels and library calls against the `cpu` device."""

import numpy as np
import pytest

import dmlc
from dmlc.dml.program import specialize
from tests.support import random, spec_for

PICTURE = {"x": random(2, 16, 9, 36)}
RGB = {"x": random(1, 3, 13, 38)}
TOKENS = {"x": random(2, 20, 48)}

# Each case: inputs, nodes, and how many kernels they should come to in fp16.
CASES = {
    "chain": (
        {"x": random(3, 5, 7), "y": random(5, 1, seed=1)},
        "{a: {op: mul, in: [x, y]}, b: {op: gelu}, c: {op: tanh}, d: {op: add, in: [a, c]}, e: {op: elu}}",
        1,
    ),
    "residual": (
        PICTURE,
        """{a: {op: conv, in: x, channels: 24, kernel: 1}, b: {op: relu},
            c: {op: conv, channels: 24, kernel: 3, padding: 1}, d: {op: add, in: [a, c]}, e: {op: sigmoid}}""",
        3,
    ),
    "strided": (RGB, "{a: {op: conv, in: x, channels: 20, kernel: 5, stride: 2, padding: 2}}", 2),
    "dilated": (PICTURE, "{a: {op: conv, in: x, channels: 8, kernel: 3, dilation: 2, padding: [1, 2, 0, 3]}}", 2),
    "thin": (PICTURE, "{a: {op: conv, in: x, channels: 3, kernel: 3, padding: 1}}", 2),
    "one_channel": (RGB, "{a: {op: conv, in: x, channels: 1, kernel: [3, 2]}}", 2),
    "deep": ({"x": random(1, 128, 4, 4)}, "{a: {op: conv, in: x, channels: 16, kernel: 3, padding: 1}}", 2),
    "one_axis": (TOKENS, "{a: {op: conv, in: x, channels: 12, kernel: 3, stride: 2}}", 2),
    "transposed": (
        PICTURE,
        "{a: {op: conv_transpose, in: x, channels: 8, kernel: 3, stride: 2, padding: 1, output_padding: 1}}",
        2,
    ),
    "sparse_transposed": (RGB, "{a: {op: conv_transpose, in: x, channels: 5, kernel: 2, stride: 3, dilation: 2}}", 2),
    "shuffle": (
        RGB,
        """{a: {op: conv, in: x, channels: 12, kernel: 3, padding: 1}, b: {op: depth_to_space, block_size: 2},
            c: {op: upsample, in: x, factor: 2}, d: {op: add, in: [b, c]}}""",
        2,
    ),
    "unshuffle": (
        PICTURE,
        "{a: {op: pad, in: x, start: 0, end: [1, 0], axes: [2, 3]}, b: {op: space_to_depth, block_size: 2}}",
        1,
    ),
    "depthwise": (
        PICTURE,
        "{a: {op: conv, in: x, channels: 16, groups: 16, kernel: 3, stride: 2, padding: 1}, b: {op: clip, min: 0}}",
        1,
    ),
    "grouped": (PICTURE, "{a: {op: conv, in: x, channels: 8, groups: 2, kernel: 3}}", 1),
    "joined": (
        PICTURE,
        """{a: {op: conv, in: x, channels: 8, kernel: 1}, b: {op: conv, in: x, channels: 24, kernel: 3, padding: 1},
            c: {op: join, in: [a, b]}, d: {op: max_pool, kernel: 3, stride: 2, padding: 1}}""",
        4,
    ),
    "average": (RGB, "{a: {op: avg_pool, in: x, kernel: 3, padding: 1, include_padding: false}}", 1),
    "reflection": (RGB, "{a: {op: pad, in: x, start: [3, 2], end: [1, 4], axes: [2, 3], mode: reflection}}", 1),
    "edge": (RGB, "{a: {op: pad, in: x, start: [3, 2], end: [1, 4], axes: [2, 3], mode: edge}}", 1),
    "bilinear": (RGB, "{a: {op: upsample, in: x, factor: 3, mode: linear}}", 1),
    "classifier": (
        PICTURE,
        "{a: {op: global_avg_pool, in: x, keep_dims: false}, b: {op: linear, features: 10}, c: {op: softmax}}",
        3,
    ),
    "feed_forward": (
        TOKENS,
        "{a: {op: linear, in: x, features: 256}, b: {op: gelu}, c: {op: linear, features: 48}, d: {op: layer_norm}}",
        3,
    ),
    "attention": (TOKENS, "{a: {op: self_attention, in: x, heads: 2}}", 3),
    "instance_norm": (
        {"x": random(1, 4, 30, 41)},
        "{a: {op: conv, in: x, channels: 8, kernel: 1}, b: {op: instance_norm}, c: {op: relu}}",
        5,
    ),
    "cropped": (
        PICTURE,
        """{a: {op: conv, in: x, channels: 16, kernel: 3, padding: 1}, b: {op: slice, starts: [1, 2], axes: [2, 3]},
            c: {op: slice, in: x, ends: [8, 34], axes: [2, 3]}, d: {op: add, in: [b, c]}}""",
        2,
    ),
    "volume": ({"x": random(2, 3, 5, 6, 7)}, "{a: {op: conv, in: x, channels: 4, kernel: 3, stride: [1, 2, 3]}}", 1),
    "grouped_transposed": (
        PICTURE,
        "{a: {op: conv_transpose, in: x, channels: 6, groups: 2, kernel: 3, stride: [2, 3], dilation: 2, padding: 1}}",
        1,
    ),
    "long_sum": ({"x": random(3, 9000)}, "{a: {op: reduce, in: x, function: average, axes: 1}}", 2),
    "embedding": (
        {"x": random(7, 12), "i": np.array([[0, -1, 3], [6, 2, 2]])},
        "{a: {op: gather, in: [x, i], axis: 0}, b: {op: abs}}",
        1,
    ),
}


def compiled(case, precision):
    inputs, nodes, _ = CASES[case]
    return inputs, dmlc.compile(spec_for(inputs, nodes, weights={"seed": 1}), precision=precision, vendor="nvidia")


def assert_matches_cpu(program, inputs, device, precision):
    (expected,) = dmlc.Session(program, "cpu").run(inputs).values()
    (found,) = dmlc.Session(program, device).run(inputs).values()
    # TF32 would be off by 5e-4.
    tolerance = {"fp32": 2e-5, "fp16": 4e-3}[precision] * np.abs(expected).max()
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("case", CASES)
def test_matches_cpu(case, precision, device):
    inputs, program = compiled(case, precision)
    assert_matches_cpu(program, inputs, device, precision)


def test_a_large_mean_does_not_swamp_the_variance(device):
    x = random(1, 2, 90, 100) + 1000
    program = dmlc.compile(spec_for({"x": x}, "{a: {op: mean_variance_normalization, in: x, axes: [2, 3]}}"))
    exact = x.astype(np.float64)
    expected = (exact - exact.mean((2, 3), keepdims=True)) / exact.std((2, 3), keepdims=True)
    np.testing.assert_allclose(dmlc.Session(program, device).run({"x": x})["a"], expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_operators_share_kernels(case, fused):
    _, program = compiled(case, "fp16")
    steps = fused.load(specialize(program.variants[0], program.dims)).steps
    assert len(steps) <= CASES[case][2], [step.name for step in steps]


@pytest.mark.parametrize("case", ["residual", "strided", "thin", "deep", "transposed", "shuffle", "attention"])
def test_every_candidate_kernel_matches_cpu(case, fused, monkeypatch):
    monkeypatch.setattr("dmlc.runtime.cuda.fused.convolutions._MANY_PIXELS", 0)
    turn, turns = 0, 1

    def this_turns(key, kernels, gpu):
        nonlocal turns
        by_text = list({kernel.text: kernel for kernel in reversed(kernels)}.values())
        by_text = by_text[::3] if gpu.interpreted else by_text  # The interpreter is slow.
        turns = max(turns, len(by_text))
        return [by_text[turn % len(by_text)]]

    monkeypatch.setattr("dmlc.runtime.cuda.fused.tune._still_open", this_turns)
    inputs, program = compiled(case, "fp16")
    while turn < turns:
        assert_matches_cpu(program, inputs, fused, "fp16")
        turn += 1


def test_tuning_takes_the_fastest_kernel_that_is_right_and_remembers_it(fused, monkeypatch, tmp_path):
    from dmlc.runtime.cuda.fused import products, tune

    def three_with_the_last_wrong(self, group):
        a, b, c = list(products.tiled_kernels(group, products.Matrices(*self.inputs)))[:3]
        wrong = c._replace(label="product wrong", text=c.text.replace("total = tl.zeros", "total = 1 + tl.zeros"))
        return [a._replace(label="product slow"), b._replace(label="product fast"), wrong]

    times, timed = {"product slow": 3, "product fast": 2, "product wrong": 1}, []
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(products.MatrixProduct, "kernels", three_with_the_last_wrong)
    monkeypatch.setattr(tune, "_microseconds", lambda launches, *_: timed.append(launches) or times[launches[-1].label])
    still_open = tune._still_open
    monkeypatch.setattr(tune, "_still_open", lambda key, x, gpu: still_open(key, x, gpu._replace(interpreted=False)))
    spec = spec_for({"x": random(40, 32)}, "{a: {op: linear, in: x, features: 48}}", weights={"seed": 1})
    variant = dmlc.compile(spec, precision="fp16", vendor="nvidia").variants[0]
    for _ in range(2):
        assert [step.name for step in fused.load(variant).steps] == ["a (product fast)"]
    assert len(timed) == 3


def test_pytorch_takes_over_if_triton_cannot_compile(fused, monkeypatch):
    def fail(kernel, gpu):
        raise RuntimeError("no ptxas")

    monkeypatch.setattr("dmlc.runtime.cuda.fused.launch.compile_kernel", fail)
    inputs, program = compiled("residual", "fp16")
    with pytest.warns(match="PyTorch's own kernels.*no ptxas"):
        assert_matches_cpu(program, inputs, fused, "fp16")
