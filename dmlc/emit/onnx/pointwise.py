"""Element-wise operators and activations, as formulas over ONNX values."""

import math
from collections.abc import Callable
from typing import Any

from dmlc.emit.onnx.call import Call, converts
from dmlc.errors import Unsupported
from dmlc.op import Op
from dmlc.ops.views import common_shape
from dmlc.tensor import DType

# The ONNX operator, whose attributes are dmlc's fields of the same names.
DIRECT = {
    **{
        name: name.title()
        for name in ["exp", "log", "sqrt", "floor", "ceil", "abs", "sign", "erf", "neg", "reciprocal"]
    },
    **{name: name.title() for name in ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"]},
    **{name: name.title() for name in ["asinh", "acosh", "atanh", "add", "sub", "mul", "div", "max", "min", "mean"]},
    **{name: name.title() for name in ["identity", "pow", "relu", "elu", "selu", "sigmoid", "softsign"]},
    "activation_identity": "Identity",
    "leaky_relu": "LeakyRelu",
    "prelu": "PRelu",
    "thresholded_relu": "ThresholdedRelu",
    "hard_sigmoid": "HardSigmoid",
    "bit_and": "BitwiseAnd",
    "bit_or": "BitwiseOr",
    "bit_xor": "BitwiseXor",
    "bit_not": "BitwiseNot",
}
_TESTS = {
    "equal": "Equal",
    "greater": "Greater",
    "less": "Less",
    "greater_equal": "GreaterOrEqual",
    "less_equal": "LessOrEqual",
    "is_nan": "IsNaN",
}
_LOGIC = {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}


class _Terms:
    """Adds nodes whose operands may be plain numbers."""

    def __init__(self, call: Call, dtype: DType) -> None:
        self.call, self.dtype = call, dtype

    def __call__(self, kind: str, *operands: Any, **attributes: Any) -> str:
        names = [x if x is None or isinstance(x, str) else self.call.scalar(x, self.dtype) for x in operands]
        return self.call.w.node(kind, *names, **attributes)

    def affine(self, x: str, scale: float, shift: float = 0) -> str:
        x = x if scale == 1 else self("Mul", x, scale)
        return self("Add", x, shift) if shift else x

    def cast(self, x: str, dtype: Any = None) -> str:
        return self.call.w.cast(x, dtype or self.call.result.dtype)


def _round(f: _Terms, x: str, rounding_mode: str) -> str:
    if rounding_mode == "halves_to_nearest_even":
        return f("Round", x)
    size = f("Abs", x)
    whole = f("Floor", size)
    if rounding_mode == "toward_infinity":
        whole = f("Add", whole, f.cast(f("GreaterOrEqual", f("Sub", size, whole), 0.5)))
    return f("Mul", f("Sign", x), whole)


def _modulus_floor(f: _Terms, a: str, b: str) -> str:
    if not f.dtype.is_float:
        return f("Mod", a, b)
    rest = f("Mod", a, b, fmod=1)
    return f("Where", f("Less", f("Mul", f("Sign", rest), f("Sign", b)), 0), f("Add", rest, b), rest)


def _is_infinity(f: _Terms, x: str, infinity_mode: str) -> str:
    signs = {"detect_negative": int(infinity_mode != "positive"), "detect_positive": int(infinity_mode != "negative")}
    return f.cast(f("IsInf", f.cast(x, DType.FLOAT32), **signs))


_FORMULAS: dict[str, Callable[..., str]] = {
    "affine": lambda f, x, alpha, beta: f.affine(x, alpha, beta),
    "cast": lambda f, x, output_dtype: f.cast(x),
    "clip": lambda f, x, min, max: f("Clip", x, *(None if math.isinf(bound) else bound for bound in (min, max))),
    "threshold": lambda f, x, min: f("Max", x, min),
    "constant_pow": lambda f, x, exponent: f("Pow", x, exponent),
    "difference_square": lambda f, a, b: f("Mul", *[f("Sub", a, b)] * 2),
    "round": _round,
    "modulus_floor": _modulus_floor,
    "modulus_truncate": lambda f, a, b: f("Mod", a, b, fmod=1),
    "bit_shift_left": lambda f, a, b: f("BitShift", a, b, direction="LEFT"),
    "bit_shift_right": lambda f, a, b: f("BitShift", a, b, direction="RIGHT"),
    "is_infinity": _is_infinity,
    "where": lambda f, condition, a, b: f("Where", f.cast(condition, bool), a, b),
    "celu": lambda f, x, alpha: f.affine(f("Elu", f.affine(x, 1 / alpha)), alpha),
    "shrink": lambda f, x, bias, threshold: f("Shrink", x, bias=float(bias), lambd=float(threshold)),
    "scaled_tanh": lambda f, x, alpha, beta: f.affine(f("Tanh", f.affine(x, beta)), alpha),
    "softplus": lambda f, x, steepness: f.affine(f("Softplus", f.affine(x, steepness)), 1 / steepness),
    "parametric_softplus": lambda f, x, alpha, beta: f.affine(f("Softplus", f.affine(x, beta)), alpha),
    "swish": lambda f, x, sigmoid_input_scale: f("Mul", x, f("Sigmoid", f.affine(x, sigmoid_input_scale))),
    "hard_swish": lambda f, x, alpha, beta: f("Mul", x, f("HardSigmoid", x, alpha=float(alpha), beta=float(beta))),
    # Spelled as PyTorch exports it, which is what runtimes look for.
    "gelu": lambda f, x: f("Mul", f("Mul", x, f("Add", f("Erf", f("Div", x, math.sqrt(2))), 1)), 0.5),
}


def apply(call: Call, op: Op, dtype: DType, x: str, *others: str) -> str:
    """`op` on values of that dtype."""
    f, fields = _Terms(call, dtype), {name: value for name, value in vars(op).items() if name != "fused_activation"}
    if scale_bias := fields.pop("scale_bias", None):
        x = f.affine(x, *scale_bias)
    if op.name in DIRECT:
        return f(DIRECT[op.name], x, *others, **{name: float(value) for name, value in fields.items()})
    if op.name in _TESTS:
        return f.cast(f(_TESTS[op.name], x, *others))
    if op.name in _LOGIC:
        return f.cast(f(_LOGIC[op.name], *(f.cast(operand, bool) for operand in (x, *others))))
    if op.name not in _FORMULAS:
        raise Unsupported(f"ONNX export has no form for a fused {op.name}")
    return _FORMULAS[op.name](f, x, *others, **fields)


@converts(*DIRECT, *_TESTS, *_LOGIC, *_FORMULAS)
def _pointwise(call: Call) -> str:
    slots = range(len(call.operator.inputs))
    shapes = [call.compact_shape(slot) for slot in slots]
    # ONNX broadcasts by itself, so the first input is expanded only if the others do not reach the output's size.
    whole = common_shape(shapes) != call.result.shape or call.op.name == "prelu"
    operands = [
        call.input(slot) if whole and not slot else call.compact(slot, () if _is_number(call, slot) else None)
        for slot in slots
    ]
    return apply(call, call.op, call.tensor(0).dtype, *operands)


def _is_number(call: Call, slot: int) -> bool:
    return set(call.compact_shape(slot)) == {1} != set(call.result.shape)
