import numpy as np
import pytest

from dmlc.runtime.devices import open_device
from tests.support import random, run_nodes

HALF = np.float16


def both_ways(x, node):
    devices = open_device("cpu"), open_device("cpu", accumulate="fp16")
    return [run_nodes({"x": x.astype(HALF)}, f"y: {node}", device=device, seed=0) for device in devices]


@pytest.mark.parametrize(
    ("shape", "node", "scale"),
    [
        ((1, 3000), "{op: reduce, function: sum}", 1),
        ((1, 3000), "{op: linear, features: 1, weight: 1, bias: false}", 1),
        ((1, 3000, 1, 1), "{op: conv, channels: 1, kernel: 1, filter: 1, bias: false}", 1),
        ((1, 1, 50, 60), "{op: global_avg_pool}", 3000),
        ((1, 1, 50, 60), "{op: avg_pool, kernel: [50, 60]}", 3000),
    ],
)
def test_a_sum_of_ones_stalls_at_2048(shape, node, scale):
    assert [y.item() * scale for y in both_ways(np.ones(shape), node)] == pytest.approx([3000, 2048], rel=1e-3)


@pytest.mark.parametrize(
    "node",
    [
        "{op: conv, channels: 6, kernel: 3, groups: 2, stride: 2, padding: 1}",
        "{op: conv_transpose, channels: 6, kernel: 3, groups: 2, stride: 2}",
        "{op: linear, features: 3}",
        "{op: instance_norm}",
        "{op: softmax}",
        "{op: avg_pool, kernel: 2}",
        "{op: reduce, function: l2, axes: [1, 3]}",
    ],
)
def test_short_sums_barely_change(node):
    usual, imitated = both_ways(random(2, 4, 6, 6), node)
    np.testing.assert_allclose(imitated, usual, atol=4e-3 * np.abs(usual).max())
