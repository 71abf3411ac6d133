"""Local response normalisation and its gradient."""

from collections.abc import Sequence
from typing import Any

from dmlc.builder import Builder
from dmlc.errors import Unsupported
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import expect, expect_positive, expect_same_shape
from dmlc.ops.views import reshape
from dmlc.ops.windows import Window
from dmlc.tensor import TensorType


class LocalResponse(Op):
    undefined = "The pages disagree on the region without `cross_channel`, so that is refused."
    cross_channel: bool = True
    local_size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0

    def infer(self, x: TensorType, *grad: TensorType) -> TensorType:
        expect(x.rank >= 2, f"a batch axis and a channel axis are needed, and the shape is {list(x.shape)}")
        expect_positive(local_size=self.local_size)
        expect_same_shape(x, *grad)
        if not self.cross_channel:
            raise Unsupported("DirectML's pages disagree on the region of a normalisation that is not cross_channel")
        return x

    def _window(self, rank: int) -> Window:
        """Over the channels and all axes after them. An even one reaches further forward, as ONNX's does."""
        ones, zeros = (1,) * (rank - 1), (0,) * (rank - 2)
        start, end = (self.local_size - 1) // 2, self.local_size // 2
        return Window((self.local_size, *ones[1:]), ones, ones, (start, *zeros), (end, *zeros))

    def _base(self, xp: Namespace, x: Array) -> Array:
        return self.bias + self.alpha / self.local_size * sum(self._window(x.ndim).gather(xp, x * x))

    def decompose(self, b: Builder, node: Node) -> Value | None:
        shape = node.output.shape
        if len(shape) == 4:
            return None
        inputs = [reshape(b, x, shape=(*shape[:2], 1, -1)) for x in node.operands]
        return reshape(b, b.apply(self, *inputs), shape=shape)


class LocalResponseNormalization(LocalResponse):
    """x / (bias + alpha * the mean of x squared over `local_size` neighbouring channels) ** beta."""

    name = "local_response_normalization"
    dml = ("LOCAL_RESPONSE_NORMALIZATION",)

    def compute(self, xp: Namespace, x: Array) -> Array:
        return x * self._base(xp, x) ** -self.beta

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        return [b.apply(LocalResponseNormalizationGrad(**vars(self)), node.operands[0], grads[0])]


class LocalResponseNormalizationGrad(LocalResponse):
    """The gradient of local_response_normalization's input, from that input and the output's gradient."""

    name = "local_response_normalization_grad"
    dml = ("LOCAL_RESPONSE_NORMALIZATION_GRAD",)

    def compute(self, xp: Namespace, x: Array, grad: Array) -> Array:
        base = self._base(xp, x)
        direct = grad * base**-self.beta
        neighbours = self._window(x.ndim).scatter(xp, [direct * x / base] * self.local_size, x.shape[1:])
        return direct - 2 * self.alpha * self.beta / self.local_size * x * neighbours
