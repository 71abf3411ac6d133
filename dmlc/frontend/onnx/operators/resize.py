"""Resize and Upsample. DirectML's resampling does nearest and linear; the rest is a weighted gather."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmlc.dims import Expr, Shape, Size, equal, hint
from dmlc.frontend.onnx.call import Call, converts
from dmlc.frontend.onnx.operators.shapes import along
from dmlc.graph import Value
from dmlc.ops.fields import Floats, Ints, expect
from dmlc.ops.resample import Resample
from dmlc.tensor import DType, normalize_axes

# For each way to pick the nearest index: what to subtract, and whether then to round up.
_ROUNDINGS = {
    "round_prefer_floor": (0.5, True),
    "round_prefer_ceil": (-0.5, False),
    "floor": (0, False),
    "ceil": (0, True),
}
# A scale such as 7/3 is inexact, so a coordinate that should be whole is moved this far to its safe side.
_TIE_MARGIN = 1e-4


@dataclass(frozen=True)
class _Axis:
    """Output index i samples the input at (i - output_offset) / step - input_offset, as in DirectML."""

    size: Size
    scale: float = 1.0
    step: float = 1.0
    input_offset: float = 0.5
    output_offset: float = -0.5

    def coordinates(self) -> np.ndarray:
        return (np.arange(int(self.size)) - self.output_offset) / self.step - self.input_offset


@converts("Resize", "Upsample")
def resize(
    c: Call,
    x: Value,
    roi: Value | None = None,
    scales: Floats = (),
    sizes: Shape = (),
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    axes: Ints | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Value:
    transform, mode = coordinate_transformation_mode, mode.replace("bilinear", "linear")
    expect(mode in ("nearest", "linear", "cubic"), f"unknown mode {mode!r}")
    if c.opset < 11 or c.node.op_type == "Upsample":
        scales = tuple(c.require("scales", roi).tolist()) if roi else scales
        transform, nearest_mode = "asymmetric", "floor" if min(scales) >= 1 else "ceil"
    chosen = normalize_axes(range(x.rank) if axes is None else axes, x.rank)
    crops = transform == "tf_crop_and_resize"
    regions = c.require("roi", roi).reshape(2, -1).T.tolist() if crops and roi else [(0, 1)] * len(chosen)
    is_plain = len(sizes) == x.rank and not (crops or axes) and keep_aspect_ratio_policy == "stretch"
    if is_plain and all(old in (1, new) for old, new in zip(x.shape, sizes)):
        return c.op("broadcast", x, shape=tuple(sizes))  # It needs no scale, so the sizes stay free.
    targets = _targets([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    plan = [_Axis(size) for size in x.shape]
    for axis, (size, scale), region in zip(chosen, targets, regions, strict=True):
        if scale != 1 or tuple(region) != (0, 1):
            plan[axis] = _map_axis(transform, x.shape[axis], size, scale, region)
    changed = [axis for axis in range(x.rank) if plan[axis] != _Axis(x.shape[axis])]
    y = x
    if mode == "cubic" or (mode == "linear" and antialias and any(axis.scale < 1 for axis in plan)):
        for axis in changed:
            y = _filter(c, y, axis, plan[axis], cubic_coeff_a if mode == "cubic" else None, antialias, exclude_outside)
    elif changed:
        y = _resample(c, x, plan, None if mode == "linear" else nearest_mode)
    for axis in changed if crops else ():
        at = plan[axis].coordinates()
        inside = c.b.constant((at > -_TIE_MARGIN) & (at < int(x.shape[axis]) - 1 + _TIE_MARGIN))
        y = c.op("where", along(c, inside, axis, x.rank), y, extrapolation_value)
    return y


def _targets(old: Sequence[Size], scales: Floats, sizes: Shape, policy: str) -> list[tuple[Size, float]]:
    """Each axis's new size and its scale. A free size stays free where the scale does not depend on it."""
    expect(len(sizes or scales) == len(old), f"it needs scales or sizes for {len(old)} axes")
    if not sizes:
        expect(all(0 < scale < math.inf for scale in scales), "its scales must be positive")
        return [(_scaled(size, scale), scale) for size, scale in zip(old, scales)]
    if policy != "stretch":
        scale = {"not_larger": min, "not_smaller": max}[policy](int(new) / int(size) for size, new in zip(old, sizes))
        return [(int(scale * int(size) + 0.5), scale) for size in old]
    return [(new, _proportion(new, size)) for size, new in zip(old, sizes)]


def _scaled(size: Size, scale: float) -> Size:
    numerator, denominator = scale.as_integer_ratio()
    return size * numerator // denominator if denominator <= 256 else int(np.float32(scale) * np.float32(int(size)))


