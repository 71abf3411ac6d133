"""Each of the CPU's fast kernels against PyTorch, at sizes that cut it into several blocks."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from dmlc.runtime.cpu import convolution, executable, filter_gradient, movement, normalization, pooling, winograd
from dmlc.runtime.cpu.workers import WORKERS
from tests.support import random, run_nodes
from tests.train.models import Case, pair
from tests.train.test_gradients import assert_case

layouts = pytest.mark.parametrize("layout", ["nchw", "nhwc"])


@pytest.fixture(autouse=True, params=[1, 3])
def threads(request, monkeypatch):
    monkeypatch.setattr(WORKERS, "count", request.param)
    monkeypatch.setattr(executable, "POOLED_BYTES", 0)
    for module in convolution, filter_gradient, movement, normalization, pooling:
        monkeypatch.setattr(module, "BLOCK_ELEMENTS", 32 * 1024)
    monkeypatch.setattr(winograd, "_BLOCK", 1024)


def in_layout(x, node, layout, weights=None):
    """Runs `node` where the layout applies to both its input and its output."""
    channels = x.shape[1]
    nodes = {
        "before": {"op": "conv", "channels": channels, "kernel": 1, "groups": channels, "filter": 1, "bias": False},
        "node": node,
        "result": {"op": "max", "in": ["node", -1e9]},
    }
    return run_nodes({"x": x}, nodes, layout=layout, weights=weights)


CONVOLUTIONS = {
    "winograd": ((1, 16, 61, 203), 24, (3, 3), 1, 1, 1, 1),
    "winograd without padding": ((2, 20, 30, 34), 16, (3, 3), 1, 0, 1, 1),
    "winograd over a batch": ((9, 16, 7, 13), 16, (3, 3), 1, 2, 1, 1),
    "thin": ((2, 16, 70, 150), 3, (3, 5), 1, 2, 1, 1),
    "thin and dilated": ((5, 8, 9, 11), 2, (3, 3), 1, 1, 2, 1),
    "depthwise": ((2, 24, 57, 83), 24, (3, 3), 1, 1, 1, 24),
    "depthwise and strided": ((1, 24, 57, 83), 24, (5, 3), 2, 2, 2, 24),
    "pointwise": ((3, 40, 33, 31), 56, (1, 1), 1, 0, 1, 1),
    "strided": ((2, 3, 67, 90), 32, (7, 7), 2, 3, 1, 1),
    "grouped": ((2, 12, 40, 41), 18, (3, 2), 1, 1, 1, 3),
    "more channels than pixels": ((1, 128, 5, 5), 256, (3, 3), 1, 1, 1, 1),
    "more padding than window": ((1, 4, 3, 200), 6, (1, 1), 1, 3, 1, 1),
    "a long signal": ((2, 8, 9001), 12, (7,), 2, 3, 2, 2),
    "a long signal, depthwise": ((2, 8, 9001), 8, (5,), 1, 2, 1, 8),
    "one long row": ((1, 8, 1, 9001), 8, (1, 5), 2, 0, 1, 1),
    "one dimension": ((3, 8, 500), 12, (5,), 2, 2, 1, 1),
}


@layouts
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution(case, layout):
    shape, channels, kernel, stride, padding, dilation, groups = CONVOLUTIONS[case]
    x, w, bias = random(*shape), random(channels, shape[1] // groups, *kernel, seed=1), random(channels, seed=2)
    fields = {"channels": channels, "stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    node = {"op": "conv", "kernel": list(kernel), **fields}
    actual = in_layout(x, node, layout, {"node.weight": w, "node.bias": bias})
    convolve = F.conv2d if len(kernel) == 2 else F.conv1d
    expected = convolve(*(torch.tensor(a).double() for a in (x, w, bias)), stride, padding, dilation, groups).numpy()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


TRANSPOSED = {
    "winograd": ((2, 16, 30, 41), 24, (3, 3), 1, 1, 0, 1, 1),
    "strided": ((2, 12, 33, 40), 8, (3, 5), 2, 1, 1, 1, 1),
    "dilated and grouped": ((2, 12, 20, 21), 6, (5, 4), 3, 2, 2, 2, 3),
    "more padding than window": ((1, 4, 20, 21), 6, (3, 3), 2, 4, 0, 1, 1),
    "outputs that no tap reaches": ((1, 4, 9, 8), 6, (2, 2), 2, 0, 1, 2, 1),
    "fewer outputs than the stride": ((1, 4, 1, 1), 6, (4, 4), 4, 1, 0, 1, 1),
    "a long signal": ((2, 8, 9001), 12, (7,), 2, 3, 1, 1, 2),
}


@layouts
@pytest.mark.parametrize("case", TRANSPOSED)
def test_transposed_convolution(case, layout):
    shape, channels, kernel, stride, padding, extra, dilation, groups = TRANSPOSED[case]
    x, w, bias = random(*shape), random(shape[1], channels // groups, *kernel, seed=1), random(channels, seed=2)
    fields = {"stride": stride, "padding": padding, "output_padding": extra, "dilation": dilation, "groups": groups}
    node = {"op": "conv_transpose", "channels": channels, "kernel": list(kernel), **fields}
    actual = in_layout(x, node, layout, {"node.weight": w, "node.bias": bias})
    convolve = F.conv_transpose2d if len(kernel) == 2 else F.conv_transpose1d
    expected = convolve(*(torch.tensor(a).double() for a in (x, w, bias)), **fields).numpy()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@layouts
@pytest.mark.parametrize("case", [*CONVOLUTIONS, "winograd with a filter that changes"])
def test_convolution_gradients(case, layout):
    many_tiles = (4, 16, 30, 33), 24, (3, 3), 1, 1, 1, 1
    shape, channels, kernel, stride, padding, dilation, groups = CONVOLUTIONS.get(case, many_tiles)
    fields = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    nodes = {
        "a": {"op": "conv", "channels": shape[1], "kernel": 1},
        "y": {"op": "conv", "channels": channels, "kernel": list(kernel), **fields},
    }
    convolve = F.conv2d if len(kernel) == 2 else F.conv1d
    assert_case(
        Case(shape, nodes, lambda w, x: convolve(convolve(x, *pair(w, "a")), *pair(w, "y"), **fields)), layout=layout
    )


@layouts
@pytest.mark.parametrize(
    ("node", "reference"),
    [
        ({"op": "max_pool", "kernel": [2, 3]}, lambda w, x: F.max_pool2d(x, (2, 3))),
        ({"op": "batch_norm"}, lambda w, x: F.batch_norm(x, None, None, *pair(w, "y"), training=True)),
    ],
)
def test_image_operators_gradients(node, reference, layout):
    """ReLU leaves windows whose values are all equal."""
    nodes = {"a": {"op": "conv", "channels": 12, "kernel": 1}, "r": {"op": "relu"}, "y": node}
    assert_case(
        Case((3, 2, 51, 47), nodes, lambda w, x: reference(w, F.conv2d(x, *pair(w, "a")).relu())), layout=layout
    )


def test_the_gradient_of_relu_stops_an_infinity():
    x, grad = np.float32([[-1, 0, np.nan, 2, 3]]), np.float32([[np.inf, np.nan, 1, -np.inf, 5]])
    actual = run_nodes({"x": x, "grad": grad}, "{y: {op: relu_grad, in: [x, grad]}}")
    np.testing.assert_array_equal(actual, [[0, 0, 0, -np.inf, 5]])


@layouts
@pytest.mark.parametrize(
    ("node", "reference"),
    [
        ({"op": "max_pool", "kernel": 3, "stride": 2, "padding": 1}, lambda x: F.max_pool2d(x, 3, 2, 1)),
        ({"op": "max_pool", "kernel": [1, 2], "dilation": 3}, lambda x: F.max_pool2d(x, (1, 2), dilation=3)),
        ({"op": "mean_variance_normalization", "axes": [2, 3]}, F.instance_norm),
        ({"op": "softmax", "axis": 1}, lambda x: x.softmax(1)),
        ({"op": "depth_to_space", "block_size": 2, "order": "column_row_depth"}, lambda x: F.pixel_shuffle(x, 2)),
        ({"op": "reduce", "function": "average", "axes": [0, 2, 3]}, lambda x: x.mean((0, 2, 3), keepdim=True)),
        ({"op": "reduce", "function": "average", "axes": [0, 1]}, lambda x: x.mean((0, 1), keepdim=True)),
        ({"op": "join", "in": ["before", "x"], "axis": 1}, lambda x: torch.cat([x, x], 1)),
        (
            {"op": "padding", "start_padding": [0, 0, 2, 1], "end_padding": [0, 0, 0, 3], "padding_mode": "reflection"},
            lambda x: F.pad(x, (1, 3, 2, 0), "reflect"),
        ),
        (
            {"op": "padding", "start_padding": [0, 1, 2, 1], "end_padding": [0, 0, 0, 3], "padding_value": 7},
            lambda x: F.pad(x, (1, 3, 2, 0, 1, 0), value=7),
        ),
    ],
)
def test_image_operators(node, reference, layout):
    x = random(2, 12, 150, 131) + 3
    expected = reference(torch.tensor(x).double()).numpy()
    np.testing.assert_allclose(in_layout(x, node, layout), expected, rtol=0, atol=1e-5)


@layouts
def test_space_to_depth(layout):
    x, node = random(2, 12, 150, 132), {"op": "space_to_depth", "block_size": 3, "order": "column_row_depth"}
    np.testing.assert_array_equal(in_layout(x, node, layout), F.pixel_unshuffle(torch.tensor(x), 3))


@pytest.mark.parametrize(
    ("left", "right"), [((300, 90), (90, 200)), ((1, 900), (900, 700)), ((5, 1, 60, 70), (4, 70, 80))]
)
def test_matrix_product(left, right):
    a, b = random(*left), random(*right, seed=1)
    actual = run_nodes({"a": a, "b": b}, "{product: {op: matmul, in: [a, b]}, result: {op: relu}}")
    np.testing.assert_allclose(actual, np.maximum(a.astype(float) @ b, 0), rtol=0, atol=2e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_reaches_only_its_own_window(value):
    x, w = random(1, 16, 40, 40), random(16, 16, 3, 3, seed=1)
    x[0, 3, 17, 22] = value
    node = {"op": "conv", "channels": 16, "kernel": 3, "bias": False}
    actual = run_nodes({"x": x}, {"y": node}, weights={"y.weight": w})
    np.testing.assert_allclose(actual, F.conv2d(torch.tensor(x).double(), torch.tensor(w).double()), rtol=0, atol=1e-3)
