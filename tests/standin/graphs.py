"""The stand-in's Python half: checks the descs that it is handed, and computes them with the `cpu` kernels."""

import ctypes
from graphlib import CycleError, TopologicalSorter
from itertools import count

import numpy as np

from dmlc.dml import contract, schema
from dmlc.dml.desc import OperatorDesc, TensorDesc
from dmlc.runtime.cpu.kernels import kernel_for
from dmlc.tensor import DType, packed_strides

POISON = 0xFF
_ENUM_NAMES = {enum: {value: name for name, value in members.items()} for enum, members in schema.ENUMS.items()}


class Violation(Exception):
    pass


def require(holds, rule):
    if not holds:
        raise Violation(rule)


class Host:
    """The methods that src/descs.hpp calls. Each gives a list of numbers, or raises Violation."""

    def __init__(self):
        self.graphs = {}
        # The operators of every graph compiled so far.
        self.compiled = []
        self._ids = count(1)

    def check_operator(self, encoded, level, fp16):
        desc = decode_operator(encoded)
        for rule in contract.operator_violations(desc, f"{level >> 12}.{level >> 8 & 0xF}"):
            raise Violation(rule)
        require(fp16 or all(not t or t.dtype != DType.FLOAT16 for _, t in desc.tensors()), "the device has no float16")

    def compile(self, nodes, input_count, output_count, *edge_lists):
        edges = [edge for edges in edge_lists for edge in edges]
        graph = Graph(list(map(decode_operator, nodes)), input_count, output_count, edges)
        self.graphs[key := next(self._ids)] = graph
        self.compiled.append(graph.descs)
        slots = [(t.total_bytes, contract.TENSOR_ALIGNMENT, t.owned) if t else (0, 0, 0) for t in graph.slots]
        return [key, *(int(number) for slot in slots for number in slot)]

    def execute(self, key, inputs, outputs):
        self.graphs[key].execute(inputs, outputs)

    def forget(self, key):
        self.graphs.pop(key, None)


class Graph:
    """A source is (node, output slot), or (None, graph input)."""

    def __init__(self, descs, input_count, output_count, edges):
        self.descs = descs
        self.inputs, self.outputs = [None] * input_count, [None] * output_count
        self.sources = [[None] * len(desc.inputs) for desc in descs]
        self.output_sources = [None] * output_count
        for edge in edges:
            self._connect(*edge)
        read = {(node, slot) for node, slot, _, _ in edges}
        for node, desc in enumerate(descs):
            connected = [bool(s) for s in self.sources[node]] + [(node, s) in read for s in range(len(desc.outputs))]
            for (field, tensor), has_edge in zip(desc.tensors(), connected):
                require(has_edge or not tensor, f"node {node}'s {field.name} has no edge")
        require(all(self.outputs), "a graph output has no edge")
        require(len(set(self.output_sources)) == output_count, "one node output feeds several graph outputs")
        producers = {node: {s[0] for s in sources if s} - {None} for node, sources in enumerate(self.sources)}
        try:
            self.order = list(TopologicalSorter(producers).static_order())
        except CycleError:
            raise Violation("the graph has a cycle") from None
        self.last_reader = {source: node for node in self.order for source in self.sources[node]}
        self.slots = self.inputs + self.outputs
        self.kernels = list(map(kernel_for, descs))

    def _tensor(self, node, side, slot):
        require(node < len(self.descs), f"an edge names node {node}, which does not exist")
        tensors = getattr(self.descs[node], side)
        require(
            slot < len(tensors) and tensors[slot], f"an edge names slot {slot} of node {node}'s {side}, which is absent"
        )
        return tensors[slot]

    def _connect(self, from_node, from_slot, to_node, to_slot):
        if to_node is None:
            require(to_slot < len(self.outputs) and not self.outputs[to_slot], f"graph output {to_slot} is not free")
            self.outputs[to_slot] = self._tensor(from_node, "outputs", from_slot)
            self.output_sources[to_slot] = from_node, from_slot
            return
        reader = self._tensor(to_node, "inputs", to_slot)
        require(not self.sources[to_node][to_slot], f"input {to_slot} of node {to_node} has two edges")
        self.sources[to_node][to_slot] = from_node, from_slot
        if from_node is None:
            require(from_slot < len(self.inputs), f"an edge names graph input {from_slot}, which does not exist")
            source = self.inputs[from_slot] = self.inputs[from_slot] or reader
        else:
            source = self._tensor(from_node, "outputs", from_slot)
        require(source.total_bytes == reader.total_bytes, f"total sizes differ across an edge to node {to_node}")
        require(source.owned == reader.owned, f"OWNED_BY_DML differs across an edge to node {to_node}")

    def execute(self, input_addresses, output_addresses):
        memory = {
            (None, slot): _at(address, t) for slot, (address, t) in enumerate(zip(input_addresses, self.inputs)) if t
        }
        bound = dict(zip(self.output_sources, map(_at, output_addresses, self.outputs)))
        for node in self.order:
            results = [t and np.full(t.total_bytes, POISON, np.uint8) for t in self.descs[node].outputs]
            self.kernels[node]([memory.get(source) for source in self.sources[node]], results)
            for slot, result in enumerate(results):
                memory[node, slot] = result
                if (node, slot) in bound:
                    bound[node, slot][:] = result
            for source in self.sources[node]:
                if self.last_reader[source] == node:
                    memory.pop(source, None)


