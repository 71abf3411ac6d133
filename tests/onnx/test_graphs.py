"""What a model has beyond single operators: sizes, names, weights, functions and control flow."""

import numpy as np
import pytest
import yaml

import dmlc
from dmlc.compiler import compilation
from tests.onnx.support import assert_close, assert_matches, imported, model, reference, run
from tests.support import cli, operator_types, random

SIZES = {"zero": [0], "one": [1], "two": [2], "three": [3], "four": [4], "rest": [-1], "half": np.float32(0.5)}

# Each of these is one Program at every size.
SYMBOLIC = {
    "flatten": "s = Shape(x) n = Slice(s, zero, one) t = Concat<axis = 0>(n, rest) y = Reshape(x, t)",
    "halves": "s = Shape<start = 3>(x) n = Div(s, two) y = Slice(x, n, s, three)",
    "float arithmetic": """s = Shape<start = 3>(x) f = Cast<to = 1>(s) g = Mul(f, half) h = Floor(g) n = Cast<to = 7>(h)
                           y = Slice(x, zero, n, three)""",
    "resize": "s = Shape(x) k = Concat<axis = 0>(one, one, two, two) t = Mul(s, k) y = Resize(x, , , t)",
    "expand": """s = Shape(x) e = Equal(s, rest) t = Where(e, one, s) z = Expand(half, t) y = Add(x, z)""",
    "positions": """s = Shape<start = 3>(x) n = Squeeze(s) a = Squeeze(zero) d = Squeeze(one) m = Add(n, n)
                    r = Range(n, m, d) f = Cast<to = 1>(r) y = Add(x, f)""",
    "whole windows": """s = Shape<start = 3>(x) r = Mod(s, four) d = Sub(four, r) p = Mod(d, four)
                        pads = Concat<axis = 0>(zero, p) q = Pad(x, pads, , three) n = Shape<start = 3>(q)
                        count = Div(n, four) t = Concat<axis = 0>(zero, zero, zero, count, four) y = Reshape(q, t)""",
    "size as data": "n = Size(x) f = Cast<to = 1>(n) y = Div(x, f)",
}


@pytest.mark.parametrize("name", SYMBOLIC)
def test_shape_arithmetic_stays_free(name, tmp_path):
    graph = model(f"(float[batch, 2, height, width] x) => (float y) {{ {SYMBOLIC[name]} }}", **SIZES)
    graph.graph.output[0].type.tensor_type.ClearField("shape")
    for program in (dmlc.compile(graph.SerializeToString()), dmlc.compile(imported(graph, tmp_path))):
        for batch, height, width in [(1, 4, 6), (3, 5, 9)]:
            assert program.broken_guard({"batch": batch, "height": height, "width": width}) is None
            inputs = {"x": random(batch, 2, height, width)}
            assert_close(run(program, inputs), reference(graph, inputs))


def test_folded_shapes_leave_no_operators():
    graph = model(f"(float[n, 2, h, w] x) => (float[n, m] z) {{ {SYMBOLIC['flatten']} z = Relu(y) }}", **SIZES)
    assert operator_types(dmlc.compile(graph.SerializeToString())) == ["ACTIVATION_RELU"]


def branching():
    return model(
        """(float[length] x) => (float[length] y) {
            n = Shape(x) long = Greater(n, four)
            y = If(long) <then_branch = a () => (float[length] r) { r = Neg(x) },
                          else_branch = b () => (float[length] r) { r = Abs(x) }>
        }""",
        **SIZES,
    )


def test_a_branch_on_a_size_is_compiled_anew_for_the_other_side():
    program = dmlc.compile(branching().SerializeToString())
    for x, expected in [(random(9), np.negative), (random(3), np.abs)]:
        np.testing.assert_array_equal(run(program, {"x": x})[0], expected(x))


def test_an_imported_spec_refuses_the_sizes_that_it_was_not_written_for(tmp_path):
    spec = imported(branching(), tmp_path)
    assert yaml.safe_load(spec.read_bytes())["requires"] == ["length >= 5"]
    np.testing.assert_array_equal(run(spec, {"x": random(6)})[0], -random(6))
    with pytest.raises(dmlc.Error, match="requires length >= 5"):
        run(spec, {"x": random(3)})
    short = imported(branching(), tmp_path, "-D", "length=3")
    np.testing.assert_array_equal(run(short, {"x": random(3)})[0], abs(random(3)))


