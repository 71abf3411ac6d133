"""Small graphs that convert pixels on the device, before or after a Program that takes and gives tensors.

They serve where the conversion cannot join the Program's own graph, or where it should not: a classifier is
not compiled again for each size of photo.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dmlc.builder import Builder
from dmlc.dims import hint
from dmlc.dml.program import Port, Variant
from dmlc.graph import Value
from dmlc.ops.pixels import complete, frames_type, to_frames, to_tensor
from dmlc.options import Options
from dmlc.pixels import Pixels
from dmlc.plan.variant import plan_variant
from dmlc.runtime.device import Device, Executable, Memory
from dmlc.runtime.devices import open_device
from dmlc.runtime.tensors import Layout, read
from dmlc.tensor import TensorType, memory_order


def before(target: Layout, frames: Mapping[str, tuple[Pixels, int]]) -> tuple[Variant, Sequence[Port]]:
    """A graph that fills `target` from batches of frames, given by name with their counts, and its input ports."""
    b, image = Builder(), target.port.as_image()
    inputs, tensors = {}, []
    for name, (asked, count) in frames.items():
        pixels = complete(asked, target.shape)
        value = Value(name, frames_type(pixels, count))
        inputs[Port(name, *value.type, pixels=pixels)] = value
        tensors.append(to_tensor(b, value, pixels, image, target.shape[2:]))
    result = b.op("cast", b.op("join", *tensors, axis=0), dtype=target.port.dtype)
    if not target.packed:
        result = b.op("identity", result)
    port = replace(target.port, target_layout=not target.packed)
    return _planned(b, inputs, {port: result}, result, target), list(inputs)


def after(source: Layout, asked: Pixels) -> tuple[Variant, Port]:
    """A graph that makes frames of `source`, and its output port."""
    b, pixels = Builder(), complete(asked, source.shape)
    value = Value(source.port.name, TensorType(source.port.dtype, source.shape))
    frames = to_frames(b, value, source.port.as_image(), pixels)
    port = Port(source.port.name, *frames.type, pixels=pixels)
    return _planned(b, {source.port: value}, {port: frames}, value, source), port


def _planned(
    b: Builder, inputs: Mapping[Port, Value], outputs: Mapping[Port, Value], tensor: Value, layout: Layout
) -> Variant:
    orders = {} if layout.packed else {tensor: memory_order(layout.tensor.strides)}
    return plan_variant(replace(b.finish({}, inputs, outputs), orders=orders), Options(), None, "nchw", "fp32")


class OnCpu(Executable):
    """Runs a conversion on the host, for a device that lacks the operators."""

    def __init__(self, device: Device, variant: Variant) -> None:
        self.device, self.executable = device, open_device("cpu").load(variant)
        self.inputs, self.outputs = (
            {x.name: hint(x.tensor.total_bytes) for x in variant.with_role(role)} for role in ("input", "output")
        )

    def dispatch(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> None:
        fetched = read(self.device, [(inputs[name], size) for name, size in self.inputs.items()])()
        results = {name: np.empty(size, np.uint8) for name, size in self.outputs.items()}
        self.executable.dispatch(dict(zip(self.inputs, fetched)), results)
        for name, data in results.items():
            self.device.upload(outputs[name], data)
