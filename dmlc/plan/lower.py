"""Turns nodes into DirectML operators, and views into the strides on their edges."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dmlc.dims import Shape, blame, hint
from dmlc.dml.contract import MAX_RANK
from dmlc.dml.desc import OperatorDesc, TensorDesc
from dmlc.dml.program import HOST, Buffer, Operator, Port, Role
from dmlc.dml.support import GRAPH_LEVEL, required_level
from dmlc.errors import Error, Origin, Unsupported, raise_all
from dmlc.graph import Graph, Node, Value
from dmlc.ops.versions import choose_version
from dmlc.ops.views import View, even_runs
from dmlc.options import DEFAULT_FEATURE_LEVEL, Options
from dmlc.tensor import TensorType, packed_strides, same_addresses


@dataclass
class Lowered:
    buffers: list[Buffer] = field(default_factory=list)
    # The operators of each partition.
    groups: list[list[Operator]] = field(default_factory=lambda: [[]])
    level: str = GRAPH_LEVEL


class _Place(NamedTuple):
    """Where a value's elements are: a buffer's index, and strides into it."""

    buffer: int
    strides: Shape


def lower(graph: Graph, options: Options) -> Lowered:
    lowering = _Lowering(graph, options)
    errors: list[Error] = []
    for node in graph.nodes:
        blame(node.origin)
        try:
            lowering.add_node(node)
        except Unsupported as refusal:
            errors.append(Unsupported(f"{node.name}: {refusal.message}", node.origin, refusal.hint))
            lowering.allocate_outputs(node)
    raise_all(errors)
    for port, value in graph.outputs.items():
        if not _is_empty(value):
            lowering.add_output(port, value)
    return replace(lowering.result, groups=[group for group in lowering.result.groups if group])


def _is_empty(value: Value) -> bool:
    return 0 in map(hint, value.shape)


class _Lowering:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.options = graph, options
        self.result = Lowered()
        self.places: dict[Value, _Place] = {}
        self.packed_copies: dict[Value, _Place] = {}
        for port, value in graph.inputs.items():
            if graph.uses[value] and not _is_empty(value):
                self.places[value] = self._allocate(value, name=port.name, role="input")

    def add_node(self, node: Node) -> None:
        if node in self.graph.partition_starts or node.op.runs_on_host:
            self.result.groups.append([])
        if isinstance(node.op, View):
            if not _is_empty(node.output):
                self._add_view(node.op, node)
            return
        desc = self._host_desc(node) if node.op.runs_on_host else self._choose(node)
        inputs = [(x, self._place(x)) if x else None for x in node.inputs[: len(desc.inputs)]]
        outputs = [(x, self._allocate(x)) if tensor else None for x, tensor in zip(node.outputs, desc.outputs)]
        outputs += [None] * (len(desc.outputs) - len(outputs))
        self.places.update(filter(None, outputs))
        self._emit(node.name, node.origin, desc, inputs, outputs)
        if node.op.runs_on_host:
            self.result.groups.append([])

    def allocate_outputs(self, node: Node) -> None:
        self.places.update({value: self._allocate(value) for value in node.outputs})

    def add_output(self, port: Port, value: Value) -> None:
        place = self._place(value)
        buffer = self.result.buffers[place.buffer]
        laid_out = port.target_layout or same_addresses(value.shape, place.strides, packed_strides(value.shape))
        whole = buffer.tensor.total_bytes == TensorDesc.packed(value.type).total_bytes and 0 not in place.strides
        if buffer.role != "intermediate" or not laid_out or not whole:
            # No edge joins a graph input to a graph output, and one value is not documented to feed two.
            place = self._copy(value, port.name, port.origin)
        self.result.buffers[place.buffer] = Buffer(port.name, "output", self._tensor(value, place))

    def _choose(self, node: Node) -> OperatorDesc:
        limit = self.options.feature_level
        desc, level = choose_version(node, self.graph.uses, limit or DEFAULT_FEATURE_LEVEL, self.options.operators)
        self._reach(level, desc)
        return desc

    def _reach(self, level: str, desc: OperatorDesc) -> None:
        if (limit := self.options.feature_level) and level > limit:
            raise Unsupported(f"{desc.type} needs feature level {level} here, and the target is {limit}")
        self.result.level = max(self.result.level, level)

    def _host_desc(self, node: Node) -> OperatorDesc:
        inputs, outputs = (tuple(TensorDesc.packed(x.type) for x in side) for side in (node.operands, node.outputs))
        return OperatorDesc(HOST, inputs, outputs, dict(vars(node.op)))

    def _add_view(self, op: View, node: Node) -> None:
        source = node.operands[0]
        place = self._place(source)
        strides = op.restride(source.type, place.strides)
        if strides is None:
            if source not in self.packed_copies:
                self.packed_copies[source] = self._copy(source, node.name, node.origin)
            place = self.packed_copies[source]
            strides = op.restride(source.type, place.strides)
            assert strides is not None
        self.places[node.output] = _Place(place.buffer, strides)

    def _copy(self, value: Value, name: str, origin: Origin | None) -> _Place:
        packed = TensorDesc.packed(value.type)
        target = self._new_buffer(Buffer(f"{value.name}/packed", "intermediate", packed), value)
        source, destination = self._place(value), target
        if value.rank > MAX_RANK or self.options.feature_level == GRAPH_LEVEL:
            # As few axes as will do, and the 4 that the lowest feature level asks for.
            runs = even_runs(value.shape, source.strides)
            shape, strides = zip(*[(1, 1)] * (4 - len(runs)), *runs)
            value = Value(value.name, TensorType(value.dtype, shape))
            source, destination = _Place(source.buffer, strides), _Place(target.buffer, packed_strides(shape))
            packed = TensorDesc.packed(value.type)
        desc = OperatorDesc("ELEMENT_WISE_IDENTITY", (packed,), (packed,), {"ScaleBias": None})
        try:
            self._reach(required_level(desc), desc)
        except Unsupported as refusal:
            raise Unsupported(f"{value.name} needs a copy, and {refusal.message}", origin) from None
        self._emit(name, origin, desc, [(value, source)], [(value, destination)])
        return target

    def _emit(
        self,
        name: str,
        origin: Origin | None,
        desc: OperatorDesc,
        inputs: list[tuple[Value, _Place] | None],
        outputs: list[tuple[Value, _Place] | None],
    ) -> None:
        tensors = [tuple(self._tensor(*slot) if slot else None for slot in side) for side in (inputs, outputs)]
        buffers = [tuple(slot[1].buffer if slot else None for slot in side) for side in (inputs, outputs)]
        strided = OperatorDesc(desc.type, tensors[0], tensors[1], desc.attributes)
        self.result.groups[-1].append(Operator(name, strided, buffers[0], buffers[1], origin))

    def _tensor(self, value: Value, place: _Place) -> TensorDesc:
        stored = self.result.buffers[place.buffer].tensor
        return TensorDesc(value.dtype, value.shape or (1,), place.strides or (1,), stored.total_bytes, stored.owned)

    def _place(self, value: Value) -> _Place:
        if _is_empty(value):
            raise Unsupported(f"{value.name} is {value.type}, and DirectML has no empty tensors")
        if value not in self.places:
            self.places[value] = self._allocate(value, role="weight")
        return self.places[value]

    def _allocate(self, value: Value, name: str = "", role: Role = "intermediate") -> _Place:
        tensor = TensorDesc.packed(value.type, self.graph.orders.get(value))
        if value in self.graph.owned_by_dml:
            tensor = replace(tensor, owned=True)
        return self._new_buffer(Buffer(name or value.name, role, tensor, data=value.data), value)

    def _new_buffer(self, buffer: Buffer, value: Value) -> _Place:
        self.result.buffers.append(buffer)
        return _Place(len(self.result.buffers) - 1, buffer.tensor.strides[: value.rank])
