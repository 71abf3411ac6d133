"""One operator being exported. Reading an input turns its strides back into reshapes and transposes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmlc.dims import Expr, Shape, Size, hint, hints
from dmlc.dml.desc import TensorDesc
from dmlc.dml.program import Buffer, Operator
from dmlc.emit.onnx.writer import Writer
from dmlc.errors import Unsupported
from dmlc.op import Op
from dmlc.tensor import DType, TensorType

type Converter = Callable[[Call], str | Sequence[str | None]]
CONVERTERS: dict[str, Converter] = {}


def converts(*names: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


@dataclass
class Call:
    w: Writer
    op: Op
    operator: Operator
    buffers: Sequence[Buffer]
    # For each buffer that is no weight, its ONNX value and that value's shape.
    values: dict[int, tuple[str, Shape]]

    @property
    def fields(self) -> dict[str, Any]:
        return vars(self.op)

    @property
    def result(self) -> TensorType:
        return next(tensor.type for tensor in self.operator.desc.outputs if tensor)

    def has(self, slot: int) -> bool:
        return any(self.operator.desc.inputs[slot : slot + 1])

    def tensor(self, slot: int) -> TensorDesc:
        tensor = self.operator.desc.inputs[slot]
        assert tensor
        return tensor

    def compact_shape(self, slot: int) -> Shape:
        """The input's shape before it is broadcast."""
        return tuple(
            1 if stride == 0 else size for size, stride in zip(self.tensor(slot).sizes, self.tensor(slot).strides)
        )

    def scalar(self, number: float, dtype: DType | None = None) -> str:
        return self.w.constant(np.array(number, (dtype or self.tensor(0).dtype).numpy))

    def input(self, slot: int, shape: Shape | None = None) -> Any:
        """The input at its full size, then in `shape`; None if it is absent."""
        if not self.has(slot):
            return None
        sizes = self.tensor(slot).sizes
        if self.compact_shape(slot) == sizes:
            return self.compact(slot, shape)
        expanded = self.w.node("Expand", self.compact(slot), self.w.ints(sizes))
        return self.w.reshape(expanded, sizes, sizes if shape is None else shape)

    def compact(self, slot: int, shape: Shape | None = None) -> Any:
        """The input before it is broadcast, then in `shape`; None if it is absent."""
        if not self.has(slot):
            return None
        tensor, index, sizes = self.tensor(slot), self.operator.inputs[slot], self.compact_shape(slot)
        assert index is not None
        buffer, shape = self.buffers[index], sizes if shape is None else shape
        if tensor.dtype != buffer.tensor.dtype or tensor.dtype.bits == 4:
            raise Unsupported(f"ONNX cannot read {buffer.name} as {tensor.dtype}")
        order = _memory_order(sizes, tensor.strides, buffer.name)
        dense, back = tuple(sizes[axis] for axis in order), tuple(map(order.index, range(len(order))))
        if buffer.data is None:
            name, current = self.values[index]
        elif any(isinstance(size, Expr) for size in sizes):
            name, current = self.w.constant(buffer.data.astype(tensor.dtype.numpy), buffer.name), buffer.data.shape
        else:
            array = buffer.data.astype(tensor.dtype.numpy, copy=False).reshape(hints(dense)).transpose(back)
            return self.w.constant(array.reshape(hints(shape)), buffer.name)
        if order != sorted(order):
            name, current = self.w.node("Transpose", self.w.reshape(name, current, dense), perm=back), sizes
        return self.w.reshape(name, current, shape)


def _memory_order(sizes: Shape, strides: Shape, name: str) -> list[int]:
    """The axes from outermost to innermost. Axes of size 1 stay where they are."""
    moving = [axis for axis, size in enumerate(sizes) if size != 1]
    order: list[int] = []
    step: Size = 1
    while rest := [axis for axis in reversed(moving) if axis not in order]:
        matches = [axis for axis in rest if strides[axis] == step] or [
            a for a in rest if hint(strides[a]) == hint(step)
        ]
        if not matches:
            raise Unsupported(f"ONNX cannot read {name} with the strides {list(strides)}")
        order.append(matches[0])
        step *= sizes[matches[0]]
    return [order.pop() if axis in moving else axis for axis in range(len(sizes))]
