"""Expands a spec's nodes and blocks into a graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dmlc.builder import LAYERS, Builder
from dmlc.dims import Shape
from dmlc.errors import Error, Origin, did_you_mean, raise_all, warn
from dmlc.frontend.custom import Registry
from dmlc.frontend.spec.document import Entry
from dmlc.frontend.spec.guesses import operator_hint
from dmlc.frontend.spec.values import Scope, read, read_fields, read_operand, read_untyped
from dmlc.graph import Value
from dmlc.op import OPS
from dmlc.ops import catalog
from dmlc.ops.pointwise import Pointwise

MAX_NODES = 200_000
MAX_BLOCK_DEPTH = 32
MAX_ERRORS = 10

_TOO_MANY = f"the spec expands to more than {MAX_NODES:,} nodes"

# PyTorch's functions of these names reduce one input.
_TWO_OR_AXES = {"mean": "average", "max": "max", "min": "min"}

NODE_KEYS = ("op", "in", "out", "repeat")
BLOCK_KEYS = ("params", "inputs", "nodes", "outputs")
PARAMETER_TYPES: dict[str, Any] = {"int": Shape, "float": float, "bool": bool, "str": str, "any": None}


class _AfterError(Exception):
    """A node reads the value of one that has already been reported."""


@dataclass
class Body:
    """The names inside the spec's node list, or inside one call of a block."""

    scope: Scope
    # None for a node that failed.
    values: dict[str, tuple[Value, ...] | None]
    # What a node without `in` reads.
    previous: list[str]
    prefix: str = ""
    caller: Origin | None = None
    blocks: tuple[str, ...] = ()
    declared: Mapping[str, Entry] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)

    def lookup(self, name: str, origin: Origin) -> tuple[Value, ...]:
        """`name`, or `name.N` for one of a node's several outputs."""
        base, _, index = name.rpartition(".")
        if name not in self.values and base in self.values and index.isdecimal():
            outputs = self.lookup(base, origin)
            if int(index[:9]) >= len(outputs):
                raise Error(f"{base!r} has no output {index}; it has {len(outputs)}, counted from 0", origin)
            return (outputs[int(index)],)
        if name not in self.values:
            if name in self.declared:
                line = self.declared[name].key.line
                raise Error(
                    f"{name!r} is used before it is made on line {line}",
                    origin,
                    "a graph has no cycles: nodes read those above",
                )
            raise Error(f"unknown value {name!r}", origin, did_you_mean(name, self.values))
        self.read.add(name)
        if (values := self.values[name]) is None:
            raise _AfterError
        return values


