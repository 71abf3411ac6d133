"""Trading channels for pixels, and back."""

from collections.abc import Sequence
from typing import Any, Literal

from dmlc.builder import Builder, layer
from dmlc.dims import equal
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import expect, expect_positive
from dmlc.tensor import TensorType


class _Blocks(Op):
    block_size: int
    order: Literal["depth_column_row", "column_row_depth"] = "depth_column_row"

    def _check(self, x: TensorType) -> None:
        expect(x.rank == 4, f"{self.name} needs [batch, channels, height, width], not {list(x.shape)}")
        expect_positive(block_size=self.block_size)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        inverse = SpaceToDepth if isinstance(self, DepthToSpace) else DepthToSpace
        return [b.apply(inverse(**vars(self)), grads[0])]


class DepthToSpace(_Blocks):
    """Spreads channels over blocks of pixels. `column_row_depth` is PyTorch's PixelShuffle."""

    name = "depth_to_space"
    dml = ("DEPTH_TO_SPACE", "DEPTH_TO_SPACE1")

    def infer(self, x: TensorType) -> TensorType:
        self._check(x)
        (batch, channels, height, width), k = x.shape, self.block_size
        expect(equal(channels % k**2, 0), f"{channels} channels are not a multiple of {k**2}")
        return TensorType(x.dtype, (batch, channels // k**2, height * k, width * k))

    def compute(self, xp: Namespace, x: Array) -> Array:
        (batch, _, height, width), k = x.shape, self.block_size
        if self.order == "depth_column_row":
            blocks = xp.permute_dims(xp.reshape(x, (batch, k, k, -1, height, width)), (0, 3, 4, 1, 5, 2))
        else:
            blocks = xp.permute_dims(xp.reshape(x, (batch, -1, k, k, height, width)), (0, 1, 4, 2, 5, 3))
        return xp.reshape(blocks, (batch, -1, height * k, width * k))


class SpaceToDepth(_Blocks):
    """Gathers blocks of pixels into channels. `column_row_depth` is PyTorch's PixelUnshuffle."""

    name = "space_to_depth"
    dml = ("SPACE_TO_DEPTH", "SPACE_TO_DEPTH1")

    def infer(self, x: TensorType) -> TensorType:
        self._check(x)
        (batch, channels, height, width), k = x.shape, self.block_size
        expect(equal(height % k, 0) and equal(width % k, 0), f"{height} by {width} is not a multiple of {k}")
        return TensorType(x.dtype, (batch, channels * k**2, height // k, width // k))

    def compute(self, xp: Namespace, x: Array) -> Array:
        (batch, channels, height, width), k = x.shape, self.block_size
        blocks = xp.reshape(x, (batch, channels, height // k, k, width // k, k))
        axes = (0, 3, 5, 1, 2, 4) if self.order == "depth_column_row" else (0, 1, 3, 5, 2, 4)
        return xp.reshape(xp.permute_dims(blocks, axes), (batch, -1, height // k, width // k))


@layer
def pixel_shuffle(b: Builder, x: Value, *, factor: int) -> Value:
    """PyTorch's PixelShuffle: `factor` times the height and width, from `factor` squared times the channels."""
    expect_positive(factor=factor)
    return b.apply(DepthToSpace(block_size=factor, order="column_row_depth"), x)
