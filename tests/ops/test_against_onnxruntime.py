"""What PyTorch has no counterpart for, against ONNX Runtime's CPU provider."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import dmlc
from dmlc.dml import schema
from tests.ops.one_node import run_node
from tests.support import random

# A target without these has to unroll them.
NO_RECURRENCE = set(schema.OPERATOR_TYPES) - {"RNN", "GRU", "LSTM"}
STEPS, BATCH, FEATURES, HIDDEN = 4, 3, 2, 5


def onnx_node(op, inputs, count, domain="", **attributes):
    names = ["" if array is None else f"x{i}" for i, array in enumerate(inputs)]
    feeds = {name: array for name, array in zip(names, inputs) if name}
    outputs = [f"y{i}" for i in range(count)]
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, domain=domain, **attributes)],
        op,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        list(map(helper.make_empty_tensor_value_info, outputs)),
    )
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def assert_same(actual, expected):
    for array, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(array.reshape(wanted.shape), wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("operators", [None, NO_RECURRENCE], ids=["whole", "unrolled"])
@pytest.mark.parametrize("direction", ["forward", "backward", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "fields", "attributes"),
    [
        ("RNN", {}, {}),
        ("GRU", {}, {}),
        ("GRU", {"linear_before_reset": True}, {"linear_before_reset": 1}),
        ("LSTM", {}, {}),
        ("LSTM", {"use_clip_threshold": True, "clip_threshold": 0.7}, {"clip": 0.7}),
        ("LSTM", {"couple_input_forget": True}, {"input_forget": 1}),
    ],
    ids=str,
)
def test_recurrence_with_every_input(op, fields, attributes, direction, operators):
    name, gates = {"RNN": ("recurrent_network", 1), "GRU": ("gated_recurrent_unit", 3)}.get(
        op, ("long_short_term_memory", 4)
    )
    sides = 1 + (direction == "bidirectional")
    x, lengths = random(STEPS, BATCH, FEATURES), np.array([4, 1, 3], np.int32)
    weights = [random(sides, gates * HIDDEN, size, seed=size) for size in (FEATURES, HIDDEN)]
    weights.append(random(sides, 2 * gates * HIDDEN, seed=7))
    states = [random(sides, BATCH, HIDDEN, seed=8 + i) for i in range(1 + (op == "LSTM"))]
    peephole = [random(sides, 3 * HIDDEN, seed=11)] * (op == "LSTM")
    attributes = attributes | {"hidden_size": HIDDEN, "direction": direction.replace("backward", "reverse")}
    expected = onnx_node(op, [x, *weights, lengths, *states, *peephole], 1 + len(states), **attributes)

    inputs = [np.array(array, ndmin=4) for array in (x, *weights, *states, lengths.astype(np.uint32), *peephole)]
    assert_same(run_node(name, inputs, fields | {"direction": direction}, len(expected), operators=operators), expected)


@pytest.mark.parametrize("level", [None, "6.1"])
@pytest.mark.parametrize("mask_type", ["none", "boolean", "key_sequence_length"])
def test_multihead_attention_with_bias_and_past(mask_type, level):
    qkv = [random(2, 3, 8, seed=seed) for seed in range(3)]
    bias, position_bias, past = random(24), random(2, 2, 3, 7), [random(2, 2, 4, 4, seed=seed) for seed in (4, 5)]
    masks = {
        "boolean": np.array([[1, 0, 1, 1, 0, 1, 1], [0, 1, 1, 1, 1, 1, 0]]),
        "key_sequence_length": np.array([7, 2]),
    }
    mask = masks[mask_type].astype(np.int32) if mask_type in masks else None
    expected = onnx_node(
        "MultiHeadAttention", [*qkv, bias, mask, position_bias, *past], 3, "com.microsoft", num_heads=2
    )

    if mask is not None:
        mask = mask.reshape(2, 1, 1, 7) if mask_type == "boolean" else mask[None]
    inputs = [*qkv, None, None, None, bias, mask, position_bias, *past]
    fields = {"scale": 0.5, "query_head_count": 2, "mask_type": mask_type}
    assert_same(run_node("multihead_attention", inputs, fields, 3, feature_level=level), expected)


@pytest.mark.parametrize("level", [None, "6.1"])
@pytest.mark.parametrize(("slot", "stacked"), [(3, [0, 1]), (4, [1, 2]), (5, [0, 1, 2])])
def test_stacked_attention_inputs_and_a_range_of_keys(slot, stacked, level):
    qkv = [random(2, 5, 8, seed=seed) for seed in range(3)]
    kept = np.array([[0, 1, 1, 1, 0], [0, 0, 1, 1, 1]], np.int32)
    expected = onnx_node("MultiHeadAttention", [*qkv, None, kept], 1, "com.microsoft", num_heads=2)

    inputs = (
        [None if i in stacked else x for i, x in enumerate(qkv)] + [None] * 4 + [np.array([[4, 5], [1, 2]], np.int32)]
    )
    inputs[slot] = np.stack([qkv[i].reshape(2, 5, 2, 4) for i in stacked], axis=3)
    fields = {"scale": 0.5, "query_head_count": 2, "mask_type": "key_sequence_end_start"}
    assert_same(run_node("multihead_attention", inputs, fields, feature_level=level), expected)


@pytest.mark.parametrize("level", [None, "6.3"])
def test_queries_that_share_keys(level):
    query, key, value = random(2, 3, 16), random(2, 5, 8, seed=1), random(2, 5, 8, seed=2)
    repeated = [x.reshape(2, 5, 2, 4).repeat(2, axis=2).reshape(2, 5, 16) for x in (key, value)]
    expected = onnx_node("MultiHeadAttention", [query, *repeated], 1, "com.microsoft", num_heads=4)
    fields = {"scale": 0.5, "query_head_count": 4, "key_value_head_count": 2}
    assert_same(run_node("multihead_attention", [query, key, value], fields, feature_level=level), expected)


@pytest.mark.parametrize("shape", [(2, 3, 9), (2, 3, 5, 6), (1, 2, 4, 5, 3)])
def test_max_pooling_indices_and_unpooling(shape):
    x, axes = np.round(random(*shape)), len(shape) - 2
    window = {"kernel_shape": [2] * axes, "strides": [2] * axes}
    values, indices = onnx_node("MaxPool", [x], 2, pads=[1] * axes + [0] * axes, **window)
    fields = {"window_size": 2, "strides": 2, "start_padding": 1, "index_dtype": "uint32"}
    assert_same(run_node("max_pooling", [x], fields, 2), [values, indices])

    expected = np.zeros_like(x)
    expected.flat[indices.ravel()] = values.ravel()
    assert_same(
        run_node("max_unpooling", [values, indices.astype(np.uint32)], {"output_shape": list(shape)}), [expected]
    )


@pytest.mark.parametrize("level", ["2.1", "5.1"])
@pytest.mark.parametrize("scale", [0.6, 0.5, 1.5, 2, 7 / 3])
@pytest.mark.parametrize(("rounding", "direction"), [("floor", "decreasing"), ("ceil", "increasing")])
def test_nearest_ties(scale, rounding, direction, level):
    x, scales = random(1, 1, 2, 30), [1, 1, 1, scale]
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    expected = onnx_node("Resize", [x, None, np.array(scales, np.float32)], 1, **attributes)
    fields = {"output_shape": list(expected[0].shape), "scales": scales, "rounding_direction": direction}
    fields |= {"input_pixel_offsets": [0] * 4, "output_pixel_offsets": [0] * 4}
    assert_same(run_node("resample", [x], fields, feature_level=level), expected)


IMAGE, OFFSETS = random(1, 2, 4, 4), {"input_pixel_offsets": [0] * 4, "output_pixel_offsets": [0] * 4}


@pytest.mark.parametrize(
    ("op", "fields", "message"),
    [
        ("local_response_normalization", {"local_size": 3, "cross_channel": False}, "pages disagree"),
        ("max_pool", {"kernel": 2, "padding": 2}, "wholly in the padding"),
        (
            "resample",
            {
                "output_shape": [1, 2, 4, 1],
                "scales": [1, 1, 1, 0.25],
                "interpolation_mode": "linear",
                "antialiased": True,
            }
            | OFFSETS,
            "antialiased",
        ),
    ],
)
def test_what_directml_leaves_undefined_is_refused(op, fields, message):
    with pytest.raises(dmlc.Error, match=message):
        run_node(op, [IMAGE], fields)
