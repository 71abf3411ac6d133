"""Element-wise operators and activations."""

import math
from functools import partial, reduce
from typing import Any

from dmlc.frontend.onnx.call import Call, converts, supported
from dmlc.frontend.onnx.protos import BOOL
from dmlc.frontend.onnx.storage import dtype_of, element_type_of
from dmlc.graph import Value
from dmlc.tensor import DType

_SAME_NAME = """Abs Acos Acosh Add And Asin Asinh Atan Atanh Ceil Cos Cosh Div Equal Erf Exp Floor Greater Less Log Mul
Neg Not Or Reciprocal Relu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh Where Xor"""
# Each operator's name in dmlc, and ONNX's defaults for the attributes, which have the same names in both.
REGULAR: dict[str, tuple[str, dict[str, Any]]] = {name: (name.lower(), {}) for name in _SAME_NAME.split()} | {
    "Affine": ("affine", {"alpha": 1.0, "beta": 0.0}),
    "BitwiseAnd": ("bit_and", {}),
    "BitwiseNot": ("bit_not", {}),
    "BitwiseOr": ("bit_or", {}),
    "BitwiseXor": ("bit_xor", {}),
    "Celu": ("celu", {"alpha": 1.0}),
    "Elu": ("elu", {"alpha": 1.0}),
    "GreaterOrEqual": ("greater_equal", {}),
    "HardSigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": ("hard_swish", {}),
    "IsNaN": ("is_nan", {}),
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "LessOrEqual": ("less_equal", {}),
    "ParametricSoftplus": ("parametric_softplus", {"alpha": 1.0, "beta": 1.0}),
    "PRelu": ("prelu", {}),
    "Round": ("round", {}),
    "ScaledTanh": ("scaled_tanh", {"alpha": 1.0, "beta": 1.0}),
    "Selu": ("selu", {"alpha": 1.6732631921768188, "gamma": 1.0507010221481323}),
    "ThresholdedRelu": ("thresholded_relu", {"alpha": 1.0}),
}


def _regular(name: str, defaults: dict[str, Any], c: Call, *inputs: Value, **attributes: Any) -> Value:
    for attribute in attributes:
        supported(attribute in defaults, f"its attribute {attribute!r}")
    return c.op(name, *inputs, **defaults | attributes)


for _operator, (_name, _defaults) in REGULAR.items():
    converts(_operator)(partial(_regular, _name, _defaults))


@converts("Sum", "Max", "Min", "Mean")
def variadic(c: Call, *inputs: Value) -> Value:
    name = {"Max": "max", "Min": "min"}.get(c.node.op_type, "add")
    result = reduce(partial(c.op, name), inputs)
    return c.op("div", result, len(inputs)) if c.node.op_type == "Mean" else result


@converts("Identity")
def identity(c: Call, x: Any) -> Any:
    return x


@converts("Dropout")
def dropout(c: Call, x: Value, ratio: Any = 0.5, training_mode: int = 0, *, seed: int = 0) -> tuple[Value, ...]:
    supported(not training_mode or (isinstance(ratio, Value) and c.scalar(ratio) == 0), "dropping at random")
    keep = c.b.constant(1, DType.UINT8 if c.opset >= 10 else x.dtype)
    return x, c.op("broadcast", keep, shape=x.shape)


