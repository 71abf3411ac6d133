"""One run: finds memory for each input and output, queues the work, and hands back the results."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from dmlc.errors import Error, warn
from dmlc.runtime.device import Device, Memory
from dmlc.runtime.frames import Frame
from dmlc.runtime.routes import Route
from dmlc.runtime.state import StateStore
from dmlc.runtime.tensors import DeviceTensor, Layout
from dmlc.runtime.values import Source, Target, check_target, fill


class Run:
    __slots__ = ("_device", "_fetched", "_ticket", "results", "route", "sources", "targets", "turn")

    def __init__(
        self,
        device: Device,
        route: Route,
        sources: dict[str, Source],
        targets: Mapping[str, Target],
        results: dict[str, Any],
    ) -> None:
        """`results` has the outputs to return: the caller's own object for each of `targets`, or else None."""
        self._device, self.route, self.sources, self.targets, self.results = device, route, sources, targets, results
        # Runs in flight take turns with two sets of memory, so that one's transfers can overlap another's work.
        self.turn = 0
        self._fetched: dict[str, np.ndarray] = {}

    def check(self) -> None:
        """Refuse device tensors and targets that do not fit, before any work is queued."""
        route = self.route
        in_use = []
        for name, source in self.sources.items():
            if isinstance(source, DeviceTensor) and name in route.inputs:
                if name not in route.frames or source.layout.size < route.inputs[name].size:
                    source.check(self._device, route.inputs[name], f"the input {name!r}")
                in_use.append(source)
        for name, target in self.targets.items():
            check_target(target, route.outputs[name])
            if isinstance(tensor := _data(target), DeviceTensor):
                if any(tensor.overlaps(other) for other in in_use):
                    raise Error(f"the output {name!r} needs a tensor of its own: graphs do not run in place")
                in_use.append(tensor)

    def start(self, state: StateStore | None) -> None:
        """With the queue held."""
        route, device = self.route, self._device
        inputs, outputs = ({}, {}) if state is None else map(dict, state.bind(route.state))
        for name, source in self.sources.items():
            if layout := route.inputs.get(name):
                inputs[name] = self._upload(name, layout, source) if isinstance(source, np.ndarray) else source.memory
        for name in route.stateless:
            outputs[name] = self._output_memory(name)
        if route.before or route.after:
            self._dispatch_with_conversions(inputs, outputs)
        else:
            route.core.dispatch(inputs, outputs)
        if state is not None:
            state.advance()
        if state is not None or not device.in_host_memory or len(outputs) < len(route.outputs):
            for name in self.results:
                self._fetch(name, outputs.get(name))
        self._ticket = device.submit()

    def finish(self) -> dict[str, Any]:
        self._device.wait(self._ticket)
        route, results = self.route, self.results
        for name, data in self._fetched.items():
            values = route.outputs[name].decode(data)
            if results[name] is None:
                results[name] = values.reshape(route.picture_shapes[name]) if name in route.picture_shapes else values
                continue
            target = _data(self.targets[name])
            if isinstance(target, list) or not np.may_share_memory(data, target):
                fill(target, values)
        if route.may_overflow:
            route.may_overflow = False
            _warn_of_overflow(results)
        return results

    def _kept(self, key: Hashable, size: int) -> Memory:
        if key not in self.route.memory:
            self.route.memory[key] = self._device.allocate(size)
        return self.route.memory[key]

    def _upload(self, name: str, layout: Layout, array: np.ndarray) -> Memory:
        if len(layout.shape) == 3 and name in self.route.frames:
            array = _with_pitch(array, layout)
        data = layout.encode(array)
        if self._device.in_host_memory and data.size == layout.size:
            return data
        memory = self._kept(("input", name, self.turn), layout.size)
        self._device.upload(memory, data)
        return memory

    def _output_memory(self, name: str) -> Memory:
        if name in self.targets and (tensor := self._device_target(name)):
            return tensor.memory
        if self._device.in_host_memory and name in self.results:
            return self._host_bytes(name)
        return self._kept(("output", name, self.turn), self.route.outputs[name].size)

    def _fetch(self, name: str, memory: Memory) -> None:
        """Bring an output to where the caller wants it, unless it was written there."""
        size = self.route.outputs[name].size
        if name in self.targets and (tensor := self._device_target(name)):
            if size and tensor.memory is not memory:
                self._device.copy(tensor.memory, memory, size)
        elif name not in self._fetched:
            data = self._host_bytes(name)
            if size:
                self._device.download(memory, data)

    def _device_target(self, name: str) -> DeviceTensor | None:
        target = _data(self.targets[name])
        if not isinstance(target, str):
            return target if isinstance(target, DeviceTensor) else None
        if not isinstance(self.results[name], DeviceTensor):
            layout = self.route.outputs[name]
            self.results[name] = DeviceTensor(self._device, layout, self._device.allocate(max(layout.size, 4)))
        return self.results[name]

    def _host_bytes(self, name: str) -> np.ndarray:
        """The caller's own array where the device can fill it as it is, and otherwise a new one."""
        layout = self.route.outputs[name]
        if name in self.targets and isinstance(target := _data(self.targets[name]), np.ndarray):
            others = [*self.sources.values(), *self._fetched.values()] if self._device.in_host_memory else []
            same = layout.plain and target.dtype == layout.dtype and target.nbytes == layout.size
            shared = any(np.may_share_memory(target, x if isinstance(x, np.ndarray) else x.memory) for x in others)
            if same and target.flags.c_contiguous and not shared and not layout.port.boolean:
                return self._fetched.setdefault(name, layout.encode(target))
        data = self._fetched[name] = self._device.host_bytes(layout.size)
        return data

    def _dispatch_with_conversions(self, inputs: dict[str, Memory], outputs: dict[str, Memory]) -> None:
        route, core = self.route, self.route.core
        for name, stage in route.before.items():
            frames = {key: inputs.pop(key) for key in stage.inputs}
            inputs[name] = self._kept(("before", name), core.inputs[name].size)
            stage.dispatch(frames, {name: inputs[name]})
        tensors = {name: self._kept(("after", name), core.outputs[name].size) for name in route.after}
        core.dispatch(inputs, outputs | tensors)
        for name, stage in route.after.items():
            stage.dispatch({name: tensors[name]}, {name: outputs[name]})


def _warn_of_overflow(results: Mapping[str, Any]) -> None:
    for name, values in results.items():
        if isinstance(values, np.ndarray) and values.dtype.kind == "f" and not values.max(initial=0) < np.inf:
            warn(f"the output {name!r} holds NaN or infinity in fp16; declare each input's range, or calibrate")


def _data(target: Target) -> Any:
    return target.data if isinstance(target, Frame) else target


def _with_pitch(frames: np.ndarray, layout: Layout) -> np.ndarray:
    """Frames with their rows padded, for a Program that was compiled with a pitch."""
    rows = frames.reshape(*layout.shape[:2], -1)
    return rows if rows.shape == layout.shape else np.pad(rows, [(0, 0), (0, 0), (0, layout.shape[2] - rows.shape[2])])
