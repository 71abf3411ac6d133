"""Each graph here goes wrong in plain fp16. NumPy in float64 gives the expected values."""

import itertools

import numpy as np
import pytest

import dmlc
from dmlc.compiler import compilation
from dmlc.errors import ModelWarning
from dmlc.ops.views import View
from dmlc.passes.precision.casts import cheaper_in_fp32, is_heavy
from dmlc.passes.precision.convert import retyped
from dmlc.tensor import DType
from tests.support import GRAPHS, cli, operator_types, random, spec_for


def spec(nodes, x="[4, 64]", top=""):
    return f"dmlc: 1\n{top}\ninputs:\n  x: {x}\nnodes:\n{nodes}".encode()


def compiled(source, **settings):
    return compilation(source, **{"precision": "fp16", "vendor": "amd", "seed": 0} | settings)


def notes(result):
    return next(stage.notes for stage in result.stages[0] if stage.name == "convert_precision")


def kept(result):
    return {note.node: note.text for note in notes(result) if note.node}


def run(result, x):
    return next(iter(dmlc.Session(result.program, device="cpu").run({"x": np.float32(x)}).values()))


def flagged(result):
    return [variant.partitions[0].allow_half_precision for variant in result.program.variants]


LINEARS = "\n".join(
    f"  {name}: {{op: linear, features: 64, bias: false}}\n  {name}_act: {{op: relu}}" for name in "abcd"
)


def linear_weights(*scales):
    return {f"{name}.weight": random(64, 64, seed=i) * scale / 6 for i, (name, scale) in enumerate(zip("abcd", scales))}


def through_linears(x, weights):
    for matrix in weights.values():
        x = np.maximum(x @ matrix.T.astype(np.float64), 0)
    return x


@pytest.mark.parametrize(
    ("scales", "expected", "reason"),
    [
        ((1, 1, 1, 1), "", ""),
        ((1e6, 1e-6, 1, 1), "ab", "overflows"),
        ((1e-7, 1e7, 1, 1), "ab", "underflows"),
        # These weights all fit, and only what flows between them does not.
        ((500, 500, 0.0005, 0.008), "bc", "may reach"),
        ((0.002, 0.002, 500, 500), "bc", "underflows"),
    ],
)
def test_follows_ranges_from_the_weights_downstream(scales, expected, reason):
    weights, x = linear_weights(*scales), random(4, 64)
    result = compiled(spec(LINEARS), weights=weights)
    assert "".join(name for name in kept(result) if len(name) == 1) == expected
    assert all(reason in kept(result)[name] for name in expected[:1])
    wanted = through_linears(x, weights)
    np.testing.assert_allclose(run(result, x), wanted, atol=3e-3 * wanted.max())


def test_a_declared_range_counts():
    weights = linear_weights(1e-3, 1, 1, 1)
    assert "a" not in kept(compiled(spec(LINEARS, "{shape: [4, 64], range: [0, 100]}"), weights=weights))
    result = compiled(spec(LINEARS, "{shape: [4, 64], range: [0, 1e6]}"), weights=weights)
    assert "x reaches 1e+06" in kept(result)["a"] and "c" not in kept(result)


