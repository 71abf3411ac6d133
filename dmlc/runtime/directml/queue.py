"""A command queue with its fence: what is in flight, what that keeps alive, and whether the device is lost."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from ctypes import byref, c_size_t, create_string_buffer
from dataclasses import dataclass, field
from typing import Any

from dmlc.errors import DeviceError, Error
from dmlc.runtime.directml.abi import d3d12
from dmlc.runtime.directml.abi.com import CallError, Result, pointers, result_name
from dmlc.runtime.directml.events import close_event, open_event, wait_for_event

CLEANUP_THREAD = "dmlc-directml-cleanup"
# Beyond these the host waits, so that a caller who never does still holds a bounded amount.
MAX_LISTS_PER_BATCH = 16
MAX_BATCHES_IN_FLIGHT = 8

_MISUSE = {Result.E_INVALIDARG, Result.DXGI_ERROR_INVALID_CALL}
_REMOVED = 2**64 - 1
# Waits are made in slices, so that Ctrl+C gets through on Windows.
_SLICE_MILLISECONDS = 100


@dataclass
class Batch:
    """The command lists of one ExecuteCommandLists. The fence reaches `ticket` when they are done."""

    ticket: int
    lists: list[d3d12.ID3D12GraphicsCommandList] = field(default_factory=list)
    keeps: list[Any] = field(default_factory=list)
    when_done: list[Callable[[], Any]] = field(default_factory=list)


class Queue:
    """All use of the device goes inside `with queue:`, which locks it and explains failures."""

    def __init__(self, device: d3d12.ID3D12Device, handle: d3d12.ID3D12CommandQueue, timeout: float) -> None:
        self.device, self.handle, self.timeout = device, handle, timeout
        self.list_type: int = handle.GetDesc().Type
        # Each has GetDeviceRemovedReason.
        self.watched: list[Any] = [device]
        self.debug_messages: d3d12.ID3D12InfoQueue | None = None
        self.batch = Batch(1)
        self.completed = 0
        self._fence = device.CreateFence(d3d12.ID3D12Fence, 0, 0)
        self._in_flight: deque[Batch] = deque()
        self._lock = threading.RLock()
        self._ended = ""

    def __enter__(self) -> None:
        self._lock.acquire()
        if self._ended:
            self._lock.release()
            raise DeviceError(self._ended)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        try:
            if isinstance(error, Error) and not self._ended:
                self._explain(error)
        finally:
            self._lock.release()

    def check(self) -> None:
        """Raise if an earlier call, having no HRESULT to fail with, removed the device."""
        if any(device.GetDeviceRemovedReason() for device in self.watched):
            raise DeviceError("the GPU's work could not be recorded or run")

    def add(self, commands: d3d12.ID3D12GraphicsCommandList, keeps: Any, *when_done: Callable[[], Any]) -> None:
        """Queue a closed list. `keeps` is whatever must outlive its execution."""
        self.batch.lists.append(commands)
        self.batch.keeps.append(keeps)
        self.batch.when_done += when_done
        if len(self.batch.lists) >= MAX_LISTS_PER_BATCH:
            self.submit()

    def submit(self) -> int:
        batch = self.batch
        if not batch.lists:
            return batch.ticket - 1
        self.batch = Batch(batch.ticket + 1)
        self._in_flight.append(batch)
        self.handle.ExecuteCommandLists(len(batch.lists), pointers(batch.lists))
        try:
            self.handle.Signal(self._fence, batch.ticket)
        except CallError as error:
            raise Lost(error.message) from None
        if len(self._in_flight) > MAX_BATCHES_IN_FLIGHT:
            self.wait(self._in_flight[0].ticket)
        return batch.ticket

    def wait(self, ticket: int) -> None:
        """Any thread may wait. The time limit applies to each batch in turn."""
        while self.completed < ticket:
            with self:
                if self._retire() >= ticket:
                    return
                awaited, event = self.completed + 1, open_event()
                try:
                    self._fence.SetEventOnCompletion(awaited, event)
                except CallError:
                    close_event(event)
                    raise
            deadline = time.monotonic() + self.timeout
            try:
                while not wait_for_event(event, int(min(_SLICE_MILLISECONDS, self.timeout * 1000))):
                    with self:
                        if self._retire() >= awaited:
                            break
                        if time.monotonic() >= deadline:
                            hint = "if the work is merely slow, as on WARP, raise --timeout"
                            raise Lost(f"the GPU did not finish within {self.timeout:g} s", hint=hint)
            finally:
                close_event(event)

    def close(self) -> None:
        with suppress(DeviceError), self:
            self.wait(self.submit())
        with self._lock:
            if not self._ended:
                self._end("the device is closed")

    def _retire(self) -> int:
        reached = self._fence.GetCompletedValue()
        if reached == _REMOVED:
            raise Lost("the GPU stopped")
        if self.debug_messages and (problems := self._take_messages(d3d12.D3D12_MESSAGE_SEVERITY_ERROR)):
            raise DeviceError("the debug layer reported an error", hint="\n  ".join(problems))
        while self._in_flight and self._in_flight[0].ticket <= reached:
            batch = self._in_flight.popleft()
            try:
                for action in batch.when_done:
                    action()
            except CallError as error:
                raise Lost(error.message) from None
        self.completed = reached
        return reached

    def _explain(self, error: Error) -> None:
        reason = next(filter(None, (device.GetDeviceRemovedReason() for device in self.watched)), 0)
        if reason:
            error.message += f": the device was removed, because of {result_name(reason)}"
        notes = [error.hint, *self._take_messages(d3d12.D3D12_MESSAGE_SEVERITY_WARNING)]
        if not self.debug_messages and _MISUSE & {reason, getattr(error, "code", 0)}:
            notes.append("--debug-layer may say why")
        error.hint = "\n  ".join(filter(None, notes))
        if reason or isinstance(error, Lost):
            self._end(f"the device is lost, so open a new session: {error}")

    def _take_messages(self, severity: int) -> list[str]:
        """What the debug layer has said since the last time, at `severity` or worse."""
        if not (stored := self.debug_messages):
            return []
        texts = []
        for index in range(stored.GetNumStoredMessagesAllowedByRetrievalFilter()):
            stored.GetMessage(index, None, byref(size := c_size_t()))
            stored.GetMessage(index, memory := create_string_buffer(size.value), byref(size))
            message = d3d12.D3D12_MESSAGE.from_buffer(memory)
            if message.Severity <= severity:
                texts.append(f"debug layer: {message.pDescription.decode(errors='replace')}")
        stored.ClearStoredMessages()
        return texts

    def _end(self, why: str) -> None:
        """Release every object: D3D12 has one device for each adapter, and replaces a removed one only then."""
        self._ended = why
        last = self.batch.ticket - 1

        def release_when_idle() -> None:
            while self._fence.GetCompletedValue() < last:
                time.sleep(0.01)
            self.device.family.release()
            self._in_flight.clear()

        if self._fence.GetCompletedValue() >= last:
            release_when_idle()
            return
        # A hung GPU may yet come back to its buffers. Signal again, in case it was the signal that failed.
        with suppress(CallError):
            self.handle.Signal(self._fence, last := last + 1)
        threading.Thread(target=release_when_idle, name=CLEANUP_THREAD, daemon=True).start()


class Lost(DeviceError):
    """A failure after which the state of queued work is unknown."""
