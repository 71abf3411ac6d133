"""The losses, each with its own gradient: differentiating their stable forms would go wrong at a logit of 0."""

from collections.abc import Callable
from typing import NamedTuple

from dmlc.builder import Builder
from dmlc.errors import Error
from dmlc.graph import Value
from dmlc.ops.terms import Term, Terms
from dmlc.ops.views import beneath_views
from dmlc.tensor import DType


class Measured(NamedTuple):
    loss: Value
    # The value that the loss was taken of, and the loss's gradient for it.
    seed: tuple[Value, Value]
    # For classes, the share of the samples whose highest score is the right one.
    accuracy: Value | None


def _mse(f: Terms, x: Term, target: Term, axis: int) -> tuple[Term, Term]:
    error = x - target
    return error * error, error + error


def _l1(f: Terms, x: Term, target: Term, axis: int) -> tuple[Term, Term]:
    error = x - target
    return f.abs(error), f.sign(error)


def _binary_cross_entropy(f: Terms, x: Term, target: Term, axis: int) -> tuple[Term, Term]:
    return f.relu(x) - x * target + f.softplus(-f.abs(x)), f.sigmoid(x) - target


def _cross_entropy(f: Terms, x: Term, target: Term, axis: int) -> tuple[Term, Term]:
    logarithms = f.log_softmax(x, axis=axis)
    return -f.reduce(target * logarithms, function="sum", axes=(axis,)), f.exp(logarithms) - target


# Each gives the terms whose mean is the loss, and their sum's gradient for x.
_LOSSES: dict[str, Callable[[Terms, Term, Term, int], tuple[Term, Term]]] = {
    "mse": _mse,
    "l1": _l1,
    "binary_cross_entropy": _binary_cross_entropy,
    "cross_entropy": _cross_entropy,
}
# A model that ends in one of these is measured on what goes into it.
_FROM_LOGITS = {"binary_cross_entropy": "sigmoid", "cross_entropy": "softmax"}


def class_axis(output: Value) -> int:
    """That of a final softmax, or else the channels of an image, or else the last."""
    node = output.producer
    if node and node.op.name in ("softmax", "log_softmax") and len(axes := vars(node.op)["axes"]) == 1:
        return axes[0]
    return 1 if output.rank >= 4 else output.rank - 1


def logits(loss: str, output: Value) -> Value:
    """What `loss` is taken of. It has the output's shape."""
    node = beneath_views(output).producer
    if not node or node.op.name != _FROM_LOGITS.get(loss):
        return output
    if node.output is not output or len(vars(node.op).get("axes", ())) > 1:
        hint = f"make a {node.op.name} over at most one axis the last node, or leave it out"
        raise Error(f"{loss} needs the logits, and cannot find them beneath {output.name}", node.origin, hint)
    return node.operands[0]


def measure(b: Builder, loss: str, output: Value, target: Value, axis: int) -> Measured:
    """The mean over all elements, as PyTorch takes it. `axis` holds the classes, where there are any."""
    f = Terms(b)
    x = f.cast(output, dtype=DType.FLOAT32)
    terms, slope = _LOSSES[loss](f, x, f(target), axis)
    mean = f.reduce(terms, function="average").value
    one = b.constant(1.0, DType.FLOAT32)
    share = mean.producer.op.gradient(b, mean.producer, one)[0] if mean.producer and terms.value.rank else one
    accuracy = None
    if loss == "cross_entropy":
        hits = f.reduce(f.hardmax(x, axis=axis) * target, function="sum", axes=(axis,))
        accuracy = f.reduce(hits, function="average", keep_dims=False).value
    return Measured(b.op("reshape", mean, shape=()), (x.value, (slope * share).value), accuracy)