def test_names_and_defaults_of_free_dimensions():
    inputs = 'float[?, 3, ?, ?] image, float["N-1", seq_len] ids, float["2*seq_len"] pairs'
    program = dmlc.compile(model(f"({inputs}) => (float y) {{ y = Relu(image) }}").SerializeToString())
    assert program.dims == {"batch": 1, "image_height": 256, "image_width": 256, "N_1": 1, "seq_len": 128}
    assert str(program.inputs[2].shape[0]) == "2*seq_len"


def test_a_dimension_that_is_free_in_name_only_is_solved_for():
    graph = model("(float[n, features, time] x) => (float[n, 4, t] y) { y = Conv(x, w) }", w=random(4, 80, 3))
    assert dmlc.compile(graph.SerializeToString()).dims["features"] == 80


def test_an_image_size_is_solved_for_from_a_position_embedding():
    nodes = "patches = Conv<strides = [14, 14]>(x, w) flat = Reshape(patches, shape) y = Add(flat, positions)"
    weights = {"w": random(2, 3, 14, 14), "shape": [0, 0, -1], "positions": random(2, 37 * 37)}
    graph = model(f"(float[n, c, height, width] x) => (float[n, 2, 1369] y) {{ {nodes} }}", **weights)
    assert dmlc.compile(graph.SerializeToString()).dims == {"n": 1, "c": 3, "height": 518, "width": 518}


def test_a_cache_may_be_empty():
    graph = model("(float[past, 2] cache, float[1, 2] x) => (float[total, 2] y) { y = Concat<axis = 0>(cache, x) }")
    assert_matches(graph, {"cache": random(0, 2), "x": random(1, 2)}, dims={"past": 0})


def test_nodes_and_values_keep_their_names():
    graph = model('(float[2] x) => (float[2] y) { ["/block/act"] hidden = Tanh(x) y = Neg(hidden) }')
    first = compilation(graph.SerializeToString()).model.graph.nodes[0]
    assert (first.origin.node, first.output.name) == ("/block/act", "hidden")


def test_an_initializer_that_is_also_an_input_is_a_weight_that_can_be_replaced():
    graph, x = model("(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", w=random(2)), random(2, seed=1)
    np.testing.assert_array_equal(run(graph, {"x": x})[0], x + random(2))
    np.testing.assert_array_equal(run(graph, {"x": x}, weights={"w": x})[0], x + x)
    with pytest.raises(dmlc.Error, match="shape \\[2\\] is needed"):
        dmlc.compile(graph.SerializeToString(), weights={"w": random(3)})


def test_nodes_out_of_order():
    assert_matches(model("(float[4] x) => (float[4] y) { y = Neg(a) a = Exp(x) }"), {"x": random(4)})


def test_local_functions_with_attributes():
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    functions = f"""{header} Leak <slope: float = 0.25> (a) => (b) {{ b = LeakyRelu<alpha: float = @slope>(a) }}
                    {header} Twice <k> (a) => (b) {{ t = local.Leak<slope: float = @k>(a) b = local.Leak(t) }}"""
    graph = model("(float[8] x) => (float[8] y) { y = local.Twice<k = 0.5>(x) }", functions=functions)
    x = random(8)
    np.testing.assert_array_equal(run(graph, {"x": x})[0], np.where(x < 0, x / 8, x))


def test_loops_and_sequences_unroll():
    graph = model(
        """(float[3, 4] x) => (float[4] total, float[3, 4] trail, float[4, 3] stacked) {
            rows = SplitToSequence<keepdims = 0>(x) count = SequenceLength(rows) first = SequenceAt(rows, start)
            total, trail = Loop(count, go, first) <body = step (int64 i, bool on, float[4] sum)
                => (bool again, float[4] next, float[4] seen) {
                    again = Identity(on) row = SequenceAt(rows, i) next = Add(sum, row) seen = Tanh(next) }>
            stacked = ConcatFromSequence<axis = 1, new_axis = 1>(rows)
        }""",
        start=0,
        go=True,
    )
    assert_matches(graph, {"x": random(3, 4)})


