"""Builds graphs, for frontends, conveniences and passes alike."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from dmlc.dims import Shape, blame
from dmlc.dml import schema
from dmlc.dml.contract import MAX_ELEMENTS
from dmlc.dml.program import Port
from dmlc.errors import Error, Origin, located
from dmlc.graph import Graph, Node, Value, live_nodes
from dmlc.host import expect_memory
from dmlc.op import OPS, Op
from dmlc.tensor import DType, TensorType

# Conveniences by name. They expand into operators as the graph is built.
LAYERS: dict[str, Callable[..., Any]] = {}


def layer[LayerFunction: Callable[..., Any]](function: LayerFunction) -> LayerFunction:
    """Offer `function(b, *inputs, **fields)` to specs under its name, less any trailing underscore.

    Its positional parameters are the inputs, and its keyword-only ones the fields.
    """
    LAYERS[function.__name__.rstrip("_")] = function
    return function


class Initial(NamedTuple):
    """How a parameter starts when there is no weights file: uniform within `spread` of `centre`."""

    centre: float = 0.0
    spread: float = 0.0


class WeightSource(Protocol):
    def take(self, name: str, shape: tuple[int, ...], initial: Initial) -> np.ndarray: ...


class Builder:
    def __init__(self, weights: WeightSource | None = None) -> None:
        self.weights = weights
        self.nodes: list[Node] = []
        self.parameters: dict[str, Value] = {}
        # New nodes are named after `scope`, and point at `origin`.
        self.scope = ""
        self.origin: Origin | None = None
        self._name_counts: dict[str, int] = {}

    @contextmanager
    def at(self, scope: str, origin: Origin | None) -> Iterator[None]:
        outer = self.scope, self.origin
        self.scope, self.origin = scope, origin
        blame(origin)
        try:
            with located(origin):
                yield
        finally:
            self.scope, self.origin = outer

    def op(self, name: str, /, *inputs: Any, **fields: Any) -> Value:
        """Add a convenience or an operator by its name in specs, and give its first output."""
        return self.ops(name, *inputs, **fields)[0]

    def ops(self, name: str, /, *inputs: Any, **fields: Any) -> tuple[Value, ...]:
        result = (LAYERS.get(name) or OPS[name].build)(self, *inputs, **fields)
        return (result,) if isinstance(result, Value) else tuple(result)

    def apply(self, op: Op, *inputs: Value | None) -> Value:
        """Add exactly this operator, and give its first output."""
        return self.apply_all(op, *inputs)[0]

    def apply_all(self, op: Op, *inputs: Value | None) -> tuple[Value, ...]:
        if op.dml:
            fields = schema.struct(op.dml[-1]).inputs
            inputs += (None,) * sum(field.optional and not field.count_field for field in fields[len(inputs) :])
        node = Node(self.scope or op.name, op, inputs, (), self.origin)
        types = op.output_types(node.input_types)
        node.outputs = tuple(Value(self._fresh_name(op.name), tensor, node) for tensor in types)
        self.nodes.append(node)
        return node.outputs

    def constant(self, data: Any, dtype: DType | None = None, name: str = "") -> Value:
        """A constant from an array or a number. A float array keeps its own precision until it is packed."""
        array = np.asarray(data)
        dtype = dtype or DType.of(array.dtype)
        if not (dtype.is_float and array.dtype.kind == "f"):
            array = array.astype(dtype.numpy, copy=False)
        return Value(name or self._fresh_name("constant"), TensorType(dtype, array.shape), data=array)

    def parameter(self, given: Any, suffix: str, dtype: DType, shape: Shape, initial: Initial) -> Value:
        """A layer's weight: `given` is True for the default name, a name, inline numbers or a value."""
        if isinstance(given, Value):
            return given
        sizes = tuple(map(int, shape))
        if min(sizes, default=0) < 0 or prod(sizes) > MAX_ELEMENTS:
            raise Error(f"the {suffix} cannot be {list(sizes)}: a tensor has at most {MAX_ELEMENTS:,} elements")
        if given is True or isinstance(given, str):
            return self._named_parameter(f"{self.scope}.{suffix}" if given is True else given, dtype, sizes, initial)
        if given is False:
            raise Error(f"the {suffix} cannot be left out")
        array = np.asarray(given)
        if array.ndim and np.squeeze(array).shape != tuple(size for size in sizes if size != 1):
            raise Error(f"the {suffix} has shape {list(array.shape)}, and {list(sizes)} is needed")
        # Once as it is, and as much again for the copies that passes and packing make.
        expect_memory(2 * array.itemsize * prod(sizes), f"the {suffix}")
        array = array.reshape(sizes) if array.ndim else np.full(sizes, array)
        return self.constant(array, dtype, f"{self.scope}.{suffix}")

    def finish(self, dims: Mapping[str, int], inputs: Mapping[Port, Value], outputs: Mapping[Port, Value]) -> Graph:
        """The graph, without the nodes that no output needs."""
        return Graph(dims, inputs, outputs, live_nodes(self.nodes, outputs.values()))

    def _named_parameter(self, name: str, dtype: DType, sizes: tuple[int, ...], initial: Initial) -> Value:
        if name not in self.parameters:
            if self.weights is None:
                raise Error(f"the weight {name!r} is needed, and there are no weights")
            self.parameters[name] = self.constant(self.weights.take(name, sizes, initial), dtype, name)
            self.parameters[name].is_parameter = True
        value = self.parameters[name]
        if value.type != (dtype, sizes):
            raise Error(f"the weight {name!r} is {value.type} elsewhere, and {TensorType(dtype, sizes)} here")
        return value

    def _fresh_name(self, kind: str) -> str:
        name = f"{self.scope}/{kind}" if self.scope else kind
        count = self._name_counts[name] = self._name_counts.get(name, 0) + 1
        return name if count == 1 else f"{name}{count}"
