"""What ONNX's own operator definitions say."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto
from onnx.defs import OpSchema

from dmlc.dims import Expr
from dmlc.errors import Unsupported
from dmlc.frontend.onnx.call import Item
from dmlc.frontend.onnx.storage import element_type_of
from dmlc.graph import Value
from dmlc.tensor import DType


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports}


@cache
def schema_of(operator: str, opset: int, domain: str) -> OpSchema | None:
    return onnx.defs.get_schema(operator, opset, domain) if onnx.defs.has(operator, opset, domain) else None


def boolean_outputs(
    schema: OpSchema | None, inputs: Sequence[Item], outputs: Sequence[Item], booleans: Collection[Value]
) -> Iterator[Value]:
    """Those that can only be bool, and those that share their type with a boolean input."""
    for index, value in enumerate(outputs):
        if schema and isinstance(value, Value) and value.dtype is DType.UINT8:
            output = schema.outputs[min(index, len(schema.outputs) - 1)]
            alike = [x for slot, x in zip(schema.inputs, inputs) if slot.type_str == output.type_str]
            inherits = output.is_homogeneous and any(isinstance(x, Value) and x in booleans for x in alike)
            if inherits or output.types == {"tensor(bool)"}:
                yield value


def has_function_body(schema: OpSchema | None) -> bool:
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))  # type: ignore[attr-defined]


def function_body(
    schema: Any,
    node: NodeProto,
    opset: int,
    attributes: Mapping[str, AttributeProto],
    inputs: Sequence[Item],
    booleans: Collection[Value],
) -> FunctionProto:
    """The operator as ONNX itself defines it in terms of others."""
    if schema.has_context_dependent_function:
        bound = NodeProto(op_type=node.op_type, input=node.input, output=node.output, attribute=attributes.values())
        for attribute, name in zip(bound.attribute, attributes):
            attribute.name = name
        body = schema.get_context_dependent_function_with_opset_version(
            _nearest(schema.context_dependent_function_opset_versions, opset),
            bound.SerializeToString(),
            [_type_proto(x, booleans).SerializeToString() for x in inputs],
        )
    else:
        body = schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, opset))
    function = FunctionProto.FromString(body)
    if not function.node:
        raise Unsupported("ONNX gives no definition of it for these inputs and attributes")
    function.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    return function


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_proto(x: Item, booleans: Collection[Value]) -> onnx.TypeProto:
    if not isinstance(x, Value):
        return onnx.TypeProto()
    element_type = onnx.TensorProto.BOOL if x in booleans else element_type_of(x.dtype)
    return onnx.helper.make_tensor_type_proto(element_type, [str(n) if isinstance(n, Expr) else n for n in x.shape])
