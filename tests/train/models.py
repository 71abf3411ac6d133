"""Small models, each as a spec's nodes and as the same thing in PyTorch, over a dict of its weights."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import yaml
from torch.nn import functional as F

import dmlc
from tests.support import random, spec_for


class Case(NamedTuple):
    shape: tuple
    nodes: str | dict
    pytorch: Callable


def pair(w, name):
    return w[f"{name}.weight"], w[f"{name}.bias"]


def recurrent(kind, w, x, *state, **settings):
    module = kind(x.shape[-1], 5, batch_first=True, **settings)
    own = {name.removeprefix("r."): weight for name, weight in w.items() if name.startswith("r.")}
    return torch.func.functional_call(module, own, (x, *state))


def after_linear(node, function):
    return Case(
        (4, 6), f"a: {{op: linear, features: 5}}\ny: {node}", lambda w, x: function(w, F.linear(x, *pair(w, "a")))
    )


def after_conv(node, function, between=""):
    nodes = f"a: {{op: conv, channels: 4, kernel: 1}}\n{between}\ny: {node}"
    return Case((3, 2, 7, 6), nodes, lambda w, x: function(w, F.conv2d(x, *pair(w, "a"))))


def over_steps(node, function):
    nodes = f"a: {{op: linear, features: 4}}\nr: {{hidden: 5, batch_first: true, {node}}}\ny: {{op: identity}}"
    return Case((3, 6, 2), nodes, lambda w, x: function(w, F.linear(x, *pair(w, "a")))[0])


def _last_states(w, x):
    start = F.linear(x[:, 0], *pair(w, "a")).expand(2, -1, -1)
    _, (hidden, cell) = recurrent(torch.nn.LSTM, w, x, (start, start.tanh()), bidirectional=True)
    return (hidden * cell).transpose(0, 1)


def _attention(w, x):
    module = torch.nn.MultiheadAttention(4, 2, batch_first=True)
    return torch.func.functional_call(module, {name[2:]: weight for name, weight in w.items()}, (x, x, x))[0]


CASES = {
    **{
        name: after_linear(f"{{op: {name}}}", lambda w, x, name=name: getattr(F, name)(x))
        for name in ("tanh", "sigmoid", "relu", "leaky_relu", "gelu")
    },
    "softmax": after_linear("{op: softmax}", lambda w, x: x.softmax(-1)),
    "layer_norm": after_linear("{op: layer_norm}", lambda w, x: F.layer_norm(x, (5,), *pair(w, "y"))),
    "used twice": after_linear("{op: mul, in: [a, a]}", lambda w, x: x * x),
    "prelu": after_conv("{op: prelu}", lambda w, x: F.prelu(x, w["y.weight"])),
    "strided conv": after_conv(
        "{op: conv, channels: 6, kernel: 3, stride: 2, padding: 1}", lambda w, x: F.conv2d(x, *pair(w, "y"), 2, 1)
    ),
    "grouped conv": after_conv(
        "{op: conv, channels: 6, kernel: 2, dilation: 2, groups: 2}",
        lambda w, x: F.conv2d(x, *pair(w, "y"), 1, 0, 2, 2),
    ),
    "thin conv": after_conv(
        "{op: conv, channels: 1, kernel: [3, 2], dilation: [1, 2], padding: [2, 0, 0, 1]}",
        lambda w, x: F.conv2d(F.pad(x, (0, 1, 2, 0)), *pair(w, "y"), dilation=(1, 2)),
    ),
    "transposed conv of a thin input": Case(
        (3, 1, 5, 4),
        "y: {op: conv_transpose, channels: 4, kernel: 3, dilation: 2, padding: 1, output_padding: 1}",
        lambda w, x: F.conv_transpose2d(x, *pair(w, "y"), 1, 1, 1, dilation=2),
    ),
    "transposed conv": after_conv(
        "{op: conv_transpose, channels: 3, kernel: 3, stride: 2, padding: 1}",
        lambda w, x: F.conv_transpose2d(x, *pair(w, "y"), 2, 1),
    ),
    "grouped transposed conv": after_conv(
        "{op: conv_transpose, channels: 6, kernel: 4, stride: 2, padding: 1, groups: 2}",
        lambda w, x: F.conv_transpose2d(x, *pair(w, "y"), 2, 1, groups=2),
    ),
    "conv in 1-D": Case(
        (3, 2, 9), "y: {op: conv, channels: 3, kernel: 3, stride: 2}", lambda w, x: F.conv1d(x, *pair(w, "y"), 2)
    ),
    "max_pool": after_conv("{op: max_pool, kernel: 3, stride: 2}", lambda w, x: F.max_pool2d(x, 3, 2)),
    "avg_pool": after_conv("{op: avg_pool, kernel: 2}", lambda w, x: F.avg_pool2d(x, 2)),
    "group_norm": after_conv("{op: group_norm, groups: 2}", lambda w, x: F.group_norm(x, 2, *pair(w, "y"))),
    "upsample": after_conv("{op: upsample, factor: 2}", lambda w, x: F.interpolate(x, scale_factor=2)),
    "conv of an upsample": after_conv(
        "{op: conv, channels: 3, kernel: 5, padding: 2}",
        lambda w, x: F.conv2d(F.interpolate(x, scale_factor=2), *pair(w, "y"), padding=2),
        between="up: {op: upsample, factor: 2}",
    ),
    "conv of a mirrored upsample": after_conv(
        "{op: conv, channels: 2, kernel: 3, groups: 2}",
        lambda w, x: F.conv2d(F.pad(F.interpolate(x, scale_factor=3), [1] * 4, "reflect"), *pair(w, "y"), groups=2),
        between="up: {op: upsample, factor: 3}\nwide: {op: pad, start: 1, mode: reflection}",
    ),
    "bilinear": after_conv(
        "{op: upsample, factor: 3, mode: linear}", lambda w, x: F.interpolate(x, scale_factor=3, mode="bilinear")
    ),
    "pixel_shuffle": after_conv("{op: pixel_shuffle, factor: 2}", lambda w, x: F.pixel_shuffle(x, 2)),
    "reduce": after_conv("{op: reduce, function: max, axes: [1, 3]}", lambda w, x: x.amax((1, 3), keepdim=True)),
    "slice": after_conv("{op: slice, starts: [1], steps: [2], axes: [2]}", lambda w, x: x[:, :, 1::2]),
    "lstm": over_steps("op: lstm", lambda w, x: recurrent(torch.nn.LSTM, w, x)),
    "deep lstm": over_steps(
        "op: lstm, layers: 2, bidirectional: true, bias: false",
        lambda w, x: recurrent(torch.nn.LSTM, w, x, num_layers=2, bidirectional=True, bias=False),
    ),
    "lstm's states": Case(
        (3, 4, 2),
        """
        first: {op: slice, ends: [1], axes: [1]}
        a: {op: linear, features: 5}
        turned: {op: transpose, axes: [1, 0, 2]}
        start: {op: join, in: [turned, turned], axis: 0}
        squashed: {op: tanh}
        r: {op: lstm, in: [x, start, squashed], hidden: 5, batch_first: true, bidirectional: true}
        both: {op: mul, in: [r.1, r.2]}
        y: {op: transpose, axes: [1, 0, 2]}
        """,
        _last_states,
    ),
    "gru": over_steps("op: gru", lambda w, x: recurrent(torch.nn.GRU, w, x)),
    "rnn": over_steps("op: rnn", lambda w, x: recurrent(torch.nn.RNN, w, x)),
    "attention": Case((3, 5, 4), "y: {op: self_attention, heads: 2}", _attention),
}

MLP = Case(
    (8, 6),
    "a: {op: linear, features: 7}\nact: {op: tanh}\ny: {op: linear, features: 3}",
    lambda w, x: F.linear(F.linear(x, *pair(w, "a")).tanh(), *pair(w, "y")),
)


def spec_of(case, **top):
    """It states a batch of 1."""
    nodes = yaml.safe_load(case.nodes) if isinstance(case.nodes, str) else case.nodes
    return spec_for({"x": random(1, *case.shape[1:])}, nodes, **top)


def trainer_of(case, device="cpu", **choices):
    return dmlc.Trainer(spec_of(case), device, **{"batch_size": case.shape[0], **choices})


def tensors(weights):
    return {name: torch.tensor(array, requires_grad="running" not in name) for name, array in weights.items()}


def batch_for(case, weights, seed=0):
    x = random(*case.shape, seed=2 * seed)
    return {"x": x, "y": random(*case.pytorch(tensors(weights), torch.tensor(x)).shape, seed=2 * seed + 1)}
