"""The parts of onnx.proto that dmlc reads, as protobuf classes.

Importing the onnx package takes several times as long as compiling most models, so that waits until a model needs
one of its function bodies or rarer encodings.
"""

from typing import Any

from dmlc.errors import import_extra

# An instance of any of these classes.
type Message = Any

# Each field is name:number:type, with * after a repeated one.
MESSAGES = {
    "Model": "graph:7:Graph opset_import:8:OperatorSetId* metadata_props:14:Entry* functions:25:Function*",
    "OperatorSetId": "domain:1:string version:2:int64",
    "Entry": "key:1:string value:2:string",
    "Graph": "node:1:Node* initializer:5:Tensor* input:11:ValueInfo* output:12:ValueInfo* "
    "sparse_initializer:15:SparseTensor*",
    "Function": "name:1:string input:4:string* output:5:string* node:7:Node* opset_import:9:OperatorSetId* "
    "domain:10:string attribute_proto:11:Attribute* overload:13:string",
    "Node": "input:1:string* output:2:string* name:3:string op_type:4:string attribute:5:Attribute* domain:7:string "
    "overload:8:string",
    "Attribute": "name:1:string f:2:float i:3:int64 s:4:bytes t:5:Tensor g:6:Graph floats:7:float* ints:8:int64* "
    "strings:9:bytes* tp:14:Type type:20:int32 ref_attr_name:21:string sparse_tensor:22:SparseTensor",
    "Tensor": "dims:1:int64* data_type:2:int32 float_data:4:float* int32_data:5:int32* int64_data:7:int64* "
    "name:8:string raw_data:9:bytes double_data:10:double* external_data:13:Entry* data_location:14:int32",
    "SparseTensor": "values:1:Tensor indices:2:Tensor dims:3:int64*",
    "ValueInfo": "name:1:string type:2:Type",
    "Type": "tensor_type:1:TensorType denotation:6:string",
    "TensorType": "elem_type:1:int32 shape:2:Shape",
    "Shape": "dim:1:Dimension*",
    "Dimension": "dim_value:1:int64 dim_param:2:string",
}
# The field that holds an attribute's value, by its `type`.
ATTRIBUTE_FIELDS = {1: "f", 2: "i", 3: "s", 4: "t", 5: "g", 6: "floats", 7: "ints", 8: "strings"}
ATTRIBUTE_FIELDS |= {11: "sparse_tensor", 13: "tp"}

_ELEMENT_TYPES = """float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 complex64
complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2"""
ELEMENT_TYPES = dict(enumerate(_ELEMENT_TYPES.split(), 1))
BOOL = 9
EXTERNAL = 1


def _classes() -> dict[str, Any]:
    descriptors = import_extra("google.protobuf.descriptor_pb2", "onnx")
    kinds = descriptors.FieldDescriptorProto
    # Proto3 rejects names that are not UTF-8. A oneof of its own lets a field tell zero from absent.
    file = descriptors.FileDescriptorProto(name="onnx.proto", syntax="proto3")
    for title, fields in MESSAGES.items():
        message = file.message_type.add(name=title)
        for name, number, kind in (entry.split(":") for entry in fields.split()):
            field = message.field.add(name=name, number=int(number), label=kinds.LABEL_REPEATED)
            if not kind.endswith("*"):
                field.label, field.oneof_index = kinds.LABEL_OPTIONAL, len(message.oneof_decl)
                message.oneof_decl.add(name=f"has_{name}")
            if (kind := kind.rstrip("*")) in MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    return import_extra("google.protobuf.message_factory", "onnx").GetMessages([file])


CLASSES = _classes()
