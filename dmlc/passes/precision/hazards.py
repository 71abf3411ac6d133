"""Finds each node that fp16 would get wrong, and says why."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from math import inf, prod

from dmlc.dims import Expr, Size, hint, hints, product
from dmlc.errors import Error
from dmlc.graph import Graph, Node, Value
from dmlc.ops.pointwise import Pointwise
from dmlc.ops.versions import choose_version
from dmlc.ops.views import beneath_views
from dmlc.passes.context import Context
from dmlc.passes.precision.convert import remade, with_dtype
from dmlc.passes.precision.ranges import BYTES_HEADROOM, LARGEST, Ranges
from dmlc.tensor import DType, TensorType

SMALLEST_NORMAL = 2.0**-14
# Past this many terms of like size, adding one more to an fp16 sum changes nothing.
LONGEST_SUM = 2048
# A value that varies by less than this share of its size keeps under five bits of that variation.
_LEAST_VARIATION = 1 / 64
# Rounding an angle, or an exponent, of this size already moves the result by nearly 1%.
_LARGEST_ARGUMENT = 16
# Rounding scores of this size moves their softmax by several percent.
_LARGEST_SCORE = 128
# The input of multihead_attention that is added to its scores.
_POSITION_BIAS = 8

# Their results span more orders of magnitude than an estimate can follow.
_STEEP = {"exp", "sinh", "cosh", "pow", "constant_pow", "difference_square", "cumulative_product"}
# They magnify an input near zero. For a division, that is the last one.
_SINGULAR = {"div", "reciprocal", "log", "sqrt"}
_SUMS_OF_SQUARES = {"mean_variance_normalization", "lp_normalization", "lp_pooling", "local_response_normalization"}
_SUMMING_FUNCTIONS = {"sum", "average", "l1", "l2", "sum_square", "log_sum", "log_sum_exp", "multiply"}
# What matters to these is their input's absolute error, which grows with its size.
_ARGUMENT_LIMITS = {
    **dict.fromkeys(["sin", "cos", "tan", "modulus_floor", "modulus_truncate"], _LARGEST_ARGUMENT),
    **dict.fromkeys(["softmax", "log_softmax"], _LARGEST_SCORE),
}
# The inputs that each of these passes on as terms of a sum, and that each softmax takes as terms of its scores.
_SUMS = {"add": slice(2), "sub": slice(2), "gemm": slice(2, 3), "where": slice(1, 3)}
_SUMMANDS = _SUMS | {"softmax": slice(1), "log_softmax": slice(1)}
_SUMMANDS["multihead_attention"] = slice(_POSITION_BIAS, _POSITION_BIAS + 1)
_STEPS = {"floor", "ceil", "round", "sign", "hardmax", "threshold", "thresholded_relu", "shrink"}
_ALWAYS = {
    "quantize": "its scale decides how values round",
    "integer": "its scale decides how values round",
    "roi_": "it takes coordinates",
    "fill_value_sequence": "fp16 cannot count past 2048",
    "optimizer": "small updates would vanish",
    "_grad": "gradients are often too small for fp16",
    "_training": "it sums squares over a batch",
}


def find_hazards(graph: Graph, candidates: Sequence[Node], ranges: Ranges, context: Context) -> dict[Node, str]:
    @cache
    def unfit(value: Value) -> str | None:
        return _unfit(value, ranges)

    sensitive = _sensitive_values(candidates, ranges)
    masked = _masked_scores(candidates, ranges)
    hazards: dict[Node, str] = {}
    for node in candidates:
        values = [
            x for x in map(beneath_views, (*_significant(node, ranges), *node.outputs)) if x.dtype == DType.FLOAT32
        ]
        reason = (
            next(filter(None, map(unfit, values)), None)
            or _fragile(node, ranges)
            or masked.get(node)
            or next(filter(None, map(sensitive.get, values)), None)
            or _unfit_attribute(node)
            or _needless_rounding(node, hazards)
            or _unsupported(node, context)
        )
        if reason:
            hazards[node] = reason
    return hazards


def accumulation_hazard(nodes: Sequence[Node], ranges: Ranges) -> str | None:
    """Why the nodes' running sums could not be held in fp16 too, if they could not."""
    for node in nodes:
        terms = _terms(node)
        if macs := node.op.macs(node.input_types, [x.type for x in node.outputs]):
            terms = hint(macs) // max(prod(hints(node.output.shape)), 1)
        elif terms != 1 and (total := hint(terms) * _largest_term(node, ranges)) > LARGEST:
            return f"the running sum of {node.name} may reach {total:.3g}"
        if hint(terms) > LONGEST_SUM:
            return f"{node.name} sums {terms} terms"
    return None


