"""Many tensors in one vector, so that an optimiser costs the same few operators however many weights there are."""

from collections.abc import Iterable, Mapping
from itertools import accumulate
from math import prod

import numpy as np

from dmlc.builder import Builder
from dmlc.dims import hints
from dmlc.graph import Value
from dmlc.tensor import DType


class Packing:
    """Float32 tensors end to end, each in row-major order."""

    def __init__(self, values: Iterable[Value]) -> None:
        self.shapes = {value.name: hints(value.shape) for value in values}
        self.sizes = tuple(map(prod, self.shapes.values()))
        self.offsets = dict(zip(self.shapes, accumulate(self.sizes, initial=0)))
        self.size = sum(self.sizes)

    def pack(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([np.ravel(arrays[name]) for name in self.shapes], dtype=np.float32)

    def unpack(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        return {name: vector[self.offsets[name] :][: prod(shape)].reshape(shape) for name, shape in self.shapes.items()}

    def join(self, b: Builder, values: Mapping[str, Value]) -> Value:
        rows = (b.op("reshape", b.op("cast", values[name], dtype=DType.FLOAT32), shape=(-1,)) for name in self.shapes)
        return b.op("join", *rows, axis=0)

    def split(self, b: Builder, vector: Value) -> dict[str, Value]:
        parts = zip(self.shapes.items(), b.ops("split", vector, axis=0, sizes=self.sizes))
        return {name: b.op("reshape", part, shape=shape) for (name, shape), part in parts}
