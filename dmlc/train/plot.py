"""The loss against the step, as SVG."""

import math
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

_WIDTH, _HEIGHT = 720, 400
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 690, 40, 350
# Longer runs are drawn as means of neighbouring steps.
_MOST_POINTS = 500
_COLOURS = {"training": "#1f6fb2", "validation": "#d1600a"}


def loss_plot(title: str, losses: Sequence[float], validations: Mapping[int, float]) -> str:
    """The loss axis is logarithmic, so skipped steps and losses of 0 are left out."""
    series = {"training": _points(np.arange(1, len(losses) + 1), losses)}
    if validations:
        series["validation"] = _points(list(validations), list(validations.values()))
    levels = [math.log10(loss) for points in series.values() for _, loss in points] or [0.0]
    low, high = min(levels) - 0.05, max(levels) + 0.05

    def x(step: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * step / max(len(losses), 1), 1)

    def y(loss: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (math.log10(loss) - low) / (high - low), 1)

    parts = [_text(_LEFT, 24, f"{title}: loss", "start"), _text((_LEFT + _RIGHT) / 2, _BOTTOM + 40, "step", "middle")]
    for loss in _loss_ticks(low, high):
        parts += [f'<path d="M{_LEFT} {y(loss)}H{_RIGHT}" stroke="#ddd"/>', _text(_LEFT - 8, y(loss) + 4, f"{loss:g}")]
    parts += [_text(x(step), _BOTTOM + 20, f"{step:,}", "middle") for step in _step_ticks(len(losses))]
    for index, (name, points) in enumerate(series.items()):
        line = " ".join(f"{x(step)},{y(loss)}" for step, loss in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{_COLOURS[name]}" stroke-width="1.5"/>')
        parts.append(_text(_RIGHT - 80 * index, 24, name, colour=_COLOURS[name]))
    parts.append(f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="#333"/>')
    start = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" style="font: 13px sans-serif">'
    return "\n".join([start, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>", ""])


def _points(steps: Sequence[int] | np.ndarray, losses: Sequence[float]) -> list[list[float]]:
    points = np.column_stack([steps, losses])
    points = points[np.isfinite(points[:, 1]) & (points[:, 1] > 0)]
    return [group.mean(0).tolist() for group in np.array_split(points, _MOST_POINTS) if len(group)]


def _loss_ticks(low: float, high: float) -> list[float]:
    span = high - low
    multiples = (1,) if span > 3 else (1, 2, 5) if span > 1 else (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8)
    powers = range(math.floor(low), math.ceil(high) + 1, 1 + int(span) // 10)
    return [n * 10.0**power for power in powers for n in multiples if low <= power + math.log10(n) <= high]


def _step_ticks(count: int) -> range:
    spacing = next(n * 10**power for power in range(20) for n in (1, 2, 5) if count <= 8 * n * 10**power)
    return range(0, count + 1, spacing)


def _text(x: float, y: float, text: str, anchor: str = "end", colour: str = "#333") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(text)}</text>'