@pytest.mark.parametrize(
    ("nodes", "port", "x", "formula"),
    [
        ("  e: {op: exp}\n  y: {op: log}", "[4, 64]", random(4, 64) * 8, lambda x: x),
        ("  y: {op: reduce, function: sum}", "[1, 9000]", np.full((1, 9000), 10), lambda x: x.sum(keepdims=True)),
        ("  y: {op: reduce, function: l2}", "[1, 64]", np.full((1, 64), 2e4), lambda x: [[16e4]]),
        ("  s: {op: mul, in: [x, x]}\n  y: {op: sqrt}", "[4, 64]", random(4, 64) * 900, np.abs),
        ("  y: {op: reciprocal}", "[4, 64]", random(4, 64) * 1e-7, lambda x: 1 / x),
        ("  y: {op: floor}", "[1, 2]", [[0.9999, 1.9999]], np.floor),
        ("  y: {op: affine, alpha: 1e6}", "{shape: [4], range: [0, 1e-3]}", [1e-3] * 4, lambda x: x * 1e6),
        ("  y: {op: sub, in: [x, 1000]}", "{shape: [2], range: [1000, 1001]}", [1000.1, 1000.7], lambda x: x - 1000),
        (
            "  t: {op: mul, in: [x, 7]}\n  y: {op: sin}",
            "{shape: [2], range: [0, 99]}",
            [98.3, 5],
            lambda x: np.sin(7 * x),
        ),
    ],
)
def test_fragile_operators_stay_accurate(nodes, port, x, formula):
    result = compiled(spec(nodes, port))
    assert kept(result) and not any(flagged(result))
    np.testing.assert_allclose(run(result, x), formula(np.float64(np.float32(x))), rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("penalty", [-1e4, -1e9])
def test_an_attention_mask_that_hides_a_whole_row_does_no_harm(penalty):
    inputs = {"x": random(2, 8), "mask": np.array([[1] * 5 + [0] * 3, [0] * 8], np.float32)}
    nodes = """
      hidden: {op: sub, in: [1, mask]}
      bias:   {op: mul, in: [hidden, -1e9]}
      scores: {op: add, in: [x, bias]}
      shares: {op: softmax}
      y:      {op: linear, features: 8}
    """
    source = spec_for(inputs, nodes.replace("-1e9", str(penalty)))
    result = compiled(source)
    assert "shares" in kept(result) and "y" not in kept(result)
    half, full = (
        dmlc.Session(x.program, device="cpu").run(inputs)["y"] for x in (result, compiled(source, precision="fp32"))
    )
    np.testing.assert_allclose(half, full, atol=2e-3)


def test_a_negligible_bias_does_not_hold_a_layer_back():
    assert not kept(compiled(spec("  y: {op: linear, features: 8, bias: 1e-9}")))


def test_calibration_finds_what_an_estimate_cannot(tmp_path):
    x, weights = random(4, 64) * 300, linear_weights(100, 1e-2, 1, 1)
    np.save(tmp_path / "loud.npy", x)
    np.savez(tmp_path / "w.npz", **weights)
    plain, calibrated = tmp_path / "plain.yaml", tmp_path / "calibrated.yaml"
    plain.write_bytes(spec(LINEARS, top="weights: w.npz"))
    calibrated.write_bytes(spec(LINEARS, top="weights: w.npz\ncalibration: [{seed: 1}, loud.npy]"))
    assert not np.isfinite(run(compiled(plain), x)).all()
    wanted = through_linears(x, weights)
    for result in compiled(calibrated), compiled(plain, calibration={"x": x}):
        assert {"a", "b"} <= kept(result).keys() and "d" not in kept(result)
        np.testing.assert_allclose(run(result, x), wanted, atol=3e-3 * wanted.max())
    printed = cli("explain", plain, "--precision", "fp16", "--calibration", tmp_path / "loud.npy").output
    assert "measured on 1 calibration sample" in printed


def test_calibration_releases_a_fragile_operator_that_it_shows_to_be_safe():
    source = spec("  e: {op: exp}\n  y: {op: layer_norm}")
    assert kept(compiled(source)).keys() == {"e", "y"}
    assert not kept(compiled(source, calibration={"x": random(4, 64) / 2}))
    assert "e" in kept(compiled(source, calibration={"x": random(4, 64) * 5}))


def test_goldens_do_not_calibrate():
    tests = "tests: {loud: {inputs: {x: {range: [0, 1e9]}}}}"
    assert not kept(compiled(spec(LINEARS, top=tests)))


def test_bad_calibration_is_explained():
    with pytest.raises(dmlc.Error, match=r"shape \[3, 3\], and \[4, 64\] is needed"):
        compiled(spec(LINEARS), calibration={"x": random(3, 3)})
    with pytest.warns(ModelWarning, match="calibration sample is ignored"):
        compiled(spec(LINEARS, "[4, n]", "dims: {n: 64}"), calibration={"x": random(4, 9)})


@pytest.mark.filterwarnings("ignore:.*nothing uses")
@pytest.mark.parametrize("seed", range(25))
def test_no_other_border_takes_fewer_casts(seed):
    rng, names, lines = np.random.default_rng(seed), ["x"], []
    for index in range(9):
        a, b = rng.choice(names[-3:]), rng.choice(names)
        options = [f"linear, features: 64, in: {a}", f"abs, in: {a}", *[f"max, in: [{a}, {b}]"] * 3]
        lines.append(f"  n{index}: {{op: {rng.choice(options)}}}")
        names.append(f"n{index}")
    graph = compiled(spec("\n".join(lines))).model.graph
    nodes = [node for node in graph.nodes if not isinstance(node.op, View)]
    fragile = {nodes[index] for index in rng.integers(len(nodes), size=2)}

    def casts(wide):
        converted = retyped(graph, set(nodes) - fragile - set(wide), DType.FLOAT32, DType.FLOAT16)
        return sum(node.op.name == "cast" for node in converted.nodes)

    free = [node for node in nodes if node not in fragile and not is_heavy(node)]
    best = min((casts(wide), n) for n in range(len(free) + 1) for wide in itertools.combinations(free, n))
    chosen = cheaper_in_fp32(graph, nodes, fragile)
    assert (casts(chosen), len(chosen)) == best


def test_half_precision_computation_is_allowed_only_for_short_sums():
    assert flagged(compiled(spec("  y: {op: linear, features: 4}", "[1, 256]"))) == [True, False]
    long = compiled(spec("  y: {op: linear, features: 4}", "[1, 5000]"))
    assert flagged(long) == [False, False] and "y sums 5000 terms" in notes(long)[-1].text


def test_a_model_in_fp16_is_left_alone_and_has_a_fallback_in_fp32():
    x = random(4, 64).astype(np.float16)
    nodes = (
        "{a: {op: linear, features: 8}, wide: {op: cast, dtype: float32}, r: {op: abs}, y: {op: cast, dtype: float16}}"
    )
    program = compiled(spec_for({"x": x}, nodes)).program
    half, full = ([op.desc.outputs[0].dtype.bits for op in variant.operators] for variant in program.variants)
    assert (half, full) == ([16, 32, 32, 16], [32, 32, 32, 16])


def test_a_cast_from_integers_goes_straight_to_fp16():
    nodes = "{f: {op: cast, dtype: float32}, y: {op: linear, features: 8}}"
    assert operator_types(compiled(spec_for({"x": np.zeros((4, 64), np.uint8)}, nodes)).program) == [
        "CAST",
        "GEMM",
        "CAST",
    ]
    assert "f" in kept(compiled(spec_for({"x": np.zeros((4, 64), np.int32)}, nodes)))


def test_quantisation_keeps_its_scale_exact():
    x = np.float32([[99.51, 200.49]]) * 0.0123
    result = compiled(spec("  y: {op: quantize_linear, in: [x, 0.0123]}", "[1, 2]"))
    assert run(result, x).tolist() == [[100, 200]]


@pytest.mark.parametrize("name", ["superres", "resnet18", "mobilenet_v2"])
def test_convolutional_networks_go_wholly_to_fp16(name):
    result = compiled(GRAPHS / f"{name}.yaml")
    assert not kept(result) and operator_types(result.program).count("CAST") == 2


def assert_as_in_fp32(source, inputs):
    half, full = (
        dmlc.Session(compiled(source, precision=precision).program, device="cpu").run(inputs)["y"]
        for precision in ("fp16", "fp32")
    )
    np.testing.assert_allclose(half, full, atol=0.01 * np.abs(full).max(), equal_nan=False)


def test_an_input_shaped_like_a_picture_may_hold_bytes():
    inputs = {"x": np.random.default_rng(0).uniform(0, 255, (1, 3, 32, 32)).astype(np.float32)}
    gram = """
    a: {op: conv, channels: 8, kernel: 3}
    rows: {op: flatten, start: 2}
    y: {op: gemm, in: [rows, rows], trans_b: transpose}"""
    assert_as_in_fp32(spec_for(inputs, gram), inputs)
    assert list(kept(compiled(spec_for(inputs, gram)))) == ["y"]


@pytest.mark.parametrize("fill", [-1e4, -1e9, np.finfo(np.float32).min])
@pytest.mark.parametrize(
    "nodes",
    [
        "{y: {op: self_attention, in: [x, mask], heads: 2}}",
        "{y: {op: self_attention, in: [x, mask], heads: 2, causal: true}}",
        "{y: {op: attention, in: [x, x, x, mask]}}",
        "{a: {op: linear, in: x, features: 8}, b: {op: add, in: [a, mask]}, y: {op: softmax}}",
    ],
)
def test_an_input_that_masks_a_whole_row(nodes, fill):
    inputs = {"x": random(1, 8, 16), "mask": np.zeros((8, 8), np.float32)}
    inputs["mask"][:, 5:] = inputs["mask"][7] = fill
    assert_as_in_fp32(spec_for(inputs, nodes), inputs)


def test_scores_inside_fused_attention_do_not_overflow():
    source = spec("  y: {op: self_attention, heads: 2}", "{shape: [1, 8, 16], range: [-2000, 2000]}")
    assert np.isfinite(run(compiled(source), random(1, 8, 16) * 500)).all()


def test_an_overflow_that_no_analysis_could_foresee_gets_a_warning():
    with pytest.warns(ModelWarning, match="declare each input's range"):
        run(compiled(spec("  y: {op: linear, features: 4}")), random(4, 64) * 1e6)
