"""One neural-network node each, with the PyTorch function or module that it must match."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.ops.core_cases import Case
from tests.support import random

X, LINE, IMAGE, VOLUME = random(2, 3, 8) * 2, random(2, 4, 11), random(2, 4, 7, 8), random(2, 2, 5, 6, 4)
CHANNELS = [random(1, 4, 1, 1, seed=seed) for seed in (1, 2)]
torch.manual_seed(0)


def trained(module):
    """With weights that differ from the 1s and 0s that normalisations and biases start as."""
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor += torch.rand_like(tensor) * 0.3
    return module.eval()


class Calling(nn.Module):
    """A module whose arguments or results are arranged differently from the node's."""

    def __init__(self, inner, call):
        super().__init__()
        self.inner, self.call = trained(inner), call

    def forward(self, *inputs):
        return self.call(self.inner, *inputs)


def first_maximum(x):
    return F.one_hot(x.argmax(1), x.shape[1]).movedim(-1, 1).float()


ACTIVATIONS = [
    Case(op, [X], fields, expected)
    for op, fields, expected in [
        ("activation_identity", {}, torch.clone),
        ("affine", {"alpha": 2, "beta": -1}, lambda x: 2 * x - 1),
        ("relu", {}, F.relu),
        ("leaky_relu", {"alpha": 0.2}, lambda x: F.leaky_relu(x, 0.2)),
        ("leaky_relu", {"alpha": -0.5}, lambda x: F.leaky_relu(x, -0.5)),
        ("thresholded_relu", {"alpha": 0.7}, lambda x: F.threshold(x, 0.7, 0)),
        ("shrink", {"bias": 0.5}, F.softshrink),
        ("shrink", {}, F.hardshrink),
        ("elu", {"alpha": 1.5}, lambda x: F.elu(x, 1.5)),
        ("selu", {}, F.selu),
        ("celu", {"alpha": 2}, lambda x: F.celu(x, 2)),
        ("sigmoid", {}, torch.sigmoid),
        ("hard_sigmoid", {}, F.hardsigmoid),
        ("tanh", {}, torch.tanh),
        ("scaled_tanh", {"alpha": 2, "beta": 0.3}, lambda x: 2 * torch.tanh(0.3 * x)),
        ("softsign", {}, F.softsign),
        ("softplus", {"steepness": 2}, lambda x: F.softplus(x, 2)),
        ("softplus", {"steepness": 0.5}, lambda x: F.softplus(x, 0.5)),
        ("gelu", {}, F.gelu),
        ("swish", {}, F.silu),
        ("swish", {"sigmoid_input_scale": 1.7}, lambda x: x * torch.sigmoid(1.7 * x)),
        ("hard_swish", {}, F.hardswish),
        ("prelu", {}, trained(nn.PReLU(3))),
        ("prelu", {"shared": True}, nn.PReLU()),
        ("softmax", {}, lambda x: x.softmax(-1)),
        ("softmax", {"axis": 0}, lambda x: x.softmax(0)),
        ("softmax", {"axes": [0, 2]}, lambda x: (x - x.logsumexp((0, 2), keepdim=True)).exp()),
        ("log_softmax", {"axis": 1}, lambda x: x.log_softmax(1)),
    ]
]


def convolution(x, transposed=False, channels=6, kernel=3, **fields):
    kind = getattr(nn, f"Conv{'Transpose' * transposed}{x.ndim - 2}d")
    module = kind(x.shape[1], channels, kernel, **fields)
    return Case(
        "conv_transpose" if transposed else "conv", [x], {"channels": channels, "kernel": kernel, **fields}, module
    )


