"""The intermediate representation. A graph is never changed: a pass makes a new one that shares nodes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dmlc.dims import Shape, hint
from dmlc.dml.program import Port
from dmlc.errors import Origin
from dmlc.op import Op
from dmlc.tensor import DType, TensorType, buffer_bytes


@dataclass(eq=False, slots=True)
class Value:
    """A graph input, a constant (it has `data`) or a node's output (it has a `producer`)."""

    name: str
    type: TensorType
    producer: Node | None = field(default=None, repr=False)
    # May be finer than the dtype: rounding waits until the weights are packed.
    data: np.ndarray | None = field(default=None, repr=False)
    # A constant that the model names, as opposed to one that it spells out or that a pass derived.
    is_parameter: bool = False

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def default_bytes(self) -> int:
        """The size of its buffer at the default dimensions."""
        return hint(buffer_bytes(self.dtype, self.shape))


@dataclass(eq=False, slots=True)
class Node:
    name: str
    op: Op
    inputs: tuple[Value | None, ...]
    outputs: tuple[Value, ...]
    origin: Origin | None

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def operands(self) -> list[Value]:
        """The inputs that are present."""
        return [value for value in self.inputs if value]

    @property
    def input_types(self) -> list[TensorType | None]:
        return [value.type if value else None for value in self.inputs]


@dataclass(frozen=True, eq=False)
class Graph:
    # Each free dimension with its default.
    dims: Mapping[str, int]
    inputs: Mapping[Port, Value]
    outputs: Mapping[Port, Value]
    # Every node comes after those that it reads.
    nodes: tuple[Node, ...]

    # The last passes decide the rest, and lowering reads it. A rewrite starts it afresh.
    # The axes of a value from outermost to innermost, where it is not packed.
    orders: Mapping[Value, tuple[int, ...]] = field(default_factory=dict)
    owned_by_dml: frozenset[Value] = frozenset()
    partition_starts: frozenset[Node] = frozenset()
    # The fp16 analysis found that even running sums may be held in fp16.
    allow_half_precision: bool = False

    @cached_property
    def uses(self) -> Counter[Value]:
        """How often each value is read, by a node or as a graph output."""
        return Counter([value for node in self.nodes for value in node.operands] + list(self.outputs.values()))

    @cached_property
    def readers(self) -> Mapping[Value, list[Node]]:
        readers: dict[Value, list[Node]] = {value: [] for value in self.uses}
        for node in self.nodes:
            for value in node.operands:
                readers[value].append(node)
        return readers

    @property
    def constants(self) -> list[Value]:
        return [value for value in self.uses if value.data is not None]

    def __str__(self) -> str:
        lines = [f"input {value.name}: {value.type}" for value in self.inputs.values()]
        for node in self.nodes:
            outputs = ", ".join(f"{value.name}: {value.type}" for value in node.outputs)
            lines.append(f"{outputs} = {node.op} <- {', '.join(value.name for value in node.operands)}")
        return "\n".join(lines + [f"output {port.name} = {value.name}" for port, value in self.outputs.items()])


def live_nodes(nodes: Iterable[Node], outputs: Iterable[Value]) -> tuple[Node, ...]:
    """The nodes, in their order, on which `outputs` depend."""
    needed = {value.producer for value in outputs}
    live = []
    for node in reversed(list(nodes)):
        if node in needed:
            live.append(node)
            needed.update(value.producer for value in node.operands)
    return tuple(reversed(live))