@converts("Cast")
def cast(c: Call, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    if to != BOOL:
        is_same_bytes = x in c.b.booleans and dtype_of(to) is DType.UINT8
        return c.op("identity", x) if is_same_bytes else c.cast(x, dtype_of(to))
    if x not in c.b.booleans:
        x = c.op("not", c.op("equal", x, 0))
        c.b.booleans.add(x)
    return x


@converts("CastLike")
def cast_like(c: Call, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast(c, x, to=BOOL if like in c.b.booleans else element_type_of(like.dtype))


@converts("Clip")
def clip(c: Call, x: Value, min: Any = -math.inf, max: Any = math.inf) -> Value:
    low, high = (c.scalar(bound) if isinstance(bound, Value) else bound for bound in (min, max))
    if low is not None and high is not None and low <= high:
        return c.op("clip", x, min=low, max=high)
    x = x if low == -math.inf else c.op("max", x, min)
    return x if high == math.inf else c.op("min", x, max)


@converts("Pow")
def power(c: Call, x: Value, exponent: Value) -> Value:
    number = c.scalar(exponent) if exponent.rank <= x.rank else None
    if number is not None and x.dtype.is_float:
        return c.op("constant_pow", x, exponent=float(number))
    if number in (2, 3):
        return reduce(partial(c.op, "mul"), [x] * int(number))
    if x.dtype.is_float or exponent.dtype.is_float:
        common = x.dtype if x.dtype.is_float else DType.FLOAT32
        return c.cast(c.op("pow", c.cast(x, common), c.cast(exponent, common)), x.dtype)
    return c.op("pow", x, c.cast(exponent, x.dtype))


@converts("Mod")
def modulus(c: Call, a: Value, b: Value, *, fmod: int = 0) -> Value:
    return c.op("modulus_truncate" if fmod else "modulus_floor", a, b)


@converts("BitShift")
def bit_shift(c: Call, x: Value, amount: Value, *, direction: str) -> Value:
    name = {"LEFT": "bit_shift_left", "RIGHT": "bit_shift_right"}[direction]
    if x.dtype.numpy.kind == "u":
        return c.op(name, x, amount)
    # DirectML shifts only unsigned numbers. A negative one is shifted as its complement, which is positive.
    supported(direction == "RIGHT", "shifting signed numbers left")
    unsigned, top = DType.parse(f"u{x.dtype}"), x.dtype.bits - 1
    negative = c.op("less", x, 0)
    amount = c.op("where", c.op("less", amount, 0), c.b.constant(top, x.dtype), c.op("min", amount, top))
    magnitude = c.op("where", negative, c.op("sub", -1, x), x)
    shifted = c.cast(c.op(name, c.cast(magnitude, unsigned), c.cast(amount, unsigned)), x.dtype)
    return c.op("where", negative, c.op("sub", -1, shifted), shifted)


@converts("IsInf")
def is_infinite(c: Call, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if not detect_negative and not detect_positive:
        return c.op("broadcast", c.b.constant(False), shape=x.shape)
    mode = "either" if detect_negative and detect_positive else "positive" if detect_positive else "negative"
    return c.op("is_infinity", x, infinity_mode=mode)


@converts("Shrink")
def shrink(c: Call, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    return c.op("shrink", x, bias=bias, threshold=lambd)


@converts("Swish", "com.microsoft.QuickGelu")
def swish(c: Call, x: Value, *, alpha: float | None = None) -> Value:
    default = 1.0 if c.node.op_type == "Swish" else 1.702
    return c.op("swish", x, sigmoid_input_scale=default if alpha is None else alpha)


@converts("Gelu", "com.microsoft.Gelu")
def gelu(c: Call, x: Value, *, approximate: str = "none") -> Value:
    if approximate == "none":
        return c.op("gelu", x)
    slope = math.sqrt(2 / math.pi)
    inner = c.op("mul", x, c.op("affine", c.op("mul", x, x), alpha=0.044715 * slope, beta=slope))
    return c.op("mul", x, c.op("affine", c.op("tanh", inner), alpha=0.5, beta=0.5))


@converts("Log1p")
def log1p(c: Call, x: Value) -> Value:
    """Scaling by x / ((1 + x) - 1) cancels the rounding of the sum."""
    total = c.op("add", x, 1)
    ratio = c.op("div", x, c.op("sub", total, 1))
    corrected = c.op("mul", c.op("log", total), c.op("where", c.op("is_nan", ratio), c.b.constant(1, x.dtype), ratio))
    return c.op("where", c.op("equal", total, 1), x, corrected)


@converts("Expm1")
def expm1(c: Call, x: Value) -> Value:
    """tanh(x / 2) * (exp(x) + 1) subtracts nothing."""
    return c.op("mul", c.op("tanh", c.op("mul", x, 0.5)), c.op("add", c.op("exp", x), 1))


@converts("ImageScaler")
def image_scaler(c: Call, x: Value, *, scale: float = 1.0, bias: tuple[float, ...] = ()) -> Value:
    return c.op("scale_shift", x, scale=scale != 1 and scale, shift=any(bias) and bias)


@converts("ai.onnx.ml.Binarizer")
def binarizer(c: Call, x: Value, *, threshold: float = 0.0) -> Value:
    return c.cast(c.op("greater", x, threshold), x.dtype)
