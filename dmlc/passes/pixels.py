"""Gives a graph pixels for inputs and outputs, where the options ask for them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dmlc.dml.program import Port
from dmlc.errors import Error, did_you_mean
from dmlc.graph import Graph, Value
from dmlc.ops.pixels import complete, frames_type, to_frames, to_tensor
from dmlc.options import EVERY_IMAGE, Options
from dmlc.passes.rewrite import Rewriter
from dmlc.pixels import Pixels


def convert_pixels(graph: Graph, options: Options) -> Graph:
    """The one step that changes a graph's ports, so it comes before the passes."""
    if not options.images and not options.pixels:
        return graph
    ports = {port: port for port in (*graph.inputs, *graph.outputs)}
    ports.update({port: port.marked(image) for port, image in _by_port(options.images, list(ports)).items()})
    wanted = _by_port(options.pixels, list(ports.values()))

    b = Rewriter(graph)
    inputs, outputs = {}, {}
    for original, value in graph.inputs.items():
        port = ports[original]
        if port in wanted:
            with b.at(port.name, port.origin):
                image, port = port.as_image(), _pixel_port(port, wanted[port])
                assert port.pixels
                frames = Value(f"{port.name}/pixels", frames_type(port.pixels, value.shape[0]))
                tensor = to_tensor(b, frames, port.pixels, image, value.shape[2:])
                b.replaced[value], value = b.op("cast", tensor, dtype=value.dtype), frames
        inputs[port] = value
    for node in graph.nodes:
        b.visit(node, lambda *_: None)
    for original, value in graph.outputs.items():
        port, value = ports[original], b.replaced.get(value, value)
        if port in wanted:
            with b.at(f"{port.name}/pixels", port.origin):
                image, port = port.as_image(), _pixel_port(port, wanted[port])
                assert port.pixels
                value = to_frames(b, value, image, port.pixels)
        outputs[port] = value
    return b.finish(graph.dims, inputs, outputs)


def _pixel_port(port: Port, asked: Pixels) -> Port:
    pixels = complete(asked, port.shape)
    dtype, shape = frames_type(pixels, port.shape[0])
    changes = {"dtype": dtype, "shape": shape, "image": port.as_image(), "pixels": pixels}
    return replace(port, **changes, target_layout=False, value_range=(0, 1) if dtype.is_float else (0, 255))  # type: ignore[arg-type]


def _by_port[T](choices: Mapping[str, T], ports: Sequence[Port]) -> dict[Port, T]:
    """A choice without a name is for the marked ports or, if none is, for all that can hold images."""
    names = [port.name for port in ports]
    for name in choices.keys() - {EVERY_IMAGE, *names}:
        raise Error(f"there is no input or output {name!r}", hint=did_you_mean(name, names))
    chosen = {}
    if EVERY_IMAGE in choices:
        images = [port for port in ports if port.image] or [port for port in ports if port.holds_images]
        if not images:
            raise Error("no input or output can hold images, which need the shape [N, 3 or 1, H, W]")
        chosen = dict.fromkeys(images, choices[EVERY_IMAGE])
    return chosen | {port: choices[port.name] for port in ports if port.name in choices}
