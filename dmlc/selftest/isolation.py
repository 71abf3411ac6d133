"""Runs checks in another process, so that a crash or a hang in a driver costs one check and not the run."""

import multiprocessing
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

from dmlc.errors import DeviceError, Error
from dmlc.runtime.device import Device
from dmlc.selftest.checks import Check, Outcome

# For the whole of one check, compilation of shaders included. The device bounds its own waits more tightly.
CHECK_SECONDS = 600


class Runner:
    """`open_device` must be picklable. A new process takes over after each error, in case the device was lost."""

    def __init__(self, open_device: Callable[[], Device], seconds: float = CHECK_SECONDS) -> None:
        self._open_device, self.seconds = open_device, seconds
        # What the device says of itself, once it has been opened.
        self.device: dict[str, Any] = {}

    def run(self, checks: Sequence[Check]) -> Iterator[Outcome | None]:
        """One item for each check: None for one that does not apply."""
        remaining = deque(checks)
        context = multiprocessing.get_context("spawn")
        while remaining:
            ours, theirs = context.Pipe()
            worker = context.Process(target=_work, args=(self._open_device, theirs), daemon=True)
            worker.start()
            theirs.close()
            try:
                yield from self._run_on(worker, ours, remaining)
            finally:
                ours.close()
                worker.join(1)
                worker.kill()

    def _run_on(self, worker: Any, pipe: Any, remaining: deque[Check]) -> Iterator[Outcome | None]:
        opened = self._receive(worker, pipe)
        if isinstance(opened, str):
            raise DeviceError(opened)
        self.device = opened
        while remaining:
            check = remaining.popleft()
            with suppress(OSError):  # The worker has died, as `_receive` will say.
                pipe.send(check)
            outcome = self._receive(worker, pipe)
            if isinstance(outcome, str):
                outcome = Outcome(check.name, "crashed", outcome, operator=check.operator)
            yield outcome
            if outcome and outcome.status in ("error", "crashed"):
                return

    def _receive(self, worker: Any, pipe: Any) -> Any:
        """The worker's next message, or a text that says why there is none."""
        try:
            return pipe.recv() if pipe.poll(self.seconds) else f"there was no answer within {self.seconds:g} s"
        except EOFError, OSError:
            worker.join()
            code = worker.exitcode
            return f"the process ended with {f'signal {-code}' if code < 0 else f'status {code:#x}'}"


def _work(open_device: Callable[[], Device], pipe: Any) -> None:
    try:
        device = open_device()
    except Error as error:
        pipe.send(str(error))
        return
    with closing(device), suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        pipe.send({"name": device.name, "description": device.description, **vars(device.capabilities)})
        while True:
            pipe.send(_attempt(pipe.recv(), device))


def _attempt(check: Check, device: Device) -> Outcome | None:
    try:
        return check.run(device)
    except Exception as error:
        details = str(error) if isinstance(error, Error) else traceback.format_exc()
        return Outcome(check.name, "error", details, operator=check.operator)
