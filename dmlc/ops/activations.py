"""Element-wise activations."""

from __future__ import annotations

from dmlc.ops.pointwise import define

define("relu", "ACTIVATION_RELU", "max(x, 0).", lambda xp, x: xp.clip(x, min=0))
define("sigmoid", "ACTIVATION_SIGMOID", "1 / (1 + exp(-x)).", lambda xp, x: 1 / (1 + xp.exp(-x)))
define("tanh", "ACTIVATION_TANH", "The hyperbolic tangent.", lambda xp, x: xp.tanh(x))
define(
    "affine", "ACTIVATION_LINEAR", "alpha * x + beta.", lambda xp, x, alpha, beta: alpha * x + beta, alpha=1.0, beta=0.0
)
define(
    "leaky_relu",
    "ACTIVATION_LEAKY_RELU",
    "x where it is positive, otherwise alpha * x.",
    lambda xp, x, alpha: xp.where(x >= 0, x, alpha * x),
    alpha=0.01,
)
