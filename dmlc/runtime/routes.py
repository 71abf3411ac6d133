"""Plans a kind of call: its sizes, the graphs that serve it, and how each input and output lies in memory."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from threading import Lock
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from dmlc.dims import evaluate, hint
from dmlc.dml.program import Port, Program, Variant, find_port, specialize
from dmlc.errors import Error
from dmlc.options import EVERY_IMAGE
from dmlc.pixels import Pixels
from dmlc.runtime import conversion
from dmlc.runtime.device import Device, Executable, Memory
from dmlc.runtime.queue import Queue
from dmlc.runtime.shapes import Equation, solve
from dmlc.runtime.tensors import Layout
from dmlc.runtime.values import Pictures

Given = Mapping[str, tuple[int, ...] | Pictures]


class Stage:
    """A variant at fixed sizes. It is loaded by its first dispatch, and released with the last route to use it."""

    def __init__(
        self,
        variant: Variant,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        *,
        load: Callable[[Variant], Executable],
        queue: Queue,
    ) -> None:
        self.variant, self._load, self._queue = variant, load, queue
        self._executable: Executable | None = None
        tensors = {(buffer.role, buffer.name): buffer.tensor for buffer in variant.buffers}
        self.inputs = {port.name: Layout(port, tensors.get(("input", port.name))) for port in inputs}
        self.outputs = {port.name: Layout(port, tensors.get(("output", port.name))) for port in outputs}

    def dispatch(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> None:
        if self._executable is None:
            self._executable = self._load(self.variant)
        self._executable.dispatch(inputs, outputs)

    def __del__(self) -> None:
        if self._executable:
            self._queue.retired.append(self._executable)


@dataclass
class Route:
    core: Stage
    # As the caller sees them. Inputs that the graph never reads are left out.
    inputs: dict[str, Layout]
    outputs: dict[str, Layout]
    state: dict[str, Layout]
    # The outputs to return unless the caller lists others, and those that a run must find memory for.
    returned: list[str]
    stateless: list[str]
    # By port, the conversions that are graphs of their own.
    before: dict[str, Stage] = field(default_factory=dict)
    after: dict[str, Stage] = field(default_factory=dict)
    # The inputs that are given as frames, and the shapes in which outputs that became pictures are returned.
    frames: set[str] = field(default_factory=set)
    picture_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # Whether it runs in fp16 and no result has been looked at yet.
    may_overflow: bool = False
    # Device memory that is kept from run to run.
    memory: dict[Hashable, Memory] = field(default_factory=dict)


class Request(NamedTuple):
    """What a call asks for, beyond its inputs."""

    dims: tuple[tuple[str, int], ...] = ()
    # None for an output that must stay a tensor.
    pixels: tuple[tuple[str, Pixels | None], ...] = ()


class Router:
    def __init__(self, program: Program, device: Device, load: Callable[[Variant], Executable]) -> None:
        self.program, self.device, self.load = program, device, load
        self._lock = Lock()
        self._cores: WeakValueDictionary[Hashable, Stage] = WeakValueDictionary()
        self._with_pixels: dict[Hashable, Program] = {}

    def route(self, signature: Sequence[tuple[str, Any]], request: Request) -> Route:
        given: Given = dict(signature)
        dims = self._dims(given, dict(request.dims))
        pictures = {name: x for name, x in given.items() if isinstance(x, Pictures)}
        made = self._output_pixels(dict(request.pixels), pictures)
        with self._lock:
            joined = self._joinable(pictures, made, dims)
            program = self._program_with(joined, dims) if joined else None
            joined = joined if program else {}
            route = self._tensor_route(program or self.program, dims, given)
        for name, frames in pictures.items():
            route.frames.update(frames.names(name))
            if name not in joined and name in route.inputs:
                self._convert_input(route, name, frames)
        for name, pixels in made.items():
            if name not in joined:
                self._convert_output(route, name, pixels)
            shape = route.outputs[name].shape
            shape = shape[:-1] if shape[3:] == (1,) else shape
            batched = shape[0] != 1 or any(x.batched for x in pictures.values())
            route.picture_shapes[name] = shape if batched else shape[1:]
        return route

    def layout(self, name: str, dims: Mapping[str, int]) -> Layout:
        """How the input or output `name` lies in memory at `dims`."""
        find_port(self.program.inputs + self.program.outputs, name, "input or output")
        with self._lock:
            core = self._core(self.program, self._with_defaults(dims))
        return (core.outputs | core.inputs)[name]

    def _with_defaults(self, dims: Mapping[str, int]) -> dict[str, int]:
        for name, value in dims.items():
            if name not in self.program.dims or not isinstance(value, Integral) or value < 1:
                raise Error(f"{name}={value!r} is not a size of one of the free dimensions {list(self.program.dims)}")
        return {name: int(dims.get(name, default)) for name, default in self.program.dims.items()}

    def _dims(self, given: Given, known: Mapping[str, int]) -> dict[str, int]:
        optional = {pair.input for pair in self.program.state}
        if missing := [x for x in self.program.inputs if x.name not in given and x.name not in optional]:
            raise Error("; ".join(f"the input {x.name!r}, {x.numpy}{list(x.shape)}, is missing" for x in missing))
        equations = {port: _equations(port, given[port.name]) for port in self.program.inputs if port.name in given}
        exact, loose = ([x for pair in equations.values() for x in pair[kind]] for kind in (0, 1))
        defaults = self._with_defaults(known)
        dims = solve(defaults, {name: defaults[name] for name in known}, exact, loose)
        for port, (needed, _) in equations.items():
            if any(evaluate(size, dims) != value for size, value in needed):
                raise _misfit(port, given[port.name], dims)
        return dims

    def _output_pixels(self, asked: dict[str, Pixels | None], pictures: Mapping[str, Pictures]) -> dict[str, Pixels]:
        """What was asked for. Unasked, a picture in makes each marked output a picture of its kind."""
        fed_back = {pair.output for pair in self.program.state}
        ports = [port for port in self.program.outputs if port.holds_images and port.name not in fed_back]
        marked = [port for port in ports if port.image]
        chosen: dict[str, Pixels | None] = {}
        if EVERY_IMAGE in asked:
            every = asked.pop(EVERY_IMAGE)
            chosen = {port.name: every for port in marked or ports}
            if every and not chosen:
                raise Error("no output can hold images, which need the shape [N, 3 or 1, H, W]")
        elif pictures:
            given = next(iter(pictures.values())).runs[0][0].format
            colour = "rgb8" if given in ("gray8", "nv12") else given
            chosen = {x.name: Pixels("gray8" if x.as_image().channels == "gray" else colour) for x in marked}
        for name, pixels in asked.items():
            port = find_port(self.program.outputs, name, "output")
            if pixels and not port.pixels:
                port.as_image()
                if name in fed_back:
                    raise Error(f"the output {name!r} feeds the next run, so it stays a tensor")
            chosen[name] = None if port.pixels else pixels
        return {name: pixels for name, pixels in chosen.items() if pixels}

    def _joinable(
        self, pictures: Mapping[str, Pictures], made: Mapping[str, Pixels], dims: Mapping[str, int]
    ) -> dict[str, Pixels]:
        """The conversions to compile into the Program's own graph: all or none, and only those that fit any size."""
        program = self.program
        if self.device.compile_settings or any(port.pixels for port in program.inputs + program.outputs):
            return {}
        joined = dict(made)
        for port in program.inputs:
            if port.name in pictures:
                (pixels, _), *others = pictures[port.name].runs
                if others or (pixels.height, pixels.width) != specialize(port.shape[2:], dims):
                    return {}
                joined[port.name] = replace(pixels, width=None, height=None)
        # The compile option goes by name, so it must mean one port, and one that is not state.
        names = [port.name for port in program.inputs + program.outputs] + [pair.input for pair in program.state]
        plain = all(names.count(name) == 1 and not (x.width or x.pitch or x.bounds) for name, x in joined.items())
        return joined if plain else {}

    def _program_with(self, pixels: Mapping[str, Pixels], dims: Mapping[str, int]) -> Program | None:
        """None if it was saved, or if its files have gone: separate conversions serve then."""
        if (key := frozenset(pixels.items())) not in self._with_pixels and self.program.recompile:
            with suppress(Error):
                self._with_pixels[key] = self.program.recompile(pixels=pixels, defaults=dims)
        return self._with_pixels.get(key)

    def _core(self, program: Program, dims: Mapping[str, int]) -> Stage:
        key = program, *dims.values()
        if (core := self._cores.get(key)) is None:
            valid = program.valid_at(dims)
            variant, *ports = specialize((valid.select(self.device.capabilities), valid.inputs, valid.outputs), dims)
            core = self._cores[key] = Stage(variant, *ports, load=self.load, queue=Queue.of(self.device))
        return core

    def _tensor_route(self, program: Program, dims: Mapping[str, int], given: Given) -> Route:
        core = self._core(program, dims)
        feeds = {pair.output: pair.input for pair in self.program.state}
        return Route(
            core,
            inputs={x.name: core.inputs[x.name] for x in core.variant.with_role("input")},
            outputs=dict(core.outputs),
            state={name: core.inputs[name] for name in feeds.values()},
            returned=[name for name in core.outputs if name not in feeds or feeds[name] in given],
            stateless=[x.name for x in core.variant.with_role("output") if x.name not in feeds],
            may_overflow=core.variant.precision == "fp16",
        )

    def _convert_input(self, route: Route, name: str, frames: Pictures) -> None:
        if not (target := route.inputs[name]).port.pixels:
            variant, ports = conversion.before(target, dict(zip(frames.names(name), frames.runs)))
            route.before[name] = stage = self._conversion(variant, ports, [target.port])
            route.inputs.update(stage.inputs)

    def _convert_output(self, route: Route, name: str, pixels: Pixels) -> None:
        variant, port = conversion.after(route.outputs[name], pixels)
        route.after[name] = stage = self._conversion(variant, [route.outputs[name].port], [port])
        route.outputs.update(stage.outputs)

    def _conversion(self, variant: Variant, inputs: Sequence[Port], outputs: Sequence[Port]) -> Stage:
        load = partial(conversion.OnCpu, self.device) if self.device.compile_settings else self.device.load
        return Stage(variant, inputs, outputs, load=load, queue=Queue.of(self.device))


