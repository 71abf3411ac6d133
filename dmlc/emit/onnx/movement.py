"""Data movement, indexing, reductions and generators."""

from collections.abc import Sequence

import numpy as np

from dmlc.dims import Shape, product
from dmlc.emit.onnx.call import Call, converts
from dmlc.errors import Unsupported
from dmlc.ops.fields import last_axes
from dmlc.tensor import DType

_REDUCTIONS = {"average": "Mean", "multiply": "Prod", "log_sum": "LogSum", "log_sum_exp": "LogSumExp"}
_BEFORE_START = -(2**62)


@converts("slice_window")
def _slice(call: Call) -> str:
    offsets, sizes, steps = call.fields.values()
    bounds = [
        (offset, offset + size) if step > 0 else (offset + size - 1, offset - 1 if offset else _BEFORE_START)
        for offset, size, step in zip(offsets, sizes, steps)
    ]
    axes = [i for i, size in enumerate(call.tensor(0).sizes) if (sizes[i], steps[i]) != (size, 1)] or [0]
    columns = zip(*((*bounds[axis], axis, steps[axis]) for axis in axes))
    return call.w.node("Slice", call.input(0), *map(call.w.ints, columns))


@converts("join")
def _join(call: Call) -> str:
    return call.w.node("Concat", *map(call.input, range(len(call.operator.inputs))), axis=call.fields["axis"])


@converts("split")
def _split(call: Call) -> Sequence[str]:
    sizes = call.fields["sizes"]
    return call.w.multiple("Split", len(sizes), call.input(0), call.w.ints(sizes), axis=call.fields["axis"])


@converts("tile")
def _tile(call: Call) -> str:
    return call.w.node("Tile", call.input(0), call.w.ints(call.fields["repeats"]))


@converts("padding")
def _padding(call: Call) -> str:
    w, fields, x = call.w, call.fields, call.input(0)
    if fields["padding_mode"] != "symmetric":
        value = call.scalar(fields["padding_value"]) if fields["padding_mode"] == "constant" else None
        pads = w.ints(fields["start_padding"] + fields["end_padding"])
        return w.node("Pad", x, pads, value, mode=fields["padding_mode"].replace("reflection", "reflect"))
    for axis, (before, after) in enumerate(zip(fields["start_padding"], fields["end_padding"])):
        mirrors = [(before - 1, _BEFORE_START) if before else None, (-1, -after - 1) if after else None]
        left, right = (ends and w.node("Slice", x, *(w.ints([n]) for n in (*ends, axis, -1))) for ends in mirrors)
        x = w.node("Concat", *filter(None, (left, x, right)), axis=axis) if left or right else x
    return x


@converts("depth_to_space")
def _depth_to_space(call: Call) -> str:
    mode = "DCR" if call.fields["order"] == "depth_column_row" else "CRD"
    return call.w.node("DepthToSpace", call.input(0), blocksize=call.fields["block_size"], mode=mode)


@converts("space_to_depth")
def _space_to_depth(call: Call) -> str:
    w, block = call.w, call.fields["block_size"]
    y = w.node("SpaceToDepth", call.input(0), blocksize=block)
    if call.fields["order"] == "depth_column_row":
        return y
    channels = np.arange(int(call.result.shape[1])).reshape(block * block, -1).T.ravel()
    return w.node("Gather", y, w.ints(channels.tolist()), axis=1)


def _indices(call: Call, shape: Shape | None = None) -> str:
    indices = call.input(1, shape)
    return indices if call.tensor(1).dtype == DType.INT64 else call.w.cast(indices, DType.INT64)


@converts("gather")
def _gather(call: Call) -> str:
    axis, sizes = call.fields["axis"], call.tensor(0).sizes
    count = product(call.tensor(1).sizes)
    taken = call.w.node("Gather", call.input(0), _indices(call, (count,)), axis=axis)
    return call.w.reshape(taken, (*sizes[:axis], count, *sizes[axis + 1 :]), call.result.shape)


@converts("gather_elements", "scatter")
def _by_element(call: Call) -> str:
    kind = "GatherElements" if call.op.name == "gather_elements" else "ScatterElements"
    return call.w.node(kind, call.input(0), _indices(call), call.input(2), axis=call.fields["axis"])