def _unfit(value: Value, ranges: Ranges) -> str | None:
    found = ranges[value]
    is_estimate = value.data is None and not ranges.measured and found.headroom > 1
    if found.peak * found.headroom > LARGEST:
        verdict = "which overflows" if found.peak > LARGEST else "too near the limit of 65504"
        return f"{value.name} {'may reach' if is_estimate else 'reaches'} {found.peak:.3g}, {verdict}"
    if 0 < found.peak < SMALLEST_NORMAL * found.headroom:
        return f"{value.name} {'may be' if is_estimate else 'is'} at most {found.peak:.3g}, which underflows"
    if (peak := ranges.peaks_from_bytes.get(value, 0)) * BYTES_HEADROOM > LARGEST:
        return f"{value.name} may reach {peak:.3g} if the input, which declares no range, is a picture in 0..255"
    return None


def _significant(node: Node, ranges: Ranges) -> list[Value]:
    """The operands, less a bias so small beside the result that rounding the result loses it anyway."""
    bias = node.operands[2:] if node.op.name in ("convolution", "gemm", "mean_variance_normalization") else []
    return [x for x in node.operands if x not in bias or ranges[x].peak > ranges[node.output].peak * 2**-14]


def _sensitive_values(nodes: Sequence[Node], ranges: Ranges) -> dict[Value, str]:
    """Values that fit in fp16, but whose rounding a later node would magnify."""
    sensitive: dict[Value, str] = {}
    for node in reversed(nodes):
        inherited = sensitive.get(node.output)
        for value in map(beneath_views, node.operands):
            found = ranges[value]
            is_offset = 0 < found.high - found.low < found.peak * _LEAST_VARIATION and prod(hints(value.shape)) > 1
            if value.data is not None:
                continue
            if inherited and (is_offset or isinstance(node.op, Pointwise)):
                sensitive[value] = inherited
            elif is_offset:
                sensitive[value] = f"{value.name} varies only from {found.low:.5g} to {found.high:.5g}"
            elif found.peak > _ARGUMENT_LIMITS.get(node.op.name, inf):
                sensitive[value] = f"{node.name} takes the {node.op.name} of values up to {found.peak:.3g}"
        if not ranges.measured and _is_steep(node):
            for value in node.outputs:
                sensitive.setdefault(value, f"{value.name} has no range that an estimate can vouch for")
    return sensitive


def _masked_scores(nodes: Sequence[Node], ranges: Ranges) -> dict[Node, str]:
    """An input that is added to a softmax's scores may be a mask of -1e9. In fp16, a row of those gives NaN."""
    masked: dict[Node, str] = {}
    for node in nodes:
        terms = node.inputs[_SUMMANDS.get(node.op.name, slice(0))]
        for term in map(beneath_views, filter(None, terms)):
            if term in ranges.assumed and "softmax" not in node.op.name:
                masked[node] = f"{term.name} declares no range, and may be a mask too large for fp16"
            elif term.producer in masked and term.producer.op.name in _SUMS:
                masked[node] = masked[term.producer]
    needed = {node for node in masked if node.op.name not in _SUMS}
    for node in reversed(masked):
        if node in needed:
            needed.update(x.producer for x in map(beneath_views, node.operands) if x.producer in masked)
    return {node: masked[node] for node in needed}


def _largest_score(node: Node, ranges: Ranges) -> float:
    """Inside fused attention. Typical queries and keys are a quarter of their peaks, and so are typical scores."""
    query, *_, key = [ranges[x].peak for x in (*node.inputs[:2], *node.inputs[3:6]) if x] * 2
    bias, size = node.inputs[_POSITION_BIAS], hint(node.outputs[1].shape[-1])
    return query * key * size**0.5 * abs(vars(node.op)["scale"]) / 4 + (ranges[bias].peak if bias else 0)


