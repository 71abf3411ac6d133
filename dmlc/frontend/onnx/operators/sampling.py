"""Sampling at coordinates that are themselves data."""

import itertools
from functools import reduce
from operator import add, mul
from typing import Any

from dmlc.dims import product
from dmlc.frontend.onnx.call import Call, converts, supported
from dmlc.graph import Value
from dmlc.ops.fields import Ints, expect
from dmlc.ops.terms import Term, Terms
from dmlc.tensor import DType, packed_strides

_CUBIC = -0.75


@converts("GridSample", "com.microsoft.GridSample")
def grid_sample(
    c: Call, x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Value:
    """DirectML has no such operator, so each neighbour is gathered and weighted."""
    f, sizes = Terms(c.b), tuple(map(int, x.shape[2:]))
    expect(padding_mode in ("zeros", "border", "reflection"), f"unknown padding_mode {padding_mode!r}")
    points = f.reshape(f.cast(grid, dtype=DType.FLOAT32), shape=(grid.shape[0], 1, product(grid.shape[1:-1]), -1))
    taps = []
    for size, stride, column in zip(
        sizes, packed_strides(sizes), c.b.ops("split", points.value, axis=3, count=len(sizes))[::-1]
    ):
        unit = f.reshape(column, shape=column.shape[:3]) + 1
        at = unit * ((size - 1) / 2) if align_corners else unit * (size / 2) - 0.5
        along_axis = []
        for index, weight in _neighbours(f, at, mode.removeprefix("bi"), size, padding_mode, align_corners):
            inside = _confined(f, index, size, padding_mode, align_corners)
            kept = f.where(f.equal(inside, index), weight, 0) if padding_mode == "zeros" else weight
            along_axis.append((f.cast(inside, dtype=DType.INT32) * stride, kept))
        taps.append(along_axis)
    planes = f.reshape(x, shape=(*x.shape[:2], product(sizes)))
    terms = []
    for corner in itertools.product(*taps):
        offsets, weights = zip(*corner)
        indices = f.broadcast(reduce(add, offsets), shape=(*x.shape[:2], points.value.shape[2]))
        terms.append(f.gather_elements(planes, indices, axis=2) * f.cast(reduce(mul, weights), dtype=x.dtype))
    return c.reshape(reduce(add, terms).value, *x.shape[:2], *grid.shape[1:-1])


def _neighbours(f: Terms, at: Term, mode: str, size: int, padding: str, corners: int) -> list[tuple[Term, Any]]:
    """The indices that contribute along one axis, each with its weight."""
    if mode != "cubic" and padding != "zeros":
        at = _confined(f, at, size, padding, corners)
    if mode == "nearest":
        return [(f.round(at), f(f.b.constant(1, DType.FLOAT32)))]
    below = f.floor(at)
    share = at - below
    if mode == "linear":
        return [(below, 1 - share), (below + 1, share)]
    expect(mode == "cubic", f"unknown mode {mode!r}")
    near = [((d * (_CUBIC + 2) - (_CUBIC + 3)) * d * d + 1) for d in (share, 1 - share)]
    far = [(((d - 5) * d + 8) * d - 4) * _CUBIC for d in (share + 1, 2 - share)]
    return [(below + step, weight) for step, weight in zip(range(-1, 3), (far[0], *near, far[1]))]


def _confined(f: Terms, at: Term, size: int, padding: str, corners: int) -> Term:
    low, span = (0.0, size - 1) if corners else (-0.5, size)
    if padding == "reflection" and span:
        at = low + span - f.abs(f.modulus_floor(at - low, 2 * span) - span)
    return f.clip(at, min=0, max=size - 1)


@converts("RoiAlign")
def roi_align(
    c: Call,
    x: Value,
    regions: Value,
    batches: Value,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "",
) -> Value:
    supported(mode == "avg", "the max mode, which DirectML defines otherwise,")
    is_centred = (coordinate_transformation_mode or ("half_pixel" if c.opset >= 16 else "")) == "half_pixel"
    if not is_centred:
        # The older mode makes each region at least one pixel wide and high.
        first, last = c.b.ops("split", regions, axis=1, count=2)
        regions = c.op("join", first, c.op("max", last, c.op("add", first, 1 / spatial_scale)), axis=1)
    samples = ("minimum_samples_per_output", "maximum_samples_per_output") if sampling_ratio > 0 else ()
    return c.op(
        "roi_align",
        x,
        regions,
        batches,
        output_size=(output_height, output_width),
        spatial_scale_x=spatial_scale,
        spatial_scale_y=spatial_scale,
        input_pixel_offset=0.5 if is_centred else 0.0,
        **dict.fromkeys(samples, sampling_ratio),
    )


@converts("MaxRoiPool")
def max_roi_pool(c: Call, x: Value, regions: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Value:
    return c.op("roi_pooling", x, regions, pooled_size=pooled_shape, spatial_scale=spatial_scale)
