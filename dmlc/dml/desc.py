"""DirectML's tensor and operator descs, as plain values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from dmlc.dims import Shape, Size
from dmlc.dml import schema
from dmlc.tensor import DType, TensorType, buffer_bytes, packed_strides


@dataclass(frozen=True, slots=True)
class TensorDesc:
    """A DML_BUFFER_TENSOR_DESC. Strides are always spelled out."""

    dtype: DType
    sizes: Shape
    strides: Shape
    total_bytes: Size
    owned: bool = False

    @staticmethod
    @lru_cache(4096)
    def packed(tensor: TensorType, order: tuple[int, ...] | None = None) -> TensorDesc:
        sizes = tensor.shape or (1,)  # DirectML has no rank 0.
        return TensorDesc(tensor.dtype, sizes, packed_strides(sizes, order), buffer_bytes(tensor.dtype, sizes))

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.sizes)


@dataclass(frozen=True, slots=True)
class OperatorDesc:
    """A DML_OPERATOR_DESC.

    `type` is the enum's name without DML_OPERATOR_. Tensors are listed by slot, None where absent; a fused
    activation lists none. `attributes` has the struct's other fields except the counts:

    | C type | value |
    |---|---|
    | UINT, INT, FLOAT, BOOL | a size, float or bool |
    | arrays | a tuple |
    | DML_TENSOR_DATA_TYPE | a DType |
    | other enums | the member's name as in `schema.ENUMS` |
    | DML_SCALE_BIAS*, DML_SIZE_2D | (scale, bias) or None; (width, height) |
    | DML_SCALAR_UNION | a number, of the type that the struct's DML_TENSOR_DATA_TYPE field gives |
    | DML_OPERATOR_DESC* | an OperatorDesc or None; a tuple of them for an array |
    """

    type: str
    inputs: tuple[TensorDesc | None, ...]
    outputs: tuple[TensorDesc | None, ...]
    attributes: Mapping[str, Any]

    @property
    def struct(self) -> schema.Struct:
        return schema.struct(self.type)

    def tensors(self) -> Iterator[tuple[schema.Field, TensorDesc | None]]:
        """Each input slot and then each output slot, with its field."""
        struct = self.struct
        yield from zip(schema.slot_fields(struct.inputs, len(self.inputs)), self.inputs)
        yield from zip(schema.slot_fields(struct.outputs, len(self.outputs)), self.outputs)

    def fields(self) -> Iterator[tuple[schema.Field, Any]]:
        """Every field of the C struct in order, with its value: all that a printer needs."""
        struct = self.struct
        values = dict(self.attributes)
        for fields, tensors in ((struct.inputs, self.inputs), (struct.outputs, self.outputs)):
            for slot, field in enumerate(fields):
                values[field.name] = tensors[slot:] if field.count_field else tensors[slot] if tensors else None
        values.update({field.count_field: len(values[field.name]) for field in struct.fields if field.count_field})
        return ((field, values[field.name]) for field in struct.fields)

    @property
    def scalar_dtype(self) -> DType:
        """The type of the struct's DML_SCALAR_UNION fields."""
        return next(value for value in self.attributes.values() if isinstance(value, DType))
