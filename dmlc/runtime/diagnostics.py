"""Runs a variant one operator at a time, to time each or to see what it makes."""

from collections.abc import Collection, Mapping
from time import perf_counter
from typing import NamedTuple

import numpy as np

from dmlc.dims import hint
from dmlc.dml import memory
from dmlc.dml.program import Variant
from dmlc.errors import Origin
from dmlc.runtime.device import Device, Executable, Memory
from dmlc.runtime.split import Functions, Part, port_memory
from dmlc.runtime.tensors import read


class Timing(NamedTuple):
    name: str
    # DirectML's name for the operator.
    type: str
    seconds: float
    origin: Origin | None


class Stepper(Executable):
    """`wanted` names the values to keep, or is None for all. Each operator is timed `repeats` times."""

    variant: Variant

    def __init__(self, device: Device, functions: Functions, wanted: Collection[str] | None, repeats: int = 0) -> None:
        self.device, self.functions, self.wanted, self.repeats = device, functions, wanted, repeats
        self.values: dict[str, np.ndarray] = {}
        self.timings: list[Timing] = []

    def load(self, variant: Variant) -> Executable:
        self.variant = variant
        return self

    def dispatch(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> None:
        variant, device = self.variant, self.device
        table = port_memory(variant, inputs, outputs)
        last_use = {index: x for x in variant.operators for index in x.inputs + x.outputs}
        for operator in variant.operators:
            made = {index: variant.buffers[index] for index in operator.outputs if index is not None}
            table |= {i: device.allocate(hint(x.tensor.total_bytes)) for i, x in made.items() if i not in table}
            part = Part(device, variant, [[operator]], set(made), self.functions)
            # The first dispatch warms up.
            seconds = [self._timed(part, table) for _ in range(1 + self.repeats)]
            part.executable.close()
            self.timings.append(Timing(operator.name, operator.desc.type, min(seconds[1:] or seconds), operator.origin))
            for index, buffer in made.items():
                if self.wanted is None or buffer.name in self.wanted:
                    (data,) = read(device, [(table[index], hint(buffer.tensor.total_bytes))])()
                    self.values[buffer.name] = memory.load(data, buffer.tensor)
            for index in {*part.inputs, *made}:
                if last_use[index] is operator:
                    del table[index]

    def _timed(self, part: Part, table: Mapping[int, Memory]) -> float:
        start = perf_counter()
        part.dispatch(table)
        self.device.wait(self.device.submit())
        return perf_counter() - start
