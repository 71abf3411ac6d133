"""Element-wise activations."""

from math import pi, sqrt

from dmlc.builder import Builder, Initial, layer
from dmlc.errors import hinted
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace
from dmlc.ops.error_function import erf
from dmlc.ops.fields import Parameter, expect
from dmlc.ops.pointwise import define
from dmlc.ops.terms import Term, Terms
from dmlc.ops.views import broadcast, common_shape, per_channel


def _sigmoid(xp: Namespace, x: Array) -> Array:
    return 1 / (1 + xp.exp(-x))


def _hard_sigmoid(xp: Namespace, x: Array, alpha: float, beta: float) -> Array:
    return xp.clip(alpha * x + beta, 0, 1)


def _softplus(xp: Namespace, x: Array) -> Array:
    return xp.clip(x, min=0) + xp.log1p(xp.exp(-xp.abs(x)))


def _elu(xp: Namespace, x: Array, alpha: float) -> Array:
    return xp.where(x > 0, x, alpha * xp.expm1(x))


def _times(f: Terms, x: Term, factor: float) -> Term:
    return x if factor == 1 else f.affine(x, alpha=factor)


def _in_ramp(f: Terms, g: Term, ramp: Term) -> Term:
    """g where a hard sigmoid's output is strictly between 0 and 1."""
    return f.relu_grad(ramp * (1 - ramp), g)


def _normal_cdf(f: Terms, x: Term) -> Term:
    return f.affine(f.erf(x, scale_bias=(sqrt(0.5), 0.0)), alpha=0.5, beta=0.5)


def _swish_derivative(f: Terms, g: Term, y: Term, x: Term, sigmoid_input_scale: float) -> Term:
    gate = f.sigmoid(_times(f, x, sigmoid_input_scale))
    return g * (gate + _times(f, y, sigmoid_input_scale) * (1 - gate))


def _hard_swish_derivative(f: Terms, g: Term, y: Term, x: Term, alpha: float, beta: float) -> Term:
    gate = f.hard_sigmoid(x, alpha=alpha, beta=beta)
    return g * gate + _in_ramp(f, g * _times(f, x, alpha), gate)


define(
    "activation_identity",
    "ACTIVATION_IDENTITY",
    "x, as an activation.",
    lambda xp, x: x,
    lambda f, g, y, x: g,
    decomposition=lambda f, x: x,
)
define(
    "affine",
    "ACTIVATION_LINEAR",
    "alpha * x + beta.",
    lambda xp, x, alpha, beta: alpha * x + beta,
    lambda f, g, y, x, alpha, beta: _times(f, g, alpha),
    alpha=1.0,
    beta=0.0,
)

define(
    "relu",
    "ACTIVATION_RELU",
    "max(x, 0).",
    lambda xp, x: xp.clip(x, min=0),
    # From the output, so that the input need not be kept and the activation can be fused.
    lambda f, g, y, x: f.relu_grad(y, g),
    decomposition=lambda f, x: None if x.value.dtype.is_float else f.max(x, 0),
)
define(
    "relu_grad",
    "ACTIVATION_RELU_GRAD",
    "The second input where the first is positive, otherwise 0.",
    lambda xp, x, g: xp.where(x > 0, g, xp.zeros_like(g)),
    decomposition=lambda f, x, g: f.where(x > 0, g, 0),
)
define(
    "leaky_relu",
    "ACTIVATION_LEAKY_RELU",
    "x where it is positive, otherwise alpha * x.",
    lambda xp, x, alpha: xp.where(x >= 0, x, alpha * x),
    lambda f, g, y, x, alpha: f.where((y if alpha >= 0 else x) > 0, g, _times(f, g, alpha)),
    decomposition=lambda f, x, alpha: _times(f, f.relu(x), 1 - alpha) + _times(f, x, alpha),
    alpha=0.01,
)
ParameterizedRelu = define(
    "prelu",
    "ACTIVATION_PARAMETERIZED_RELU",
    "x where it is positive, otherwise slope * x.",
    lambda xp, x, slope: xp.where(x >= 0, x, slope * x),
    lambda f, g, y, x, slope: (f.where(x > 0, g, g * slope), g * f.min(x, 0)),
    decomposition=lambda f, x, slope: f.relu(x) + (x - f.relu(x)) * slope,
)
define(
    "thresholded_relu",
    "ACTIVATION_THRESHOLDED_RELU",
    "x where it exceeds alpha, otherwise 0.",
    lambda xp, x, alpha: xp.where(x > alpha, x, xp.zeros_like(x)),
    lambda f, g, y, x, alpha: f.where(x > alpha, g, 0),
    alpha=1.0,
)
define(
    "shrink",
    "ACTIVATION_SHRINK",
    "x - bias above the threshold, x + bias below its negative, and 0 between them.",
    lambda xp, x, bias, threshold: xp.where(x > threshold, x - bias, xp.where(x < -threshold, x + bias, 0.0)),
    lambda f, g, y, x, bias, threshold: f.where(f.abs(x) > threshold, g, 0),
    bias=0.0,
    threshold=0.5,
)

