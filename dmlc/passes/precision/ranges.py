"""The range of every value: exact for weights, measured on calibration inputs, or else estimated."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dmlc.frontend.model import Sample
from dmlc.graph import Graph, Value
from dmlc.ops.evaluate import trace
from dmlc.ops.views import View, beneath_views
from dmlc.passes.context import Context
from dmlc.passes.precision.estimate import ASSUMED_RANGE, estimate

LARGEST = 65504.0
# A picture of saturated noise is extreme already, so what it gives needs little more room.
BYTES_HEADROOM = 2.0
# How far real values are taken to exceed the largest that was seen.
_MEASURED_HEADROOM = 2.0
_ESTIMATED_HEADROOM = 8.0


class Range(NamedTuple):
    """Of finite values only: fp16 has infinities too."""

    low: float
    high: float
    headroom: float = 1.0

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    @staticmethod
    def of(array: np.ndarray, headroom: float = 1.0) -> Range:
        if array.size and np.isfinite(limits := (float(array.min()), float(array.max()))).all():
            return Range(*limits, headroom)
        finite = array[np.isfinite(array)]
        return Range.of(finite, headroom) if finite.size else Range(0.0, 0.0)


@dataclass
class Ranges:
    measured: bool
    known: dict[Value, Range] = field(default_factory=dict)
    # The least magnitude of each measured value.
    least: dict[Value, float] = field(default_factory=dict)
    # The float inputs whose range is only assumed.
    assumed: set[Value] = field(default_factory=set)
    # Each value's peak if those of them that are shaped like pictures hold 0 to 255.
    peaks_from_bytes: dict[Value, float] = field(default_factory=dict)

    def __getitem__(self, value: Value) -> Range:
        value = beneath_views(value)
        if value not in self.known:
            assert value.data is not None
            self.known[value] = Range.of(value.data)
        return self.known[value]

    def nearest_zero(self, value: Value) -> float:
        """Zero where that is not known."""
        value = beneath_views(value)
        return self.least.get(value, 0.0) if value.data is None else float(np.abs(value.data).min(initial=np.inf))


def find_ranges(graph: Graph, context: Context) -> Ranges:
    samples = context.model.calibration
    if samples:
        context.did(None, f"ranges are measured on {len(samples)} calibration sample{'s' * (len(samples) > 1)}")
        ranges = _measure(graph, samples)
    else:
        context.did(None, "ranges are estimated from the weights, as there are no calibration inputs")
        ranges = Ranges(False, {value: Range.of(draws, _ESTIMATED_HEADROOM) for value, draws in estimate(graph)})
    for port, value in graph.inputs.items():
        if port.value_range:
            ranges.known[value] = Range(*port.value_range)
        elif not samples and port.dtype.is_float:
            context.did(None, f"{port.name} declares no range, and is assumed to stay within {ASSUMED_RANGE:g} of zero")
            ranges.assumed.add(value)
    if pictures := set(filter(_may_be_picture, ranges.assumed)):
        ranges.peaks_from_bytes = _peaks_from_bytes(graph, pictures)
    return ranges


def _peaks_from_bytes(graph: Graph, pictures: set[Value]) -> dict[Value, float]:
    """Empty if even a convolution would overflow: those weights were trained on smaller inputs."""
    peaks = {}
    for value, draws in estimate(graph, pictures):
        peaks[value] = Range.of(draws).peak
        if value.producer and value.producer.op.name == "convolution" and peaks[value] * BYTES_HEADROOM > LARGEST:
            return {}
    return peaks


def _may_be_picture(value: Value) -> bool:
    return value.rank == 4 and not {1, 3, 4}.isdisjoint({value.shape[1], value.shape[3]})


def _measure(graph: Graph, samples: Sequence[Sample]) -> Ranges:
    ranges = Ranges(True)
    for sample in samples:
        for value, array in trace(graph, sample.inputs, sample.dims, np.float32):
            if value.producer and isinstance(value.producer.op, View):
                continue
            new = Range.of(array, _MEASURED_HEADROOM)
            old = ranges.known.get(value, new)
            ranges.known[value] = new._replace(low=min(old.low, new.low), high=max(old.high, new.high))
            if value.dtype.is_float:
                ranges.least[value] = float(np.abs(array).min(initial=ranges.least.get(value, np.inf)))
    return ranges