class Expander:
    def __init__(self, builder: Builder, blocks: Mapping[str, Entry], custom: Registry | None = None) -> None:
        self.b, self.blocks, self.custom = builder, blocks, custom or Registry()
        self.errors: list[Error] = []
        self._expanded = 0
        self._warned: set[Origin] = set()

    def expand(self, body: Body, nodes: Entry, outputs: Entry | None) -> dict[str, Value]:
        """Build the whole graph, or raise every error found in it."""
        try:
            if _least_expansion(nodes, self.blocks, {}) > MAX_NODES:
                raise nodes.error(_TOO_MANY)
            return self._body(body, nodes, outputs)
        except _AfterError:
            pass
        except Error as error:
            self.errors.append(error)
        finally:
            raise_all(self.errors[:MAX_ERRORS])
        raise AssertionError

    def _body(self, body: Body, nodes: Entry, outputs: Entry | None) -> dict[str, Value]:
        body.declared = nodes.mapping()
        for name, entry in body.declared.items():
            if len(self.errors) >= MAX_ERRORS or self._expanded > MAX_NODES:
                raise _AfterError
            try:
                if name in body.values:
                    raise Error(f"{name!r} is already the name of an input or a value", entry.key)
                body.values[name] = self._node(body, name, entry)
            except _AfterError:
                body.values[name] = None
            except Error as error:
                if error.origin and not error.origin.caller:
                    error.origin = replace(error.origin, caller=body.caller)
                self.errors.append(error)
                body.values[name] = None
            if body.values[name] is None and isinstance(entry.content, dict) and "out" in entry.content:
                body.values.update({str(item.content): None for item in entry.content["out"].items()})
            body.previous = [name]
        results = {name: body.lookup(source, origin)[0] for name, source, origin in _outputs(body, nodes, outputs)}
        for name, entry in body.declared.items():
            if name not in body.read and entry.key not in self._warned and not self.errors:
                self._warned.add(entry.key)
                warn(f"nothing uses the value of {name!r}", entry.key)
        return results

    def _node(self, body: Body, name: str, entry: Entry) -> tuple[Value, ...]:
        entries = entry.mapping()
        if "op" not in entries:
            entry.mapping(NODE_KEYS if any(":" in key for key in entries) else None, required=["op"])
        kind = self._kind(entries["op"], body)
        fields = {key: value for key, value in entries.items() if key not in NODE_KEYS}
        call = self._block if kind in self.blocks else self._custom if kind in self.custom else self._operator
        takes_input = call != self._operator or any(not slot.optional for slot in catalog.signature(kind).inputs)
        inputs = self._inputs(body, entry, entries.get("in")) if takes_input or "in" in entries else []
        repeat = read(entries["repeat"], int, body.scope) if "repeat" in entries else None
        if repeat is not None and not 0 <= repeat <= MAX_NODES:
            raise entries["repeat"].error(f"repeat must be from 0 to {MAX_NODES:,}")
        results = tuple(inputs[:1])
        for path in [name] if repeat is None else [f"{name}.{index}" for index in range(repeat)]:
            self._expanded += 1
            origin = replace(entry.key, node=body.prefix + path, caller=body.caller)
            if self._expanded > MAX_NODES:
                raise Error(_TOO_MANY, origin)
            with self.b.at(origin.node, origin):
                results = call(kind, inputs, fields, body, entry, origin)
            inputs = [results[0], *inputs[1:]]
        if "out" in entries:
            self._name_outputs(body, name, entries["out"], results)
        return results

    def _kind(self, entry: Entry, body: Body) -> str:
        kind = read(entry, str, body.scope)
        if kind in self.blocks or kind in self.custom:
            return kind
        if kind.lower() in LAYERS or kind.lower() in OPS:
            return kind.lower()
        raise entry.error(f"unknown operator {kind!r}", operator_hint(kind, [*self.blocks, *catalog.names()]))

    def _inputs(self, body: Body, node: Entry, given: Entry | None) -> list[Any]:
        if given is None:
            if not body.previous:
                raise Error("`in` is needed here, to say which input this node reads", node.key)
            return [body.lookup(name, node.key)[0] for name in body.previous]
        inputs: list[Any] = []
        for item in given.items():
            is_name = isinstance(item.content, str) and item.content in body.values
            numbers = None if is_name or item.is_null else read_operand(item, body.scope)
            if numbers is None and (is_name or not item.is_null):
                inputs.append(body.lookup(item.text(), item.origin)[0])
            else:
                inputs.append(numbers)
        return inputs

    def _operator(
        self, kind: str, inputs: list[Any], fields: Mapping[str, Entry], body: Body, entry: Entry, origin: Origin
    ) -> tuple[Value, ...]:
        signature = catalog.signature(kind)
        if kind in _TWO_OR_AXES and len(inputs) == 1:
            hint = f"over axes, use {{op: reduce, function: {_TWO_OR_AXES[kind]}, axes: [...]}}"
            raise Error(f"{kind} takes two inputs, element by element", hint=hint)
        values = read_fields(fields, signature, body.scope, entry)
        slots = signature.inputs + signature.inputs[-1:] * (
            len(inputs) if any(s.variadic for s in signature.inputs) else 0
        )
        given = inputs + [None] * (len(signature.inputs) - len(inputs))
        if len(inputs) > len(slots) or any(x is None and not slot.optional for x, slot in zip(given, slots)):
            wanted = ", ".join(slot.name + "?" * slot.optional for slot in signature.inputs)
            raise Error(f"{kind} takes the inputs [{wanted}], and has {sum(x is not None for x in inputs)}")
        if kind in LAYERS or not issubclass(OPS[kind], Pointwise):
            inputs = [x if x is None or isinstance(x, Value) else self._inline(x) for x in inputs]
        first_new = len(self.b.nodes)
        results = self.b.ops(kind, *inputs, **values)
        new_nodes = set(self.b.nodes[first_new:])
        for index, value in enumerate(results):
            if value.producer in new_nodes:
                value.name = origin.node + f".{index}" * (index > 0)
        return results

    def _custom(
        self, kind: str, inputs: list[Any], fields: Mapping[str, Entry], body: Body, entry: Entry, origin: Origin
    ) -> tuple[Value, ...]:
        values = [x if x is None or isinstance(x, Value) else self._inline(x) for x in inputs]
        return self.custom.build(self.b, kind, values, {key: read_untyped(x, body.scope) for key, x in fields.items()})

    def _inline(self, numbers: Any) -> Value:
        value = self.b.constant(numbers)
        return self.b.op("constant", value=numbers) if value.dtype.is_float else value

    def _block(
        self, kind: str, inputs: list[Any], fields: Mapping[str, Entry], body: Body, entry: Entry, origin: Origin
    ) -> tuple[Value, ...]:
        if kind in body.blocks:
            raise Error(f"the block {kind!r} calls itself: {' -> '.join([*body.blocks, kind])}")
        if len(body.blocks) >= MAX_BLOCK_DEPTH:
            raise Error(f"blocks nest more than {MAX_BLOCK_DEPTH} deep")
        block = self.blocks[kind].mapping(BLOCK_KEYS, required=["nodes"])
        names = [item.text() for item in block["inputs"].items()] if "inputs" in block else ["in"]
        if len(inputs) != len(names) or any(x is None for x in inputs):
            raise Error(f"the block {kind!r} takes the inputs [{', '.join(names)}], and has {len(inputs)}")
        inner = Body(
            bind_parameters(kind, block.get("params"), fields, body.scope, entry),
            {name: (x if isinstance(x, Value) else self._inline(x),) for name, x in zip(names, inputs)},
            previous=names if len(names) == 1 else [],
            prefix=f"{origin.node}.",
            caller=origin,
            blocks=(*body.blocks, kind),
        )
        return tuple(self._body(inner, block["nodes"], block.get("outputs")).values())

    def _name_outputs(self, body: Body, node: str, names: Entry, results: tuple[Value, ...]) -> None:
        if len(names.items()) > len(results):
            raise names.error(f"{node!r} has {len(results)} outputs, and {len(names.items())} are named")
        body.read.add(node)
        for item, value in zip(names.items(), results):
            if item.text() in body.values or item.text() in body.declared:
                raise item.error(f"{item.text()!r} is already the name of an input or a value")
            body.values[item.text()] = (value,)


