"""Prints any operator desc as the statements that fill its struct."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dmlc.dims import Expr
from dmlc.dml import schema
from dmlc.dml.desc import OperatorDesc, TensorDesc
from dmlc.dml.program import Operator
from dmlc.emit.cpp.sizes import SizePrinter
from dmlc.emit.cpp.syntax import braces, float_literal, string_literal
from dmlc.emit.text import place
from dmlc.tensor import DType, packed_strides


class DescPrinter:
    def __init__(self, size: SizePrinter, buffers: Sequence[str]) -> None:
        self._size, self._buffers = size, buffers

    def operator(self, operator: Operator) -> list[str]:
        slots = {"input": iter(operator.inputs), "output": iter(operator.outputs)}
        lines = self._struct(operator.desc, "desc", slots)
        name, origin = string_literal(operator.name), string_literal(place(operator.origin))
        return [*lines, f"b.add({name}, {origin}, {operator.desc.struct.enum}, &desc);"]

    def layout(self, tensor: TensorDesc) -> str:
        """Sizes, and strides unless they are packed."""
        packed = tensor.strides == packed_strides(tensor.sizes)
        return self._size.all(tensor.sizes) + ("" if packed else f", {self._size.all(tensor.strides)}")

    def _struct(self, desc: OperatorDesc, variable: str, slots: dict[str, Iterator[int | None]] | None) -> list[str]:
        """A fused activation has no `slots`: its tensors stay null."""
        nested: list[str] = []
        lines = [f"{desc.struct.c_name} {variable}{{}};"]
        for field, value in desc.fields():
            target = f"{variable}.{field.name}"
            if field.kind != "attribute":
                if slots:
                    lines.append(f"{target} = {self._tensors(field, value, slots[field.kind])};")
            elif value is None or (field.count_field and not value):
                continue
            elif field.c_type == "DML_OPERATOR_DESC*":
                items = []
                for index, activation in enumerate(value if field.count_field else [value]):
                    name = f"activation{index + 1}" if field.count_field else "activation"
                    nested += self._struct(activation, name, None)
                    items.append(f"{{{activation.struct.enum}, &{name}}}")
                lines.append(f"{target} = b.keep<DML_OPERATOR_DESC>({braces(items)});")
            elif field.c_type == "DML_SCALAR_UNION":
                lines.append(f"{target}.{self._scalar(value, desc.scalar_dtype)};")
            else:
                lines.append(f"{target} = {self._attribute(field.c_type, value)};")
        return nested + lines

    def _tensors(self, field: schema.Field, value: Any, buffers: Iterator[int | None]) -> str:
        def one(tensor: TensorDesc | None) -> str:
            buffer = next(buffers)
            if tensor is None or buffer is None:
                return f"b.no_{field.kind}()"
            verb = "read" if field.kind == "input" else "write"
            return f"b.{verb}({self._buffers[buffer]}, {tensor.dtype}, {self.layout(tensor)})"

        if not field.count_field:
            return one(value)
        return "b.keep<DML_TENSOR_DESC>({" + ",".join(f"\n    *{one(tensor)}" for tensor in value) + "})"

    def _attribute(self, c_type: str, value: Any) -> str:
        match c_type:
            case "UINT" | "INT":
                return f"b.narrowed<{c_type}>({self._size(value)})" if isinstance(value, Expr) else self._size(value)
            case "UINT*" | "INT*":
                return f"b.array<{c_type[:-1]}>({self._size.all(value)})"
            case "FLOAT" | "float":
                return self._float(value)
            case "FLOAT*":
                return f"b.keep<FLOAT>({braces(map(self._float, value))})"
            case "BOOL":
                return "TRUE" if value else "FALSE"
            case "DML_SCALE_BIAS*":
                return f"b.keep<DML_SCALE_BIAS>({{{braces(map(self._float, value))}}})"
            case "DML_SIZE_2D":
                return braces(self._attribute("UINT", side) for side in value)
        return f"{c_type}_{str(value).upper()}"

    def _float(self, value: Any) -> str:
        return f"FLOAT({self._size(value)})" if isinstance(value, Expr) else float_literal(value)

    def _scalar(self, value: Any, dtype: DType) -> str:
        """An assignment to the member of a DML_SCALAR_UNION that holds `dtype`."""
        if dtype == DType.FLOAT16:
            with np.errstate(over="ignore"):
                return f"UInt16 = 0x{int(np.float16(value).view(np.uint16)):04X}"
        member = dtype.numpy.name.capitalize().replace("Uint", "UInt")
        if isinstance(value, Expr):
            return f"{member} = decltype(DML_SCALAR_UNION::{member})({self._size(value)})"
        if dtype.is_float:
            return f"{member} = {float_literal(value, dtype)}"
        limits = np.iinfo(dtype.numpy)
        whole = int(min(max(value, limits.min), limits.max))
        return f"{member} = " + ("INT64_MIN" if whole == -(2**63) else f"{whole}u" if whole >= 2**63 else str(whole))