def test_legacy_operators():
    nodes = """a = ImageScaler<scale = 2.0, bias = [1.0, -1.0]>(x) b = Affine<alpha = 0.5, beta = 3.0>(a)
               c = Crop<border = [1, 2, 0, 1]>(b) d = Upsample<scales = [1.0, 1.0, 2.0, 1.5], mode = "linear">(c)
               e = Softmax(d) f = Slice<starts = [1], ends = [99], axes = [2]>(e)
               y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 0.5>(f)"""
    assert_matches(model(f"(float[1, 2, 6, 5] x) => (float[1, 2, h, w] y) {{ {nodes} }}", 7), {"x": random(1, 2, 6, 5)})


def test_booleans_keep_their_type(tmp_path):
    nodes = "b = Cast<to = 9>(x) c = Transpose(b) d = CastLike(x, c) bytes = Cast<to = 2>(c) flags = And(c, d)"
    graph = model(f"(float[2, 2] x) => (bool[2, 2] flags, uint8[2, 2] bytes) {{ {nodes} }}")
    inputs = {"x": np.array([[0.5, 0], [-256, 1]], np.float32)}
    for given in (graph, imported(graph, tmp_path)):
        assert_close(run(given, inputs), reference(graph, inputs), 0)


def test_an_imported_spec_reads_like_one_written_by_hand(tmp_path):
    graph = model(
        """(float[batch, 3, 8, 8] image) => (float[batch, 5] scores) {
            a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(image, "stem.weight", "stem.bias")
            ["/act/Relu"] b = Relu(a) [pool] c = MaxPool<kernel_shape = [4, 4]>(b) [flat] d = Flatten(c)
            e = MatMul(d, "onnx::MatMul_7") scores = Add("head.bias", e)
        }""",
        **{"stem.weight": random(4, 3, 3, 3), "stem.bias": random(4), "head.bias": random(5)},
        **{"onnx::MatMul_7": random(4, 5)},
    )
    spec, inputs = imported(graph, tmp_path), {"image": random(2, 3, 8, 8)}
    assert yaml.safe_load(spec.read_bytes())["nodes"] == {
        "stem": {"op": "conv", "in": "image", "channels": 4, "kernel": 3, "stride": 2, "padding": 1},
        "act.Relu": {"op": "relu"},
        "pool": {"op": "max_pool", "kernel": 4, "stride": 1},
        "flat": {"op": "reshape", "shape": ["batch", 4]},
        "head": {"op": "linear", "features": 5},
    }
    assert_close(run(spec, inputs), reference(graph, inputs))


def test_awkward_names_and_infinite_constants_survive_import(tmp_path):
    mask = np.triu(np.full((4, 4), -np.inf, np.float32), 1)
    nodes = '["null"] "1" = Add("a: [b]", "0") ["null"] "#é" = Softmax("1") "x.0" = Identity("a: [b]")'
    graph = model(f'(float[4, 4] "a: [b]") => (float[4, 4] "#é", float[4, 4] "x.0") {{ {nodes} }}', **{"0": mask})
    inputs = {"a: [b]": random(4, 4)}
    graph.graph.node[1].name = "true"
    assert_close(run(imported(graph, tmp_path), inputs), reference(graph, inputs))


def test_import_never_overwrites_the_weights_that_it_reads(tmp_path):
    spec = imported(model("(float[9] x) => (float[9] y) { y = Add(x, w) }", w=random(9)), tmp_path)
    result = cli("import", tmp_path / "model.onnx", "--weights", spec.with_suffix(".safetensors"), "-o", spec)
    assert result.exit_code == 2 and "would be overwritten" in result.output


def test_a_reshape_that_undoes_one_inside_a_layer_survives_import(tmp_path):
    nodes = "a = MatMul(x, w) b = Reshape(a, rows) y = Relu(b)"
    graph = model(f"(float[2, 3, 4] x) => (float[6, 5] y) {{ {nodes} }}", w=random(4, 5), rows=[6, 5])
    inputs = {"x": random(2, 3, 4)}
    assert_close(run(imported(graph, tmp_path), inputs), reference(graph, inputs))
