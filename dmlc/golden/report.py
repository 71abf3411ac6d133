"""The page that shows why tests failed."""

import base64
import io
from collections.abc import Sequence
from math import isqrt, log10
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from dmlc.golden.runner import Outcome
from dmlc.golden.tolerance import difference, finite_peak
from dmlc.golden.tracing import Diagnosis, Layer
from dmlc.pages import render

_LONGEST_SIDE = 640
_NOT_FINITE = (255, 0, 255)


class Picture(NamedTuple):
    address: str
    aspect: float
    caption: str


def as_report(outcomes: Sequence[Outcome]) -> str:
    failed = [outcome for outcome in outcomes if outcome.problems]
    distinct = {(x.model, x.case, str(x.diagnosis)): x for x in reversed(failed)}
    failures = [
        {
            "outcome": outcome,
            "pictures": {name: _pictures(*pair) for name, pair in outcome.mismatches.items()},
            "layers": [_row(layer, found) for layer in found.layers] if (found := outcome.diagnosis) else [],
        }
        for outcome in reversed(distinct.values())
    ]
    return render("report.html", outcomes=outcomes, failed=len(failed), failures=failures)


def _row(layer: Layer, diagnosis: Diagnosis) -> dict[str, Any]:
    origin = layer.node and layer.node.origin
    return {
        "name": layer.name,
        "error": layer.error,
        "percent": round(100 + log10(min(max(layer.error, 1e-9), 1)) * 100 / 9, 1),
        "is_culprit": layer.node is not None and layer.node is diagnosis.node,
        "source": f"{PurePath(origin.file).name}:{origin.line}" if origin and origin.line else "",
    }


def _pictures(expected: np.ndarray, actual: np.ndarray) -> list[Picture]:
    if not expected.size or not actual.size:
        return []
    finite = expected[np.isfinite(expected)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    pictures = [
        _picture(_flat(expected), low, high, f"expected, from {low:.4g} to {high:.4g}"),
        _picture(_flat(actual), low, high, "actual, on the same scale; NaN and infinity are magenta"),
    ]
    if expected.shape == actual.shape:
        error = difference(actual, expected)
        largest = finite_peak(error)
        pictures.append(_picture(_flat(error), 0, largest, f"difference, from 0 to {largest:.3g}", keep_peaks=True))
    return pictures


def _flat(tensor: np.ndarray) -> np.ndarray:
    """Rows, columns and one or three channels: an image as itself, and any other tensor as a sheet of its planes."""
    tensor = np.atleast_1d(np.squeeze(tensor)).astype(np.float64)
    if tensor.ndim == 3 and 3 in (tensor.shape[0], tensor.shape[2]):
        return tensor.transpose(1, 2, 0) if tensor.shape[0] == 3 else tensor
    planes = tensor.reshape(-1, *(tensor.shape[-2:] if tensor.ndim > 1 else (1, 1)))
    across = isqrt(len(planes) - 1) + 1
    planes = np.pad(planes, [(0, -len(planes) % across), (0, 0), (0, 0)])
    sheet = planes.reshape(-1, across, *planes.shape[1:]).swapaxes(1, 2)
    return sheet.reshape(-1, across * planes.shape[2], 1)


def _picture(values: np.ndarray, low: float, high: float, caption: str, keep_peaks: bool = False) -> Picture:
    for axis in (0, 1):
        starts = np.arange(0, values.shape[axis], -(-values.shape[axis] // _LONGEST_SIDE))
        values = np.maximum.reduceat(values, starts, axis) if keep_peaks else values.take(starts, axis)
    levels = np.nan_to_num(np.clip((values - low) / (high - low or 1), 0, 1))
    pixels = np.broadcast_to(levels * 255, (*values.shape[:2], 3)).round().astype(np.uint8)
    pixels[~np.isfinite(values).all(axis=2)] = _NOT_FINITE
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png")
    aspect = round(min(max(values.shape[1] / values.shape[0], 0.1), 10), 3)
    return Picture(f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}", aspect, caption)
