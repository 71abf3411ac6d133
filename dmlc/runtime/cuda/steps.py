"""The unit of work on the device, and the tensors that it reads and writes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from dmlc.dims import hints
from dmlc.dml.desc import TensorDesc
from dmlc.tensor import DType, memory_order, packed_strides, same_addresses

# The bytes of each buffer, by its index.
type Buffers = Mapping[int, torch.Tensor]


class Ref(NamedTuple):
    """A tensor in a buffer. Strides and offset count elements."""

    buffer: int
    dtype: DType
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def of(buffer: int, tensor: TensorDesc) -> Ref:
        return Ref(buffer, tensor.dtype, hints(tensor.sizes), hints(tensor.strides))

    @property
    def is_dense(self) -> bool:
        """Whether it fills the start of its buffer without gaps or repeats, in any order."""
        packed = packed_strides(self.sizes, memory_order(self.strides))
        return not self.offset and same_addresses(self.sizes, self.strides, packed)

    def broadcast(self, sizes: tuple[int, ...]) -> Ref:
        strides = (stride if old == new else 0 for stride, old, new in zip(self.strides, self.sizes, sizes))
        return self._replace(sizes=sizes, strides=tuple(strides))

    def transposed(self) -> Ref:
        sizes, strides = ((*axes[:-2], axes[-1], axes[-2]) for axes in (self.sizes, self.strides))
        return self._replace(sizes=sizes, strides=strides)

    def with_axis(self, at: int) -> Ref:
        """With a new axis of size 1."""
        return self._replace(
            sizes=(*self.sizes[:at], 1, *self.sizes[at:]), strides=(*self.strides[:at], 0, *self.strides[at:])
        )

    def at(self, index: int) -> Ref:
        """One entry of the first axis."""
        return Ref(self.buffer, self.dtype, self.sizes[1:], self.strides[1:], self.offset + index * self.strides[0])

    def view(self, buffers: Buffers) -> torch.Tensor:
        return typed(buffers[self.buffer], self.dtype)[self.offset :].as_strided(self.sizes, self.strides)


def refs(indices: Sequence[int | None], tensors: Sequence[TensorDesc | None]) -> list[Ref | None]:
    return [Ref.of(index, tensor) if tensor and index is not None else None for index, tensor in zip(indices, tensors)]


def typed(data: torch.Tensor, dtype: DType) -> torch.Tensor:
    size = dtype.bits // 8
    return data[: len(data) // size * size].view(getattr(torch, dtype.value))


@dataclass(eq=False)
class Step:
    """One kernel or library call, standing for one operator or several."""

    name: str
    reads: frozenset[int]
    writes: frozenset[int]
    run: Callable[[Buffers], None]
    # False if it makes the host wait, which a CUDA graph cannot record.
    capturable: bool = True