def _least_expansion(nodes: Entry, blocks: Mapping[str, Entry], known: dict[str, int], depth: int = 0) -> int:
    """A count of nodes that needs no building, so that a runaway spec is refused at once. It never overcounts."""

    def text(entry: Entry, key: str) -> str:
        found = entry.content.get(key) if isinstance(entry.content, dict) else None
        return "1" if found is None else found.content if isinstance(found.content, str) else ""

    total = 0
    for node in nodes.content.values() if isinstance(nodes.content, dict) else ():
        kind, repeat = text(node, "op"), text(node, "repeat")
        if kind in blocks and kind not in known and depth < MAX_BLOCK_DEPTH:
            known[kind] = 0
            if inner := blocks[kind].mapping().get("nodes"):
                known[kind] = _least_expansion(inner, blocks, known, depth + 1)
        total += (1 + known.get(kind, 0)) * (int(repeat[:9]) if repeat.isdecimal() else 0)
    return total


def _outputs(body: Body, nodes: Entry, outputs: Entry | None) -> list[tuple[str, str, Origin]]:
    """Each output's name, with the name of its value and where that is written."""
    if outputs is None:
        if not body.declared:
            raise nodes.error("there are no nodes")
        return [(name, name, nodes.origin) for name in body.previous]
    if isinstance(outputs.content, dict):
        sources = {name: _source(entry) for name, entry in outputs.content.items()}
        return [(name, source or name, outputs.content[name].key) for name, source in sources.items()]
    names = [item.text() for item in outputs.items()]
    if len(set(names)) != len(names) or not names:
        raise outputs.error("list each output once")
    return [(item.text(), item.text(), item.origin) for item in outputs.items()]


def _source(output: Entry) -> str | None:
    if isinstance(output.content, dict):
        return output.content["from"].text() if "from" in output.content else None
    return None if output.is_null else output.text()


def bind_parameters(block: str, params: Entry | None, fields: Mapping[str, Entry], scope: Scope, call: Entry) -> Scope:
    declared = params.mapping() if params else {}
    Entry(dict(fields), call.origin, call.key).mapping(declared)
    arguments: dict[str, tuple[Entry, Scope]] = {}
    for name, default in declared.items():
        is_type = not default.quoted and isinstance(default.content, str) and default.content in PARAMETER_TYPES
        if name in fields:
            arguments[name] = scope.resolve(fields[name])
            if is_type and (annotation := PARAMETER_TYPES[default.text()]):
                read(fields[name], annotation, scope)
        elif is_type:
            raise Error(f"the block {block!r} needs {name!r}")
        else:
            # A default may use the parameters before it.
            arguments[name] = default, Scope(scope.dims, dict(arguments))
    return Scope(scope.dims, arguments)
