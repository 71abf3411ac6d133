"""Tensors in a device's memory, and their way to and from host arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dmlc.dims import hint, hints
from dmlc.dml import memory
from dmlc.dml.desc import TensorDesc
from dmlc.dml.program import Port
from dmlc.errors import Error
from dmlc.runtime.device import Device, Memory
from dmlc.runtime.queue import Queue
from dmlc.tensor import DType, TensorType, packed_strides, same_addresses

_BYTE = np.dtype(np.uint8)


class Layout:
    """How the values of a port of known size lie in bytes: as `tensor` says, or else packed."""

    def __init__(self, port: Port, tensor: TensorDesc | None = None) -> None:
        self.port, self.shape, self.dtype = port, hints(port.shape), port.numpy
        self.tensor = tensor or TensorDesc.packed(TensorType(port.dtype, self.shape))
        self.size = hint(self.tensor.total_bytes)
        self.packed = same_addresses(self.tensor.sizes, self.tensor.strides, packed_strides(self.tensor.sizes))
        # A C-contiguous array's own bytes will do.
        self.plain = self.packed and port.dtype.bits != 4

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}" + ("" if self.packed else f" with strides {list(self.tensor.strides)}")

    def encode(self, array: np.ndarray) -> np.ndarray:
        """Its bytes, with no copy where none is needed. They may lack the padding that brings them to `size`."""
        if self.plain:
            return array.ravel().view(_BYTE)
        data = np.zeros(self.size, _BYTE)
        memory.store(data, self.tensor, array)
        return data

    def decode(self, data: np.ndarray) -> np.ndarray:
        if self.plain and not self.port.boolean:
            return np.ndarray(self.shape, self.dtype, data)
        return memory.load(data, self.tensor).reshape(self.shape).astype(self.dtype, copy=False)

    def same_as(self, other: Layout) -> bool:
        alike = (self.packed and other.packed) or self.tensor.strides == other.tensor.strides
        return alike and (self.port.dtype, self.shape) == (other.port.dtype, other.shape)


class DeviceTensor:
    """A tensor that stays on a device. `Session.allocate`, `upload` and `wrap` make one."""

    def __init__(self, device: Device, layout: Layout, memory: Memory, native: Any = None) -> None:
        self.device, self.layout, self.memory, self._native = device, layout, memory, native
        self.shape, self.dtype = layout.shape, layout.dtype

    @staticmethod
    def allocate(device: Device, layout: Layout) -> DeviceTensor:
        with Queue.of(device):
            return DeviceTensor(device, layout, device.allocate(max(layout.size, 4)))

    @staticmethod
    def wrap(device: Device, layout: Layout, native: Any) -> DeviceTensor:
        with Queue.of(device):
            return DeviceTensor(device, layout, device.wrap(native, layout.size), native)

    def __repr__(self) -> str:
        return f"<DeviceTensor {self.layout} on {self.device.name}>"

    @property
    def native(self) -> Any:
        """The very object that was wrapped, or else the device's own resource or tensor."""
        return self.device.native(self.memory) if self._native is None else self._native

    def upload(self, values: Any) -> None:
        """Queue a write. `values` may be changed as soon as this returns."""
        array = converted(values, self.layout.port, "the tensor")
        if array.shape != self.shape:
            raise Error(f"the tensor is {self.layout}, and the values have shape {list(array.shape)}")
        with Queue.of(self.device):
            if array.size:
                self.device.upload(self.memory, self.layout.encode(array))

    def download(self) -> np.ndarray:
        """Its values, once the work queued before is done."""
        with Queue.of(self.device):
            data = read(self.device, [(self.memory, self.layout.size)])
        return self.layout.decode(data()[0])

    def copy_from(self, source: DeviceTensor) -> None:
        """Queue a copy on the device."""
        source.check(self.device, self.layout, "the target")
        with Queue.of(self.device):
            if self.layout.size and source is not self:
                self.device.copy(self.memory, source.memory, self.layout.size)

    def overlaps(self, other: DeviceTensor) -> bool:
        if self.device.in_host_memory:
            return bool(np.may_share_memory(self.memory, other.memory))
        return self.memory is other.memory or (self._native is not None and self._native is other._native)

    def check(self, device: Device, layout: Layout | None, what: str) -> None:
        """Refuse to stand for `what` unless it is on `device` and lies as `layout` says."""
        if self.device is not device:
            problem = (
                f"{what} needs a tensor on its own {device.name} device, and this is on another ({self.device.name})"
            )
            raise Error(problem, hint="sessions share a device through Session(program, device=other.device)")
        if layout and not layout.same_as(self.layout):
            raise Error(f"{what} must be {layout}, and the device tensor is {self.layout}")


def read(device: Device, sources: list[tuple[Memory, int]]) -> Callable[[], list[np.ndarray]]:
    """With the queue held, start to download each memory's bytes. The function given waits for them."""
    arrays = [device.host_bytes(size) for _, size in sources]
    for (source, size), array in zip(sources, arrays):
        if size:
            device.download(source, array)
    ticket = device.submit()

    def finish() -> list[np.ndarray]:
        device.wait(ticket)
        return arrays

    return finish


def packed_layout(shape: Any, dtype: Any) -> Layout:
    """`dtype` is a name, or NumPy's or PyTorch's own."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).rpartition(".")[2]
    if not np.iterable(shape) or not all(isinstance(size, int | np.integer) and size >= 0 for size in shape):
        raise Error(f"{shape!r} is not a shape")
    return Layout(Port("tensor", DType.parse(name), tuple(map(int, shape)), boolean=name == "bool"))


def converted(values: Any, port: Port, what: str) -> np.ndarray:
    """`values` in the port's dtype. Floats may be rounded; nothing else may be lost."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise Error(f"{what} needs an array: {error}") from None
    dtype, kind = port.numpy, array.dtype.kind
    if array.dtype == dtype:
        return array
    if kind in "buif":
        try:
            with np.errstate(over="raise", invalid="ignore"):
                result = array.astype(dtype)
        except FloatingPointError:
            raise Error(f"{what} is {dtype}, which cannot hold values as large as those given") from None
        # Python's own numbers have no dtype to go by.
        untyped = isinstance(values, list | tuple | int | float)
        if np.can_cast(array.dtype, dtype) or kind == dtype.kind == "f" or (untyped and np.array_equal(array, result)):
            return result
    given = type(values).__name__ if kind == "O" else array.dtype
    expected = f"{dtype}{list(port.shape)}"
    raise Error(f"{what} must be {expected}, and {given} does not convert without loss", hint="convert it first")
