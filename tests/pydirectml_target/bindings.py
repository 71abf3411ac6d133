"""A stand-in for Microsoft's pydirectml module, with its signatures and limits, that computes with PyTorch.

It shares no code with dmlc, and is strict where the real one would read out of bounds or fail without a word.
"""

import math
import sys
from collections import namedtuple
from enum import Enum

import numpy as np
import torch
import torch.nn.functional as F

_ACTIVATIONS = {
    "ELU": lambda x, a, b: F.elu(x, a),
    "HARD_SIGMOID": lambda x, a, b: (a * x + b).clamp(0, 1),
    "IDENTITY": lambda x, a, b: x,
    "LEAKY_RELU": lambda x, a, b: F.leaky_relu(x, a),
    "LINEAR": lambda x, a, b: a * x + b,
    "PARAMETRIC_SOFTPLUS": lambda x, a, b: a * F.softplus(b * x),
    "RELU": lambda x, a, b: x.relu(),
    "SCALED_ELU": lambda x, a, b: b * F.elu(x, a),
    "SCALED_TANH": lambda x, a, b: a * (b * x).tanh(),
    "SHRINK": lambda x, a, b: (x - a) * (x > b) + (x + a) * (x < -b),
    "SIGMOID": lambda x, a, b: x.sigmoid(),
    "SOFTPLUS": lambda x, a, b: F.softplus(x, a),
    "SOFTSIGN": lambda x, a, b: F.softsign(x),
    "TANH": lambda x, a, b: x.tanh(),
    "THRESHOLDED_RELU": lambda x, a, b: x * (x > a),
}

TensorDataType = Enum("TensorDataType", "FLOAT32")
TensorFlags = Enum("TensorFlags", "NONE OWNED_BY_DML")
MatrixTransform = Enum("MatrixTransform", "NONE TRANSPOSE")
RecurrentNetworkDirection = Enum("RecurrentNetworkDirection", "FORWARD BACKWARD BIDIRECTIONAL")
OutputOptions = Enum("OutputOptions", "Both Sequence Single")
ConvolutionMode = Enum("ConvolutionMode", "CONVOLUTION CROSS_CORRELATION")
ConvolutionDirection = Enum("ConvolutionDirection", "FORWARD BACKWARD")
InterpolationMode = Enum("InterpolationMode", "NEAREST_NEIGHBOR LINEAR")
PaddingMode = Enum("PaddingMode", "CONSTANT EDGE REFLECTION")
ExecutionFlags = Enum("ExecutionFlags", "NONE")
OperatorType = Enum("OperatorType", [f"ACTIVATION_{name}" for name in _ACTIVATIONS])

Size2D = namedtuple("Size2D", "width height")
MaxPoolingOutputs = namedtuple("MaxPoolingOutputs", "values indices")
GRUOutputs = namedtuple("GRUOutputs", "sequence single")


class FusedActivation:
    def __init__(self, activation, param_1=0, param_2=0):
        function = _ACTIVATIONS[activation.name.removeprefix("ACTIVATION_")]
        self.apply = lambda x: function(x, param_1, param_2)


_NONE = FusedActivation(OperatorType.ACTIVATION_IDENTITY)


class TensorDesc:
    def __init__(self, data_type, *flags_and_sizes):
        *flags, self.sizes = flags_and_sizes
        assert data_type is TensorDataType.FLOAT32 and all(flag in TensorFlags for flag in flags)
        assert all(type(size) is int and size > 0 for size in self.sizes)


class Expression:
    """`function` of its `inputs`. Its sizes come from a trial on tensors without data."""

    def __init__(self, builder, function, inputs, shape=None, is_operator=True):
        self.builder, self.function, self.inputs, self.is_operator = builder, function, inputs, is_operator
        self.shape = shape or list(function(*(x and torch.empty(x.shape, device="meta") for x in inputs)).shape)
        builder.expressions.append(self)


def _operator(function, *inputs, then=_NONE):
    return Expression(inputs[0].builder, lambda *arrays: then.apply(function(*arrays)).contiguous().clone(), inputs)


class Binding:
    def __init__(self, expr, data):
        self.expression, self.data = expr, torch.tensor(np.ascontiguousarray(data, np.float32)).double()


