"""Resampling and its gradient."""

from collections.abc import Mapping, Sequence
from math import gcd
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from dmlc.builder import Builder, layer
from dmlc.dims import Shape, Size, equal, hints, product
from dmlc.dml.desc import OperatorDesc
from dmlc.errors import Unsupported
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import Floats, Ints, expect, expect_positive, per_axis
from dmlc.ops.views import reshape
from dmlc.tensor import DType, TensorType

Interpolation = Literal["nearest_neighbor", "linear"]

_MAX_RANK = 4


class _Axis(NamedTuple):
    size: Size
    scale: float
    input_offset: float
    output_offset: float


class Sampling(Op):
    """Where each element of a resampled tensor comes from."""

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

    @property
    def _axes(self) -> list[_Axis]:
        return list(map(_Axis, self.output_shape, self.scales, self.input_pixel_offsets, self.output_pixel_offsets))

    def _with_axes(self, axes: Sequence[_Axis]) -> Self:
        names = "output_shape", "scales", "input_pixel_offsets", "output_pixel_offsets"
        return self.replace(**dict(zip(names, zip(*axes))))

    def _centred_axis(self, size: Size, scale: float) -> _Axis:
        rounds_up = self.rounding_direction == "increasing"
        return _Axis(size, scale, 0.5 + _rounding_shift(self.interpolation_mode) * (1 if rounds_up else -1), -0.5)

    def _unclamped(self, axis: _Axis, count: int) -> np.ndarray:
        """The desc holds float32. An index is worked out in it too, since that decides where a tie falls."""
        scale, input_offset, output_offset = np.array(axis[1:], np.float32)
        linear = self.interpolation_mode == "linear"
        at = (np.arange(count, dtype=np.float64 if linear else np.float32) - output_offset) / scale - input_offset
        return at if linear else np.ceil(at) if self.rounding_direction == "increasing" else np.floor(at)

    def coordinates(self, axis: int, input_size: int, count: int | None = None) -> np.ndarray:
        """Where each of the `count` resampled elements along `axis` lies in the original."""
        return np.clip(self._unclamped(self._axes[axis], count or int(self.output_shape[axis])), 0, input_size - 1)

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        if version in ("RESAMPLE1", "RESAMPLE_GRAD"):
            offsets = tuple(offset - _rounding_shift(self.interpolation_mode) for offset in self.input_pixel_offsets)
            return self.struct_attributes(version, input_pixel_offsets=offsets)
        return self.struct_attributes(version)

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        if "RoundingDirection" not in desc.attributes:
            shift = _rounding_shift(desc.attributes["InterpolationMode"])
            given["input_pixel_offsets"] = [offset + shift for offset in desc.attributes["InputPixelOffsets"]]
        return super().from_desc(desc, **given)

    def decompose(self, b: Builder, node: Node) -> Value | None:
        x = node.operands[0]
        if x.rank > _MAX_RANK:
            return self._axis_by_axis(b, x)
        if x.rank < _MAX_RANK:
            op = self._with_axes([self._centred_axis(1, 1.0)] * (_MAX_RANK - x.rank) + self._axes)
            y = b.apply(op, reshape(b, x, shape=(1,) * (_MAX_RANK - x.rank) + x.shape))
            return reshape(b, y, shape=self.output_shape)
        plain = self._in_oldest_terms(x.shape if isinstance(self, ResampleGrad) else self.output_shape)
        return b.apply(plain, x) if plain and plain != self else None

    def _changes(self, axis: _Axis, size: Size) -> bool:
        return (size, axis.scale) != (axis.size, 1) or self._unclamped(axis, 1)[0] != 0

    def _axis_by_axis(self, b: Builder, x: Value) -> Value:
        for index, axis in enumerate(self._axes):
            before, size, after = x.shape[:index], x.shape[index], x.shape[index + 1 :]
            if self._changes(axis, size):
                outer, inner = (self._centred_axis(product(sizes), 1.0) for sizes in (before, after))
                lines = reshape(b, x, shape=(1, outer.size, size, inner.size))
                y = b.apply(self._with_axes([self._centred_axis(1, 1.0), outer, axis, inner]), lines)
                x = reshape(b, y, shape=(*before, axis.size, *after))
        return x

    def _in_oldest_terms(self, resampled: Shape) -> Self | None:
        """The same samples by rounding up, and from centred offsets along each axis where those give them."""
        rounding_up = self.replace(rounding_direction="increasing")
        axes = []
        for axis, size in zip(self._axes, resampled):
            # The pattern repeats with the scale's numerator, so a round scale leaves the size free.
            period = float(np.float32(axis.scale)).as_integer_ratio()[0]
            count = period if period <= 1024 else int(size)
            wanted = self._unclamped(axis, count)
            exact = (np.arange(count) - axis.output_offset) / axis.scale - axis.input_offset
            # Moves the coordinates so that those that give each index lie midway below it.
            midway = float((exact - wanted).max() + (exact - wanted).min() + 1) / 2
            moved = axis._replace(input_offset=axis.input_offset + midway)
            candidates = rounding_up._centred_axis(axis.size, axis.scale), axis, moved
            alike = [one for one in candidates if np.array_equal(rounding_up._unclamped(one, count), wanted)]
            if not alike:
                return None
            axes.append(alike[0])
        return rounding_up._with_axes(axes)


