"""Reductions, scans and sorting."""

from dmlc.dims import Size
from dmlc.frontend.onnx.call import Call, converts
from dmlc.graph import Value
from dmlc.ops.fields import Ints
from dmlc.tensor import DType

_FUNCTIONS = {
    "ReduceL1": "l1",
    "ReduceL2": "l2",
    "ReduceLogSum": "log_sum",
    "ReduceLogSumExp": "log_sum_exp",
    "ReduceMax": "max",
    "ReduceMean": "average",
    "ReduceMin": "min",
    "ReduceProd": "multiply",
    "ReduceSum": "sum",
    "ReduceSumSquare": "sum_square",
}


@converts(*_FUNCTIONS)
def reduce(c: Call, x: Value, axes: Ints = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
    chosen = axes if axes or noop_with_empty_axes else None
    return c.op("reduce", x, function=_FUNCTIONS[c.node.op_type], axes=chosen, keep_dims=bool(keepdims))


@converts("ArgMax", "ArgMin")
def arg_extreme(c: Call, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    direction = "decreasing" if select_last_index else "increasing"
    return c.op(c.node.op_type.lower(), x, axes=(axis,), keep_dims=bool(keepdims), axis_direction=direction)


@converts("CumSum", "CumProd")
def cumulative(c: Call, x: Value, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Value:
    fields = {"axis": axis, "axis_direction": "decreasing" if reverse else "increasing"}
    if c.node.op_type == "CumSum":
        return c.op("cumulative_summation", x, has_exclusive_sum=bool(exclusive), **fields)
    return c.op("cumulative_product", x, has_exclusive_product=bool(exclusive), **fields)


@converts("TopK")
def top_k(c: Call, x: Value, k: Size, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Value, Value]:
    direction = "decreasing" if largest else "increasing"
    values, indices = c.b.ops("top_k", x, axis=axis, k=k, axis_direction=direction)
    return values, c.cast(indices, DType.INT64)
