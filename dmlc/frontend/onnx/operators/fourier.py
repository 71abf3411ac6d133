"""Fourier transforms, as products with a constant matrix."""

import numpy as np

from dmlc.frontend.onnx.call import Call, converts, supported
from dmlc.graph import Value
from dmlc.ops.slicing import narrow
from dmlc.tensor import normalize_axis

MAX_LENGTH = 4096


def _matrix(length: int, samples: int, parts: int, inverse: int, onesided: int) -> np.ndarray:
    """The transform of each unit input, as [samples, real and imaginary parts, outputs, their parts]."""
    supported(length <= MAX_LENGTH, f"a transform of more than {MAX_LENGTH} points")
    units = np.eye(samples)[:, None] * np.array([1, 1j])[:parts, None]
    if inverse and onesided:
        return np.fft.irfft(units, length)[..., None].astype(np.float32)
    spectra = (np.fft.ifft if inverse else np.fft.fft)(units, length)[..., : length // 2 + 1 if onesided else length]
    return np.stack([spectra.real, spectra.imag], axis=-1).astype(np.float32)


@converts("DFT")
def dft(
    c: Call, x: Value, length: int | None = None, axis: int | None = None, *, inverse: int = 0, onesided: int = 0
) -> Value:
    axis = normalize_axis((-2 if c.opset >= 20 else 1) if axis is None else axis, x.rank)
    size = int(x.shape[axis])
    length = length or (2 * (size - 1) if inverse and onesided else size)
    x = narrow(c.b, x, axis, 0, min(size, length))
    order = (*range(axis), *range(axis + 1, x.rank - 1), axis, x.rank - 1)
    rows = c.transpose(x, *order)
    matrix = _matrix(length, min(size, length), int(x.shape[-1]), inverse, onesided)
    weights = c.b.constant(matrix.reshape(-1, matrix[0, 0].size), x.dtype)
    y = c.op("matmul", c.reshape(rows, *rows.shape[:-2], weights.shape[0]), weights)
    return c.transpose(c.reshape(y, *rows.shape[:-2], *matrix.shape[2:]), *map(order.index, range(x.rank)))


@converts("STFT")
def stft(
    c: Call, signal: Value, step: int, window: Value | None = None, length: int | None = None, *, onesided: int = 1
) -> Value:
    """Overlapping frames make it a strided convolution."""
    signal = signal if signal.rank == 3 else c.op("unsqueeze", signal, axes=(2,))
    length = int(window.shape[0]) if window else length or int(signal.shape[1])
    matrix = _matrix(length, length, int(signal.shape[2]), 0, onesided)
    filters = c.b.constant(matrix.reshape(*matrix.shape[:2], -1).T, signal.dtype)
    y = c.op(
        "convolution",
        c.transpose(signal, 0, 2, 1),
        c.op("mul", filters, window) if window else filters,
        strides=(step,),
    )
    return c.reshape(c.transpose(y, 0, 2, 1), y.shape[0], y.shape[2], *matrix.shape[2:])
