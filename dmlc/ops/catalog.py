"""What each operator and convenience takes, for validation, the JSON Schema and the reference page."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, get_type_hints

from dmlc.builder import LAYERS
from dmlc.dml import schema
from dmlc.op import OPS


class Input(NamedTuple):
    name: str
    optional: bool
    # Takes any number of values.
    variadic: bool

    def __str__(self) -> str:
        return self.name + ("..." if self.variadic else "?" * self.optional)


class FieldInfo(NamedTuple):
    annotation: Any
    # `op.REQUIRED` if there is none.
    default: Any


class Signature(NamedTuple):
    name: str
    doc: str
    inputs: list[Input]
    fields: dict[str, FieldInfo]


def names() -> list[str]:
    return sorted(OPS.keys() | LAYERS.keys())


def activations() -> list[str]:
    """What a field that holds an activation may name."""
    named = [name for name, op in OPS.items() if name == "clip" or (op.dml and op.dml[0].startswith("ACTIVATION"))]
    return [name for name in named if "axes" not in OPS[name].defaults and len(op_signature(name).inputs) == 1]


def family(name: str) -> str:
    """The module that defines it."""
    return (OPS.get(name) or LAYERS[name]).__module__.rpartition(".")[2]


def signature(name: str) -> Signature:
    return _layer_signature(name, LAYERS[name]) if name in LAYERS else op_signature(name)


@cache
def _layer_signature(name: str, function: Callable[..., Any]) -> Signature:
    annotations = get_type_hints(function, include_extras=True)
    inputs, fields = [], {}
    for p in list(inspect.signature(function).parameters.values())[1:]:
        if p.kind == p.KEYWORD_ONLY:
            fields[p.name] = FieldInfo(annotations[p.name], p.default)
        else:
            inputs.append(Input(p.name, p.default is not p.empty, p.kind == p.VAR_POSITIONAL))
    return Signature(name, inspect.getdoc(function) or "", inputs, fields)


@cache
def op_signature(name: str) -> Signature:
    op = OPS[name]
    annotations = get_type_hints(op, include_extras=True)
    tensors = schema.struct(op.dml[-1]).inputs if op.dml else []
    inputs = [Input(schema.snake_case(f.name.replace("Tensor", "")), f.optional, bool(f.count_field)) for f in tensors]
    fields = {name: FieldInfo(annotations[name], default) for name, default in op.defaults.items()}
    return Signature(op.name, inspect.cleandoc(op.__doc__ or ""), inputs, fields)
