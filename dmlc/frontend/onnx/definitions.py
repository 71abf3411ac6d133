"""What ONNX's own operator definitions say."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto
from onnx.defs import OpSchema

from dmlc.dims import Expr
from dmlc.errors import Unsupported
from dmlc.frontend.onnx.call import Item
from dmlc.frontend.onnx.storage import element_type_of
from dmlc.graph import Value


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports}


@cache
def schema_of(operator: str, opset: int, domain: str) -> OpSchema | None:
    return onnx.defs.get_schema(operator, opset, domain) if onnx.defs.has(operator, opset, domain) else None


def is_boolean_output(schema: OpSchema | None, index: int, boolean_inputs: Sequence[bool]) -> bool:
    if schema is None:
        return False
    output = schema.outputs[min(index, len(schema.outputs) - 1)]
    alike = (boolean for slot, boolean in zip(schema.inputs, boolean_inputs) if slot.type_str == output.type_str)
    return output.types == {"tensor(bool)"} or (output.is_homogeneous and any(alike))


def function_body(
    node: NodeProto,
    opset: int,
    attributes: Mapping[str, AttributeProto],
    inputs: Sequence[Item],
    booleans: Collection[Value],
) -> FunctionProto:
    """The operator as ONNX itself defines it in terms of others."""
    schema = onnx.defs.get_schema(node.op_type, opset, "" if node.domain == "ai.onnx" else node.domain)
    if schema.has_context_dependent_function:
        bound = NodeProto(op_type=node.op_type, input=node.input, output=node.output, attribute=attributes.values())
        for attribute, name in zip(bound.attribute, attributes):
            attribute.name = name
        body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            _nearest(schema.context_dependent_function_opset_versions, opset),  # type: ignore[attr-defined]
            bound.SerializeToString(),
            [_type_proto(x, booleans).SerializeToString() for x in inputs],
        )
    else:
        body = schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, opset))  # type: ignore[attr-defined]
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
