"""Convolution, matrix products, pooling, normalisation, resampling and recurrence."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dmlc.dims import Expr, Shape, hint, hints, product
from dmlc.emit.onnx.call import Call, converts
from dmlc.emit.onnx.pointwise import DIRECT
from dmlc.errors import Unsupported
from dmlc.ops.resample import Resample
from dmlc.tensor import DType


def geometry(call: Call, *, padded: bool = False) -> dict[str, Any]:
    """`padded` says that the input has been through `_padded`."""
    fields = call.fields
    pads = None if _pads_vary(call) else fields["start_padding"] + fields["end_padding"]
    if pads is None and not padded:
        raise Unsupported("its padding depends on a free dimension", hint="give a number, or fix the size with -D")
    attributes = {"strides": fields["strides"], "pads": pads, "dilations": fields["dilations"] or None}
    return attributes | {"group": fields.get("group_count"), "kernel_shape": fields.get("window_size")}


def _pads_vary(call: Call) -> bool:
    return any(isinstance(amount, Expr) for amount in call.fields["start_padding"] + call.fields["end_padding"])


def _padded(call: Call, x: str, fill: float = 0) -> str:
    """An attribute cannot follow a free dimension, so such padding is a node of its own."""
    if not _pads_vary(call):
        return x
    pads = call.w.ints((0, 0, *call.fields["start_padding"], 0, 0, *call.fields["end_padding"]))
    return call.w.node("Pad", x, pads, call.scalar(fill))


@converts("convolution")
def _convolution(call: Call) -> str:
    w, fields, weights = call.w, call.fields, call.input(1)
    window = hints(call.tensor(1).sizes[2:])
    if fields["mode"] == "convolution":
        bounds = [[-1] * len(window), [-size - 1 for size in window], range(2, 2 + len(window)), [-1] * len(window)]
        weights = w.node("Slice", weights, *(w.ints(list(values)) for values in bounds))
    x, bias, forward = call.input(0), call.input(2, call.result.shape[1:2]), fields["direction"] == "forward"
    attributes = geometry(call, padded=forward) | {"kernel_shape": window}
    if forward:
        return w.node("Conv", _padded(call, x), weights, bias, **attributes)
    return w.node("ConvTranspose", x, weights, bias, output_padding=hints(fields["output_padding"]), **attributes)


@converts("gemm")
def _gemm(call: Call) -> str:
    w, fields, rank = call.w, call.fields, call.result.rank
    flags = [int(fields[name] == "transpose") for name in ("trans_a", "trans_b")]
    if rank == 2:
        by_column = call.has(2) and call.compact_shape(2)[0] == 1
        addend = call.compact(2, call.compact_shape(2)[1:] if by_column else None)
        scales = {name: float(fields[name]) for name in ("alpha", "beta")}
        return w.node("Gemm", call.input(0), call.input(1), addend, transA=flags[0], transB=flags[1], **scales)
    swapped = [*range(rank - 2), rank - 1, rank - 2]
    operands = [w.node("Transpose", call.input(i), perm=swapped) if flags[i] else call.input(i) for i in (0, 1)]

    def times(x: str, factor: float) -> str:
        return x if factor == 1 else w.node("Mul", x, call.scalar(factor))

    y = times(w.node("MatMul", *operands), fields["alpha"])
    return w.node("Add", y, times(call.compact(2), fields["beta"])) if call.has(2) else y


@converts("max_pooling")
def _max_pooling(call: Call) -> Sequence[str]:
    indices = next(iter(call.operator.desc.outputs[1:]), None)
    if not indices:
        dtype = call.result.dtype
        lowest = -np.inf if dtype.is_float else np.iinfo(dtype.numpy).min
        return [call.w.node("MaxPool", _padded(call, call.input(0), lowest), **geometry(call, padded=True))]
    values, positions = call.w.multiple("MaxPool", 2, call.input(0), **geometry(call))
    return [values, call.w.cast(positions, indices.dtype)]


@converts("average_pooling")
def _average_pooling(call: Call) -> str:
    w, counted = call.w, int(call.fields["include_padding"])

    def pooled(x: str) -> str:
        return w.node("AveragePool", _padded(call, x), count_include_pad=counted, **geometry(call, padded=True))

    y = pooled(call.input(0))
    if counted or not _pads_vary(call):
        return y
    return w.node("Div", y, pooled(w.node("Expand", call.scalar(1), w.ints((1, 1, *call.tensor(0).sizes[2:])))))


@converts("lp_pooling")
def _lp_pooling(call: Call) -> str:
    return call.w.node("LpPool", _padded(call, call.input(0)), p=call.fields["p"], **geometry(call, padded=True))


@converts("softmax", "log_softmax", "hardmax")
def _softmax(call: Call) -> str:
    w, axes, shape = call.w, sorted(call.fields["axes"]), call.result.shape
    if axes != list(range(axes[0], axes[-1] + 1)):
        raise Unsupported("ONNX takes a softmax over neighbouring axes only")
    merged = (*shape[: axes[0]], product(shape[axes[0] : axes[-1] + 1]), *shape[axes[-1] + 1 :])
    kind = call.op.name.title().replace("_", "")
    return w.reshape(w.node(kind, call.input(0, merged), axis=axes[0]), merged, shape)


def _varies_along(call: Call, slots: Sequence[int], axes: Sequence[int]) -> bool:
    """Whether each of these inputs is present, and holds exactly one value for each index along `axes`."""
    wanted = tuple(size if axis in axes else 1 for axis, size in enumerate(call.result.shape))
    return all(call.has(slot) and call.compact_shape(slot) == wanted for slot in slots)


def _scaled_and_shifted(call: Call, y: str, scale: int, bias: int) -> str:
    y = call.w.node("Mul", y, call.compact(scale)) if call.has(scale) else y
    return call.w.node("Add", y, call.compact(bias)) if call.has(bias) else y


def _divided_by_deviation(call: Call, x: str, variance: str) -> str:
    w = call.w
    return w.node("Div", x, w.node("Sqrt", w.node("Add", variance, call.scalar(call.fields["epsilon"]))))


@converts("batch_normalization")
def _batch_normalization(call: Call) -> str:
    w, x = call.w, call.input(0)
    if call.result.rank > 1 and _varies_along(call, range(1, 5), [1]):
        vectors = [call.compact(slot, call.result.shape[1:2]) for slot in (3, 4, 1, 2)]
        return w.node("BatchNormalization", x, *vectors, epsilon=float(call.fields["epsilon"]))
    return _scaled_and_shifted(
        call, _divided_by_deviation(call, w.node("Sub", x, call.compact(1)), call.compact(2)), 3, 4
    )


@converts("mean_variance_normalization")
def _mean_variance_normalization(call: Call) -> str:
    w, fields, shape, x = call.w, call.fields, call.result.shape, call.input(0)
    axes, epsilon = sorted(fields["axes"]), float(fields["epsilon"])
    if fields["use_mean"] and fields["use_variance"] and axes == list(range(axes[0], len(shape))):
        if _varies_along(call, (1, 2), axes):
            vectors = [call.compact(slot, shape[axes[0] :]) for slot in (1, 2)]
            return w.node("LayerNormalization", x, *vectors, axis=axes[0], epsilon=epsilon)
        if axes[0] == 2 and _varies_along(call, (1, 2), [1]):
            return w.node("InstanceNormalization", x, *(call.compact(i, shape[1:2]) for i in (1, 2)), epsilon=epsilon)
    if fields["use_mean"]:
        x = w.node("Sub", x, w.node("ReduceMean", x, w.ints(axes)))
    if fields["use_variance"]:
        x = _divided_by_deviation(call, x, w.node("ReduceMean", w.node("Mul", x, x), w.ints(axes)))
    return _scaled_and_shifted(call, x, 1, 2)


@converts("local_response_normalization")
def _local_response_normalization(call: Call) -> str:
    fields = call.fields
    if not fields["cross_channel"]:
        raise Unsupported("ONNX normalises local responses across channels only")
    numbers = {name: float(fields[name]) for name in ("alpha", "beta", "bias")}
    return call.w.node("LRN", call.input(0), size=fields["local_size"], **numbers)


@converts("lp_normalization")
def _lp_normalization(call: Call) -> str:
    return call.w.node("LpNormalization", call.input(0), axis=call.fields["axis"], p=call.fields["p"])


@converts("resample")
def _resample(call: Call) -> str:
    w, op, x = call.w, call.op, call.input(0)
    assert isinstance(op, Resample)
    if op.antialiased:
        raise Unsupported("ONNX's antialiasing is not DirectML's")
    if op.whole_factors(call.tensor(0).type):
        scales = w.constant(DType.FLOAT32.numpy.type(op.scales))
        if op.interpolation_mode == "linear":
            return w.node("Resize", x, None, scales, mode="linear")
        return w.node("Resize", x, None, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    for axis, size in enumerate(call.tensor(0).sizes):
        if size != op.output_shape[axis] or op.scales[axis] != 1 or op.coordinates(axis, hint(size))[:1].any():
            x = _sample_axis(call, op, x, axis, call.tensor(0).sizes)
    return x


def _sample_axis(call: Call, op: Resample, x: str, axis: int, sizes: Shape) -> str:
    """Resize has a few fixed coordinate mappings, so any other is spelled out."""
    w = call.w

    def number(value: Any) -> str:
        if isinstance(value, Expr):
            return w.cast(w.node("Squeeze", w.ints([value])), DType.FLOAT32)
        return call.scalar(value, DType.FLOAT32)

    def taken(rounding: str) -> str:
        return w.node("Gather", x, w.cast(w.node(rounding, at), DType.INT64), axis=axis)

    at = w.node("Range", number(0), number(op.output_shape[axis]), number(1))
    at = w.node("Div", w.node("Sub", at, number(op.output_pixel_offsets[axis])), number(op.scales[axis]))
    at = w.node("Clip", w.node("Sub", at, number(op.input_pixel_offsets[axis])), number(0), number(sizes[axis] - 1))
    if op.interpolation_mode != "linear":
        return taken("Ceil" if op.rounding_direction == "increasing" else "Floor")
    share = w.reshape(w.node("Sub", at, w.node("Floor", at)), None, (-1,) + (1,) * (len(sizes) - axis - 1))
    below = taken("Floor")
    return w.node("Add", below, w.node("Mul", w.node("Sub", taken("Ceil"), below), w.cast(share, call.result.dtype)))


# The ONNX operator, and for each of its inputs DirectML's slot and the rank without DirectML's leading 1s.
_COMMON = [(0, 3), (1, 3), (2, 3), (3, 2)]
_RECURRENT = {
    "recurrent_network": ("RNN", [*_COMMON, (5, 1), (4, 3)]),
    "gated_recurrent_unit": ("GRU", [*_COMMON, (5, 1), (4, 3)]),
    "long_short_term_memory": ("LSTM", [*_COMMON, (6, 1), (4, 3), (5, 3), (7, 2)]),
}
_RECURRENT_ACTIVATIONS = DIRECT | {"affine": "Affine", "scaled_tanh": "ScaledTanh"}


@converts(*_RECURRENT)
def _recurrent(call: Call) -> Sequence[str | None]:
    w, fields, (kind, slots) = call.w, call.fields, _RECURRENT[call.op.name]
    inputs = [call.input(slot, call.tensor(slot).sizes[-rank:]) if call.has(slot) else None for slot, rank in slots]
    inputs[4] = inputs[4] and w.cast(inputs[4], DType.INT32)
    activations = fields["activation_descs"]
    if unknown := [op.name for op in activations if op.name not in _RECURRENT_ACTIVATIONS]:
        raise Unsupported(f"ONNX's {kind} has no {unknown[0]} activation")
    parameters = {name: [float(vars(op)[name]) for op in activations if name in vars(op)] for name in ("alpha", "beta")}
    results = w.multiple(
        kind,
        len(call.operator.outputs),
        *inputs,
        hidden_size=hint(call.tensor(2).sizes[-1]),
        direction=fields["direction"].replace("backward", "reverse"),
        activations=[_RECURRENT_ACTIVATIONS[op.name] for op in activations],
        clip=float(fields["clip_threshold"]) if fields.get("use_clip_threshold") else None,
        input_forget=int(fields.get("couple_input_forget", 0)) or None,
        linear_before_reset=int(fields.get("linear_before_reset", 0)) or None,
        **{f"activation_{name}": values or None for name, values in parameters.items()},
    )
    return results[:1] + [w.node("Unsqueeze", state, w.ints([0])) for state in results[1:]]
