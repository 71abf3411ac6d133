"""The weights file: each array once, in logical order, for all variants. The runtime lays it out as it uploads."""

import struct
import zlib
from collections.abc import Iterable
from math import prod

import numpy as np

from dmlc.dims import hint, hints
from dmlc.dml import memory
from dmlc.dml.desc import TensorDesc
from dmlc.emit.cpp.syntax import braces
from dmlc.tensor import DType, memory_order, packed_strides

MAGIC = b"dmlcwts"
VERSION = 1


class WeightsFile:
    def __init__(self, uses: Iterable[tuple[np.ndarray, TensorDesc]]) -> None:
        """`uses` are all the arrays that will be added, each with a tensor that it fills."""
        self._needed_in_fp32 = {id(data) for data, tensor in uses if tensor.dtype == DType.FLOAT32}
        self._offsets: dict[bytes, int] = {}
        self._known: dict[tuple[int, np.dtype], int] = {}
        self._size = 0

    def add(self, buffer: str, data: np.ndarray, tensor: TensorDesc) -> str:
        """Store `data` unless it is there already, and give the WeightCopy that fills `tensor` from it."""
        sizes = hints(tensor.sizes)
        if tensor.dtype.bits == 4:
            packed = np.zeros(hint(tensor.total_bytes), np.uint8)
            memory.store(packed, tensor, data)
            return braces([buffer, self.store(packed.tobytes()), 1, 1, braces([packed.size]), "{1}"])
        stored = self._stored_dtype(data, tensor.dtype)
        if data.size == 1:
            item = data.astype(tensor.dtype.numpy).tobytes()
            return braces([buffer, self.store(item), len(item), len(item), "{}", "{}"])
        if (id(data), stored) not in self._known:
            self._known[id(data), stored] = self.store(_in_full(data, sizes).astype(stored, copy=False).tobytes())
        axes = _merged_axes(sizes, hints(tensor.strides))
        item_bytes = stored.itemsize, tensor.dtype.numpy.itemsize
        return braces([buffer, self._known[id(data), stored], *item_bytes, *map(braces, zip(*axes))])

    def finish(self) -> tuple[bytes, str]:
        """The file, and the WeightsHeader that the code expects of it."""
        crc = 0
        for block in self._offsets:
            crc = zlib.crc32(block, crc)
        content = b"".join([struct.pack("<8sIIQ", MAGIC, VERSION, crc, self._size), *self._offsets])
        return content, braces([f'"{MAGIC.decode()}"', VERSION, f"0x{crc:08X}", self._size])

    def _stored_dtype(self, data: np.ndarray, dtype: DType) -> np.dtype:
        if dtype in (DType.FLOAT16, DType.FLOAT32):
            fine = id(data) in self._needed_in_fp32 and data.dtype != np.float16
            return np.dtype(np.float32 if fine else np.float16)
        return dtype.numpy

    def store(self, block: bytes) -> int:
        """The offset of `block`, which is added unless it is there already."""
        if block not in self._offsets:
            self._offsets[block] = self._size
            self._size += len(block)
        return self._offsets[block]


def _in_full(data: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    return data if data.size == prod(sizes) else np.broadcast_to(data, sizes)


def _merged_axes(sizes: tuple[int, ...], strides: tuple[int, ...]) -> list[tuple[int, int]]:
    """Each axis's size and stride in the file, in the tensor's memory order, with those that follow on merged."""
    in_file = hints(packed_strides(sizes))
    axes: list[tuple[int, int]] = []
    for axis in memory_order(strides):
        size, stride = sizes[axis], in_file[axis]
        if size > 1:
            outer = axes.pop()[0] if axes and axes[-1][1] == size * stride else 1
            axes.append((outer * size, stride))
    return axes


def as_words(content: bytes) -> str:
    """The bytes as 64-bit literals: MSVC limits a string's length, and a literal for each byte compiles slowly."""
    big_endian = np.frombuffer(content + bytes(-len(content) % 8), "<u8").byteswap().tobytes()
    rows = (big_endian[start : start + 48].hex(" ", 8) for start in range(0, len(big_endian), 48))
    return "0x" + ",\n0x".join(rows).replace(" ", ",0x")
