"""The unit of work on the device, and the tensors that it reads and writes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import torch

from dmlc.dims import hints
from dmlc.dml.desc import TensorDesc
from dmlc.tensor import DType

# The bytes of each buffer, by its index.
Buffers: TypeAlias = Mapping[int, torch.Tensor]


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

    def view(self, buffers: Buffers) -> torch.Tensor:
        return typed(buffers[self.buffer], self.dtype)[self.offset :].as_strided(self.sizes, self.strides)


def typed(data: torch.Tensor, dtype: DType) -> torch.Tensor:
    size = dtype.bits // 8
    return data[: len(data) // size * size].view(getattr(torch, dtype.value))


@dataclass
class Step:
    """One kernel or library call, standing for one operator or several."""

    name: str
    reads: frozenset[int]
    writes: frozenset[int]
    run: Callable[[Buffers], None]
    # False if it makes the host wait, which a CUDA graph cannot record.
    capturable: bool = True
