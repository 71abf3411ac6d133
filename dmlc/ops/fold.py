"""Cuts an image into patches, and adds patches back into an image."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from dmlc.builder import Builder
from dmlc.dims import Shape, product, same_shape
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace
from dmlc.ops.fields import Ints, expect
from dmlc.ops.views import reshape, with_rank
from dmlc.ops.windows import Window, Windowed
from dmlc.tensor import TensorType

# The filter that stands in for a fold grows with the square of the places in the window.
_MAX_PICKED_PLACES = 1024


class Patches(Windowed):
    """Patches are [batch, channels * window, positions], with leading 1s up to the image's rank.

    DirectML's examples leave those 1s out, but its constraints want both tensors to have one rank.
    """

    window_sizes: Ints

    @property
    def window(self) -> Window:
        return self.window_of(self.window_sizes)

    def _patches_shape(self, image: Shape) -> Shape:
        positions = product(self.window.positions(image[2:]))
        return (1,) * (len(image) - 3) + (image[0], image[1] * prod(self.window_sizes), positions)

    @property
    def _suits_convolution(self) -> bool:
        return len(self.window_sizes) <= 3 and prod(self.window_sizes) <= _MAX_PICKED_PLACES

    def _convolved(self, b: Builder, planes: Value, **fields: Any) -> Value:
        """By a filter whose channels each pick one place in the window."""
        picks = np.eye(prod(self.window_sizes), dtype=np.float32).reshape(-1, 1, *self.window_sizes)
        return b.op("convolution", planes, b.constant(picks, planes.dtype), **self.window.placement, **fields)


class Unfold(Patches):
    """PyTorch's Unfold, in any number of dimensions: gives [batch, channels * window, positions]."""

    name = "unfold"
    dml = ("UNFOLD",)

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value:
        patches = b.apply(cls(**fields).on_axes(inputs[0].rank - 2), *inputs)
        return reshape(b, patches, shape=patches.shape[-3:])

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, self._patches_shape(x.shape))

    def compute(self, xp: Namespace, x: Array) -> Array:
        return xp.reshape(xp.stack(list(self.window.gather(xp, x)), axis=2), self._patches_shape(x.shape))

    def decompose(self, b: Builder, node: Node) -> Value | None:
        x = node.operands[0]
        if not self._suits_convolution:
            return None
        planes = reshape(b, x, shape=(x.shape[0] * x.shape[1], 1, *x.shape[2:]))
        return reshape(b, self._convolved(b, planes), shape=node.output.shape)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        return [b.apply(Fold(**vars(self), output_shape=node.operands[0].shape), grads[0])]


class Fold(Patches):
    """PyTorch's Fold: sums patches, as unfold gives them, into [batch, channels, ...] of `output_shape`."""

    name = "fold"
    dml = ("FOLD",)
    output_shape: Shape

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        return super().build(b, with_rank(b, inputs[0], len(fields["output_shape"])), **fields)

    def infer(self, x: TensorType) -> TensorType:
        needed = self._patches_shape(self.output_shape)
        expect(same_shape(x.shape, needed), f"the patches must be {list(needed[-3:])}, not {list(x.shape[-3:])}")
        return TensorType(x.dtype, self.output_shape)

    def compute(self, xp: Namespace, x: Array) -> Array:
        sizes = self.output_shape[2:]
        patches = xp.reshape(x, (*self.output_shape[:2], -1, *self.window.positions(sizes)))
        return self.window.scatter(xp, xp.unstack(patches, axis=2), sizes)

    def decompose(self, b: Builder, node: Node) -> Value | None:
        batch, channels, *sizes = self.output_shape
        if not self._suits_convolution:
            return None
        shape = (batch * channels, prod(self.window_sizes), *self.window.positions(tuple(sizes)))
        patches = reshape(b, node.operands[0], shape=shape)
        planes = self._convolved(b, patches, direction="backward", output_padding=self.window.left_over(tuple(sizes)))
        return reshape(b, planes, shape=self.output_shape)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        return [b.apply(Unfold(window_sizes=self.window_sizes, **self.window.placement), grads[0])]
