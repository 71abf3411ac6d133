"""Quantised operators and regions of interest, against ONNX Runtime's CPU provider and int64 arithmetic."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import dmlc
from tests.ops.one_node import run_node
from tests.support import operator_types, random, run_nodes, spec_for

LEVELS = pytest.mark.parametrize("level", [None, "6.4"])


def onnx_runtime(op, inputs, count=1, domain="", **attributes):
    feeds, outputs = {f"x{i}": x for i, x in enumerate(inputs)}, [f"y{i}" for i in range(count)]
    ports = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()
    ]
    node = helper.make_node(op, list(feeds), outputs, domain=domain, **attributes)
    graph = helper.make_graph([node], op, ports, list(map(helper.make_empty_tensor_value_info, outputs)))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"]).run(None, feeds)


def integers(*shape, dtype=np.uint8, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def scale(*values):
    return np.array(values, np.float32).squeeze()


def zero(value):
    return np.array(value, np.uint8)


def assert_identical(actual, expected):
    for mine, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(mine, theirs, strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
def test_quantize_and_back_by_axis(dtype):
    inputs = [np.round(random(2, 3, 40) * 90), scale(2, 0.5, 0.3), np.array([0, 100, 7], dtype)]
    (steps,) = onnx_runtime("QuantizeLinear", inputs, axis=1)
    assert_identical(run_node("quantize_linear", inputs, {"axis": 1}), [steps])
    inputs[0] = steps
    assert_identical(
        run_node("dequantize_linear", inputs, {"axis": 1}), onnx_runtime("DequantizeLinear", inputs, axis=1)
    )


def test_a_zero_point_may_be_written_inline():
    x = np.array([-9, 0.25, 0.75, 900], np.float32)
    assert run_nodes({"x": x}, "y: {op: quantize_linear, in: [x, 0.5, 10]}").tolist() == [0, 10, 12, 255]


@LEVELS
def test_blocks(level):
    inputs = [random(3, 8) * 9, np.abs(random(3, 2)) + 0.1, integers(3, 2)]
    (steps,) = onnx_runtime("QuantizeLinear", inputs, axis=1, block_size=4)
    assert_identical(run_node("quantize", inputs, {}, feature_level=level), [steps])
    inputs[0] = steps
    expected = onnx_runtime("DequantizeLinear", inputs, axis=1, block_size=4)
    assert_identical(run_node("dequantize", inputs, {}, feature_level=level), expected)


def test_int4_saturates_and_keeps_its_sign():
    inputs = {"x": np.arange(-10, 11, dtype=np.float32), "s": np.array([1, 0.5, 2], np.float32)}
    nodes = "{q: {op: quantize, in: [x, s], output_dtype: int4}, y: {op: dequantize, in: [q, s]}}"
    scales = inputs["s"].repeat(7)
    np.testing.assert_array_equal(run_nodes(inputs, nodes), np.clip(np.round(inputs["x"] / scales), -8, 7) * scales)
    assert operator_types(dmlc.compile(spec_for(inputs, nodes))) == ["QUANTIZE", "DEQUANTIZE"]


@LEVELS
def test_int4_weights(level):
    nodes = "{w: {op: constant, value: [-8, 7, -1, 3], dtype: int4}, y: {op: dequantize, in: [w, s]}}"
    assert run_nodes({"s": scale(1, 0.5)}, nodes, feature_level=level).tolist() == [-8, 7, -0.5, 1.5]


@pytest.mark.parametrize("level", [None, "3.0"])
@pytest.mark.parametrize("x", [random(5, 7), np.abs(random(9)) + 1, np.zeros(3, np.float32)])
def test_dynamic_quantize(x, level):
    x = x.reshape(1, 1, 1, -1)
    actual = run_node("dynamic_quantize_linear", [x], {}, 3, feature_level=level)
    assert_identical(actual, onnx_runtime("DynamicQuantizeLinear", [x], 3))


@pytest.mark.parametrize("shapes", [((2, 3, 2001), (2001, 4)), ((2, 1, 2, 3, 700), (3, 1, 700, 4))])
def test_integer_products_are_exact_beyond_float32(shapes):
    a, b = integers(*shapes[0]) | 0xF0, integers(*shapes[1], dtype=np.int8) | 0x70
    b_zero = np.array([-128, -127, 0, 5], np.int8)
    expected = (a.astype(np.int64) - 1) @ (b.astype(np.int64) - b_zero)
    assert expected.max() > 2**24
    assert_identical(run_node("matrix_multiply_integer", [a, zero(1), b, b_zero], {}), [expected.astype(np.int32)])


@LEVELS
def test_integer_product_to_float(level):
    a, b, a_scale, b_scale, bias = integers(2, 3, 9), integers(9, 2), scale(0.1, 0.2, 0.3), scale(0.5, 0.01), random(2)
    inputs = [a, a_scale, zero(9), b, b_scale, None, bias]
    (y,) = run_node("matrix_multiply_integer_to_float", inputs, {}, feature_level=level)
    np.testing.assert_allclose(y, ((a - 9.0) * a_scale[:, None]) @ (b * b_scale.astype(float)) + bias, rtol=1e-6)


def test_quantized_product():
    inputs = [integers(2, 5, 9), scale(0.02), zero(120), integers(9, 4), scale(0.013), zero(131), scale(0.11), zero(99)]
    assert_identical(run_node("quantized_linear_matrix_multiply", inputs, {}), onnx_runtime("QLinearMatMul", inputs))


@pytest.mark.parametrize(("size", "window"), [((9, 8), (3, 3)), ((11,), (3,))])
def test_integer_convolutions(size, window):
    x, weights, count = integers(2, 64, *size), integers(4, 32, *window, seed=1), len(size)
    fields = {"strides": 2, "start_padding": 1, "group_count": 2}
    attributes = {"strides": [2] * count, "pads": [1] * count + [0] * count, "group": 2}
    expected = onnx_runtime("ConvInteger", [x, weights, zero(3), zero(7)], **attributes)
    assert_identical(run_node("convolution_integer", [x, zero(3), weights, zero(7)], fields), expected)

    first = [x, scale(0.02), zero(128), weights, scale(0.01, 0.02, 0.03, 0.015), zero([125] * 4)]
    bias, last = np.array([900, -7000, 0, 12], np.int32), [scale(0.7), zero(100)]
    expected = onnx_runtime("QLinearConv", [*first, *last, bias], **attributes)
    assert_identical(run_node("quantized_linear_convolution", [*first, bias, *last], fields), expected)


def test_quantized_add():
    inputs = [
        integers(3, 9),
        scale(0.021),
        zero(9),
        integers(9, seed=1),
        scale(0.033),
        zero(200),
        scale(0.047),
        zero(70),
    ]
    assert_identical(
        run_node("quantized_linear_add", inputs, {}), onnx_runtime("QLinearAdd", inputs, 1, "com.microsoft")
    )


@LEVELS
def test_quantized_average_pooling(level):
    inputs = [integers(1, 2, 6, 6), scale(0.1), zero(9), scale(0.137), zero(20)]
    expected = onnx_runtime("QLinearAveragePool", inputs, 1, "com.microsoft", kernel_shape=[3, 3], pads=[1] * 4)
    fields = {"window_size": 3, "start_padding": 1, "end_padding": 1}
    assert_identical(run_node("quantized_linear_average_pooling", inputs, fields, feature_level=level), expected)


FEATURES = random(2, 3, 9, 11)
REGIONS = np.array([[1.2, 0.4, 17.7, 12.1], [-7, 3, 9.5, 30], [5, 5, 6, 5.5]], np.float32)
BATCHES = np.array([1, 0, 1])


@pytest.mark.parametrize("samples", [0, 2])
def test_roi_align(samples):
    fields = {"output_size": [2, 3], "spatial_scale_x": 0.5, "spatial_scale_y": 0.5}
    fields |= {"minimum_samples_per_output": samples, "maximum_samples_per_output": samples} if samples else {}
    inputs = [FEATURES, REGIONS, BATCHES]
    expected = onnx_runtime(
        "RoiAlign", inputs, output_height=2, output_width=3, spatial_scale=0.5, sampling_ratio=samples
    )
    np.testing.assert_allclose(run_node("roi_align", inputs, fields)[0], expected[0], atol=1e-5)


def test_roi_pooling():
    inputs = [FEATURES, np.column_stack([BATCHES, REGIONS]).astype(np.float32)]
    expected = onnx_runtime("MaxRoiPool", inputs, pooled_shape=[2, 3], spatial_scale=0.5)
    assert_identical(run_node("roi_pooling", inputs, {"pooled_size": [2, 3], "spatial_scale": 0.5}), expected)


@pytest.mark.parametrize("function", ["average", "max"])
def test_roi_align_grad_is_the_slope_of_roi_align(function):
    fields, seed = {"output_size": [2, 3], "reduction_function": function}, random(3, 3, 2, 3)
    inputs = [FEATURES, seed, REGIONS, BATCHES]
    (gradient,) = run_node(
        "roi_align_grad", inputs, {"output_shape": list(FEATURES.shape), "reduction_function": function}
    )
    step = random(*FEATURES.shape, seed=5) * 1e-3
    ahead, behind = (run_node("roi_align", [FEATURES + sign * step, REGIONS, BATCHES], fields)[0] for sign in (1, -1))
    assert (gradient * step).sum() == pytest.approx(((ahead - behind) * seed).sum() / 2, rel=2e-3)


def test_aligning_to_corners_is_refused():
    with pytest.raises(dmlc.Error, match="does not document"):
        run_node("roi_align", [FEATURES, REGIONS, BATCHES], {"output_size": [2, 2], "align_regions_to_corners": True})
