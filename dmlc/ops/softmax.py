"""Softmax and its relatives."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from dmlc.builder import Builder, layer
from dmlc.dims import product
from dmlc.dml.desc import OperatorDesc
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import Ints
from dmlc.ops.terms import Term, Terms, unwrap
from dmlc.ops.views import reshape, transpose
from dmlc.tensor import TensorType, normalize_axes


class OverAxes(Op):
    """The newer struct takes `axes`. The older one works along the rows of a matrix."""

    axes: Ints

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value:
        return b.apply(cls(axes=tuple(sorted(normalize_axes(fields["axes"], inputs[0].rank)))), *inputs)

    def infer(self, x: TensorType) -> TensorType:
        return x

    def _on_rows(self, x: Value) -> bool:
        return self.axes == (x.rank - 1,) and all(size == 1 for size in x.shape[:-2])

    def _axes_last(self, rank: int) -> tuple[Ints, Ints]:
        """The permutation that moves `axes` to the end, and its inverse."""
        order = (*(axis for axis in range(rank) if axis not in self.axes), *self.axes)
        return order, tuple(map(order.index, range(rank)))

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        if version.endswith("1"):
            return {"Axes": self.axes}
        return {} if self._on_rows(node.output) else None

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        last = next((len(tensor.sizes) - 1 for tensor in desc.outputs if tensor), -1)  # Fused, it has no tensors.
        return cls(axes=desc.attributes.get("Axes", (last,)))

    def decompose(self, b: Builder, node: Node) -> Value | None:
        if self._on_rows(node.output):
            return None
        order, inverse = self._axes_last(node.output.rank)
        x = transpose(b, node.operands[0], axes=order)
        kept = x.rank - len(self.axes)
        rows = reshape(b, x, shape=(product(x.shape[:kept]), product(x.shape[kept:])))
        return transpose(b, reshape(b, b.apply(self.replace(axes=(1,)), rows), shape=x.shape), axes=inverse)

    def _sum(self, f: Terms, x: Term) -> Term:
        return f.reduce(x, function="sum", axes=self.axes)


class Softmax(OverAxes):
    name = "softmax"
    dml = ("ACTIVATION_SOFTMAX", "ACTIVATION_SOFTMAX1")

    def compute(self, xp: Namespace, x: Array) -> Array:
        y = xp.exp(x - xp.max(x, axis=self.axes, keepdims=True))
        y /= xp.sum(y, axis=self.axes, keepdims=True)
        return y

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        f = Terms(b)
        weighted = f(grads[0]) * node.output
        return [unwrap(weighted - self._sum(f, weighted) * node.output)]


class LogSoftmax(OverAxes):
    name = "log_softmax"
    dml = ("ACTIVATION_LOG_SOFTMAX", "ACTIVATION_LOG_SOFTMAX1")

    def compute(self, xp: Namespace, x: Array) -> Array:
        shifted = x - xp.max(x, axis=self.axes, keepdims=True)
        # The sum leaves out the 1 of a maximum, beside which small terms would be rounded away.
        peaks = xp.astype(shifted == 0, x.dtype)
        terms, count = (xp.sum(part, axis=self.axes, keepdims=True) for part in (xp.exp(shifted) - peaks, peaks))
        return shifted - xp.log1p(terms + (count - 1))

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        f = Terms(b)
        return [unwrap(grads[0] - f.exp(node.output) * self._sum(f, f(grads[0])))]


class Hardmax(OverAxes):
    name = "hardmax"
    dml = ("ACTIVATION_HARDMAX", "ACTIVATION_HARDMAX1")

    def compute(self, xp: Namespace, x: Array) -> Array:
        order, inverse = self._axes_last(x.ndim)
        x = xp.permute_dims(x, order)
        rows = xp.reshape(x, (*x.shape[: x.ndim - len(self.axes)], -1))
        first = xp.argmax(rows, axis=-1, keepdims=True) == xp.arange(rows.shape[-1], device=x.device)
        return xp.permute_dims(xp.reshape(xp.astype(first, x.dtype), x.shape), inverse)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        return [None]


@layer
def softmax(b: Builder, x: Value, *, axis: int = -1, axes: Ints = ()) -> Value:
    """exp(x) divided by its sum along `axis`, or over several `axes` together."""
    return Softmax.build(b, x, axes=axes or (axis,))


@layer
def log_softmax(b: Builder, x: Value, *, axis: int = -1, axes: Ints = ()) -> Value:
    """The logarithm of the softmax along `axis`, or over several `axes` together."""
    return LogSoftmax.build(b, x, axes=axes or (axis,))


@layer
def hardmax(b: Builder, x: Value, *, axis: int = -1, axes: Ints = ()) -> Value:
    """1 at the first maximum along `axis`, or over several `axes` together, and 0 elsewhere."""
    return Hardmax.build(b, x, axes=axes or (axis,))