def _fragile(node: Node, ranges: Ranges) -> str | None:
    name = node.op.name
    if node.op.runs_on_host:
        return "it is a Python function"
    if reason := next((why for part, why in _ALWAYS.items() if part in name and "dequantize" not in name), None):
        return reason
    terms = _terms(node)
    if isinstance(terms, Expr) or terms > LONGEST_SUM:
        return f"it sums {terms} terms"
    if not ranges.measured and (_is_steep(node) or _sums_squares(node)):
        return (
            "squares overflow fp16 from 256 on"
            if name == "mul" or _sums_squares(node)
            else f"{name} is fragile in fp16"
        )
    if _sums_squares(node) and not SMALLEST_NORMAL * 2**10 < (square := _largest_term(node, ranges)) < LARGEST / terms:
        return f"it sums {terms} squares of up to {square:.3g}"
    if name in ("exp", "sinh", "cosh") and ranges[node.operands[0]].peak > _LARGEST_ARGUMENT:
        return f"its exponent reaches {ranges[node.operands[0]].peak:.3g}"
    if name == "multihead_attention" and (score := _largest_score(node, ranges)) > _LARGEST_SCORE:
        return f"it takes the softmax of values up to {score:.3g}"
    if name in _SINGULAR and ranges.nearest_zero(node.operands[-1]) < SMALLEST_NORMAL:
        return f"{name} magnifies what fp16 loses near zero"
    if (
        name == "batch_normalization"
        and ranges.nearest_zero(node.operands[2]) + vars(node.op)["epsilon"] < SMALLEST_NORMAL
    ):
        return "a variance is too small for fp16"
    return None


def _is_steep(node: Node) -> bool:
    is_square = node.op.name == "mul" and node.inputs[0] is node.inputs[1]
    return is_square or node.op.name in _STEEP or vars(node.op).get("function") == "multiply"


def _sums_squares(node: Node) -> bool:
    return node.op.name in _SUMS_OF_SQUARES or vars(node.op).get("function") in ("l2", "sum_square")


def _largest_term(node: Node, ranges: Ranges) -> float:
    found = ranges[node.operands[0]]
    return 1.0 if "softmax" in node.op.name else (found.peak * found.headroom) ** (1 + _sums_squares(node))


def _terms(node: Node) -> Size:
    """How many values a reduction adds up for each result; 1 for any other node."""
    name, fields = node.op.name, vars(node.op)
    if name in ("average_pooling", "lp_pooling"):
        return product(fields["window_size"])
    if name in ("softmax", "log_softmax"):
        # Its terms are at most 1, and a sequence's length is taken at its default.
        return prod(hint(node.output.shape[axis]) for axis in fields["axes"])
    if name == "mean_variance_normalization" or fields.get("function") in _SUMMING_FUNCTIONS:
        return product(node.operands[0].shape[axis] for axis in fields["axes"])
    return node.output.shape[fields["axis"]] if name in ("cumulative_summation", "lp_normalization") else 1


def _unfit_attribute(node: Node) -> str | None:
    for name, number in _numbers(node):
        if name != "epsilon" and (LARGEST < abs(number) < inf or 0 < abs(number) < SMALLEST_NORMAL):
            return f"its {name} of {number:.3g} is outside fp16's range"
    return None


def _numbers(node: Node) -> Iterator[tuple[str, float]]:
    for name, field in vars(node.op).items():
        for part in field if isinstance(field, tuple) else [field]:
            if isinstance(part, float) or (isinstance(part, int) and name in ("min", "max", "value", "padding_value")):
                yield name, part


def _needless_rounding(node: Node, hazards: dict[Node, str]) -> str | None:
    """Rounding can flip a comparison or a step, or shift a phase, so nothing is narrowed for the sake of one."""
    if node.op.name in _STEPS or node.op.name in _ARGUMENT_LIMITS or not all(x.dtype.is_float for x in node.outputs):
        sources = [x.producer for x in map(beneath_views, node.operands) if x.dtype.is_float and x.data is None]
        if all(source is None or source in hazards for source in sources):
            return "its inputs are in fp32, and it would magnify their rounding"
    return None


def _unsupported(node: Node, context: Context) -> str | None:
    def level(trial: Node) -> str:
        return choose_version(trial, trial.outputs[:1], context.level, context.options.operators).level

    def narrow(value: Value) -> Value:
        return replace(value, type=TensorType(DType.FLOAT16, value.shape)) if value.dtype == DType.FLOAT32 else value

    try:
        half = remade(node, with_dtype(node.op, DType.FLOAT32, DType.FLOAT16), [x and narrow(x) for x in node.inputs])
    except Error as refusal:
        return refusal.message
    try:
        needed = level(half)
    except Error as refusal:
        needed, reason = "never", refusal.message
    else:
        reason = f"in fp16 it needs feature level {needed}"
    try:
        return reason if needed > context.level and needed > level(node) else None
    except Error:
        return None  # It is decomposed in either precision.