@converts("gather_nd", "scatter_nd")
def _by_coordinates(call: Call) -> str:
    w, fields = call.w, call.fields
    shape = last_axes(call.tensor(0).sizes, fields["input_dimension_count"])
    index_shape = last_axes(call.tensor(1).sizes, fields["indices_dimension_count"])
    inputs = call.input(0, shape), _indices(call, index_shape)
    if call.op.name == "gather_nd":
        y = w.node("GatherND", *inputs, batch_dims=fields["batch_dimension_count"])
    else:
        y = w.node("ScatterND", *inputs, call.input(2, index_shape[:-1] + shape[index_shape[-1] :]))
    return w.reshape(y, None, call.result.shape)


@converts("one_hot")
def _one_hot(call: Call) -> str:
    w, axis, sizes = call.w, call.fields["axis"], call.tensor(0).sizes
    indices = w.cast(call.input(0, sizes[:axis] + sizes[axis + 1 :]), DType.INT64)
    return w.node("OneHot", indices, w.ints([call.fields["depth"]]), call.input(1, (2,)), axis=axis)


@converts("reduce")
def _reduce(call: Call) -> str:
    w, function, axes = call.w, call.fields["function"], call.fields["axes"]
    if function == "average" and axes == (2, 3) and call.result.rank == 4:
        return w.node("GlobalAveragePool", call.input(0))
    return w.node("Reduce" + _REDUCTIONS.get(function, function.title().replace("_", "")), call.input(0), w.ints(axes))


@converts("argmax", "argmin")
def _extreme(call: Call) -> str:
    if len(call.fields["axes"]) > 1:
        raise Unsupported(f"ONNX's {call.op.name} takes one axis")
    kind, last = "ArgMax" if call.op.name == "argmax" else "ArgMin", call.fields["axis_direction"] == "decreasing"
    indices = call.w.node(kind, call.input(0), axis=call.fields["axes"][0], select_last_index=int(last))
    return call.w.cast(indices, call.result.dtype)


@converts("top_k")
def _top_k(call: Call) -> Sequence[str]:
    w, fields, index = call.w, call.fields, call.operator.desc.outputs[1]
    assert index
    largest = int(fields["axis_direction"] == "decreasing")
    values, indices = w.multiple("TopK", 2, call.input(0), w.ints([fields["k"]]), axis=fields["axis"], largest=largest)
    return values, w.cast(indices, index.dtype)


@converts("cumulative_summation")
def _cumulative_summation(call: Call) -> str:
    fields = call.fields
    flags = {"exclusive": int(fields["has_exclusive_sum"]), "reverse": int(fields["axis_direction"] == "decreasing")}
    return call.w.node("CumSum", call.input(0), call.scalar(fields["axis"], DType.INT64), **flags)


@converts("fill_value_constant")
def _fill(call: Call) -> str:
    return call.w.node("Expand", call.scalar(call.fields["value"], call.result.dtype), call.w.ints(call.result.shape))


def _counting(call: Call, shape: Shape) -> str:
    w, zero, one = call.w, call.scalar(0, DType.INT64), call.scalar(1, DType.INT64)
    return w.reshape(w.node("Range", zero, w.node("Squeeze", w.ints([product(shape)])), one), None, shape)


@converts("fill_value_sequence")
def _sequence(call: Call) -> str:
    w, (dtype, shape) = call.w, call.result
    steps = w.node("Mul", w.cast(_counting(call, shape), dtype), call.scalar(call.fields["value_delta"], dtype))
    return w.node("Add", steps, call.scalar(call.fields["value_start"], dtype))


@converts("diagonal_matrix")
def _diagonal_matrix(call: Call) -> str:
    w, fields, (dtype, shape) = call.w, call.fields, call.result
    begin, end = fields["diagonal_fill_begin"], fields["diagonal_fill_end"]
    diagonal = w.node("Sub", _counting(call, shape[-1:]), _counting(call, (shape[-2], 1)))
    bounds = w.node("GreaterOrEqual", diagonal, w.ints([begin])), w.node("Less", diagonal, w.ints([end]))
    rest = call.input(0) or w.node("Expand", call.scalar(0, dtype), w.ints(shape))
    return w.node("Where", w.node("And" if begin <= end else "Or", *bounds), call.scalar(fields["value"], dtype), rest)
