"""The function bodies with which ONNX defines some operators in terms of others."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from dmlc.dims import Expr
from dmlc.errors import Unsupported, import_extra
from dmlc.frontend.onnx.call import Item
from dmlc.frontend.onnx.protos import BOOL, CLASSES, Message
from dmlc.frontend.onnx.storage import element_type_of
from dmlc.graph import Value


def domain_of(entry: Message) -> str:
    return "" if entry.domain == "ai.onnx" else entry.domain


def opsets_of(imports: Iterable[Message]) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in imports}


def schema_of(node: Message, opset: int) -> Any:
    """None for an operator that ONNX does not define."""
    definitions, key = import_extra("onnx", "onnx").defs, (node.op_type, opset, domain_of(node))
    return definitions.get_schema(*key) if definitions.has(*key) else None


def require_function_body(node: Message, opset: int) -> None:
    schema = schema_of(node, opset)
    if not schema or not (schema.has_function or schema.has_context_dependent_function):
        reason = "DirectML has no such operator" if schema else "this operator is unknown"
        raise Unsupported(reason, hint="supply it as a custom operator")


def function_body(
    node: Message, opset: int, attributes: Mapping[str, Message], inputs: Sequence[Item], booleans: Collection[Value]
) -> Message:
    require_function_body(node, opset)
    schema = schema_of(node, opset)
    if schema.has_context_dependent_function:
        bound = CLASSES["Node"](op_type=node.op_type, input=node.input, output=node.output)
        for name, attribute in attributes.items():
            bound.attribute.append(attribute)
            bound.attribute[-1].name = name
        body = schema.get_context_dependent_function_with_opset_version(
            _nearest(schema.context_dependent_function_opset_versions, opset),
            bound.SerializeToString(),
            [_type_of(x, booleans).SerializeToString() for x in inputs],
        )
    else:
        body = schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, opset))
    function = CLASSES["Function"].FromString(body)
    if not function.node:
        raise Unsupported("ONNX gives no definition of it for these inputs and attributes")
    for attribute in schema.attributes.values():
        if attribute.default_value.name:
            function.attribute_proto.add().ParseFromString(attribute.default_value.SerializeToString())
    return function


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_of(x: Item, booleans: Collection[Value]) -> Message:
    if not isinstance(x, Value):
        return CLASSES["Type"]()
    dims = [{"dim_param": str(size)} if isinstance(size, Expr) else {"dim_value": size} for size in x.shape]
    element_type = BOOL if x in booleans else element_type_of(x.dtype)
    return CLASSES["Type"](tensor_type={"elem_type": element_type, "shape": {"dim": dims}})
