"""Assembles the ONNX model."""

from typing import Any

import numpy as np
import onnx
from onnx import helper

import dmlc.ops  # noqa: F401
from dmlc import __version__
from dmlc.dims import Expr, Shape, hints
from dmlc.dml.program import Port, Program
from dmlc.emit.onnx import movement, neural, pointwise, quantized  # noqa: F401
from dmlc.emit.onnx.call import CONVERTERS, Call
from dmlc.emit.onnx.writer import Writer, element_type
from dmlc.errors import Error, Unsupported, raise_all, warn
from dmlc.op import OPS, op_from_desc
from dmlc.pixels import Image

OPSET = 19
IR_VERSION = 9
OPERATORS = frozenset(version for name in CONVERTERS for version in OPS[name].dml)
_SIZE_STEPS = (1, 2, 3, 4, 8, 16, 64, 256)
_PIXEL_RANGES = {(0.0, 255.0): "NominalRange_0_255", (0.0, 1.0): "Normalized_0_1", (-1.0, 1.0): "Normalized_1_1"}


def build_model(program: Program) -> onnx.ModelProto:
    variant = program.variants[0]
    if variant.weight_bytes > onnx.checker.MAXIMUM_PROTOBUF:
        raise Unsupported("one ONNX file holds at most 2 GB of weights")
    w = Writer(program.inputs, program.outputs)
    index_of = {(buffer.role, buffer.name): index for index, buffer in enumerate(variant.buffers)}
    values: dict[int, tuple[str, Shape]] = {}
    for port in program.inputs:
        w.scope = port.name
        if (index := index_of.get(("input", port.name))) is not None:
            values[index] = w.cast(port.name, port.dtype) if port.boolean else port.name, port.shape
    errors: list[Error] = []
    for operator in variant.operators:
        w.scope = operator.name
        try:
            results = _convert(Call(w, op_from_desc(operator.desc), operator, variant.buffers, values))
        except Unsupported as refusal:
            errors.append(Unsupported(f"{operator.name}: {refusal.message}", operator.origin, refusal.hint))
            results = [""] * len(operator.outputs)
        slots = zip(operator.outputs, results, operator.desc.outputs)
        values.update({i: (name, tensor.sizes) for i, name, tensor in slots if i is not None and tensor})
    raise_all(errors)
    for port in program.outputs:
        _name_output(w, port, values.get(index_of.get(("output", port.name), -1)))

    ports = [list(map(_value_info, side)) for side in (program.inputs, program.outputs)]
    nodes, initializers = w.needed_for([port.name for port in program.outputs])
    model = helper.make_model(
        helper.make_graph(nodes, program.name, ports[0], ports[1], initializers),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="dmlc",
        producer_version=__version__,
    )
    _warn_of_guards(program)
    guards = {"dmlc.guards": "; ".join(map(str, program.guards))} if program.guards else {}
    helper.set_model_props(model, guards | _image_properties(program))
    return model


def _warn_of_guards(program: Program) -> None:
    """An ONNX runtime checks none, so name those that some sizes a little above the defaults would break."""
    nearby = [{**program.dims, name: default + step} for name, default in program.dims.items() for step in _SIZE_STEPS]
    for guard in program.guards:
        if not all(map(guard.holds, nearby)):
            warn(f"the ONNX model is right only where {guard}, and its runtime will not check that", guard.origin)


def _convert(call: Call) -> list[Any]:
    if call.op.name not in CONVERTERS:
        raise Unsupported(f"ONNX has no operator for {call.op.name}")
    converted = CONVERTERS[call.op.name](call)
    results: list[Any] = [converted] if isinstance(converted, str) else list(converted)
    if activation := call.fields.get("fused_activation"):
        results[0] = pointwise.apply(call, activation, call.result.dtype, results[0])
    return results


def _name_output(w: Writer, port: Port, value: tuple[str, Shape] | None) -> None:
    w.scope = port.name
    name = w.reshape(*value, port.shape) if value else w.constant(np.zeros(hints(port.shape), port.dtype.numpy))
    name = w.cast(name, bool) if port.boolean else name
    w.nodes.append(helper.make_node("Identity", [name], [port.name], w.fresh(f"{port.name}/Identity")))


def _value_info(port: Port) -> onnx.ValueInfoProto:
    shape = [str(size) if isinstance(size, Expr) else size for size in port.shape]
    info = helper.make_tensor_value_info(port.name, element_type(port.numpy), shape)
    if port.image:
        info.type.denotation = "IMAGE"
    return info


def _image_properties(program: Program) -> dict[str, str]:
    """Windows ML's `Image.*` metadata, which can only describe images that are all alike."""
    match list({port.image for port in program.inputs + program.outputs if port.image}):
        case [image] if image.range in _PIXEL_RANGES and image == Image(image.channels, image.range):
            pixel_format = f"{image.channels.title()}8"
            return {"Image.BitmapPixelFormat": pixel_format, "Image.NominalPixelRange": _PIXEL_RANGES[image.range]}
    return {}
