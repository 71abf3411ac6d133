"""Matrix products."""

from collections.abc import Sequence
from typing import Any, Literal

from dmlc.builder import Builder, Initial, layer
from dmlc.dims import Shape, Size, equal, product, same_shape
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.activations import before_activation
from dmlc.ops.fields import Parameter, expect, expect_positive, expect_same_dtype, expect_same_shape
from dmlc.ops.views import broadcast, common_shape, reshape, squeeze, unsqueeze
from dmlc.tensor import TensorType

Transform = Literal["none", "transpose"]


class Gemm(Op):
    """alpha * a @ b + beta * c, over the last two axes. The other axes, and c, broadcast."""

    name = "gemm"
    dml = ("GEMM",)
    trans_a: Transform = "none"
    trans_b: Transform = "none"
    alpha: float = 1.0
    beta: float = 1.0
    fused_activation: Op | None = None

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        op = cls(**fields)
        left, right, *addend = filter(None, inputs)
        batch = common_shape([left.shape[:-2], right.shape[:-2]])
        left, right = (broadcast(b, x, shape=batch + x.shape[-2:]) for x in (left, right))
        shape = op.infer(left.type, right.type, None).shape
        return b.apply(op, left, right, *(broadcast(b, c, shape=shape) for c in addend))

    def infer(self, a: TensorType, b: TensorType, c: TensorType | None) -> TensorType:
        expect_same_dtype(a, b, c)
        expect(a.rank == b.rank >= 2, "a matrix product needs inputs of rank 2 or more")
        (rows, depth), (other_depth, columns) = _matrix(a, self.trans_a), _matrix(b, self.trans_b)
        fits = equal(depth, other_depth) and same_shape(a.shape[:-2], b.shape[:-2])
        expect(fits, f"cannot multiply {list(a.shape)} by {list(b.shape)}")
        result = TensorType(a.dtype, (*a.shape[:-2], rows, columns))
        expect_same_shape(result, c)
        return result

    def compute(self, xp: Namespace, a: Array, b: Array, c: Array | None) -> Array:
        y = (a if self.trans_a == "none" else a.mT) @ (b if self.trans_b == "none" else b.mT)
        if self.alpha != 1:
            y *= self.alpha
        if c is not None:
            y += c if self.beta == 1 else self.beta * c
        return y

    def macs(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Size:
        return product(outputs[0].shape) * _matrix(inputs[0], self.trans_a)[1]

    def decompose(self, b: Builder, node: Node) -> Value | None:
        """DirectML takes two batch axes at most."""
        shape = node.output.shape
        if len(shape) <= 4:
            return None
        inputs = [x and reshape(b, x, shape=(product(shape[:-3]), *x.shape[-3:])) for x in node.inputs]
        return reshape(b, b.apply(self, *inputs), shape=shape)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        grad = before_activation(b, node, grads[0])
        left, right = node.operands[:2]

        def times(x: Value, transpose_x: bool, y: Value, transpose_y: bool) -> Value:
            forms: tuple[Transform, ...] = ("none", "transpose")
            return b.apply(Gemm(trans_a=forms[transpose_x], trans_b=forms[transpose_y], alpha=self.alpha), x, y)

        ta, tb = self.trans_a != "none", self.trans_b != "none"
        return [
            times(right, tb, grad, True) if ta else times(grad, False, right, not tb),
            times(grad, True, left, ta) if tb else times(left, not ta, grad, False),
            node.inputs[2] and (grad if self.beta == 1 else b.op("affine", grad, alpha=self.beta)),
        ]


def _matrix(x: TensorType, transform: Transform) -> Shape:
    return x.shape[-2:] if transform == "none" else x.shape[-2:][::-1]


@layer
def matmul(b: Builder, left: Value, right: Value) -> Value:
    """NumPy's matmul."""
    expect(left.rank and right.rank, "matmul does not take scalars")
    if right.rank == 1:
        return squeeze(b, matmul(b, left, unsqueeze(b, right, axes=(1,))), axes=(-1,))
    if right.rank == 2:
        # One tall product is faster than a batch of them, and needs no broadcast of the weights.
        rows = reshape(b, left, shape=(product(left.shape[:-1]), left.shape[-1]))
        return reshape(b, b.op("gemm", rows, right), shape=(*left.shape[:-1], right.shape[1]))
    if left.rank == 1:
        return squeeze(b, matmul(b, unsqueeze(b, left, axes=(0,)), right), axes=(-2,))
    return b.op("gemm", left, right)


@layer
def linear(b: Builder, x: Value, *, features: int, weight: Parameter = True, bias: Parameter = True) -> Value:
    """PyTorch's Linear, over the last axis. Its weights are `weight` and `bias`."""
    expect(x.rank, "linear does not take a scalar")
    expect_positive(features=features, inputs=x.shape[-1])
    initial = Initial(spread=int(x.shape[-1]) ** -0.5)
    return project(
        b,
        x,
        b.parameter(weight, "weight", x.dtype, (features, x.shape[-1]), initial),
        None if bias is False else b.parameter(bias, "bias", x.dtype, (features,), initial),
    )


def project(b: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    """x @ weight.T + bias over the last axis, as one tall product."""
    rows = reshape(b, x, shape=(product(x.shape[:-1]), x.shape[-1]))
    return reshape(b, b.op("gemm", rows, weight, bias, trans_b="transpose"), shape=(*x.shape[:-1], weight.shape[0]))