PRODUCTS = [
    convolution(LINE, stride=3, padding=1),
    convolution(LINE, dilation=2, groups=2, bias=False),
    convolution(IMAGE, kernel=[2, 3], stride=2, padding=[0, 2], dilation=[2, 1]),
    convolution(IMAGE, channels=8, groups=4, padding="same"),
    convolution(VOLUME, kernel=2, stride=[1, 3, 2], groups=2),
    convolution(LINE, True, stride=2, padding=1, output_padding=1),
    convolution(IMAGE, True, kernel=[4, 2], stride=[2, 3], padding=1, groups=2),
    convolution(IMAGE, True, dilation=3, output_padding=2),
    convolution(VOLUME, True, kernel=2, stride=2),
    Case(
        "conv_transpose",
        [IMAGE],
        {"channels": 2, "kernel": 4, "stride": 2, "padding": "same"},
        nn.ConvTranspose2d(4, 2, 4, 2, 1),
    ),
    Case(
        "convolution",
        [IMAGE, random(3, 4, 2, 3, seed=1)],
        {"mode": "convolution", "start_padding": [1, 0], "end_padding": [0, 2], "fused_activation": "tanh"},
        lambda x, w: F.conv2d(F.pad(x, (0, 2, 1, 0)), w.flip(2, 3)).tanh(),
    ),
    Case("linear", [X], {"features": 5}, nn.Linear(8, 5)),
    Case("matmul", [random(2, 1, 3, 2, 4), random(3, 1, 4, 5)], {}, torch.matmul),
    Case(
        "gemm",
        [random(4, 3), random(5, 4, seed=1), random(5, seed=2)],
        {"trans_a": "transpose", "trans_b": "transpose", "alpha": 0.5, "beta": 2},
        lambda a, b, c: 0.5 * a.T @ b.T + 2 * c,
    ),
    Case("gemm", [random(2, 4, 3), random(4, 5, seed=1)], {"trans_a": "transpose"}, lambda a, b: a.mT @ b),
    Case(
        "unfold",
        [IMAGE],
        {"window_sizes": [2, 3], "strides": 2, "start_padding": 1, "end_padding": 1},
        nn.Unfold((2, 3), 1, 1, 2),
    ),
    Case(
        "fold",
        [random(2, 8, 6)],
        {"output_shape": [2, 2, 5, 8], "window_sizes": 2, "dilations": 2, "strides": 2},
        nn.Fold((5, 8), 2, 2, 0, 2),
    ),
]


def pool(op, x, kernel, **fields):
    function = getattr(F, f"{op}{x.ndim - 2}d")
    named = {"count_include_pad" if name == "include_padding" else name: value for name, value in fields.items()}
    return Case(op, [x], {"kernel": kernel, **fields}, lambda x: function(x, kernel, **named))


def dilated_sums(x, padding):
    return F.conv2d(x, torch.ones(x.shape[1], 1, 2, 2), None, 2, padding, 2, x.shape[1])


DILATED = {"kernel": 2, "dilation": 2, "padding": 1}
POOLS = [
    pool("max_pool", LINE, 3, stride=2, padding=1),
    pool("max_pool", np.round(IMAGE), 3, stride=1),
    pool("max_pool", IMAGE, 2, dilation=2, ceil_mode=True),
    pool("max_pool", IMAGE, 2, padding=1, ceil_mode=True),
    pool("max_pool", VOLUME, 4, stride=2, padding=1),
    pool("avg_pool", IMAGE, [7, 5], stride=[1, 3]),
    pool("avg_pool", LINE, 2, ceil_mode=True),
    pool("avg_pool", IMAGE, 3, stride=2, padding=1, ceil_mode=True),
    pool("avg_pool", IMAGE, 3, stride=2, padding=1, include_padding=False),
    pool("avg_pool", VOLUME, 2, padding=1),
    Case("avg_pool", [IMAGE], DILATED, lambda x: dilated_sums(x, 1) / 4),
    Case(
        "avg_pool",
        [IMAGE],
        DILATED | {"include_padding": False},
        lambda x: dilated_sums(x, 1) / dilated_sums(torch.ones_like(x), 1),
    ),
    Case("global_avg_pool", [IMAGE], {}, nn.AdaptiveAvgPool2d(1)),
    Case("lp_pooling", [LINE], {"window_size": 3, "p": 3}, lambda x: F.lp_pool1d(x.abs(), 3, 3, 1)),
    Case(
        "lp_pooling", [IMAGE], {"window_size": 2, "strides": 2, "dilations": 2}, lambda x: dilated_sums(x * x, 0).sqrt()
    ),
]


def batch_statistics(x, scale, bias, addend):
    return F.batch_norm(x, None, None, scale.flatten(), bias.flatten(), training=True) + addend


