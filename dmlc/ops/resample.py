"""Resampling."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np

from dmlc.builder import Builder, layer
from dmlc.dims import Shape
from dmlc.dml.desc import OperatorDesc
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import Floats, Ints, expect, expect_positive, per_axis
from dmlc.tensor import TensorType

Interpolation = Literal["nearest_neighbor", "linear"]


class Resample(Op):
    """Samples each axis at (output index - output offset) / scale - input offset, clamped to the edges.

    Nearest-neighbour sampling rounds that up if `rounding_direction` is increasing, and otherwise down.
    """

    name = "resample"
    dml = ("UPSAMPLE_2D", "RESAMPLE", "RESAMPLE1", "RESAMPLE2")
    output_shape: Shape
    scales: Floats
    input_pixel_offsets: Floats
    output_pixel_offsets: Floats
    interpolation_mode: Interpolation = "nearest_neighbor"
    rounding_direction: Literal["increasing", "decreasing"] = "increasing"

    @classmethod
    def centred(cls, output_shape: Shape, scales: Floats, mode: Interpolation) -> Self:
        """Sampling at pixel centres, which is all that the oldest versions do."""
        return cls(
            output_shape=output_shape,
            scales=tuple(map(float, scales)),
            input_pixel_offsets=(0.5 + _rounding_shift(mode),) * len(scales),
            output_pixel_offsets=(-0.5,) * len(scales),
            interpolation_mode=mode,
        )

    def infer(self, x: TensorType) -> TensorType:
        lists = self.output_shape, self.scales, self.input_pixel_offsets, self.output_pixel_offsets
        expect(all(len(values) == x.rank for values in lists), f"each list needs a value for all {x.rank} axes")
        expect(all(scale > 0 for scale in self.scales), "scales must be positive")
        return TensorType(x.dtype, self.output_shape)

    def coordinates(self, axis: int, input_size: int) -> np.ndarray:
        """Where each output index along `axis` samples the input."""
        shifted = np.arange(int(self.output_shape[axis])) - self.output_pixel_offsets[axis]
        at = np.clip(shifted / self.scales[axis] - self.input_pixel_offsets[axis], 0, input_size - 1)
        if self.interpolation_mode == "linear":
            return at
        return np.ceil(at) if self.rounding_direction == "increasing" else np.floor(at)

    def compute(self, xp: Namespace, x: Array) -> Array:
        for axis in reversed(range(x.ndim)):
            at = self.coordinates(axis, x.shape[axis])
            if np.array_equal(at, np.arange(x.shape[axis])):
                continue
            below, above = (
                xp.asarray(index.astype(np.int64), device=x.device) for index in (np.floor(at), np.ceil(at))
            )
            y = xp.take(x, below, axis=axis)
            if self.interpolation_mode == "linear":
                share = (at % 1).reshape(-1, *(1,) * (x.ndim - axis - 1))
                y = y + (xp.take(x, above, axis=axis) - y) * xp.asarray(share, dtype=x.dtype, device=x.device)
            x = y
        return x

    def whole_factors(self, x: TensorType) -> Ints | None:
        """Each axis's factor, if this is a centred upsampling by whole numbers."""
        factors = tuple(map(int, self.scales))
        grown = tuple(size * factor for size, factor in zip(x.shape, factors))
        return factors if self == self.centred(grown, factors, self.interpolation_mode) else None

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        mode = self.interpolation_mode
        if version == "UPSAMPLE_2D":
            factors = self.whole_factors(node.operands[0].type)
            if not factors or set(factors[:-2]) != {1}:
                return None
            return {"ScaleSize": (factors[-1], factors[-2]), "InterpolationMode": mode}
        if version == "RESAMPLE":
            is_centred = self == self.centred(self.output_shape, self.scales, mode)
            return {"InterpolationMode": mode, "Scales": self.scales} if is_centred else None
        if version == "RESAMPLE1":
            offsets = tuple(offset - _rounding_shift(mode) for offset in self.input_pixel_offsets)
            return self.struct_attributes(version, input_pixel_offsets=offsets)
        return self.struct_attributes(version)

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        assert desc.outputs[0]
        attributes, shape = desc.attributes, desc.outputs[0].sizes
        mode = attributes["InterpolationMode"]
        if desc.type == "UPSAMPLE_2D":
            return cls.centred(shape, (1,) * (len(shape) - 2) + attributes["ScaleSize"][::-1], mode)
        if desc.type == "RESAMPLE":
            return cls.centred(shape, attributes["Scales"], mode)
        if desc.type == "RESAMPLE1":
            given["input_pixel_offsets"] = [o + _rounding_shift(mode) for o in attributes["InputPixelOffsets"]]
        return super().from_desc(desc, **given)


def _rounding_shift(mode: Interpolation) -> float:
    """Older versions round to the nearest index, ties downward: the ceiling of half a pixel less."""
    return 0.5 if mode == "nearest_neighbor" else 0.0


@layer
def upsample(b: Builder, x: Value, *, factor: Ints, mode: Literal["nearest", "linear"] = "nearest") -> Value:
    """Enlarges the axes after the channels by whole factors, as PyTorch's Upsample does."""
    expect(x.rank >= 3, f"upsample needs a batch, channels and spatial axes, not {list(x.shape)}")
    factors = (1, 1, *per_axis("factor", factor, x.rank - 2))
    expect_positive(factor=factors[2:])
    shape = tuple(size * times for size, times in zip(x.shape, factors))
    return b.apply(Resample.centred(shape, factors, "linear" if mode == "linear" else "nearest_neighbor"), x)
