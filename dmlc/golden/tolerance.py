"""How close a result must be, and how close it is."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

# For each precision: the share of the largest expected magnitude, and of its own, by which an element may be off.
DEFAULT_BOUNDS = {"fp32": (2e-5, 1e-4), "fp16": (5e-3, 1e-2)}


@dataclass(frozen=True)
class Tolerance:
    """Every limit that is set must hold. With none set, the precision's default bounds apply."""

    # An element may be off by atol + rtol * |expected| + ulp units in the last place.
    atol: float | None = None
    rtol: float | None = None
    ulp: float | None = None
    # The share of pixels that may exceed that bound.
    pixels_off: float | None = None
    # The least PSNR in dB, against `peak` or else the largest expected magnitude.
    psnr: float | None = None
    peak: float | None = None
    # Along the last axis longer than 1: how many of the largest must be the same ones, and the least cosine.
    top_k: int | None = None
    cosine: float | None = None

    def resolved(self, expected: np.ndarray, precision: str, step: float = 0.0) -> Tolerance:
        """With the default bounds filled in. `step` is added to them, for values that were rounded to a grid."""
        has_bound = (self.atol, self.rtol, self.ulp) != (None, None, None)
        has_measure = (self.psnr, self.top_k, self.cosine) != (None, None, None)
        if has_bound or (has_measure and self.pixels_off is None):
            return self
        if expected.dtype.kind != "f":
            return replace(self, atol=step, rtol=0.0)
        of_peak, rtol = DEFAULT_BOUNDS[precision]
        return replace(self, atol=of_peak * finite_peak(expected) + step, rtol=rtol)


class Comparison(NamedTuple):
    # Each limit that is broken, in words. None is a pass.
    problems: list[str]
    max_error: float = np.inf
    # The element that is furthest past its bound, in words.
    worst: str = ""

    def __str__(self) -> str:
        return "; ".join(filter(None, [*self.problems, self.worst]))


def compare(actual: np.ndarray, expected: np.ndarray, tolerance: Tolerance, precision: str = "fp32") -> Comparison:
    if actual.shape != expected.shape:
        return Comparison([f"its shape is {list(actual.shape)}, and {list(expected.shape)} is expected"])
    if not actual.size:
        return Comparison([], 0.0)
    limits = tolerance.resolved(expected, precision)
    error = difference(actual, expected)
    bound = _bound(expected, limits, precision)
    max_error = float(error.max())
    if np.isfinite(max_error):
        problems = _elements_off(error, bound, limits) + _measures_missed(actual, expected, error, limits)
    else:
        problems = [f"{np.count_nonzero(~np.isfinite(error)):,} of {error.size:,} elements are NaN or wrongly infinite"]
    if not problems:
        return Comparison([], max_error)
    index = np.unravel_index(np.argmax(error if bound is None else error - bound), error.shape)
    worst = f"the worst is {list(map(int, index))}: {actual[index].item():.7g}, expected {expected[index].item():.7g}"
    return Comparison(problems, max_error, worst + (f" within {bound[index]:.2g}" if bound is not None else ""))


def difference(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each element's distance. Equal infinities have none, and a NaN on either side is infinitely far."""
    with np.errstate(invalid="ignore", over="ignore"):
        error = np.asarray(np.abs(np.subtract(actual, expected, dtype=np.float64)))
    if actual.dtype.kind != "f" and expected.dtype.kind != "f":
        return np.maximum(error, actual != expected)  # float64 cannot tell all 64-bit integers apart.
    return (
        error
        if np.isfinite(error).all()
        else np.where(actual == expected, 0, np.nan_to_num(error, True, *[np.inf] * 2))
    )


def finite_peak(values: np.ndarray) -> float:
    return float(np.abs(values, dtype=np.float64).max(initial=0, where=np.isfinite(values)))


def _bound(expected: np.ndarray, limits: Tolerance, precision: str) -> np.ndarray | None:
    if (limits.atol, limits.rtol, limits.ulp) == (None, None, None):
        return None
    magnitude = np.where(np.isfinite(expected), np.abs(expected, dtype=np.float64), 0)
    bound = (limits.atol or 0) + (limits.rtol or 0) * magnitude
    if limits.ulp and expected.dtype.kind == "f":
        info = np.finfo(np.float16 if precision == "fp16" else np.float32)
        exponent = np.frexp(np.maximum(magnitude, float(info.smallest_normal)))[1]
        return np.asarray(bound + np.ldexp(float(limits.ulp), exponent - 1 - info.nmant))
    return np.asarray(bound + (limits.ulp or 0))


def _elements_off(error: np.ndarray, bound: np.ndarray | None, limits: Tolerance) -> list[str]:
    if bound is None:
        return []
    off = error > bound
    if limits.pixels_off is None:
        return [f"{np.count_nonzero(off):,} of {off.size:,} elements are off"] if off.any() else []
    share = (off.any(axis=1) if off.ndim == 4 else off).mean()
    return [f"{share:.3%} of pixels are off, and {limits.pixels_off:.3%} may be"] if share > limits.pixels_off else []


def _measures_missed(actual: np.ndarray, expected: np.ndarray, error: np.ndarray, limits: Tolerance) -> list[str]:
    missed = []
    if limits.psnr is not None and error.any():
        with np.errstate(divide="ignore"):
            psnr = 20 * np.log10((limits.peak or finite_peak(expected)) / np.sqrt(np.mean(error**2)))
        if psnr < limits.psnr:
            missed.append(f"PSNR is {psnr:.1f} dB, below {limits.psnr:g}")
    if limits.top_k is None and limits.cosine is None:
        return missed
    length = next((size for size in reversed(expected.shape) if size > 1), 1)
    found, wanted = (x.reshape(-1, length).astype(np.float64) for x in (actual, expected))
    if limits.top_k is not None:
        # Judged by the expected scores of those chosen, so that either side of a tie will do.
        k = min(limits.top_k, length)
        chosen = np.take_along_axis(wanted, np.argsort(found)[:, -k:], axis=1)
        if rows := np.count_nonzero((np.sort(chosen) != np.sort(wanted)[:, -k:]).any(axis=1)):
            missed.append(f"the top {k} differ in {rows:,} of {len(found):,} rows")
    if limits.cosine is not None and (differing := (found != wanted).any(axis=1)).any():
        found, wanted = found[differing], wanted[differing]
        with np.errstate(all="ignore"):
            cosines = np.vecdot(found, wanted) / np.linalg.norm(found, axis=1) / np.linalg.norm(wanted, axis=1)
        if (least := np.nan_to_num(cosines).min()) < limits.cosine:
            missed.append(f"the least cosine is {least:.6f}, below {limits.cosine:g}")
    return missed
