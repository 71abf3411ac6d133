"""What a session needs of a device: memory, and a queue that does its work in order."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from dmlc.dml.program import Capabilities, Variant

# A device's own handle to a run of bytes. Dropping the last reference frees it once queued work is done.
type Memory = Any


class Executable(ABC):
    """A variant at fixed sizes, with its weights on the device."""

    @abstractmethod
    def dispatch(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> None:
        """Queue one run. There is memory for each of the variant's input and output buffers, by name."""

    def close(self) -> None:  # noqa: B027
        """Release what it holds, once queued work is done with it."""


class Device(ABC):
    """Its caller holds a lock, so a device need not be thread-safe, except in `wait`.

    No variant that it is given has a host partition: the session runs those between dispatches.
    """

    name: str
    description: str
    capabilities: Capabilities
    # Its memory is NumPy arrays of bytes and its work is done on return, so it can use a caller's arrays in place.
    in_host_memory: bool = False
    # Settings of `dmlc.compile` that a device with few operators needs. Its pixels are converted on `cpu`.
    compile_settings: Mapping[str, Any] = {}

    @abstractmethod
    def load(self, variant: Variant) -> Executable: ...

    @abstractmethod
    def allocate(self, size: int) -> Memory: ...

    @abstractmethod
    def wrap(self, native: Any, size: int) -> Memory:
        """The caller's own resource or tensor of at least `size` bytes, without a copy."""

    def native(self, memory: Memory) -> Any:
        """The resource or tensor behind `memory`, for the caller's own work on the device."""
        return memory

    def host_bytes(self, size: int) -> np.ndarray:
        """A new array for `download` to fill and the caller to keep. Pinned memory can save a copy."""
        return np.empty(size, np.uint8)

    @abstractmethod
    def upload(self, target: Memory, data: np.ndarray) -> None:
        """Queue a write of the bytes `data`, which the caller may reuse as soon as this returns."""

    @abstractmethod
    def download(self, source: Memory, into: np.ndarray) -> None:
        """Queue a read. The bytes `into` are filled once `wait` returns for a later `submit`."""

    @abstractmethod
    def copy(
        self, target: Memory, source: Memory, size: int, target_offset: int = 0, source_offset: int = 0
    ) -> None: ...

    def submit(self) -> Any:
        """Start all queued work, and give a ticket for `wait`."""
        return None

    def wait(self, ticket: Any) -> None:  # noqa: B027
        """Block until the work before `ticket` is done, and release what only that work held."""

    def close(self) -> None:  # noqa: B027
        """Finish queued work and release the device."""