def _proportion(new: Size, old: Size) -> float:
    if isinstance(old, Expr) and not hint(new) % hint(old) and equal(new, old * (hint(new) // hint(old))):
        return float(hint(new) // hint(old))
    if isinstance(old, Expr) and not hint(old) % hint(new) and equal(old, new * (hint(old) // hint(new))):
        return hint(new) / hint(old)
    return int(new) / int(old)


def _map_axis(transform: str, old: Size, new: Size, scale: float, region: Sequence[float]) -> _Axis:
    if transform == "half_pixel" or (transform == "pytorch_half_pixel" and new > 1):
        return _Axis(new, scale, scale)
    if transform in ("asymmetric", "pytorch_half_pixel"):
        return _Axis(new, scale, scale, 0, 0)
    if transform == "tf_half_pixel_for_nn":
        return _Axis(new, scale, scale, 0)
    last, width = int(old) - 1, int(new)
    if transform == "half_pixel_symmetric":
        return _Axis(new, scale, scale, 0.5 - int(old) / 2 * (1 - int(new) / (scale * int(old))))
    expect(transform in ("align_corners", "tf_crop_and_resize"), f"unknown coordinate transformation {transform!r}")
    start, end = region
    if width <= 1 or not last:
        return _Axis(new, scale, scale, 0 if transform == "align_corners" else -(start + end) / 2 * last, 0)
    return _Axis(new, scale, (width - 1) / ((end - start) * last), -start * last, 0)


def _resample(c: Call, x: Value, plan: Sequence[_Axis], rounding: str | None) -> Value:
    shape, steps = tuple(axis.size for axis in plan), tuple(axis.step for axis in plan)
    if rounding and all(_repeats(axis, rounding) for axis in plan):
        return _upsample(c, x, shape, steps, "nearest")
    if not rounding and all(axis.step.is_integer() and axis == _Axis(axis.size, axis.step, axis.step) for axis in plan):
        return _upsample(c, x, shape, steps, "linear")
    shift, up = _ROUNDINGS[rounding] if rounding else (0, True)
    margins = [_TIE_MARGIN if rounding and math.frexp(step)[0] != 0.5 else 0 for step in steps]
    return c.op(
        "resample",
        x,
        output_shape=shape,
        scales=steps,
        input_pixel_offsets=[axis.input_offset + shift + (m if up else -m) for axis, m in zip(plan, margins)],
        output_pixel_offsets=[float(axis.output_offset) for axis in plan],
        interpolation_mode="nearest_neighbor" if rounding else "linear",
        rounding_direction="increasing" if up else "decreasing",
    )


def _upsample(c: Call, x: Value, shape: Shape, steps: Floats, mode: str) -> Value:
    factors = tuple(map(int, steps))
    if x.rank > 2 and factors[:2] == (1, 1) and shape == tuple(size * k for size, k in zip(x.shape, factors)):
        return c.op("upsample", x, factor=factors[2:], mode=mode)
    return c.b.apply(Resample.centred(shape, steps, "linear" if mode == "linear" else "nearest_neighbor"), x)


def _repeats(axis: _Axis, rounding: str) -> bool:
    """Whether nearest sampling just repeats each element, which DirectML's oldest operators can do."""
    offsets = axis.input_offset, axis.output_offset
    is_centred = offsets == (0.5, -0.5) and (axis.step == 1 or rounding.startswith("round"))
    return axis.step.is_integer() and (is_centred or (offsets == (0, 0) and rounding == "floor"))


def _filter(c: Call, x: Value, axis: int, plan: _Axis, cubic: float | None, antialias: int, exclude: int) -> Value:
    size, at = int(x.shape[axis]), plan.coordinates()[:, None]
    shrink = min(plan.scale, 1) if antialias else 1
    reach = math.ceil((1 if cubic is None else 2) / shrink)
    taps = np.floor(at) + np.arange(1 - reach, reach + 1)
    distance = abs(taps - at) * shrink
    weights = np.maximum(1 - distance, 0) if cubic is None else cubic_weights(distance, cubic)
    if exclude:
        weights *= (taps >= 0) & (taps < size)
    weights /= weights.sum(axis=1, keepdims=True)
    wide = x if x.dtype.is_float else c.cast(x, DType.FLOAT32)
    samples = c.op("gather", wide, c.b.constant(taps.clip(0, size - 1), DType.INT32), axis=axis)
    factors = c.b.constant(weights.astype(np.float32).reshape(*taps.shape, *[1] * (x.rank - axis - 1)), wide.dtype)
    y = c.op("reduce", c.op("mul", samples, factors), function="sum", axes=(axis + 1,), keep_dims=False)
    if x.dtype.is_float:
        return y
    limits = np.iinfo(x.dtype.numpy)
    return c.cast(c.op("clip", c.op("round", y), min=limits.min, max=limits.max), x.dtype)


def cubic_weights(distance: np.ndarray, a: float) -> np.ndarray:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))
