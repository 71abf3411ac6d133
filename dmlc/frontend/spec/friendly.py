"""Restates steps as the layers that a person would write, wherever those say the same."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dmlc.frontend.spec.steps import Step
from dmlc.graph import Value
from dmlc.tensor import TensorType


def as_layers(steps: Sequence[Step], outputs: Iterable[Value]) -> list[Step]:
    uses = Counter([*(value for step in steps for value in step.reads), *outputs])
    layers: dict[Value, Step] = {}
    for step in steps:
        if step.op == "add" and (biased := _with_bias(step, layers, uses)):
            del layers[biased[0]]
            step = biased[1]
        elif restate := _RESTATEMENTS.get(step.op):
            step = restate(step, *step.inputs) or step
        layers[step.makes[0]] = step
    return list(layers.values())


def _is_weight(x: Any, rank: int | None = None) -> bool:
    return isinstance(x, Value) and x.data is not None and x.dtype.is_float and rank in (None, x.rank)


def _stored_as(weight: Value, data: Any) -> Value:
    return Value(weight.name, TensorType(weight.dtype, data.shape), data=data)


def _brief(values: Sequence[Any]) -> Any:
    return tuple(values[:1] if len(set(values)) == 1 else values)


def _window(size: Sequence[Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    start, end = tuple(fields["start_padding"]), tuple(fields["end_padding"])
    return {
        "kernel": _brief(size),
        "stride": _brief(fields["strides"]),
        "padding": _brief(start) if start == end else start + end,
        "dilation": _brief(fields["dilations"]),
    }


def _conv(step: Step, x: Value, filters: Value, bias: Value | None = None) -> Step | None:
    if not _is_weight(filters) or (bias and not _is_weight(bias, 1)) or "dilations" not in step.fields:
        return None
    fields = {"channels": step.outputs[0].shape[1], **_window(filters.shape[2:], step.fields)}
    fields |= {"groups": step.fields["group_count"], "filter": filters, "bias": bias or False}
    if step.fields.get("direction") != "backward":
        return replace(step, op="conv", inputs=(x,), fields=fields)
    fields["output_padding"] = _brief(step.fields["output_padding"])
    return replace(step, op="conv_transpose", inputs=(x,), fields=fields)


def _max_pool(step: Step, x: Value) -> Step | None:
    fields = _window(step.fields["window_size"], step.fields)
    return None if "index_dtype" in step.fields else replace(step, op="max_pool", fields=fields)


def _linear(step: Step, x: Value, matrix: Any, bias: Value | None = None) -> Step | None:
    is_plain = (
        step.fields.get("trans_a", "none") == "none" and step.fields.get("alpha", 1) == step.fields.get("beta", 1) == 1
    )
    if not is_plain or not _is_weight(matrix, 2) or 0 in (*x.shape, *matrix.shape):
        return None
    weight = matrix if step.fields.get("trans_b") == "transpose" else _stored_as(matrix, matrix.data.T)
    if bias and not (_is_weight(bias) and bias.shape == weight.shape[:1]):
        return None
    fields = {"features": weight.shape[0], "weight": weight, "bias": bias or False}
    return replace(step, op="linear", inputs=(x,), fields=fields)


def _embedding(step: Step, table: Value, indices: Value) -> Step | None:
    if not _is_weight(table, 2) or step.fields.get("axis", 0):
        return None
    fields = {"count": table.shape[0], "features": table.shape[1], "weight": table, "dtype": table.dtype}
    return replace(step, op="embedding", inputs=(indices,), fields=fields)


def _with_bias(add: Step, layers: Mapping[Value, Step], uses: Counter[Value]) -> tuple[Value, Step] | None:
    """The output of a layer without a bias, to which `add` adds one, and the layer that does both."""
    for x, bias in (add.inputs, add.inputs[::-1]):
        layer = layers.get(x)
        if layer and layer.op == "linear" and layer.fields["bias"] is False and uses[x] == 1 and _is_weight(bias, 1):
            fits = bias.shape == x.shape[-1:]
            return (x, replace(layer, fields={**layer.fields, "bias": bias}, outputs=add.outputs)) if fits else None
    return None


_RESTATEMENTS: dict[str, Any] = {
    "convolution": _conv,
    "max_pooling": _max_pool,
    "gemm": _linear,
    "matmul": _linear,
    "gather": _embedding,
}
