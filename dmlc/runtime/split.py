"""Cuts a variant into parts that a device loads separately, so that the host can act between them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from dmlc.dims import hint
from dmlc.dml import memory
from dmlc.dml.program import HOST, Buffer, Operator, Role, Variant
from dmlc.errors import Error, located
from dmlc.ops.call import Call
from dmlc.plan.partitions import connect_partitions
from dmlc.plan.resources import place_shared, place_weights
from dmlc.runtime.device import Device, Executable, Memory
from dmlc.runtime.tensors import read

# The functions behind custom operators, by `Call.key`.
Functions = Mapping[str, Callable[..., Any]]


def load(device: Device, variant: Variant, functions: Functions) -> Executable:
    if any(partition.on_host for partition in variant.partitions):
        return _Alternating(device, variant, functions)
    return device.load(variant)


def host_call(operator: Operator, functions: Functions) -> Call:
    fields = operator.desc.attributes
    if fields.keys() != Call.defaults.keys() or not isinstance(fields["operator"], str):
        raise Error(f"{operator.name} is not a valid call to a custom operator", operator.origin)
    call = Call(**fields)
    if function := functions.get(Call.key(call.operator), call.function):
        return call.replace(function=function)
    hint = f"a saved Program holds no code: give it with Session(program, custom={{{call.operator!r}: function}})"
    raise Error(f"the custom operator {call.operator!r} has no function", operator.origin, hint)


class Part:
    """Some of a variant's operators, loaded. It takes its memory from a table by the variant's buffer indices."""

    def __init__(
        self,
        device: Device,
        variant: Variant,
        groups: Sequence[Sequence[Operator]],
        read_later: set[int],
        functions: Functions,
    ) -> None:
        piece, first = _extract(variant, groups, read_later), groups[0][0]
        self.inputs, self.outputs = ([int(x.name) for x in piece.with_role(role)] for role in ("input", "output"))
        on_host = first.desc.type == HOST
        self.executable = _HostCall(device, piece, host_call(first, functions)) if on_host else device.load(piece)

    def dispatch(self, table: Mapping[int, Memory]) -> None:
        self.executable.dispatch({str(i): table[i] for i in self.inputs}, {str(i): table[i] for i in self.outputs})


def port_memory(variant: Variant, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> dict[int, Memory]:
    sides = {"input": inputs, "output": outputs}
    return {index: sides[x.role][x.name] for index, x in enumerate(variant.buffers) if x.role in sides}


class _Alternating(Executable):
    def __init__(self, device: Device, variant: Variant, functions: Functions) -> None:
        self.variant = variant
        runs: list[list[Sequence[Operator]]] = []
        for on_host, partitions in groupby(variant.partitions, lambda partition: partition.on_host):
            groups: list[Sequence[Operator]] = [partition.operators for partition in partitions]
            runs += [[group] for group in groups] if on_host else [groups]
        self.parts: list[Part] = []
        read_later: set[int] = set()
        for groups in reversed(runs):
            self.parts.insert(0, Part(device, variant, groups, read_later, functions))
            read_later.update(self.parts[0].inputs)
        between = {i: variant.buffers[i] for i in read_later if variant.buffers[i].role not in ("input", "output")}
        self.between = {index: device.allocate(hint(buffer.tensor.total_bytes)) for index, buffer in between.items()}

    def dispatch(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> None:
        table = self.between | port_memory(self.variant, inputs, outputs)
        for part in self.parts:
            part.dispatch(table)

    def close(self) -> None:
        for part in self.parts:
            part.executable.close()


class _HostCall(Executable):
    def __init__(self, device: Device, variant: Variant, call: Call) -> None:
        self.device, self.variant, self.call = device, variant, call
        weights = memory.pack_weights(variant)
        self.weights = {x.name: weights[hint(x.offset) :] for x in variant.with_role("weight")}

    def dispatch(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> None:
        operator, sources = self.variant.operators[0], self.variant.with_role("input")
        fetched = read(self.device, [(inputs[x.name], hint(x.tensor.total_bytes)) for x in sources])()
        data = self.weights | {buffer.name: array for buffer, array in zip(sources, fetched)}
        arrays = [
            memory.load(data[x.name], t) for x, t in zip(self._buffers(operator.inputs), operator.desc.inputs) if t
        ]
        with located(operator.origin):
            results = self.call.compute(np, *arrays)
        for buffer, result in zip(self._buffers(operator.outputs), results):
            if buffer.role == "output":
                staged = np.zeros(hint(buffer.tensor.total_bytes), np.uint8)
                memory.store(staged, buffer.tensor, result)
                self.device.upload(outputs[buffer.name], staged)

    def _buffers(self, indices: Iterable[int | None]) -> list[Buffer]:
        return [self.variant.buffers[index] for index in indices if index is not None]


def _extract(variant: Variant, groups: Sequence[Sequence[Operator]], read_later: set[int]) -> Variant:
    """A variant with a partition for each group, whose buffers are named by their old indices."""
    operators = [operator for group in groups for operator in group]
    written = {index for operator in operators for index in operator.outputs}
    touched = dict.fromkeys(i for operator in operators for i in operator.inputs + operator.outputs if i is not None)
    renumbered: dict[int | None, int] = {old: new for new, old in enumerate(touched)}

    def role(index: int) -> Role:
        if index not in written:
            return "weight" if variant.buffers[index].role == "weight" else "input"
        return "output" if index in read_later or variant.buffers[index].role == "output" else "intermediate"

    def moved(x: Operator) -> Operator:
        return replace(x, inputs=tuple(map(renumbered.get, x.inputs)), outputs=tuple(map(renumbered.get, x.outputs)))

    buffers = [replace(variant.buffers[index], name=str(index), role=role(index), offset=0) for index in touched]
    partitions, buffers = connect_partitions([[*map(moved, group)] for group in groups], buffers)
    resident, weight_bytes = place_weights(buffers)
    shared_bytes = place_shared(buffers, partitions)
    return replace(
        variant,
        buffers=tuple(buffers),
        partitions=tuple(partitions),
        weight_bytes=weight_bytes,
        resident_weight_bytes=resident,
        shared_bytes=shared_bytes,
    )
