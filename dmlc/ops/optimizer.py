"""DirectML's own optimiser."""

from typing import Any

from dmlc.builder import Builder
from dmlc.dims import product
from dmlc.graph import Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import expect, expect_same_dtype, expect_same_shape
from dmlc.ops.views import reshape
from dmlc.tensor import TensorType


class AdamOptimizer(Op):
    """One step of Adam, counted from 1: new parameters and moments. Unlike PyTorch's, epsilon is not bias-corrected."""

    name = "adam_optimizer"
    dml = ("ADAM_OPTIMIZER",)
    undefined = "The page's text makes the step uint32 and its table a float. dmlc follows the table."
    learning_rate: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        *tensors, step = inputs
        expect_same_shape(*(x.type for x in tensors))
        expect(product(step.shape) == 1, f"the training step is one number, not {list(step.shape)}")
        step = b.op("cast", step, dtype=tensors[0].dtype)
        outputs = b.apply_all(cls(**fields), *(reshape(b, x, shape=(1, 1, 1, -1)) for x in (*tensors, step)))
        return tuple(reshape(b, y, shape=tensors[0].shape) for y in outputs)

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        expect_same_dtype(*inputs[:4])
        expect(0 <= self.beta1 < 1 and 0 <= self.beta2 < 1, "beta1 and beta2 must be at least 0 and less than 1")
        return inputs[:3]

    def compute(self, xp: Namespace, x: Array, first: Array, second: Array, gradient: Array, step: Array) -> Array:
        first = self.beta1 * first + (1 - self.beta1) * gradient
        second = self.beta2 * second + (1 - self.beta2) * gradient * gradient
        step = xp.astype(step, xp.float64)
        rate = self.learning_rate * xp.sqrt(1 - self.beta2**step) / (1 - self.beta1**step)
        return x - xp.astype(rate, x.dtype) * first / (xp.sqrt(second) + self.epsilon), first, second
