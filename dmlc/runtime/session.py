"""Runs a Program on a device."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import cycle
from typing import Any, Literal, Self

import numpy as np

from dmlc.dml.program import Program, State, find_port
from dmlc.errors import DeviceError, Error, did_you_mean
from dmlc.ops.call import Call
from dmlc.options import EVERY_IMAGE, parse_by_port
from dmlc.pixels import Pixels
from dmlc.runtime import split
from dmlc.runtime.device import Device
from dmlc.runtime.devices import open_device
from dmlc.runtime.diagnostics import Stepper, Timing
from dmlc.runtime.frames import Frame
from dmlc.runtime.queue import Pending, Queue
from dmlc.runtime.routes import Request, Router
from dmlc.runtime.run import Run
from dmlc.runtime.state import StateStore
from dmlc.runtime.tensors import DeviceTensor, Layout, packed_layout
from dmlc.runtime.values import Pictures, Source, Target, read_input, read_output

type Inputs = Mapping[str, Any]
# The names of the outputs to return, or where to put some of them.
type Outputs = Mapping[str, Any] | Collection[str] | None
type PixelChoice = str | Pixels | Mapping[str, str | Pixels | Literal[False]] | Literal[False] | None
type Dims = Mapping[str, int] | None
# A shape, or the name of the input or output whose shape, dtype and layout to take.
type Shaped = Sequence[int] | str

_NO_REQUEST = Request()


class Session:
    """A Program on a device. Any number of threads may share it.

    `device` is a name, which `settings` go to, or another session's `device`. `state` maps more inputs to the
    outputs that feed them, and `custom` gives the functions of a saved Program. The last `cache_size` sets of
    input sizes stay compiled.
    """

    def __init__(
        self,
        program: Program,
        device: str | Device = "auto",
        *,
        state: Mapping[str, str] | None = None,
        custom: Mapping[str, Callable[..., Any]] | None = None,
        cache_size: int = 8,
        **settings: Any,
    ) -> None:
        if not isinstance(program, Program):
            raise Error(
                f"a session needs a Program, not {type(program).__name__}", hint="see dmlc.compile and dmlc.load"
            )
        if settings and isinstance(device, Device):
            raise Error(f"the device is open already, so it cannot be given {', '.join(settings)}")
        self._owns_device = not isinstance(device, Device)
        self.device = device if isinstance(device, Device) else open_device(device, **settings)
        if self.device.compile_settings and program.recompile:
            program = replace(program.recompile(**self.device.compile_settings), state=program.state)
        self.program = program = _with_state(program, state or {})
        self._functions = {Call.key(name): function for name, function in (custom or {}).items()}
        for partition in program.select(self.device.capabilities).partitions:
            if partition.on_host:
                split.host_call(partition.operators[0], self._functions)

        self.state = StateStore(program, self.device)
        self.inputs = {port.name: port for port in program.inputs if port.name not in self.state}
        fed_back = {pair.output for pair in program.state}
        self.outputs = {port.name: port for port in program.outputs if port.name not in fed_back}
        self._input_ports = {port.name: port for port in program.inputs}
        self._output_ports = {port.name: port for port in program.outputs}
        # An array of this dtype needs no closer look.
        self._plain_dtypes = {port.name: port.numpy for port in program.inputs if not port.pixels}
        self._state = self.state if program.state else None
        self._queue, self._turns, self._closed = Queue.of(self.device), cycle((0, 1)), False
        self._router = Router(program, self.device, partial(split.load, self.device, functions=self._functions))
        self._route = lru_cache(max(cache_size, 1))(self._router.route)

    def run(
        self, inputs: Inputs, outputs: Outputs = None, *, pixels: PixelChoice = None, dims: Dims = None
    ) -> dict[str, Any]:
        """The outputs by name: new arrays, or whatever `outputs` gave for them.

        `pixels` names the format of image outputs, or is False to keep them tensors even for a picture.
        `dims` gives free dimensions that the inputs do not.
        """
        run = self._prepare(inputs, outputs, pixels, dims)
        with self._queue:
            run.start(self._state)
        return run.finish()

    def run_async(
        self, inputs: Inputs, outputs: Outputs = None, *, pixels: PixelChoice = None, dims: Dims = None
    ) -> Pending[dict[str, Any]]:
        """Queue a run. Input arrays may be changed as soon as this returns; runs finish in the order queued."""
        run = self._prepare(inputs, outputs, pixels, dims)
        if not self.device.in_host_memory:
            with self._queue:
                run.turn = next(self._turns)
                run.start(self._state)
            return self._queue.finish_later(run.finish)
        run.sources = {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in run.sources.items()}
        started = self._queue.defer(partial(run.start, self._state))
        return self._queue.finish_later(lambda: started() or run.finish())

    def bind(self, inputs: Inputs, outputs: Outputs = None, **choices: Any) -> Binding:
        """The arguments of `run`, checked now and kept for many runs."""
        self._prepare(inputs, outputs, **choices)
        return Binding(self, inputs, outputs, choices)

    def allocate(self, shape: Shaped, dtype: Any = "float32", dims: Dims = None) -> DeviceTensor:
        """Uninitialised, in a shape and dtype, or as the input or output of that name needs it at `dims`."""
        return DeviceTensor.allocate(self.device, self._layout(shape, dtype, dims))

    def upload(self, array: np.ndarray) -> DeviceTensor:
        array = np.asarray(array)
        tensor = self.allocate(array.shape, array.dtype)
        tensor.upload(array)
        return tensor

    def wrap(self, native: Any, shape: Shaped | None = None, dtype: Any = None, dims: Dims = None) -> DeviceTensor:
        """The caller's DLPack tensor or ID3D12Resource, without a copy. A resource needs what `allocate` takes."""
        if shape is None and not hasattr(native, "shape"):
            raise Error("a resource has no shape: give one, or the name of the input or output that it is for")
        dtype = getattr(native, "dtype", "float32") if dtype is None else dtype
        layout = self._layout(native.shape if shape is None else shape, dtype, dims)
        return DeviceTensor.wrap(self.device, layout, native)

    def flush(self) -> None:
        """Start all queued uploads and copies. Runs start by themselves."""
        with self._queue:
            self.device.submit()

    def wait(self) -> None:
        """Block until the device has done all its work, and release what only that work held."""
        with self._queue:
            ticket = self.device.submit()
        self.device.wait(ticket)
        self._queue.wait_for_finisher()

    def profile(self, inputs: Inputs, repeats: int = 3, **choices: Any) -> list[Timing]:
        """Each operator's best time when dispatched alone and waited for. The state does not advance."""
        return self._stepped(self.program, inputs, (), max(repeats, 1), choices).timings

    def trace(self, inputs: Inputs, names: Collection[str] | None = None, **choices: Any) -> dict[str, np.ndarray]:
        """Intermediate values, by default all. One that the passes removed comes from the graph as written."""
        wanted = None if names is None else {names} if isinstance(names, str) else set(names)
        program = self.program
        if wanted and not wanted <= self._values(program) and program.recompile:
            program = replace(program.recompile(optimize=False), state=program.state)
        for name in (wanted or set()) - self._values(program):
            raise Error(f"no operator makes a value {name!r}", hint=did_you_mean(name, self._values(program)))
        return self._stepped(program, inputs, wanted, 0, choices).values

    def close(self) -> None:
        """Finish queued work and release the graphs, and the device too if this session opened it."""
        if self._closed:
            return
        self._closed = True
        # A lost device has told the runs that it failed, and closing is how an app gets over it.
        with suppress(DeviceError):
            self.wait()
        self._route.cache_clear()
        with suppress(DeviceError), self._queue:
            if self._owns_device:
                self.device.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _prepare(self, inputs: Inputs, outputs: Outputs, pixels: PixelChoice = None, dims: Dims = None) -> Run:
        if self._closed:
            raise Error("the session is closed")
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            raise Error(f"inputs are given by name, as in {{{next(iter(self.inputs), 'x')!r}: array}}")
        sources: dict[str, Source] = {}
        signature: list[tuple[str, tuple[int, ...] | Pictures]] = []
        plain = outputs is None and pixels is None and dims is None
        for name, value in inputs.items():
            if type(value) is np.ndarray and value.dtype is self._plain_dtypes.get(name):
                sources[name] = value
                signature.append((name, value.shape))
                continue
            port = self._input_ports.get(name) or find_port(self.program.inputs, name, "input")
            given, data = read_input(port, value, self.device)
            sources.update(zip(given.names(name) if isinstance(given, Pictures) else [name], data))
            signature.append((name, given))
            plain = False
        if plain:
            route = self._route(tuple(signature), _NO_REQUEST)
            return Run(self.device, route, sources, {}, dict.fromkeys(route.returned))

        places = _places(outputs)
        targets: dict[str, Target] = {}
        formats = _formats(pixels)
        for name, place in places.items():
            port = self._output_ports.get(name) or find_port(self.program.outputs, name, "output")
            if (target := read_output(port, place, self.device)) is not None:
                targets[name] = target
            if isinstance(target, Frame):
                formats[name] = target.pixels
            elif target is not None and EVERY_IMAGE not in formats:
                formats.setdefault(name, None)
        request = Request(tuple(dims.items()) if dims else (), tuple(formats.items()))
        route = self._route(tuple(signature), request)
        listed = outputs is not None and not isinstance(outputs, Mapping)
        run = Run(self.device, route, sources, targets, places if listed else dict.fromkeys(route.returned) | places)
        run.check()
        return run

    def _layout(self, shape: Shaped, dtype: Any, dims: Dims) -> Layout:
        return self._router.layout(shape, dims or {}) if isinstance(shape, str) else packed_layout(shape, dtype)

    def _values(self, program: Program) -> set[str]:
        buffers = program.select(self.device.capabilities).buffers
        return {buffer.name for buffer in buffers if buffer.role not in ("input", "weight")}

    def _stepped(
        self, program: Program, inputs: Inputs, wanted: Collection[str] | None, repeats: int, choices: Mapping[str, Any]
    ) -> Stepper:
        stepper = Stepper(self.device, self._functions, wanted, repeats)
        with Session(program, self.device, custom=self._functions) as session:
            session._router.load = stepper.load
            session.state.update(self.state.read())
            session.run(inputs, **choices)
        return stepper


