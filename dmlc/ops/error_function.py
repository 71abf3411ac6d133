"""The error function, which neither NumPy nor the array API has."""

import math
from functools import cache

import numpy as np

from dmlc.op import Array, Namespace

# Elements at a time: few enough for every intermediate to stay in the cache.
_BLOCK = 1 << 15


def erf(xp: Namespace, x: Array) -> Array:
    """Within a few units in the last place of float32 or float64."""
    if not isinstance(x, np.ndarray | np.generic):
        return x.erf()
    flat = np.ravel(x)
    result = np.empty_like(flat)
    kernel = _erf64 if flat.dtype == np.float64 else _erf32
    for start in range(0, flat.size, _BLOCK):
        kernel(flat[start : start + _BLOCK], result[start : start + _BLOCK])
    return result.reshape(x.shape)


def _erf32(x: np.ndarray, out: np.ndarray) -> None:
    """tanh of an odd polynomial: no branch, no table and one fast transcendental."""
    x = np.clip(x, -_FLAT_FROM_32, _FLAT_FROM_32)
    square = x * x
    np.multiply(square, _ODD_TERMS[0], out=out)
    for term in _ODD_TERMS[1:-1]:
        out += term
        out *= square
    out += _ODD_TERMS[-1]
    out *= x
    np.tanh(out, out=out)


_FLAT_FROM_32 = 4.2
# A fit of atanh(erf(x)) / x in powers of x*x, highest first, weighted by its effect on the result.
_ODD_TERMS = (
    1.41855228e-07,
    -5.66852097e-06,
    8.76375531e-05,
    -0.000619785099,
    -0.000191830504,
    0.102769056,
    1.12837927,
)

_STEPS = 128
_FLAT_FROM_64 = 6
_DEGREE = 7


def _erf64(x: np.ndarray, out: np.ndarray) -> None:
    """Taylor's series around the nearest point of a grid."""
    size = np.minimum(np.abs(x), _FLAT_FROM_64)
    nearest = np.rint(np.nan_to_num(size) * _STEPS)
    offset, index = size - nearest / _STEPS, nearest.astype(np.intp)
    out[...] = 0
    for coefficients in _taylor_table():
        out *= offset
        out += coefficients[index]
    np.copysign(out, x, out=out)


@cache
def _taylor_table() -> list[np.ndarray]:
    """For each power, highest first, its coefficient at every grid point."""
    grid = np.arange(_FLAT_FROM_64 * _STEPS + 1) / _STEPS
    series = [np.array([math.erf(point) for point in grid]), 2 / math.sqrt(math.pi) * np.exp(-grid * grid)]
    for n in range(_DEGREE - 1):
        # From the differential equation y'' = -2xy'.
        series.append(-2 * ((n + 1) * grid * series[-1] + n * series[-2]) / ((n + 1) * (n + 2)))
    return series[::-1]