define(
    "elu",
    "ACTIVATION_ELU",
    "x where it is positive, otherwise alpha * (exp(x) - 1).",
    _elu,
    lambda f, g, y, x, alpha: f.where(x > 0, g, g * (y + alpha)),
    alpha=1.0,
)
define(
    "selu",
    "ACTIVATION_SCALED_ELU",
    "gamma * elu(x).",
    lambda xp, x, alpha, gamma: gamma * _elu(xp, x, alpha),
    lambda f, g, y, x, alpha, gamma: g * f.where(x > 0, gamma, y + alpha * gamma),
    alpha=1.6732632423543772,
    gamma=1.0507009873554805,
)
define(
    "celu",
    "ACTIVATION_CELU",
    "max(x, 0) + min(0, alpha * (exp(x / alpha) - 1)).",
    lambda xp, x, alpha: xp.where(x > 0, x, alpha * xp.expm1(x / alpha)),
    lambda f, g, y, x, alpha: f.where(x > 0, g, g * (y / alpha + 1)),
    decomposition=lambda f, x, alpha: _times(f, f.elu(_times(f, x, 1 / alpha)), alpha) if alpha > 0 else None,
    alpha=1.0,
)

define("sigmoid", "ACTIVATION_SIGMOID", "1 / (1 + exp(-x)).", _sigmoid, lambda f, g, y, x: g * (y - y * y))
define(
    "hard_sigmoid",
    "ACTIVATION_HARD_SIGMOID",
    "alpha * x + beta, limited to 0..1. The defaults are PyTorch's; ONNX's alpha is 0.2.",
    _hard_sigmoid,
    lambda f, g, y, x, alpha, beta: _in_ramp(f, _times(f, g, alpha), y),
    decomposition=lambda f, x, alpha, beta: f.clip(f.affine(x, alpha=alpha, beta=beta), min=0, max=1),
    alpha=1 / 6,
    beta=0.5,
)
define(
    "tanh",
    "ACTIVATION_TANH ELEMENT_WISE_TANH",
    "The hyperbolic tangent.",
    lambda xp, x: xp.tanh(x),
    lambda f, g, y, x: g * (1 - y * y),
)
define(
    "scaled_tanh",
    "ACTIVATION_SCALED_TANH",
    "alpha * tanh(beta * x).",
    lambda xp, x, alpha, beta: alpha * xp.tanh(beta * x),
    lambda f, g, y, x, alpha, beta: g * f.affine(y * y, alpha=-beta / (alpha or 1), beta=alpha * beta),
    decomposition=lambda f, x, alpha, beta: _times(f, f.tanh(_times(f, x, beta)), alpha),
    alpha=1.0,
    beta=0.5,
)
define(
    "softsign",
    "ACTIVATION_SOFTSIGN",
    "x / (1 + |x|).",
    lambda xp, x: x / (1 + xp.abs(x)),
    lambda f, g, y, x: g / (divisor := f.abs(x) + 1) / divisor,
)
ParametricSoftplus = define(
    "parametric_softplus",
    "ACTIVATION_PARAMETRIC_SOFTPLUS",
    "alpha * log(1 + exp(beta * x)).",
    lambda xp, x, alpha, beta: alpha * _softplus(xp, beta * x),
    lambda f, g, y, x, alpha, beta: _times(f, g, alpha * beta) * f.sigmoid(_times(f, x, beta)),
    alpha=1.0,
    beta=1.0,
)
Softplus = define(
    "softplus",
    "ACTIVATION_SOFTPLUS",
    "log(1 + exp(steepness * x)) / steepness.",
    lambda xp, x, steepness: _softplus(xp, steepness * x) / steepness,
    lambda f, g, y, x, steepness: g * f.sigmoid(_times(f, x, steepness)),
    steepness=1.0,
)

