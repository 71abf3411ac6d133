"""Walks an ONNX graph, with its subgraphs and functions, and converts each node that an output needs."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from dmlc.errors import Error, Origin, Unsupported
from dmlc.frontend.custom import Registry
from dmlc.frontend.onnx import operators as operators
from dmlc.frontend.onnx.booleans import boolean_results
from dmlc.frontend.onnx.call import CONVERTERS, Call, Item
from dmlc.frontend.onnx.definitions import domain_of, function_body, opsets_of, require_function_body
from dmlc.frontend.onnx.known import KnowingBuilder
from dmlc.frontend.onnx.protos import ATTRIBUTE_FIELDS, Message
from dmlc.frontend.onnx.storage import TensorReader
from dmlc.graph import Value
from dmlc.tensor import DType

MAX_NODES = 500_000
MAX_DEPTH = 32

# What a node makes of attributes, shapes or values that its operator's definition rules out.
_MALFORMED = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, StopIteration)
_FAILED: Any = object()


class AfterFailure(Exception):
    """A node reads the output of one that has already been reported."""


@dataclass(frozen=True)
class Failure:
    operator: str
    origin: Origin
    error: Error


@dataclass
class Importer:
    """What the whole of one import shares."""

    b: KnowingBuilder
    file: str
    reader: TensorReader
    functions: Mapping[tuple[str, str, str], Message]
    custom: Registry
    failures: list[Failure] = field(default_factory=list)
    converted: int = 0

    def constant(self, array: np.ndarray, dtype: DType | None = None, name: str = "") -> Value:
        value = self.b.constant(array, dtype, name)
        if array.dtype == bool:
            self.b.booleans.add(value)
        return value


@dataclass(frozen=True)
class Scope:
    """The names inside one graph, or inside one call of a function."""

    importer: Importer
    opsets: Mapping[str, int]
    items: ChainMap[str, Item]
    # The caller's attributes, inside a function.
    attributes: Mapping[str, Message] = field(default_factory=dict)
    caller: Origin | None = None
    prefix: str = ""
    depth: int = 0
    needed: set[str] = field(default_factory=set)

    def run(self, nodes: Sequence[Message], outputs: Sequence[str]) -> list[Item]:
        if self.depth > MAX_DEPTH:
            raise Error(f"functions and subgraphs nest more than {MAX_DEPTH} deep")
        for node in _needed_in_order(nodes, outputs, self.needed):
            self._convert(node)
        return [self._lookup(name) for name in outputs]

    def run_subgraph(self, graph: Message, inputs: Sequence[Item] = (), label: str = "") -> list[Item]:
        """Inline a branch or a loop's body, which sees the names around it."""
        b = self.importer.b
        if len(inputs) != len(graph.input):
            raise Error(f"its subgraph has {len(graph.input)} inputs, and {len(inputs)} are needed")
        items: dict[str, Item] = {
            tensor.name: self.importer.constant(*self.importer.reader.read(tensor)) for tensor in graph.initializer
        }
        items.update(zip((value.name for value in graph.input), inputs))
        inner = self._inner(self.items.new_child(items), f"{b.scope}{label}/")
        return inner.run(graph.node, [value.name for value in graph.output])

    def _inner(self, items: ChainMap[str, Item], prefix: str, **changes: Any) -> Scope:
        origin = self.importer.b.origin
        return replace(self, items=items, caller=origin, prefix=prefix, depth=self.depth + 1, needed=set(), **changes)

    def _lookup(self, name: str) -> Item:
        if not name:
            return None
        if name not in self.items:
            raise Error(f"nothing makes the value {name!r}")
        if self.items[name] is _FAILED:
            raise AfterFailure
        return self.items[name]

    def _convert(self, node: Message) -> None:
        importer, b = self.importer, self.importer.b
        name = self.prefix + (node.name or next(filter(None, node.output)))
        origin = Origin(importer.file, node=name, caller=self.caller)
        first_new = len(b.nodes)
        importer.converted += 1
        try:
            if importer.converted > MAX_NODES:
                raise AfterFailure if importer.failures else Error(f"the model expands to over {MAX_NODES:,} nodes")
            with b.at(name, origin):
                results = self._results(node)
            if missing := [output for output in node.output[len(results) :] if output in self.needed]:
                raise Unsupported(f"its output {missing[0]!r} is not supported")
        except (AfterFailure, Error, *_MALFORMED) as error:
            if not isinstance(error, AfterFailure):
                reason = error if isinstance(error, Error) else Error(f"it is malformed: {error}")
                importer.failures.append(Failure(_operator_name(node), origin, reason))
            self.items.update(dict.fromkeys(node.output, _FAILED))
            return
        made = set(b.nodes[first_new:])
        for output, item in zip(node.output, results):
            self.items[output] = item
            if output and isinstance(item, Value) and item.producer in made:
                item.name = self.prefix + output

    def _results(self, node: Message) -> Sequence[Item]:
        importer, b, name = self.importer, self.importer.b, _operator_name(node)
        opset = self.opsets.get(domain_of(node), 1)
        custom = next((spelling for spelling in (name, node.op_type) if spelling in importer.custom), None)
        function = importer.functions.get((node.domain, node.op_type, node.overload))
        # This comes before the inputs are looked up, so that it is reported even downstream of another failure.
        if not (custom or function or name in CONVERTERS):
            require_function_body(node, opset)
        inputs, attributes = [self._lookup(name) for name in node.input], self._bound_attributes(node)
        if custom:
            values = {key: self._attribute_value(attribute) for key, attribute in attributes.items()}
            fields = {key: x.data if isinstance(x, Value) else x for key, x in values.items()}
            return importer.custom.build(b, custom, inputs, fields)
        if not function and name in CONVERTERS:
            values = {key: self._attribute_value(attribute) for key, attribute in attributes.items()}
            result = CONVERTERS[name](Call(b, node, opset, self), inputs, values)
            if result is not NotImplemented:
                results = result if isinstance(result, tuple) else (result,)
                b.booleans.update(boolean_results(name, inputs, results, b.booleans))
                return results
        body = function or function_body(node, opset, attributes, inputs, b.booleans)
        return self._call(node, body, inputs, attributes)

    def _call(
        self, node: Message, function: Message, inputs: Sequence[Item], attributes: Mapping[str, Message]
    ) -> list[Item]:
        items = dict.fromkeys(function.input) | dict(zip(function.input, inputs))
        inner = self._inner(
            ChainMap(items),
            f"{self.importer.b.scope}/",
            opsets={**self.opsets, **opsets_of(function.opset_import)},
            attributes={attribute.name: attribute for attribute in function.attribute_proto} | dict(attributes),
        )
        return inner.run(
            function.node, [own if name in self.needed else "" for own, name in zip(function.output, node.output)]
        )

    def _bound_attributes(self, node: Message) -> dict[str, Message]:
        bound = {a.name: self.attributes.get(a.ref_attr_name) if a.ref_attr_name else a for a in node.attribute}
        return {name: attribute for name, attribute in bound.items() if attribute is not None}

    def _attribute_value(self, attribute: Message) -> Any:
        if attribute.type not in ATTRIBUTE_FIELDS:
            raise Unsupported(f"its attribute {attribute.name!r} is of a type that is not supported")
        reader, value = self.importer.reader, getattr(attribute, kind := ATTRIBUTE_FIELDS[attribute.type])
        if kind in ("t", "sparse_tensor"):
            return self.importer.constant(*(reader.read if kind == "t" else reader.read_sparse)(value))
        if kind in ("floats", "ints", "strings"):
            return tuple(map(bytes.decode, value) if kind == "strings" else value)
        return value.decode() if kind == "s" else value


def _operator_name(node: Message) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node) else node.op_type


def _names_read(node: Message) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        if attribute.HasField("g"):
            inside = attribute.g
            read = {value.name for value in inside.output}.union(*map(_names_read, inside.node))
            own = [value.name for value in (*inside.input, *inside.initializer)]
            yield from sorted(read.difference(own, *(inner.output for inner in inside.node)))


def _needed_in_order(nodes: Sequence[Message], outputs: Iterable[str], needed: set[str]) -> list[Message]:
    """The nodes on which `outputs` depend, in the file's order where that is valid. Fills `needed` with names."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    sources: dict[int, list[int]] = {}
    pending = list(outputs)
    while pending:
        needed.add(name := pending.pop())
        if (index := producers.get(name)) is not None and index not in sources:
            pending += (names := list(_names_read(nodes[index])))
            sources[index] = [producers[name] for name in names if name in producers]
    needed.discard("")
    if all(source < index for index, earlier in sources.items() for source in earlier):
        return [nodes[index] for index in sorted(sources)]
    try:
        return [nodes[index] for index in TopologicalSorter(sources).static_order()]
    except CycleError as error:
        raise Error(f"the graph has a cycle through {nodes[error.args[1][0]].output[0]!r}") from None