class GraphBuilder:
    def __init__(self, device):
        assert isinstance(device, Device)
        self.expressions, self.slots = [], {}

    def build(self, flags, outputs, /):
        assert flags in ExecutionFlags and all(output.is_operator for output in outputs)
        assert sorted(self.slots) == list(range(len(self.slots)))
        return self


class Device:
    def __init__(self, use_gpu=True, use_debug_layer=False):
        pass

    def __repr__(self):
        return "a stand-in for pydirectml"

    def compute(self, model, bindings, outputs, /):
        assert [binding.expression for binding in bindings] == [model.slots[i] for i in range(len(model.slots))]
        values = {binding.expression: binding.data.reshape(binding.expression.shape) for binding in bindings}
        for expression in model.expressions:
            if expression not in values:
                values[expression] = expression.function(*(x and values[x] for x in expression.inputs))
        return [memoryview(values[output].float().numpy()) for output in outputs]


def input_tensor(scope, input_index, tensor_desc):
    assert input_index not in scope.slots
    scope.slots[input_index] = Expression(scope, None, (), tensor_desc.sizes, is_operator=False)
    return scope.slots[input_index]


def reinterpret(input, new_type, new_size, new_strides):
    assert new_type is TensorDataType.FLOAT32
    strides = new_strides or [math.prod(new_size[axis + 1 :]) for axis in range(len(new_size))]
    return Expression(input.builder, lambda x: x.as_strided(new_size, strides), [input], new_size, input.is_operator)


def _padded(x, starts, ends, value=0.0, mode="constant"):
    return F.pad(x, [n for pair in reversed(list(zip(starts, ends))) for n in pair], mode, value)


def convolution(
    input,
    filter,
    bias=None,
    mode=ConvolutionMode.CROSS_CORRELATION,
    direction=ConvolutionDirection.FORWARD,
    strides=(),
    dilations=(),
    start_padding=(),
    end_padding=(),
    output_padding=(),
    group_count=1,
    fused_activation=_NONE,
    output_sizes=(),
):
    spatial = len(input.shape) - 2
    assert spatial in (2, 3) and mode is ConvolutionMode.CROSS_CORRELATION

    def convolve(x, w, b):
        if direction is ConvolutionDirection.FORWARD:
            y = getattr(F, f"conv{spatial}d")(
                _padded(x, start_padding, end_padding), w, None, strides, 0, dilations, group_count
            )
        else:
            y = getattr(F, f"conv_transpose{spatial}d")(x, w, None, strides, 0, 0, group_count, dilations)
            y = _padded(y, [-n for n in start_padding], [more - n for more, n in zip(output_padding, end_padding)])
        assert list(y.shape) == output_sizes
        return y if b is None else y + b

    return _operator(convolve, input, filter, bias, then=fused_activation)


def gemm(
    a,
    b,
    c=None,
    trans_a=MatrixTransform.NONE,
    trans_b=MatrixTransform.NONE,
    alpha=1.0,
    beta=1.0,
    fused_activation=_NONE,
):
    assert len(a.shape) == len(b.shape) == 4 and a.shape[:2] == b.shape[:2]

    def multiply(a, b, c):
        y = alpha * (a.mT if trans_a.name == "TRANSPOSE" else a) @ (b.mT if trans_b.name == "TRANSPOSE" else b)
        assert c is None or c.shape == y.shape
        return y if c is None else y + beta * c

    return _operator(multiply, a, b, c, then=fused_activation)


def _binary(function, a, b, then=_NONE):
    assert a.shape == b.shape
    return _operator(function, a, b, then=then)


def add(a, b, fused_activation=_NONE):
    return _binary(torch.add, a, b, fused_activation)


def subtract(a, b):
    return _binary(torch.sub, a, b)


def multiply(a, b):
    return _binary(torch.mul, a, b)


def divide(a, b):
    return _binary(torch.div, a, b)


def activation_linear(input, alpha, beta):
    return _operator(lambda x: alpha * x + beta, input)


def activation_soft_max(input):
    assert set(input.shape[:-2]) <= {1}
    return _operator(lambda x: x.softmax(-1), input)


for _name in ("relu", "sigmoid", "identity", "tanh"):
    _fused = FusedActivation(OperatorType[f"ACTIVATION_{_name.upper()}"])
    setattr(sys.modules[__name__], f"activation_{_name}", lambda input, *, _f=_fused: _operator(_f.apply, input))


