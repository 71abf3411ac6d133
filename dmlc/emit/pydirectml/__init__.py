"""A Program as a Python module for Microsoft's pydirectml bindings."""

import io
import keyword
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from textwrap import wrap
from typing import Any

import numpy as np

from dmlc.dims import Shape, hints, render
from dmlc.dml.program import Operator, Program, Variant
from dmlc.emit import Files, refuse_host_partitions
from dmlc.emit.pydirectml.calls import OPERATORS, CallPrinter
from dmlc.emit.text import Identifiers, comment, place, templates, words
from dmlc.errors import Error, Unsupported, raise_all
from dmlc.tensor import DType, packed_strides, same_addresses

# The bindings compute in float32, and give every result packed.
SETTINGS = {"operators": OPERATORS, "precision": "fp32", "layout": "nchw"}

_RESERVED = frozenset({*keyword.kwlist, "dml", "np", "self", "dims", "weights", "float", "int"})
_TEMPLATES = templates(Path(__file__).parent, literal=ascii)


def compile_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    for name in ("precision", "layout"):
        if settings.get(name) not in (None, SETTINGS[name]):
            raise Error(f"pydirectml has only the {name} {SETTINGS[name]}")
    return {**settings, **SETTINGS}


def emit(program: Program, *, name: str | None = None) -> Files:
    refuse_host_partitions(program, "pydirectml")
    stem = f"{words(name or program.name, 'model')}_graph"
    source, weights = module(program, stem)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for key, array in weights.items():
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as file:  # Undated, unlike savez's.
                np.save(file, array)
    return {f"{stem}.py": source, f"{stem}.npz": packed.getvalue()}


def module(program: Program, stem: str) -> tuple[str, dict[str, np.ndarray]]:
    """The module's source, and the weights that it reads."""
    variant = program.variants[-1]
    for port in (*program.inputs, *program.outputs):
        if port.dtype != DType.FLOAT32:
            raise Unsupported(f"{port.name} is {port.dtype}, and pydirectml has only float32", port.origin)
    body = _Body(program, variant)
    lines = list(body.lines())
    checksum = 0
    for array in body.weights.values():
        checksum = zlib.crc32(array.data, checksum)
    guards = [
        (f" {guard.relation} ".join(render(side, body.dims.__getitem__) for side in guard.sides()), guard)
        for guard in program.guards
    ]
    source = _TEMPLATES.get_template("module.py.j2").render(
        name=program.name,
        stem=stem,
        defaults=dict(program.dims),
        dims=body.dims,
        # An axis that is a dimension by itself gives that dimension its value.
        axes={str(n): (p.name, i) for p in program.inputs for i, n in enumerate(p.shape) if str(n) in program.dims},
        guards=[(condition, f"{place(guard.origin)}: it needs {guard}") for condition, guard in guards],
        shapes={port.name: body.printer.sizes(port.shape) for port in program.inputs},
        checksum=checksum,
        lines=lines,
        outputs=[(port.name, body.output(port.name), body.printer.sizes(port.shape)) for port in program.outputs],
    )
    return source, body.weights


class _Body:
    """The statements that build the graph. Partitions are joined into one, since the bindings cannot share buffers."""

    def __init__(self, program: Program, variant: Variant) -> None:
        self._variant, self._names = variant, Identifiers(_RESERVED)
        self.dims = {dim: self._names.new(dim, "dim") for dim in program.dims}
        self.printer = CallPrinter(self.dims.__getitem__)
        self.weights: dict[str, np.ndarray] = {}
        # For each buffer so far, its expression and the sizes that the bindings gave it.
        self._made: dict[int, tuple[str, Shape]] = {}

    def lines(self) -> Iterator[str]:
        errors = []
        for operator in self._variant.operators:
            try:
                yield from self._operator(operator)
            except Unsupported as refusal:
                errors.append(Unsupported(f"{operator.name}: {refusal.message}", operator.origin))
                self._made.update({index: ("", ()) for index in operator.outputs if index is not None})
        raise_all(errors)

    def output(self, name: str) -> str:
        for index, buffer in enumerate(self._variant.buffers):
            if (buffer.role, buffer.name) == ("output", name):
                return self._made[index][0]
        raise Unsupported(f"{name} is empty, and pydirectml has no empty tensors")

    def _operator(self, operator: Operator) -> Iterator[str]:
        for field, tensor in operator.desc.tensors():
            if tensor and tensor.dtype != DType.FLOAT32:
                raise Unsupported(f"its {field.name} is {tensor.dtype}, and pydirectml has only float32")
        if not all(same_addresses(t.sizes, t.strides, packed_strides(t.sizes)) for t in operator.desc.outputs if t):
            raise Unsupported("its output is not packed, as all of pydirectml's are")
        yield f"# {comment(operator.name)}, {comment(place(operator.origin))}"
        for index in operator.inputs:
            if index is not None and index not in self._made:
                yield self._source(index)
        call, results = self.printer.call(operator.desc, partial(self._read, operator))
        variable = self._names.new(operator.name, "node")
        # Only a space after a comma is broken, and it is always inside brackets.
        statement = f"{variable} = {call}".replace(" = ", "\0=\0")
        wrapped = wrap(statement, 112, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
        yield from (line.replace("\0", " ") for line in wrapped)
        for index, result in zip(operator.outputs, results):
            if index is not None and result:
                self._made[index] = variable + result[0], result[1]

    def _source(self, index: int) -> str:
        buffer = self._variant.buffers[index]
        variable, tensor = self._names.new(buffer.name, "tensor"), buffer.tensor
        self._made[index] = variable, tensor.sizes
        if buffer.data is None:
            return f"{variable} = self._input({buffer.name!a}, {self.printer.sizes(tensor.sizes)})"
        self.weights[variable] = np.ascontiguousarray(buffer.data, np.float32).reshape(hints(tensor.sizes))
        return f"{variable} = self._constant(weights[{variable!r}], owned={tensor.owned})"

    def _read(self, operator: Operator, slot: int, sizes: Shape, strides: Shape) -> str:
        index = operator.inputs[slot]
        assert index is not None
        expression, made = self._made[index]
        packed = same_addresses(sizes, strides, packed_strides(sizes))
        if packed and sizes == made:
            return expression
        seen = "None" if packed else self.printer.sizes(strides)
        return f"dml.reinterpret({expression}, FLOAT32, {self.printer.sizes(sizes)}, {seen})"
