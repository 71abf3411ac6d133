"""Lays descs out as DirectML's structs. One table of field types serves every operator."""

from collections.abc import Sequence
from ctypes import Structure, addressof, c_float, c_int32, c_uint32, c_void_p
from functools import cache
from typing import Any

import numpy as np

from dmlc.dims import hints
from dmlc.dml import schema
from dmlc.dml.desc import OperatorDesc, TensorDesc
from dmlc.runtime.directml.abi import dml
from dmlc.tensor import packed_strides

_C_TYPES: dict[str, Any] = dict.fromkeys(schema.ENUMS, c_uint32) | {
    "UINT": c_uint32,
    "INT": c_int32,
    "BOOL": c_int32,
    "FLOAT": c_float,
    "float": c_float,
    "DML_SCALE_BIAS": dml.DML_SCALE_BIAS,
    "DML_SIZE_2D": dml.DML_SIZE_2D,
    "DML_SCALAR_UNION": dml.DML_SCALAR_UNION,
    "DML_TENSOR_DESC": dml.DML_TENSOR_DESC,
    "DML_OPERATOR_DESC": dml.DML_OPERATOR_DESC,
}


@cache
def operator_struct(operator_type: str) -> type[Structure]:
    struct = schema.struct(operator_type)
    fields = [(f.name, c_void_p if f.c_type.endswith("*") else _C_TYPES[f.c_type]) for f in struct.fields]
    return type(struct.c_name, (Structure,), {"_fields_": fields})


class Marshaller:
    """What it lays out stays where it is for as long as the marshaller lives."""

    def __init__(self) -> None:
        self._kept: list[Any] = []
        self._tensors: dict[TensorDesc, dml.Tagged] = {}

    def address(self, value: Any) -> int:
        self._kept.append(value)
        return addressof(value)

    def array(self, c_type: Any, items: Sequence[Any]) -> int | None:
        return self.address((c_type * len(items))(*items)) if items else None

    def tagged(self, tag: int, value: Any) -> dml.Tagged:
        return dml.Tagged(tag, self.address(value))

    def operator(self, desc: OperatorDesc) -> dml.Tagged:
        values = [self._field(desc, field, value) for field, value in desc.fields()]
        return self.tagged(desc.struct.value, operator_struct(desc.type)(*values))

    def _field(self, desc: OperatorDesc, field: schema.Field, value: Any) -> Any:
        c_type = field.c_type.removesuffix("*")
        if value is None:
            return None
        if field.count_field:
            return self.array(_C_TYPES[c_type], [self._value(desc, c_type, item) for item in value])
        converted = self._value(desc, c_type, value)
        return converted if c_type == field.c_type else self.address(converted)

    def _value(self, desc: OperatorDesc, c_type: str, value: Any) -> Any:
        match c_type:
            case "DML_TENSOR_DESC":
                return self._tensor(value)
            case "DML_OPERATOR_DESC":
                return self.operator(value)
            case "DML_SCALE_BIAS" | "DML_SIZE_2D":
                return _C_TYPES[c_type](*value)
            case "DML_SCALAR_UNION":
                with np.errstate(over="ignore"):
                    data = np.array(value, desc.scalar_dtype.numpy).tobytes()
                return dml.DML_SCALAR_UNION(Bytes=tuple(data))
            case "FLOAT" | "float":
                return float(value)
        return schema.ENUMS[c_type][str(value)] if c_type in schema.ENUMS else int(value)

    def _tensor(self, tensor: TensorDesc) -> dml.Tagged:
        if tensor not in self._tensors:
            packed = tensor.strides == packed_strides(tensor.sizes)
            buffer = dml.DML_BUFFER_TENSOR_DESC(
                DataType=schema.ENUMS["DML_TENSOR_DATA_TYPE"][str(tensor.dtype)],
                Flags=dml.DML_TENSOR_FLAG_OWNED_BY_DML if tensor.owned else 0,
                DimensionCount=len(tensor.sizes),
                Sizes=self.array(c_uint32, hints(tensor.sizes)),
                Strides=None if packed else self.array(c_uint32, hints(tensor.strides)),
                TotalTensorSizeInBytes=tensor.total_bytes,
            )
            self._tensors[tensor] = self.tagged(dml.DML_TENSOR_TYPE_BUFFER, buffer)
        return self._tensors[tensor]
