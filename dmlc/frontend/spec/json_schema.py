"""A JSON Schema for specs, for completion in editors. `dmlc check` has the last word on what is valid."""

import json
from collections.abc import Iterable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from dmlc.dims import Expr
from dmlc.frontend.spec.nodes import BLOCK_KEYS, NODE_KEYS
from dmlc.frontend.spec.ports import INPUT_KEYS, OUTPUT_KEYS, STATE_KEYS
from dmlc.frontend.spec.reader import FORMAT_VERSION, TOP_KEYS
from dmlc.op import REQUIRED, Op
from dmlc.ops import catalog
from dmlc.ops.fields import Data, Parameter
from dmlc.tensor import DTYPE_NAMES, DType

Schema = dict[str, Any]

# Any field may be text: arithmetic, or the name of a block's parameter.
_TEXT: Schema = {"type": "string"}
_NUMBER: Schema = {"type": ["number", "string"]}


def spec_schema(case_keys: Sequence[str], train_keys: Sequence[str]) -> Schema:
    """`case_keys` are those of an entry under `tests`, and `train_keys` those under `train`."""
    shape = {"type": "array", "items": _NUMBER}
    numbers = _field(tuple[float, ...])
    port = {
        "shape": shape,
        "dtype": _ref("dtype"),
        "layout": {"enum": ["packed", "nchw", "target"]},
        "range": _field(tuple[float, float]),
        "mean": numbers,
        "std": numbers,
        "image": _TEXT,
        "from": _TEXT,
    }
    outputs = {"anyOf": [_ref("names"), _each({"anyOf": [{"type": ["string", "null"]}, _object(OUTPUT_KEYS, port)]})]}
    block = {"params": {"type": "object"}, "inputs": _ref("names"), "nodes": _each(_ref("node")), "outputs": outputs}
    top = {
        "dmlc": {"const": FORMAT_VERSION, "description": "The version of the spec format."},
        "name": _TEXT,
        "dims": _each(_NUMBER) | {"description": "Free dimensions and their defaults."},
        "requires": {
            "type": ["string", "array"],
            "items": _TEXT,
            "description": "Comparisons that the dims must meet.",
        },
        "weights": {"anyOf": [_TEXT, _object(["seed"], {"seed": _NUMBER}, ["seed"])]},
        "precision": _choice(["fp32", "fp16"]),
        "ownership": {"anyOf": [_choice(["dml", "app"]), _each(_choice(["dml", "app"]))]},
        "inputs": _each({"anyOf": [shape, _object(INPUT_KEYS, port, ["shape"])]}),
        "blocks": _each(_object(BLOCK_KEYS, block, ["nodes"])),
        "nodes": block["nodes"],
        "outputs": outputs,
        "state": _each({"anyOf": [_TEXT, _object(STATE_KEYS, port, ["from"])]}),
        "train": _object(train_keys, {}),
        "tests": _each(_object(case_keys, {}) | {"type": ["object", "null"]}),
    }
    definitions = {
        "names": {"type": ["string", "array"], "items": _TEXT},
        "dtype": _choice(DTYPE_NAMES),
        "activation": {"anyOf": [_choice(catalog.activations()), {"type": "object", "required": ["op"]}]},
        "node": _node(),
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "dmlc spec",
        **_object(TOP_KEYS, top, ["dmlc", "nodes"]),
        "patternProperties": {"^(x-|\\$)": {}},
        "definitions": definitions,
    }


def schema_text(schema: Schema) -> str:
    """Compact, with a line for each operator, so that a change to one is a small diff."""
    return json.dumps(schema, separators=(",", ":")).replace('{"if":', '\n{"if":') + "\n"


def _node() -> Schema:
    shared = {"op": _choice(catalog.names()), "in": {}, "out": _ref("names"), "repeat": _NUMBER}
    return {"type": "object", "properties": shared, "required": ["op"], "allOf": list(map(_operator, catalog.names()))}


def _operator(name: str) -> Schema:
    signature = catalog.signature(name)
    fields = {key: _field(info.annotation) for key, info in signature.fields.items()}
    inputs = ", ".join(map(str, signature.inputs))
    described = {"op": {"description": signature.doc}, "in": {"description": f"[{inputs}]"}}
    required = [key for key, info in signature.fields.items() if info.default is REQUIRED]
    return {
        "if": {"properties": {"op": {"const": name}}, "required": ["op"]},
        "then": _object([*NODE_KEYS, *fields], described | fields, required),
    }


def _field(annotation: Any) -> Schema:
    if annotation in _SIMPLE:
        return _SIMPLE[annotation]
    kind, arguments = get_origin(annotation), get_args(annotation)
    if kind is Literal:
        return _choice(arguments)
    if kind in (Union, UnionType):
        options = list({json.dumps(option): option for option in map(_field, arguments)}.values())
        return options[0] if len(options) == 1 else {"anyOf": options}
    item = _field(arguments[0])
    if ... not in arguments:
        return {"type": ["array", "string"], "items": item, "minItems": len(arguments), "maxItems": len(arguments)}
    if item == _NUMBER:
        return {"type": ["array", "number", "string"], "items": item}
    return {"anyOf": [item, {"type": "array", "items": item}]}


def _choice(words: Iterable[str]) -> Schema:
    return {"anyOf": [{"enum": list(words)}, _TEXT]}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _each(value: Schema) -> Schema:
    return {"type": "object", "additionalProperties": value}


def _object(keys: Iterable[str], known: Mapping[str, Schema], required: Sequence[str] = ()) -> Schema:
    schema = {"type": "object", "properties": {key: known.get(key, {}) for key in keys}, "additionalProperties": False}
    return schema | {"required": list(required)} if required else schema


_SIMPLE: dict[Any, Schema] = {
    int: _NUMBER,
    float: _NUMBER,
    Expr: _NUMBER,
    str: _TEXT,
    bool: {"type": ["boolean", "string"]},
    NoneType: {"type": "null"},
    DType: _ref("dtype"),
    Op: _ref("activation"),
    Data: {},
    Parameter: {},
}
