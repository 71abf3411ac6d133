"""Times a session: what `dmlc bench` prints."""

from collections import deque
from collections.abc import Callable, Mapping
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np

from dmlc.dims import hint
from dmlc.dml import memory
from dmlc.dml.program import specialize
from dmlc.runtime import split
from dmlc.runtime.queue import Queue
from dmlc.runtime.session import Session

_BATCHES = 7
_IN_FLIGHT = 3


class Times(NamedTuple):
    """Seconds for one run, over several batches of runs."""

    median: float
    least: float
    most: float


def measure(batch: Callable[[int], object], seconds: float) -> Times:
    """`batch(n)` does n runs and waits for them. It is warmed up, then timed for about `seconds`."""

    def timed(runs: int) -> float:
        start = perf_counter()
        batch(runs)
        return (perf_counter() - start) / runs

    runs = 1
    batch(2)
    while (each := timed(runs)) * runs < seconds / _BATCHES / 8:
        runs *= 4
    times = [timed(max(1, round(seconds / _BATCHES / each))) for _ in range(_BATCHES)]
    return Times(median(times), min(times), max(times))


def on_device(session: Session, inputs: Mapping[str, np.ndarray], dims: Mapping[str, int]) -> Callable[[int], None]:
    """A batch of runs that are queued back to back, with inputs and outputs in the device's memory."""
    device, queue = session.device, Queue.of(session.device)
    variant = specialize(session.program.valid_at(dims).select(device.capabilities), dims)
    with queue:
        executable = split.load(device, variant, {})
        sources, targets = (
            {buffer.name: device.allocate(hint(buffer.tensor.total_bytes)) for buffer in variant.with_role(role)}
            for role in ("input", "output")
        )
        for buffer in variant.with_role("input"):
            data = np.zeros(hint(buffer.tensor.total_bytes), np.uint8)
            if buffer.name in inputs:
                memory.store(data, buffer.tensor, inputs[buffer.name])
            device.upload(sources[buffer.name], data)

    def batch(runs: int) -> None:
        with queue:
            for _ in range(runs):
                executable.dispatch(sources, targets)
                ticket = device.submit()
            device.wait(ticket)

    return batch


def host_to_host(session: Session, inputs: Mapping[str, np.ndarray]) -> Callable[[int], None]:
    """A batch of runs from arrays to arrays, each finished before the next begins."""

    def batch(runs: int) -> None:
        for _ in range(runs):
            session.run(inputs)

    return batch


def pipelined(session: Session, inputs: Mapping[str, np.ndarray]) -> Callable[[int], None]:
    """The same with a few runs in flight, so that transfers overlap the work."""

    def batch(runs: int) -> None:
        pending = deque(session.run_async(inputs) for _ in range(min(runs, _IN_FLIGHT)))
        for started in range(len(pending), runs + len(pending)):
            pending.popleft().result()
            if started < runs:
                pending.append(session.run_async(inputs))

    return batch
