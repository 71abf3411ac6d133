"""Each of the CPU's fast kernels against PyTorch, at sizes that cut it into several blocks."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from dmlc.runtime.cpu import convolution, executable, image_kernels, winograd
from dmlc.runtime.cpu.workers import WORKERS
from tests.support import random, run_nodes

layouts = pytest.mark.parametrize("layout", ["nchw", "nhwc"])


@pytest.fixture(autouse=True, params=[1, 3])
def threads(request, monkeypatch):
    monkeypatch.setattr(WORKERS, "count", request.param)
    monkeypatch.setattr(executable, "POOLED_BYTES", 0)
    for module in convolution, image_kernels:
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


@layouts
@pytest.mark.parametrize(
    ("node", "reference"),
    [
        ({"op": "max_pool", "kernel": 3, "stride": 2, "padding": 1}, lambda x: F.max_pool2d(x, 3, 2, 1)),
        ({"op": "max_pool", "kernel": [1, 2], "dilation": 3}, lambda x: F.max_pool2d(x, (1, 2), dilation=3)),
        ({"op": "mean_variance_normalization", "axes": [2, 3]}, F.instance_norm),
        ({"op": "softmax", "axis": 1}, lambda x: x.softmax(1)),
        ({"op": "depth_to_space", "block_size": 2, "order": "column_row_depth"}, lambda x: F.pixel_shuffle(x, 2)),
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
