"""Runs a Program on a device."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from dmlc.dims import Expr, evaluate, hint, hints
from dmlc.dml import memory
from dmlc.dml.program import Program, Variant, specialize
from dmlc.errors import Error
from dmlc.runtime.device import Device, Executable
from dmlc.runtime.devices import open_device


class Session:
    def __init__(self, program: Program, device: str | Device = "auto") -> None:
        self.program = program
        self.device = open_device(device) if isinstance(device, str) else device
        self._loaded: dict[tuple[int, ...], tuple[Program, Variant, Executable]] = {}

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        dims = self._dims(inputs)
        key = tuple(dims.values())
        if key not in self._loaded:
            program = self.program.valid_at(dims)
            variant = specialize(program.select(self.device.capabilities), dims)
            self._loaded[key] = program, variant, self.device.load(variant)
        program, variant, executable = self._loaded[key]

        sources, targets = variant.with_role("input"), variant.with_role("output")
        bound = [
            {x.name: self.device.allocate(hint(x.tensor.total_bytes)) for x in side} for side in (sources, targets)
        ]
        for buffer in sources:
            staged = np.empty(hint(buffer.tensor.total_bytes), np.uint8)
            memory.store(staged, buffer.tensor, np.asarray(inputs[buffer.name]))
            self.device.upload(bound[0][buffer.name], staged)
        executable.dispatch(*bound)
        found = {}
        for buffer in targets:
            staged = np.empty(hint(buffer.tensor.total_bytes), np.uint8)
            self.device.download(bound[1][buffer.name], staged)
            self.device.wait(self.device.submit())
            found[buffer.name] = memory.load(staged, buffer.tensor)
        return {
            port.name: found.get(port.name, np.empty(0)).reshape(hints(port.shape)).astype(port.numpy, copy=False)
            for port in specialize(program.outputs, dims)
        }

    def _dims(self, inputs: Mapping[str, np.ndarray]) -> dict[str, int]:
        dims = dict(self.program.dims)
        for port in self.program.inputs:
            if port.name not in inputs:
                raise Error(f"the input {port.name!r} is missing")
            sizes = zip(port.shape, np.shape(inputs[port.name]))
            dims.update({str(size): given for size, given in sizes if isinstance(size, Expr) and str(size) in dims})
        for port in self.program.inputs:
            if np.shape(inputs[port.name]) != tuple(evaluate(size, dims) for size in port.shape):
                raise Error(f"the input {port.name!r} must have shape {list(port.shape)}")
        return dims