NORMALIZATIONS = [
    Case("batch_norm", [LINE], {}, trained(nn.BatchNorm1d(4))),
    Case("batch_norm", [VOLUME], {}, trained(nn.BatchNorm3d(2))),
    Case("batch_normalization_training", [IMAGE, *CHANNELS, IMAGE * 2], {}, batch_statistics),
    Case("layer_norm", [X], {}, trained(nn.LayerNorm(8))),
    Case("layer_norm", [IMAGE], {"axis": 1, "bias": False}, trained(nn.LayerNorm([4, 7, 8], bias=False))),
    Case("layer_norm", [VOLUME], {"axis": -2}, trained(nn.LayerNorm([6, 4]))),
    Case("rms_norm", [X], {}, trained(nn.RMSNorm(8))),
    Case("instance_norm", [IMAGE], {}, trained(nn.InstanceNorm2d(4, affine=True))),
    Case("instance_norm", [LINE], {"scale": False, "bias": False}, nn.InstanceNorm1d(4)),
    Case("group_norm", [IMAGE], {"groups": 2}, trained(nn.GroupNorm(2, 4))),
    Case(
        "mean_variance_normalization", [X], {"axes": [0, -1], "use_variance": False}, lambda x: x - x.mean((0, 2), True)
    ),
    Case("local_response_normalization", [LINE], {"local_size": 3, "alpha": 0.5}, nn.LocalResponseNorm(3, 0.5)),
    Case("lp_normalization", [X], {"axis": -1}, lambda x: F.normalize(x, dim=-1)),
    Case("lp_normalization", [X], {"p": 1}, lambda x: F.normalize(x, 1)),
    Case(
        "value_scale_2d",
        [IMAGE[:, :3]],
        {"scale": 2, "bias": [1, 2, 3]},
        lambda x: 2 * x + torch.arange(1, 4)[:, None, None],
    ),
    Case("value_scale_2d", [IMAGE], {"bias": [0, 1, 2, 3]}, lambda x: x + torch.arange(4)[:, None, None]),
]


def resize(x, size, mode="nearest", **fields):
    name = {"linear": ["linear", "bilinear", "trilinear"][x.ndim - 3]}.get(mode, mode.replace("_", "-"))
    return Case(
        "resize", [x], {"size": size, "mode": mode, **fields}, lambda x: F.interpolate(x, size, mode=name, **fields)
    )


FLOOR = {"input_pixel_offsets": [0] * 3, "output_pixel_offsets": [0] * 3, "rounding_direction": "decreasing"}
RESAMPLINGS = [
    Case("upsample", [IMAGE], {"factor": [2, 3]}, nn.Upsample(scale_factor=(2, 3))),
    Case("upsample", [VOLUME], {"factor": 2, "mode": "linear"}, nn.Upsample(scale_factor=2, mode="trilinear")),
    Case("resample", [X], {"output_shape": [2, 3, 12], "scales": [1, 1, 1.5], **FLOOR}, nn.Upsample(12)),
    resize(LINE, 17),
    resize(IMAGE, [3, 20]),
    resize(IMAGE, [10, 4], "nearest_exact"),
    resize(IMAGE, [5, 13], "linear"),
    resize(IMAGE, [1, 13], "linear", align_corners=True),
    resize(VOLUME, [7, 6, 3], "linear"),
]


def recurrent(op, *states, **fields):
    settings = {"num_layers" if name == "layers" else name: value for name, value in fields.items()}
    module = getattr(nn, op.upper())(8, 5, **settings)

    def call(module, x, *states):
        y, last = module(x, (states if op == "lstm" else states[0]) if states else None)
        return (y, *last) if op == "lstm" else (y, last)

    inputs = [X, *(random(*shape, seed=seed) for seed, shape in enumerate(states, 1))]
    return Case(op, inputs, {"hidden": 5, **fields}, Calling(module, call))


def self_attention(*masks, **fields):
    causal = torch.full((3, 3), -torch.inf).triu(1) if fields.get("causal") else None
    module = nn.MultiheadAttention(8, 2, batch_first=True, bias=fields.get("bias", True))
    call = Calling(module, lambda module, x, mask=causal: module(x, x, x, attn_mask=mask)[0])
    return Case("self_attention", [X, *masks], {"heads": 2, **fields}, call)


QKV = [random(2, 4, 3, 6, seed=1), random(2, 2, 5, 6, seed=2), random(2, 2, 5, 7, seed=3)]
SEQUENCES = [
    recurrent("lstm"),
    recurrent("lstm", (4, 2, 5), (4, 2, 5), layers=2, bidirectional=True, batch_first=True),
    recurrent("gru", (2, 3, 5), bidirectional=True),
    recurrent("gru", layers=2, bias=False),
    recurrent("rnn", (1, 3, 5), nonlinearity="relu"),
    self_attention(),
    self_attention(random(3, 3), bias=False),
    self_attention(causal=True),
    Case("attention", [*QKV, random(3, 5)], {}, lambda *x: F.scaled_dot_product_attention(*x, enable_gqa=True)),
    Case(
        "attention",
        [x[:, 0] for x in QKV],
        {"causal": True, "scale": 0.3},
        lambda *x: F.scaled_dot_product_attention(*x, is_causal=True, scale=0.3),
    ),
]

DIFFERENTIABLE = ACTIVATIONS + PRODUCTS + POOLS + NORMALIZATIONS + RESAMPLINGS + SEQUENCES
CASES = [*DIFFERENTIABLE, Case("hardmax", [np.round(X)], {"axis": 1}, first_maximum)]