def up_sample_2d(input, scale_size, interpolation_mode):
    mode = "bilinear" if interpolation_mode is InterpolationMode.LINEAR else "nearest"
    return _operator(lambda x: F.interpolate(x, None, (scale_size.height, scale_size.width), mode), input)


def padding(input, padding_mode, padding_value, start_padding, end_padding):
    if padding_mode is PaddingMode.CONSTANT:
        return _operator(lambda x: _padded(x, start_padding, end_padding, padding_value), input)
    assert start_padding[:2] == end_padding[:2] == [0, 0]
    mode = "replicate" if padding_mode is PaddingMode.EDGE else "reflect"
    return _operator(lambda x: _padded(x, start_padding[2:], end_padding[2:], None, mode), input)


def mean_variance_normalization(
    input, scale=None, bias=None, axes=(), *, normalize_variance, epsilon, fused_activation=_NONE
):
    def normalize(x, scale, bias):
        y = x - x.mean(axes, keepdim=True)
        y = y / (x.var(axes, correction=0, keepdim=True) + epsilon).sqrt() if normalize_variance else y
        return y * (1 if scale is None else scale) + (0 if bias is None else bias)

    return _operator(normalize, input, scale, bias, then=fused_activation)


def batch_normalization(input, mean, variance, scale, bias, spatial, epsilon, fused_activation=_NONE):
    inputs = input, mean, variance, scale, bias
    return _operator(lambda x, m, v, s, b: (x - m) / (v + epsilon).sqrt() * s + b, *inputs, then=fused_activation)


def local_response_normalization(input, cross_channel, local_size, alpha, beta, bias):
    assert cross_channel
    return _operator(lambda x: F.local_response_norm(x, local_size, alpha, beta, bias), input)


def slice(input, input_window_offsets, input_window_sizes, input_window_strides):
    def cut(x):
        for axis, (start, size, step) in enumerate(zip(input_window_offsets, input_window_sizes, input_window_strides)):
            x = x.index_select(axis, torch.tensor(range(start, start + size)[::step], device=x.device))
        return x

    return _operator(cut, input)


def value_scale_2d(input, scale, bias):
    return _operator(lambda x: x * scale + torch.tensor(bias, device=x.device)[:, None, None], input)


def average_pooling(input, strides, window_sizes, start_padding, end_padding, include_padding):
    def mean(x):
        return getattr(F, f"avg_pool{len(strides)}d")(_padded(x, start_padding, end_padding), window_sizes, strides)

    return _operator(lambda x: mean(x) if include_padding else mean(x) / mean(torch.ones_like(x)), input)


def max_pooling(input, window_sizes, strides=(), start_padding=(), end_padding=(), dilations=(), output_indices=False):
    pool = getattr(F, f"max_pool{len(window_sizes)}d")
    values = _operator(
        lambda x: pool(_padded(x, start_padding, end_padding, -math.inf), window_sizes, strides, 0, dilations), input
    )
    return MaxPoolingOutputs(values, None)


def join(input, axis):
    return _operator(lambda *parts: torch.cat(parts, axis), *input)


def gru(
    input,
    weight,
    recurrence,
    bias=None,
    hidden_init=None,
    sequence_lengths=None,
    *,
    activation_descs,
    direction,
    linear_before_reset=1,
    output_options,
):
    assert direction is RecurrentNetworkDirection.FORWARD and sequence_lengths is None
    gate, candidate = (activation.apply for activation in activation_descs)

    def run(x, w, r, b, h):
        size = r.shape[3]
        wb, rb = (x.new_zeros(6 * size) if b is None else b.flatten()).chunk(2)
        h, states = x.new_zeros(x.shape[2], size) if h is None else h[0, 0], []
        for step in x[0]:
            (xz, xr, xh), (hz, hr, hh) = F.linear(step, w[0, 0], wb).chunk(3, 1), F.linear(h, r[0, 0], rb).chunk(3, 1)
            update, reset = gate(xz + hz), gate(xr + hr)
            hh = reset * hh if linear_before_reset else F.linear(reset * h, r[0, 0], rb).chunk(3, 1)[2]
            states.append(h := (1 - update) * candidate(xh + hh) + update * h)
        return torch.stack(states)[:, None]

    sequence = _operator(run, input, weight, recurrence, bias, hidden_init)
    single = _operator(lambda states: states[-1:], sequence)
    return GRUOutputs(
        None if output_options.name == "Single" else sequence, None if output_options.name == "Sequence" else single
    )
