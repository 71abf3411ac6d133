"""Pooling over regions of interest."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from dmlc.builder import Builder
from dmlc.dims import Shape, equal, hints, product
from dmlc.dml.desc import OperatorDesc
from dmlc.errors import Unsupported
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace, Op
from dmlc.ops.fields import expect, expect_integers, expect_positive, expect_same_dtype
from dmlc.ops.indexing import positions
from dmlc.ops.views import reshape, with_rank
from dmlc.tensor import DType, TensorType

_MOST_SAMPLES = 1 << 13


def _count_regions(x: TensorType, regions: TensorType, columns: int) -> Any:
    expect(x.rank == 4, f"the input must be [batch, channels, height, width], not {list(x.shape)}")
    expect_same_dtype(x, regions)
    fits = regions.rank >= 2 and equal(regions.shape[-1], columns) and product(regions.shape[:-2]) == 1
    expect(fits, f"the regions must be [count, {columns}], not {list(regions.shape)}")
    return regions.shape[-2]


def _finite(regions: Array, columns: int) -> Array:
    expect(np.isfinite(regions).all(), "a region of interest has a coordinate that is not finite")
    return regions.reshape(-1, columns)


class RoiPooling(Op):
    """Max-pools each region, a row of [batch index, x1, y1, x2, y2], to `pooled_size`: [height, width]."""

    name = "roi_pooling"
    dml = ("ROI_POOLING",)
    numpy_only = True
    undefined = "A cell wholly outside the input is not documented. `cpu` gives 0, as ONNX does."
    pooled_size: tuple[int, int]
    spatial_scale: float = 1.0

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        return b.apply(cls(**fields), inputs[0], with_rank(b, inputs[1], 4))

    def infer(self, x: TensorType, regions: TensorType) -> TensorType:
        expect_positive(pooled_size=self.pooled_size)
        return TensorType(x.dtype, (_count_regions(x, regions, 5), x.shape[1], *self.pooled_size))

    def compute(self, xp: Namespace, x: Array, regions: Array) -> Array:
        regions = _finite(regions, 5)
        corners = regions[:, 1:] * self.spatial_scale
        pooled = []
        for batch, (x1, y1, x2, y2) in zip(
            positions(np, regions[:, 0], len(x)), np.trunc(corners + np.copysign(0.5, corners))
        ):
            rows = _pool_first_axis(x[batch].transpose(1, 2, 0), int(y1), int(y2), self.pooled_size[0])
            pooled.append(_pool_first_axis(rows.swapaxes(0, 1), int(x1), int(x2), self.pooled_size[1]).T)
        return np.nan_to_num(np.stack(pooled), nan=np.nan, posinf=np.inf, neginf=0)

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        return self.struct_attributes(version, pooled_size=self.pooled_size[::-1])

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        return super().from_desc(desc, pooled_size=tuple(desc.attributes["PooledSize"])[::-1])


def _pool_first_axis(x: Array, first: int, last: int, cells: int) -> Array:
    extent = max(last - first + 1, 1)
    bounds = [(first + i * extent // cells, first - (-(i + 1) * extent // cells)) for i in range(cells)]
    return np.stack([x[max(start, 0) : max(end, 0)].max(axis=0, initial=-np.inf) for start, end in bounds])


class _Samples(NamedTuple):
    """Along one axis of a region: `weights` @ input[`window`] gives the samples."""

    window: slice
    weights: np.ndarray
    outside: np.ndarray


class _Aligned(Op):
    numpy_only = True
    reduction_function: Literal["average", "max"] = "average"
    interpolation_mode: Literal["linear", "nearest_neighbor"] = "linear"
    spatial_scale_x: float = 1.0
    spatial_scale_y: float = 1.0
    input_pixel_offset: float = 0.5
    output_pixel_offset: float = -0.5
    minimum_samples_per_output: int = 1
    maximum_samples_per_output: int = 2**32 - 1
    align_regions_to_corners: bool = False

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        *tensors, regions, batches = inputs
        expect_integers("batch indices", batches.type)
        batches = reshape(b, b.op("cast", batches, dtype=DType.UINT32), shape=(1, 1, 1, -1))
        return b.apply(cls(**fields), *tensors, with_rank(b, regions, 4), batches)

    def _check(self, x: TensorType, regions: TensorType, batches: TensorType) -> Any:
        if self.align_regions_to_corners:
            raise Unsupported("DirectML does not document where align_regions_to_corners puts the samples")
        ordered = 1 <= self.minimum_samples_per_output <= self.maximum_samples_per_output
        expect(ordered, "minimum_samples_per_output must be from 1 to maximum_samples_per_output")
        count = _count_regions(x, regions, 4)
        expect(equal(product(batches.shape), count), f"{count} regions need as many batch indices")
        return count

    def _regions(
        self, shape: Sequence[int], cells: Sequence[int], regions: Array, batches: Array
    ) -> Iterator[tuple[int, _Samples, _Samples]]:
        scales = np.array([self.spatial_scale_x, self.spatial_scale_y] * 2, regions.dtype)
        for batch, (x1, y1, x2, y2) in zip(
            positions(np, batches.ravel(), shape[0]), _finite(regions.reshape(-1, 4) * scales, 4)
        ):
            yield batch, self._samples(y1, y2, cells[0], shape[2]), self._samples(x1, x2, cells[1], shape[3])

    def _samples(self, start: Any, end: Any, cells: int, size: int) -> _Samples:
        wanted = math.ceil(abs(end - start) / cells)
        count = cells * min(max(wanted, self.minimum_samples_per_output), self.maximum_samples_per_output)
        expect(count <= _MOST_SAMPLES, f"a region needs {count} samples along one axis; the limit is {_MOST_SAMPLES}")
        places = (np.arange(count) - self.output_pixel_offset) * (end - start) / count + start - self.input_pixel_offset
        outside = (places < -1) | (places > size)
        places = np.clip(
            np.ceil(places - 0.5) if self.interpolation_mode == "nearest_neighbor" else places, 0, size - 1
        )
        first, last = math.floor(places.min()), math.ceil(places.max())
        weights = np.maximum(1 - np.abs(places[:, None] - np.arange(first, last + 1)), 0) * ~outside[:, None]
        return _Samples(slice(first, last + 1), weights.astype(start.dtype), outside)


def _sampled(image: Array, rows: _Samples, columns: _Samples, cells: Sequence[int], outside: float) -> Array:
    """[channels, height, width, the samples of that cell]."""
    samples = rows.weights @ image[:, rows.window, columns.window] @ columns.weights.T
    samples[:, rows.outside[:, None] | columns.outside] = outside
    by_cell = samples.reshape(len(image), cells[0], len(rows.outside) // cells[0], cells[1], -1).swapaxes(2, 3)
    return by_cell.reshape(len(image), *cells, -1)


class RoiAlign(_Aligned):
    """Resamples each region, a row of [x1, y1, x2, y2], to `output_size`: [height, width]."""

    name = "roi_align"
    dml = ("ROI_ALIGN", "ROI_ALIGN1")
    undefined = (
        "`align_regions_to_corners` is refused. As in ONNX, `cpu` rounds the count of samples up, "
        "and a sample is out of bounds from one pixel outside the input."
    )
    output_size: tuple[int, int]
    out_of_bounds_input_value: float = 0.0

    def infer(self, x: TensorType, regions: TensorType, batches: TensorType) -> TensorType:
        expect_positive(output_size=self.output_size)
        return TensorType(x.dtype, (self._check(x, regions, batches), x.shape[1], *self.output_size))

    def compute(self, xp: Namespace, x: Array, regions: Array, batches: Array) -> Array:
        reduce: Any = np.mean if self.reduction_function == "average" else np.max
        found = self._regions(x.shape, self.output_size, regions, batches)
        return np.stack(
            [
                reduce(_sampled(x[batch], rows, columns, self.output_size, self.out_of_bounds_input_value), axis=-1)
                for batch, rows, columns in found
            ]
        )

    def describe(self, version: str, node: Node) -> Mapping[str, Any] | None:
        return self.struct_attributes(version, output_size=self.defaults["output_size"])

    @classmethod
    def from_desc(cls, desc: OperatorDesc, **given: Any) -> Self:
        assert desc.outputs[0]
        return super().from_desc(desc, output_size=desc.outputs[0].sizes[2:])

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        x, regions, batches = node.operands
        op = RoiAlignGrad(output_shape=x.shape, **{name: vars(self)[name] for name in _Aligned.defaults})
        return [b.apply(op, x if self.reduction_function == "max" else None, grads[0], regions, batches), None, None]


class RoiAlignGrad(_Aligned):
    """The gradient for the input of `roi_align`, whose shape is `output_shape`. Only `max` needs that input."""

    name = "roi_align_grad"
    dml = ("ROI_ALIGN_GRAD",)
    undefined = "The gradient for the regions is documented for one sample per output only, so it is not offered."
    output_shape: Shape

    def infer(
        self, x: TensorType | None, gradient: TensorType, regions: TensorType, batches: TensorType
    ) -> tuple[TensorType, TensorType]:
        result = TensorType(gradient.dtype, self.output_shape)
        count = self._check(result, regions, batches)
        expect_positive(output_shape=self.output_shape)
        expect(x == result if x else self.reduction_function != "max", f"the input must be {result}")
        fits = gradient.rank == 4 and equal(gradient.shape[0], count) and equal(gradient.shape[1], result.shape[1])
        expect(fits, f"the gradient must be [{count}, {result.shape[1]}, height, width]")
        return result, regions

    def compute(self, xp: Namespace, x: Array | None, gradient: Array, regions: Array, batches: Array) -> Array:
        total, (_, channels, *cells) = np.zeros(hints(self.output_shape), gradient.dtype), gradient.shape
        for part, (batch, rows, columns) in zip(gradient, self._regions(total.shape, cells, regions, batches)):
            down, across = len(rows.outside) // cells[0], len(columns.outside) // cells[1]
            shares = np.full(down * across, 1 / (down * across), gradient.dtype)
            if x is not None and self.reduction_function == "max":
                shares = _sampled(x[batch], rows, columns, cells, 0).argmax(-1)[..., None] == np.arange(down * across)
            spread = (part[..., None] * shares).reshape(channels, *cells, down, across).swapaxes(2, 3)
            spread = spread.reshape(channels, len(rows.outside), -1)
            total[batch, :, rows.window, columns.window] += rows.weights.T @ spread @ columns.weights
        return total