define(
    "gelu",
    "ACTIVATION_GELU",
    "x times the normal distribution's CDF at x.",
    lambda xp, x: 0.5 * x * (1 + erf(xp, x * sqrt(0.5))),
    lambda f, g, y, x: g * (_normal_cdf(f, x) + _times(f, x, 1 / sqrt(2 * pi)) * f.exp(x * x, scale_bias=(-0.5, 0.0))),
    decomposition=lambda f, x: x * _normal_cdf(f, x),
)
define(
    "swish",
    "ACTIVATION_SWISH",
    "x * sigmoid(sigmoid_input_scale * x); by default, SiLU.",
    lambda xp, x, sigmoid_input_scale: x * _sigmoid(xp, sigmoid_input_scale * x),
    _swish_derivative,
    decomposition=lambda f, x, sigmoid_input_scale: x * f.sigmoid(_times(f, x, sigmoid_input_scale)),
    sigmoid_input_scale=1.0,
)
define(
    "hard_swish",
    "ACTIVATION_HARD_SWISH",
    "x * hard_sigmoid(x).",
    lambda xp, x, alpha, beta: x * _hard_sigmoid(xp, x, alpha, beta),
    _hard_swish_derivative,
    decomposition=lambda f, x, alpha, beta: x * f.hard_sigmoid(x, alpha=alpha, beta=beta),
    alpha=1 / 6,
    beta=0.5,
)


@layer
def softplus(b: Builder, x: Value, *, steepness: float = 1.0) -> Value:
    """log(1 + exp(steepness * x)) / steepness."""
    expect(steepness > 0, f"steepness must be positive, not {steepness}")
    # ACTIVATION_SOFTPLUS takes no steepness below 1.
    gentle = ParametricSoftplus(alpha=1 / steepness, beta=steepness)
    return b.apply(gentle if steepness < 1 else Softplus(steepness=steepness), x)


@layer
def prelu(b: Builder, x: Value, slope: Value | None = None, *, shared: bool = False, weight: Parameter = True) -> Value:
    """x where it is positive, otherwise slope * x.

    Without a second input the slope is the weight `weight`: one for each channel, or one for all if `shared`.
    """
    if slope is None:
        shared = shared or x.rank < 2
        with hinted("PyTorch's PReLU() with one slope for all channels is `shared: true`"):
            slope = b.parameter(weight, "weight", x.dtype, (1,) if shared else x.shape[1:2], Initial(0.25))
        slope = slope if shared else per_channel(b, slope, x.rank)
    shape = common_shape([x.shape, slope.shape])
    return b.apply(ParameterizedRelu(), broadcast(b, x, shape=shape), broadcast(b, slope, shape=shape))


def before_activation(b: Builder, node: Node, grad: Value) -> Value:
    """The gradient of a node's output, taken back through its fused activation if it has one."""
    activation = vars(node.op).get("fused_activation")
    if activation is None:
        return grad
    activated = b.apply(activation, b.apply(node.op.replace(fused_activation=None), *node.inputs))
    return activation.gradient(b, activated.producer, grad)[0]
