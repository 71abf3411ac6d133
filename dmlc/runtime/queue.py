"""Puts the work of all sessions and threads on one device into one order."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import RLock
from typing import Any

from dmlc.errors import DeviceError, Error
from dmlc.host import out_of_memory
from dmlc.runtime.device import Device, Executable


class Pending[T](Future[T]):
    """A future that can also be awaited. Its work is queued already, so it cannot be cancelled."""

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        return asyncio.wrap_future(self).__await__()


class Queue:
    """Hold it, with `with`, around every call to its device but `wait`. What goes wrong inside is a dmlc error."""

    def __init__(self) -> None:
        self._lock = RLock()
        self._deferred: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        # Executables whose last user has gone, perhaps on a thread that must not touch the device.
        self.retired: deque[Executable] = deque()
        self._finisher = ThreadPoolExecutor(1, "dmlc")
        self._last: Future[None] | None = None

    @staticmethod
    def of(device: Device) -> Queue:
        return vars(device).get("_queue") or vars(device).setdefault("_queue", Queue())

    def __enter__(self) -> None:
        self._lock.acquire()
        try:
            while self._deferred:
                _resolve(*self._deferred.popleft())
            while self.retired:
                self.retired.popleft().close()
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._lock.release()
        if isinstance(error, Exception) and not isinstance(error, Error):
            raise _explained(error)

    def defer[T](self, work: Callable[[], T]) -> Callable[[], T]:
        """Leave `work` to whoever holds the queue next. Gives a function that sees it done, and has its result."""
        outcome: Future[T] = Future()
        self._deferred.append((outcome, work))

        def result() -> T:
            if not outcome.done():
                with self:
                    pass
            return outcome.result()

        return result

    def finish_later[T](self, finish: Callable[[], T]) -> Pending[T]:
        """Calls `finish` on the device's own thread, after all that came before it."""
        pending: Pending[T] = Pending()
        pending.set_running_or_notify_cancel()
        self._last = self._finisher.submit(_resolve, pending, finish)
        return pending

    def wait_for_finisher(self) -> None:
        if self._last:
            self._last.result()


def _resolve[T](future: Future[T], work: Callable[[], T]) -> None:
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error if isinstance(error, Error) else _explained(error))
    except BaseException as interruption:
        future.set_exception(_explained(interruption))
        raise


def _explained(error: BaseException) -> Error:
    explained = out_of_memory(error) if isinstance(error, MemoryError) else DeviceError(f"the run failed: {error!r}")
    explained.__cause__ = error
    return explained