class Resample(Sampling):
    """Samples each axis at (output index - output offset) / scale - input offset, clamped to the edges.

    Nearest-neighbour sampling rounds that up if `rounding_direction` is increasing, and otherwise down.
    """

    name = "resample"
    dml = ("UPSAMPLE_2D", "RESAMPLE", "RESAMPLE1", "RESAMPLE2", "RESAMPLE3")
    undefined = (
        "The antialiasing filter is not documented, so a linear reduction with it is refused. Nor is the rounding"
        " of interpolated integers; `cpu` rounds to the nearest."
    )
    antialiased: bool = False

    def infer(self, x: TensorType) -> TensorType:
        if self.antialiased and self.interpolation_mode == "linear" and min(self.scales) < 1:
            raise Unsupported("DirectML does not document the filter of an antialiased resampling")
        return super().infer(x)

    def compute(self, xp: Namespace, x: Array) -> Array:
        is_integer = not xp.isdtype(x.dtype, "real floating")
        if is_integer and self.interpolation_mode == "linear":
            return xp.round(self.compute(xp, xp.astype(x, xp.float32)))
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
        return super().describe(version, node)

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        assert desc.outputs[0]
        attributes, shape = desc.attributes, desc.outputs[0].sizes
        mode = attributes["InterpolationMode"]
        if desc.type == "UPSAMPLE_2D":
            return cls.centred(shape, (1,) * (len(shape) - 2) + attributes["ScaleSize"][::-1], mode)
        if desc.type == "RESAMPLE":
            return cls.centred(shape, attributes["Scales"], mode)
        return super().from_desc(desc)

    def decompose(self, b: Builder, node: Node) -> Value | None:
        """As a last resort, nearest neighbours are gathered by indices worked out here, which fixes the sizes."""
        if self.antialiased:
            return b.apply(self.replace(antialiased=False), *node.inputs)  # `infer` took no case where it matters.
        if (plainer := super().decompose(b, node)) or self.interpolation_mode == "linear":
            return plainer
        x = node.operands[0]
        for index, axis in enumerate(self._axes):
            if self._changes(axis, x.shape[index]):
                x = b.op(
                    "gather", x, b.constant(self.coordinates(index, int(x.shape[index])), DType.UINT32), axis=index
                )
        return x

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        op = ResampleGrad(**{name: vars(self)[name] for name in Sampling.defaults})
        return [b.apply(op.replace(output_shape=node.operands[0].shape), grads[0])]


class ResampleGrad(Sampling):
    """The gradient of resample's input, whose shape is `output_shape`."""

    name = "resample_grad"
    dml = ("RESAMPLE_GRAD", "RESAMPLE_GRAD1")

    def compute(self, xp: Namespace, grad: Array) -> Array:
        for axis, size in enumerate(map(int, self.output_shape)):
            at = self.coordinates(axis, size, grad.shape[axis])
            before, after = tuple(grad.shape[:axis]), tuple(grad.shape[axis + 1 :])
            if np.array_equal(at, np.arange(size)):
                continue
            if not np.array_equal(at, np.arange(size).repeat(len(at) // size)):
                readers, shares = _readers(at, size)
                shares = xp.asarray(shares.reshape(-1, *(1,) * len(after)), dtype=grad.dtype, device=grad.device)
                grad = xp.take(grad, xp.asarray(readers, device=grad.device), axis=axis) * shares
            grad = xp.sum(xp.reshape(grad, (*before, size, -1, *after)), axis=axis + 1)
        return grad


def _readers(at: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of `size` elements in turn, equally many samples among which are all that read it, and their shares."""
    elements = np.arange(size)[:, None]
    # The coordinates never decrease, so an element's readers are neighbours.
    first, end = np.searchsorted(at, elements - 1, "right"), np.searchsorted(at, elements + 1, "left")
    most = (end - first).max()
    readers = np.minimum(first, len(at) - most) + np.arange(most)
    return readers.ravel(), np.maximum(1 - np.abs(at[readers] - elements), 0).ravel()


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


@layer
def resize(
    b: Builder,
    x: Value,
    *,
    size: Shape,
    mode: Literal["nearest", "nearest_exact", "linear"] = "nearest",
    align_corners: bool = False,
) -> Value:
    """PyTorch's interpolate: brings the axes after the channels to `size`."""
    expect(x.rank >= 3, f"resize needs a batch, channels and spatial axes, not {list(x.shape)}")
    expect(mode == "linear" or not align_corners, "only linear resizing can align corners")
    shape = (*x.shape[:2], *per_axis("size", size, x.rank - 2))
    expect_positive(size=shape[2:], input=x.shape[2:])
    if all(old in (1, new) for old, new in zip(x.shape, shape)):
        return b.op("broadcast", x, shape=shape)  # It needs no scale, so the sizes stay free.
    op = Resample.centred(shape, (1,) * x.rank, "linear" if mode == "linear" else "nearest_neighbor")
    axes = [_resized(axis, old, mode, align_corners) for axis, old in zip(op._axes, x.shape)]
    return b.apply(op._with_axes(axes), x)


def _resized(centred: _Axis, old: Size, mode: str, align_corners: bool) -> _Axis:
    new = centred.size
    if old == new:
        return centred
    if align_corners:
        return _Axis(new, (int(new) - 1 or 1) / (int(old) - 1 or 1), 0.0, 0.0)
    # Only the ratio is fixed, so sizes that grow together stay free.
    old_hint, new_hint = hints((old, new))
    source, target = (size // gcd(old_hint, new_hint) for size in (old_hint, new_hint))
    equal(old * target, new * source)
    axis = centred._replace(scale=target / source)
    if mode == "linear" or source == 1:
        return axis
    # PyTorch rounds down. Moved by half their spacing, no coordinate is a whole number that rounding error could tip.
    return axis._replace(output_offset=-0.5 / source if mode == "nearest" else -0.5 - 0.25 / source)