class Binding:
    """Inputs and outputs that stay bound from run to run. Change them in place, or through the two dicts."""

    def __init__(self, session: Session, inputs: Inputs, outputs: Outputs, choices: Mapping[str, Any]) -> None:
        self.session, self.inputs, self._choices = session, dict(inputs), choices
        self.outputs: Any = dict(outputs or {}) if outputs is None or isinstance(outputs, Mapping) else outputs

    def run(self) -> dict[str, Any]:
        return self.session.run(self.inputs, self.outputs or None, **self._choices)

    def run_async(self) -> Pending[dict[str, Any]]:
        return self.session.run_async(self.inputs, self.outputs or None, **self._choices)


def _formats(pixels: PixelChoice) -> dict[str, Pixels | None]:
    choices = pixels if isinstance(pixels, Mapping) else {} if pixels is None else {EVERY_IMAGE: pixels}
    return dict.fromkeys(choices) | parse_by_port({name: x for name, x in choices.items() if x}, Pixels)


def _places(outputs: Outputs) -> dict[str, Any]:
    if isinstance(outputs, Mapping):
        return dict(outputs)
    return dict.fromkeys([outputs] if isinstance(outputs, str) else outputs or ())


def _with_state(program: Program, more: Mapping[str, str]) -> Program:
    pairs = [State(name, source) for name, source in more.items()]
    for pair in pairs:
        pair.check(program.inputs, program.outputs)
    state = (*(pair for pair in program.state if pair.input not in more), *pairs)
    if len({pair.output for pair in state}) < len(state):
        raise Error("an output can feed only one input")
    return replace(program, state=state) if pairs else program
