"""Records a case from the graph as written, in float64."""

import zlib
from collections.abc import Sequence

import numpy as np

from dmlc.errors import Error
from dmlc.frontend.model import Sample
from dmlc.frontend.weights import seeded_uniform
from dmlc.golden.store import SKETCH_SIZE, Record
from dmlc.graph import Graph
from dmlc.ops.evaluate import trace
from dmlc.ops.views import beneath_views
from dmlc.tensor import DType

# A prime, so that the weights of a projection do not repeat in step with a tensor's rows.
_PERIOD = 4099
_PROJECTIONS = (seeded_uniform(0, "sketch", (_PERIOD, SKETCH_SIZE - 1)) - 0.5) * 12**0.5


def record(graph: Graph, sample: Sample) -> Record:
    wanted = set(graph.outputs.values())
    found, sketches, first_nan = {}, {}, None
    for value, array in trace(graph, sample.inputs, sample.dims):
        if beneath_views(value).data is None:
            sketches[value.name] = sketch(array)
        if first_nan is None and np.isnan(array).any():
            first_nan = value
        if value in wanted:
            found[value] = array
    outputs = {}
    for port, value in graph.outputs.items():
        array = found[value] if value.data is None else value.data
        if first_nan and np.isnan(array).any():
            raise Error(
                f"{port.name} would be recorded with NaN, which first appears in {first_nan.name}",
                first_nan.producer.origin if first_nan.producer else None,
                "give the case other inputs, or declare the input's `range`",
            )
        with np.errstate(over="ignore"):
            outputs[port.name] = array.astype(np.float32 if port.dtype == DType.FLOAT16 else port.numpy)
    return Record(dict(sample.dims), outputs, checksums(graph), sketches)


def checksums(graph: Graph) -> dict[str, int]:
    weights = [value for value in graph.constants if value.is_parameter]
    return {value.name: zlib.crc32(np.ascontiguousarray(value.data, value.dtype.numpy).data) for value in weights}


def sketch(array: np.ndarray) -> list[float]:
    """A tensor's root mean square and three random projections, each of which an error moves by about its own."""
    flat = np.zeros(-(-array.size // _PERIOD) * _PERIOD)
    flat[: array.size] = array.ravel()
    flat[~(np.abs(flat) < 1e100)] = 0
    folded = flat.reshape(-1, _PERIOD).sum(axis=0)
    return (np.array([np.linalg.norm(flat), *(folded @ _PROJECTIONS)]) / max(array.size, 1) ** 0.5).tolist()


def sketch_distance(found: Sequence[float], recorded: Sequence[float]) -> float:
    """An estimate of the error's root mean square, as a share of the recorded tensor's."""
    return float(np.abs(np.subtract(found, recorded)).max() / (recorded[0] or 1))
