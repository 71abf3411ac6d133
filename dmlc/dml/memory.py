"""Tensor descs applied to host memory."""

from collections.abc import Callable

import numpy as np

from dmlc.dims import hint, hints
from dmlc.dml.desc import TensorDesc
from dmlc.dml.program import Variant


def viewer(tensor: TensorDesc) -> Callable[[np.ndarray], np.ndarray]:
    """A function from bytes to the tensor as it lies in them, without a copy. Not for 4-bit types."""
    sizes, dtype = hints(tensor.sizes), tensor.dtype.numpy
    strides = tuple(stride * dtype.itemsize for stride in hints(tensor.strides))
    return lambda memory: np.ndarray(sizes, dtype, memory, 0, strides)


def view(memory: np.ndarray, tensor: TensorDesc) -> np.ndarray:
    return viewer(tensor)(memory)


def load(memory: np.ndarray, tensor: TensorDesc) -> np.ndarray:
    """The tensor's values: a view, or for 4-bit types a copy with a byte for each."""
    if tensor.dtype.bits != 4:
        return view(memory, tensor)
    # Each nibble goes to the top of a byte, so that the shift back extends its sign.
    high_aligned = np.stack([memory << 4, memory & 0xF0], axis=-1).ravel()
    return view(high_aligned, tensor) >> 4


def store(memory: np.ndarray, tensor: TensorDesc, values: np.ndarray) -> None:
    values = values.reshape(hints(tensor.sizes))
    if tensor.dtype.bits != 4:
        view(memory, tensor)[...] = values
        return
    nibbles = np.zeros(2 * hint(tensor.total_bytes), np.uint8)
    view(nibbles, tensor)[...] = values
    memory[: nibbles.size // 2] = (nibbles[0::2] & 0x0F) | (nibbles[1::2] << 4)


def pack_weights(variant: Variant) -> np.ndarray:
    """The bytes of the weight resource."""
    packed = np.zeros(variant.weight_bytes, np.uint8)
    for weight in variant.with_role("weight"):
        assert weight.data is not None
        store(packed[hint(weight.offset) :], weight.tensor, weight.data)
    return packed
