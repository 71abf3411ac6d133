"""Writes a graph as a spec, with its weights apart."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import yaml

from dmlc.builder import LAYERS
from dmlc.dims import Expr, Guard
from dmlc.dml.program import Port
from dmlc.frontend.spec.friendly import as_layers
from dmlc.frontend.spec.reader import FORMAT_VERSION
from dmlc.frontend.spec.steps import Step, live_steps
from dmlc.graph import Graph, Value
from dmlc.op import OPS, Op
from dmlc.ops import catalog
from dmlc.ops.pointwise import Pointwise
from dmlc.tensor import DType

_MAX_INLINE = 8
_MAX_ALIGNED = 40
# The weight that a layer's field names by default, after the layer's own name.
_SUFFIXES = {"filter": "weight", "scale": "weight", "shift": "bias", "mean": "running_mean", "variance": "running_var"}
_RESERVED = {"null", "true", "false", "yes", "no", "on", "off"}


def write_spec(
    graph: Graph, steps: Sequence[Step], guards: Iterable[Guard], weights_file: str
) -> tuple[str, dict[str, np.ndarray]]:
    """The spec's text and the arrays for `weights_file`. `steps` built the graph, and assumed the `guards`."""
    writer = _Writer(graph)
    for step in as_layers(live_steps(steps, graph.outputs.values()), graph.outputs.values()):
        writer.add(step)
    outputs = {port.name: _output(port, writer.reference(value)) for port, value in graph.outputs.items()}
    head = {"dmlc": FORMAT_VERSION, "dims": dict(graph.dims), "requires": list(map(str, guards))}
    head["weights"] = weights_file if writer.weights else ""
    is_list = all(name == source for name, source in outputs.items())
    sections = [
        "".join(f"{key}: {_flow(value)}\n" for key, value in head.items() if value),
        _section("inputs", {port.name: {"shape": port.shape, **_port_fields(port)} for port in graph.inputs}),
        _section("nodes", writer.nodes),
        f"outputs: {_flow(list(outputs))}\n" if is_list else _section("outputs", outputs),
    ]
    return "\n".join(sections), writer.weights


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.nodes: dict[str, dict[str, Any]] = {}
        self.weights: dict[str, np.ndarray] = {}
        self._names = {value: port.name for port, value in graph.inputs.items()}
        self._output_names = {value: port.name for port, value in graph.outputs.items()}
        # How often each name has been asked for.
        self._taken = dict.fromkeys(self._names.values(), 1)
        self._stored: dict[Value, str] = {}
        self._previous = ""

    def add(self, step: Step) -> None:
        inputs = [self._operand(step, x) for x in step.inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        name = self._fresh(self._title(step), step.op)
        node: dict[str, Any] = {"op": step.op}
        if inputs and inputs != [self._previous]:
            node["in"] = inputs[0] if len(inputs) == 1 else inputs
        known = catalog.signature(step.op).fields
        for field, given in step.fields.items():
            if isinstance(given, Value):
                usual = f"{name}.{_SUFFIXES.get(field, field)}"
                given = self._weight_field(given, usual)
            if _plain(given) != _plain(known[field].default):
                node[field] = given[0] if isinstance(given, tuple) and len(given) == 1 and field != "shape" else given
        self.nodes[name], self._previous = node, name
        for index, value in enumerate(step.outputs):
            self._names.setdefault(value, f"{name}.{index}" if index else name)
            self._taken.setdefault(self._names[value], 1)

    def reference(self, value: Value) -> str:
        """The value's name. A constant gets a node the first time that it is needed."""
        if value not in self._names:
            assert value.data is not None
            self._names[value] = self._constant(value, value.data)
        return self._names[value]

    def _weight_field(self, weight: Value, usual: str) -> str | bool:
        stored = self._store(weight, usual)
        return True if stored == usual else stored

    def _title(self, step: Step) -> str:
        """A layer takes its name from its weights where those are PyTorch's, so that a state dict still loads."""
        for field, weight in step.fields.items():
            if isinstance(weight, Value) and weight.name.endswith(suffix := f".{_SUFFIXES.get(field, field)}"):
                return weight.name.removesuffix(suffix)
        return self._output_names.get(step.outputs[0], step.name)

    def _operand(self, step: Step, x: Any) -> Any:
        if not isinstance(x, Value):
            return x
        # An element-wise operator gives a plain number the dtype of the value beside it.
        is_binary = len(step.inputs) == 2 and step.op not in LAYERS and issubclass(OPS[step.op], Pointwise)
        if is_binary and x.data is not None and not x.rank and any(y.data is None for y in step.reads):
            return x.data.item()
        return self.reference(x)

    def _constant(self, value: Value, data: np.ndarray) -> str:
        node: dict[str, Any] = {} if value.dtype is DType.FLOAT32 else {"dtype": value.dtype}
        name = self._fresh(value.name, "constant")
        if 0 < data.size <= _MAX_INLINE and not (value.is_parameter and value.dtype.is_float):
            node = {"op": "constant", "value": data.tolist(), **node}
        elif np.isfinite(data).all():
            stored = self._store(value, name)
            node = {"op": "weight", "shape": value.shape, **node} | ({} if stored == name else {"name": stored})
        else:
            # Weights files hold no infinity or NaN, so a mask of them is written as a division by zero.
            parts = np.nan_to_num(data, posinf=1, neginf=-1), np.isfinite(data).astype(data.dtype)
            node = {"op": "div", "in": [self._constant(Value(f"{name}.part", value.type, data=x), x) for x in parts]}
        self.nodes[name], self._previous = node, name
        return name

    def _store(self, weight: Value, name: str) -> str:
        if weight not in self._stored:
            assert weight.data is not None
            self._stored[weight] = name = name if name not in self.weights else self._fresh(name, "weight")
            self.weights[name] = np.asarray(weight.data, order="C")
        return self._stored[weight]

    def _fresh(self, title: str, kind: str) -> str:
        name = re.sub(r"[^A-Za-z0-9_.]+", "_", title.replace("/", ".")).strip("._")[-200:]
        if not re.match("[A-Za-z]", name) or name.lower() in _RESERVED:
            name = f"{kind}_{name}"
        fresh = name
        while fresh in self._taken or fresh in self.weights:
            self._taken[name] = self._taken.get(name, 1) + 1
            fresh = f"{name}_{self._taken[name]}"
        self._taken[fresh] = 1
        return fresh


def _port_fields(port: Port) -> dict[str, Any]:
    fields: dict[str, Any] = {"dtype": "bool" if port.boolean else port.dtype}
    return fields | {"image": port.image.channels, "range": port.image.range} if port.image else fields


def _output(port: Port, source: str) -> Any:
    return {"from": source, **_port_fields(port)} if port.boolean or port.image else source


def _section(title: str, entries: Mapping[str, Any]) -> str:
    keys = [f"{_flow(name)}:" for name in entries]
    width = max((len(key) for key in keys if len(key) <= _MAX_ALIGNED), default=0)
    return f"{title}:\n" + "".join(f"  {key:{width}} {_flow(entry)}\n" for key, entry in zip(keys, entries.values()))


def _flow(value: Any) -> str:
    """One line of YAML."""
    options: dict[str, Any] = {"default_flow_style": True, "sort_keys": False, "width": 2**30}
    return yaml.dump([_plain(value)], Dumper=yaml.CSafeDumper, **options).strip()[1:-1]


def _plain(value: Any) -> Any:
    if isinstance(value, Op):
        return _plain({"op": value.name, **value.changed_fields()})
    if isinstance(value, Mapping):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(entry) for entry in value]
    if isinstance(value, float) and math.isfinite(value) and abs(value) < 2**128:
        # ONNX holds 1e-5 as a float32, which prints as 9.999999747378752e-06 once it is widened.
        return float(str(np.float32(value))) if float(np.float32(value)) == value else value
    return str(value) if isinstance(value, Expr | DType) else value.item() if isinstance(value, np.generic) else value
