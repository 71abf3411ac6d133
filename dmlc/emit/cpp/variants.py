"""A variant as the calls that build it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from textwrap import fill, indent
from typing import NamedTuple

import numpy as np

from dmlc.dims import hint
from dmlc.dml.desc import TensorDesc
from dmlc.dml.program import Buffer, Partition, Port, Program, Variant
from dmlc.emit.cpp.descs import DescPrinter
from dmlc.emit.cpp.sizes import SizePrinter
from dmlc.emit.cpp.syntax import braces, string_literal
from dmlc.emit.cpp.weights import WeightsFile
from dmlc.emit.text import Identifiers, comment, place
from dmlc.options import VENDOR_IDS
from dmlc.tensor import TensorType

# Compilers take superlinear time, and much stack, over one long function.
_OPERATORS_PER_FUNCTION = 16


class Step(NamedTuple):
    name: str
    lines: list[str]


def level_number(level: str) -> str:
    """A feature level as a DML_FEATURE_LEVEL or a DML_TARGET_VERSION."""
    return f"0x{level.replace('.', '')}00"


def predicate(variant: Variant) -> str:
    """The dmlc::Variant that says which devices it suits."""
    vendor = f"0x{VENDOR_IDS[variant.vendor]:X}" if variant.vendor else 0
    kinds = f"dmlc::Layout::{variant.layout}", f"dmlc::Precision::{variant.precision}"
    return braces([vendor, *kinds, level_number(variant.feature_level)])


def data_ports(program: Program) -> tuple[list[Port], list[Port]]:
    """The inputs and outputs that the app binds: all but those of state."""
    fed, feeding = {pair.input for pair in program.state}, {pair.output for pair in program.state}
    return [p for p in program.inputs if p.name not in fed], [p for p in program.outputs if p.name not in feeding]


def initial_state(program: Program) -> dict[str, tuple[np.ndarray, TensorDesc]]:
    """The values and the tensor of each state that does not start at zero."""
    tensors = {port.name: _packed(port) for port in program.inputs}
    return {p.input: (p.initial, tensors[p.input]) for p in program.state if p.initial is not None and p.initial.any()}


def _packed(port: Port) -> TensorDesc:
    return TensorDesc.packed(TensorType(port.dtype, port.shape))


class VariantCode:
    """What the template needs of one variant."""

    def __init__(self, program: Program, variant: Variant, size: SizePrinter, weights: WeightsFile) -> None:
        self._program, self._variant, self._size, self._weights = program, variant, size, weights
        self.namespace = f"{variant.vendor or 'any'}_{variant.layout}_{variant.precision}"
        self.summary = (
            f"For {variant.vendor or 'any'} adapters from feature level {variant.feature_level}: "
            f"{variant.layout.upper()}, {variant.precision}, {len(variant.operators)} operators."
        )
        self.predicate = predicate(variant)
        self.dtypes = sorted({str(t.dtype) for op in variant.operators for _, t in op.desc.tensors() if t})
        self._buffers = list(variant.buffers)
        self._ports = self._port_buffers()
        names = Identifiers()
        self.buffers = [names.new(f"t_{buffer.name[-56:]}", "t") for buffer in self._buffers]
        self.copies: list[str] = []
        self._printer = DescPrinter(size, self.buffers)
        self._declared = set(self._ports.values())
        self.steps = [Step("ports", list(self._declare_ports()))]
        for number, partition in enumerate(variant.partitions):
            self.steps += self._partition_steps(number, partition)

    def _port_buffers(self) -> Mapping[tuple[str, str], int]:
        """Each port's buffer, by role and name. A port that no operator touches gets one of no bytes."""
        found: dict[tuple[str, str], int] = {(b.role, b.name): i for i, b in enumerate(self._buffers)}
        ports = {}
        for role, side in (("input", self._program.inputs), ("output", self._program.outputs)):
            for port in side:
                ports[role, port.name] = found.get((role, port.name), len(self._buffers))
                if (role, port.name) not in found:
                    self._buffers.append(Buffer(port.name, "intermediate", replace(_packed(port), total_bytes=0)))
        return ports

    def _declare_ports(self) -> Iterator[str]:
        for role, side in zip(("input", "output"), data_ports(self._program)):
            for port in side:
                index = self._ports[role, port.name]
                yield f"b.{role}({self.buffers[index]}, {self._port(port.name, index)});"
                if pixels := port.pixels:
                    sizes = ", ".join(self._size(n or 0) for n in (pixels.width, pixels.height, pixels.pitch))
                    yield f"b.pixels({self.buffers[index]}, DXGI_FORMAT_{pixels.layout.dxgi or 'UNKNOWN'}, {sizes});"
        initial = initial_state(self._program)
        for pair in self._program.state:
            read, written = self._ports["input", pair.input], self._ports["output", pair.output]
            yield f"b.state({self.buffers[read]}, {self.buffers[written]}, {self._port(pair.input, written)});"
            if pair.input in initial:
                self.copies.append(self._weights.add(self.buffers[read], *initial[pair.input]))

    def _port(self, name: str, index: int) -> str:
        tensor = self._buffers[index].tensor
        return (
            f"{string_literal(name)}, {tensor.dtype}, {self._size(tensor.total_bytes)}, {self._printer.layout(tensor)}"
        )

    def _partition_steps(self, number: int, partition: Partition) -> list[Step]:
        steps = []
        for start in range(0, len(partition.operators), _OPERATORS_PER_FUNCTION):
            lines = []
            for operator in partition.operators[start : start + _OPERATORS_PER_FUNCTION]:
                used = [index for index in operator.inputs + operator.outputs if index is not None]
                body = [*filter(None, map(self._declare, used)), *self._printer.operator(operator)]
                heading = comment(f"{operator.name}, {place(operator.origin)}")
                lines += [f"{{  // {heading}", indent("\n".join(body), "    "), "}"]
            steps.append(Step(f"partition{number}_from{start}", lines))
        inputs, outputs = (braces(self.buffers[i] for i in side) for side in (partition.inputs, partition.outputs))
        steps[0].lines.insert(0, fill(f"b.begin({inputs}, {outputs});", 116, subsequent_indent=" " * 9))
        flag = "ALLOW_HALF_PRECISION_COMPUTATION" if partition.allow_half_precision else "NONE"
        steps[-1].lines.append(f"b.compile(DML_EXECUTION_FLAG_{flag});")
        return steps

    def _declare(self, index: int) -> str | None:
        if index in self._declared:
            return None
        self._declared.add(index)
        buffer, name = self._buffers[index], self.buffers[index]
        total = self._size(buffer.tensor.total_bytes)
        if buffer.role == "intermediate":
            return f"b.edge({name}, {total});"
        if buffer.role == "shared":
            return f"b.shared({name}, {self._size(buffer.offset)}, {total});"
        assert buffer.data is not None
        self.copies.append(self._weights.add(name, buffer.data, buffer.tensor))
        if buffer.tensor.owned:
            return f"b.dml_weight({name}, {hint(buffer.offset) - self._variant.resident_weight_bytes}, {total});"
        return f"b.app_weight({name}, {buffer.offset}, {total});"