def _equations(port: Port, given: tuple[int, ...] | Pictures) -> tuple[list[Equation], list[Equation]]:
    """What the given input says of the port's sizes: for certain, and unless it is to be scaled."""
    if not isinstance(given, Pictures):
        if len(given) != len(port.shape):
            raise _misfit(port, given, {})
        return list(zip(port.shape, given)), []
    pixels = given.runs[0][0]
    width, height = pixels.bounds[2:] if pixels.bounds else (hint(pixels.width or 0), hint(pixels.height or 0))
    if not port.pixels:
        port.as_image()
    batch = [(port.shape[0], sum(count for _, count in given.runs))]
    if not port.pixels:
        return batch, [(port.shape[2], height), (port.shape[3], width)]
    if len(given.runs) > 1 or pixels.bounds or pixels.layout[:2] != port.pixels.layout[:2]:
        raise Error(f"the input {port.name!r} was compiled for whole {port.pixels.format} frames of one size")
    pitch = [(port.pixels.pitch or 0, hint(pixels.pitch))] if pixels.pitch else []
    return [*batch, (port.pixels.height or 0, height), (port.pixels.width or 0, width), *pitch], []


def _misfit(port: Port, given: tuple[int, ...] | Pictures, dims: Mapping[str, int]) -> Error:
    shape = list(specialize(port.shape, dims))
    expected = f"{list(port.shape)}" + (f", which is {shape} here" if shape != list(port.shape) else "")
    if isinstance(given, Pictures):
        found = " and ".join(f"{count} frame(s) of {x.width}x{x.height}" for x, count in given.runs)
        return Error(f"the input {port.name!r} has shape {expected}, which does not fit {found}")
    hint = "a picture must be uint8" if port.holds_images and given[-1:] in ((3,), (4,)) else ""
    return Error(f"the input {port.name!r} must have shape {expected}, not {list(given)}", hint=hint)