def _at(address, tensor):
    return np.frombuffer((ctypes.c_uint8 * tensor.total_bytes).from_address(address), np.uint8)


def decode_operator(encoded, fused=False):
    operator_type, raw = encoded
    struct = schema.struct(operator_type)
    values = {}
    for field, value in zip(struct.fields, raw):
        c_type = field.c_type.removesuffix("*")
        values[field.name] = tuple(_decode(c_type, v) for v in value) if field.count_field else _decode(c_type, value)
    for field in struct.fields:
        if field.c_type == "DML_SCALAR_UNION":
            dtype = next(value for value in values.values() if isinstance(value, DType))
            values[field.name] = np.array([values[field.name]], np.uint64).view(dtype.numpy)[0].item()

    def slots(fields):
        return tuple(t for f in fields for t in (values[f.name] if f.count_field else [values[f.name]]))

    inputs, outputs = slots(struct.inputs), slots(struct.outputs)
    if fused:
        require(not any(inputs + outputs), "a fused activation's tensors must be null")
        inputs = outputs = ()
    return OperatorDesc(operator_type, inputs, outputs, {f.name: values[f.name] for f in struct.attributes})


def _decode(c_type, value):
    if value is None:
        return None
    if c_type in _ENUM_NAMES:
        name = _ENUM_NAMES[c_type].get(value, "unknown")
        require(name != "unknown", f"{value} is not a valid {c_type}")
        return DType(name) if c_type == "DML_TENSOR_DATA_TYPE" else name
    match c_type:
        case "DML_TENSOR_DESC":
            return _decode_tensor(*value)
        case "DML_OPERATOR_DESC":
            return decode_operator(value, fused=True)
        case "DML_SCALE_BIAS":
            return tuple(_decode("FLOAT", part) for part in value)
        case "DML_SIZE_2D":
            return tuple(value)
        case "FLOAT" | "float":
            return np.uint32(value).view(np.float32).item()
        case "BOOL":
            return bool(value)
    return value


def _decode_tensor(data_type, flags, sizes, strides, total_bytes, alignment):
    require(flags in (0, 1), f"{flags} is not a valid DML_TENSOR_FLAGS")
    require(alignment <= contract.TENSOR_ALIGNMENT, "the stand-in does not implement GuaranteedBaseOffsetAlignment")
    sizes = tuple(sizes)
    strides = packed_strides(sizes) if strides is None else tuple(strides)
    return TensorDesc(_decode("DML_TENSOR_DATA_TYPE", data_type), sizes, strides, total_bytes, bool(flags))
