"""Estimates what each value holds from the weights alone, at a cost that does not depend on the tensors' sizes.

Interval bounds grow without limit through a deep network, so a few draws stand for each value instead: an array
with a row for each draw and a column for each channel. Filters, matrices and element-wise operators are applied to
the draws as they are. Two arrays of one width are taken to have the same channels; others are mixed at random.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np

from dmlc.dims import hint, hints
from dmlc.frontend.weights import seeded_uniform
from dmlc.graph import Graph, Node, Value
from dmlc.ops.pointwise import Pointwise
from dmlc.ops.views import Broadcast, Reshape, View, beneath_views
from dmlc.tensor import DType

# Of a float input that declares no range: normalised data. A wide integer may be a count.
ASSUMED_RANGE = 4.0
_ASSUMED_COUNT = 1e5

# The first rows stand for smooth regions, where all taps of a filter see the same value, and the rest for noise.
_ROWS, _SMOOTH_ROWS = 16, 6
_MAX_WIDTH = 8192

Draws = np.ndarray
Lookup = Callable[[Value], Draws]


def estimate(graph: Graph, pictures: Collection[Value] = ()) -> Iterator[tuple[Value, Draws]]:
    """The draws of each input, and of each output of a node that is not a view. `pictures` hold 0 to 255."""
    known: dict[Value, Draws] = {}

    def draws(value: Value) -> Draws:
        value = beneath_views(value)
        if value.data is not None and value not in known:
            known[value] = _constant(value.data)
        return known[value]

    for index, (port, value) in enumerate(graph.inputs.items()):
        limits = port.value_range or ((0, 1) if port.boolean else (0, 255) if value in pictures else None)
        known[value] = _spanning(limits[0], limits[1], index) if limits else _unknown(value.dtype, index)
        yield value, known[value]
    for node in graph.nodes:
        if not isinstance(node.op, View):
            with np.errstate(all="ignore"):
                result = np.asarray(_rule(node)(node, draws), np.float32)
            result = result if np.isfinite(result).all() else np.nan_to_num(result)
            for value in node.outputs:
                known[value] = result if value.dtype == node.output.dtype else _unknown(value.dtype)
                yield value, known[value]


def constant_array(value: Value) -> np.ndarray | None:
    """A constant as its views show it, except that broadcast axes keep a size of 1."""
    node = value.producer
    if not node or not isinstance(node.op, View):
        return value.data
    source = constant_array(node.operands[0])
    if source is None or isinstance(node.op, Broadcast):
        return source
    if isinstance(node.op, Reshape):
        return source.reshape(hints(value.shape)) if source.size == prod(hints(value.shape)) else None
    return node.op.compute(np, source)


def _rule(node: Node) -> Callable[[Node, Lookup], Draws]:
    if node.op.runs_on_host or not node.operands:
        return _generated
    if isinstance(node.op, Pointwise) or node.op.name == "batch_normalization":
        return _pointwise
    if node.output.dtype != node.operands[0].dtype:
        return _generated
    return _RULES.get(node.op.name, _rearranged)


def _pointwise(node: Node, draws: Lookup) -> Draws:
    width = max(draws(x).shape[1] for x in node.operands)
    arrays = [
        _fitted(draws(x), width).astype(np.float32 if x.dtype.is_float else x.dtype.numpy) if x else None
        for x in node.inputs
    ]
    return node.op.run(np, arrays)[0]


def _convolution(node: Node, draws: Lookup) -> Draws:
    x, filters, *bias = node.operands
    fields = vars(node.op)
    weights = constant_array(filters)
    if weights is None or weights.shape != hints(filters.shape):
        result = _dot(draws(x), draws(filters), prod(hints(filters.shape[1:])))
    else:
        groups, taps = fields["group_count"], prod(weights.shape[2:])
        weights = weights.reshape(groups, -1, weights.shape[1], taps)
        if fields["direction"] == "backward":
            weights = weights.swapaxes(1, 2) / prod(fields["strides"]) ** 0.5  # Each output meets only some taps.
        columns = _mixed_to(draws(x), hint(x.shape[1]))[_neighbours(taps)].reshape(_ROWS, taps, groups, -1)
        columns = columns.transpose(2, 3, 1, 0).reshape(groups, -1, _ROWS)
        result = (weights.reshape(*weights.shape[:2], -1) @ columns).reshape(-1, _ROWS).T
    return _activated(node, sum((_fitted(draws(b), result.shape[1]) for b in bias), result))


def _gemm(node: Node, draws: Lookup) -> Draws:
    a, b, *addend = node.operands
    fields = vars(node.op)
    flip_a, flip_b = (fields[name] == "transpose" for name in ("trans_a", "trans_b"))
    depth = hint(a.shape[-2 if flip_a else -1])
    result = None
    for x, other, flip in ((a, b, flip_b), (b, a, not flip_a)):
        matrix = constant_array(other)
        if result is None and matrix is not None and matrix.size == prod(hints(other.shape[-2:])):
            matrix = matrix.reshape(hints(other.shape[-2:]))
            result = _mixed_to(draws(x), depth) @ (matrix.T if flip else matrix)
    if result is None:
        # Weights that sum to one make an average.
        is_average = (source := beneath_views(a).producer) and source.op.name == "softmax"
        result = draws(b) if is_average else _dot(draws(a), draws(b), depth)
    result = result * fields["alpha"]
    return _activated(node, sum((fields["beta"] * _fitted(draws(c), result.shape[1]) for c in addend), result))


def _reduce(node: Node, draws: Lookup) -> Draws:
    x, function = draws(node.operands[0]), vars(node.op)["function"]
    count = prod(hint(node.operands[0].shape[axis]) for axis in vars(node.op)["axes"])
    axis = int(count == x.shape[1])
    result = node.op.replace(axes=(axis,)).compute(np, x)
    # Over other axes than the channels, the draws stand for many more terms.
    growth = {"sum": 1.0, "l1": 1.0, "sum_square": 1.0, "l2": 0.5}.get(function, 0.0)
    result = result * (count / x.shape[axis]) ** growth
    return np.broadcast_to(result, (_ROWS, result.shape[1]))


def _normalized(node: Node, draws: Lookup) -> Draws:
    x, parameters = draws(node.operands[0]), [draws(value) if value else None for value in node.inputs[1:3]]
    width = max(values.shape[1] for values in (x, *parameters) if values is not None)
    result = _bell(width) if vars(node.op).get("use_variance", True) else _fitted(x, width)
    for values, combine in zip(parameters, (np.multiply, np.add)):
        result = result if values is None else combine(result, _fitted(values, width))
    return _activated(node, result)


def _attention(node: Node, draws: Lookup) -> Draws:
    """An average of the values, whether they come apart or stacked. Masks and keys leave no trace."""
    return draws(next(x for x in (node.inputs[2], *node.inputs[4:6]) if x))


def _cumulative(node: Node, draws: Lookup) -> Draws:
    steps = np.linspace(1, hint(node.output.shape[vars(node.op)["axis"]]), _ROWS)[:, None]
    x = draws(node.operands[0])
    return x * steps**0.5 + x.mean() * steps


def _scaled(node: Node, draws: Lookup) -> Draws:
    x = _mixed_to(draws(node.operands[0]), hint(node.output.shape[1]))
    return node.op.compute(np, x[:, :, None, None])[:, :, 0, 0]


def _rearranged(node: Node, draws: Lookup) -> Draws:
    """Most operators give values that their inputs hold, or averages of them."""
    parts = [draws(x) for x in node.operands if x.dtype == node.output.dtype]
    if padding := vars(node.op).get("padding_value"):
        parts.append(_constant(np.array(padding)))
    joined = np.hstack(parts)
    return joined if joined.shape[1] <= _MAX_WIDTH else _mixed_to(joined, _MAX_WIDTH)


def _generated(node: Node, draws: Lookup) -> Draws:
    fields = vars(node.op)
    if "value" in fields:
        return _constant(np.array([0, fields["value"]]))
    if "value_start" in fields:
        start = fields["value_start"]
        return _spanning(start, start + fields["value_delta"] * prod(hints(node.output.shape)))
    return _unknown(node.output.dtype)


def _within(low: float, high: float) -> Callable[[Node, Lookup], Draws]:
    return lambda node, draws: _spanning(low, high)


_RULES: dict[str, Callable[[Node, Lookup], Draws]] = {
    "convolution": _convolution,
    "gemm": _gemm,
    "multihead_attention": _attention,
    "reduce": _reduce,
    "mean_variance_normalization": _normalized,
    "batch_normalization_training": _normalized,
    "cumulative_summation": _cumulative,
    "value_scale_2d": _scaled,
    "log_softmax": lambda node, draws: (x := draws(node.operands[0])) - x.max() - 1,
    **dict.fromkeys(["softmax", "hardmax"], _within(0, 1)),
    **dict.fromkeys(["lp_normalization", "rnn", "gru", "lstm"], _within(-1, 1)),
}


def _activated(node: Node, result: Draws) -> Draws:
    activation = vars(node.op).get("fused_activation")
    return activation.compute(np, result) if isinstance(activation, Pointwise) else result


def _dot(a: Draws, b: Draws, depth: int) -> Draws:
    """Sums of `depth` products of independent values."""
    mean = a.mean() * b.mean() * depth
    return mean + np.sqrt(np.mean(a * a) * np.mean(b * b) * depth) * _bell(max(a.shape[1], 16))


def _constant(data: np.ndarray) -> Draws:
    """Rows of a table, among them its least and its largest. Infinities count as zeros: fp16 has them too."""
    sizes = [size for size in data.shape if size != 1] or [1]
    if not data.size:
        return _spanning(0, 0)
    table = data.reshape(-1, sizes[-1] if sizes[-1] <= _MAX_WIDTH else 1)
    rows: Sequence[Any] = [0] * _ROWS
    if len(table) > 1:
        picks = (_noise(1)[2:, 0] * len(table)).astype(int)
        rows = [table.argmin() // table.shape[1], table.argmax() // table.shape[1], *picks]
    return np.nan_to_num(table[rows].astype(np.float32), posinf=0, neginf=0)


def _unknown(dtype: DType, salt: int = 0) -> Draws:
    if dtype.is_float:
        return _spanning(-ASSUMED_RANGE, ASSUMED_RANGE, salt)
    signed = dtype.numpy.kind == "i"
    most = 2 ** (dtype.bits - signed) - 1
    return _spanning(-most * (signed and dtype.bits <= 16), min(most, _ASSUMED_COUNT), salt).round()


def _spanning(low: float, high: float, salt: int = 0) -> Draws:
    """Both ends of a range, and values between. Each salt gives other values."""
    shares = np.vstack([[0], [1], np.roll(_noise(1)[2:], salt)])
    low, high = np.clip([low, high], -1e30, 1e30)
    return (low + shares * (high - low)).astype(np.float32)


def _fitted(x: Draws, width: int) -> Draws:
    return np.broadcast_to(x, (_ROWS, width)) if x.shape[1] == 1 else _mixed_to(x, width)


def _mixed_to(x: Draws, width: int) -> Draws:
    if x.shape[1] == width:
        return x
    mixed = x.ravel()[(_noise(width) * x.size).astype(int)]
    if x.shape[1] == 1:
        mixed[:2] = x[:2]  # All channels at either end of the range.
    else:
        mixed[:2, 0] = x.min(), x.max()
    return mixed


@cache
def _neighbours(taps: int) -> np.ndarray:
    """For each row, the row that each tap of a filter reads."""
    rows = np.repeat(np.arange(_ROWS)[:, None], taps, axis=1)
    if taps > 1:
        rows[_SMOOTH_ROWS:] = _SMOOTH_ROWS + _noise(taps)[_SMOOTH_ROWS:] * (_ROWS - _SMOOTH_ROWS)
    return rows


def _noise(width: int) -> np.ndarray:
    return seeded_uniform(0, "", (_ROWS, width))


def _bell(width: int) -> Draws:
    """Zero mean and unit variance, with tails a little longer than a normal distribution's."""
    uniform = _noise(width)
    return (np.log(uniform / (1 - uniform)) * 3**0.5 / np.pi).astype(np.float32)
