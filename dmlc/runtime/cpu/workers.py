"""Spreads a kernel's blocks over the cores. NumPy releases the GIL inside copies, ufuncs and BLAS.

Handing work to a Python thread takes as long as a small layer does. So only a graph of large tensors is `pooled`;
any other runs on the caller's thread, and leaves the cores to BLAS's own threads.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from math import prod
from operator import iadd
from typing import Any

import numpy as np
from threadpoolctl import OpenBLASController, ThreadpoolController

# Beyond this many, threads mostly wait for the GIL.
_MAX_THREADS = 8


class _Workers:
    """One for the process, as the BLAS library's thread count is."""

    def __init__(self) -> None:
        self.blas = ThreadpoolController().select(user_api="blas")
        self.count = min(_MAX_THREADS, max((library["num_threads"] for library in self.blas.info()), default=1))
        self.pool = ThreadPoolExecutor(self.count, "dmlc-cpu")
        self._lock = threading.Lock()
        self._users = 0
        self._limit: Any = None

    @contextmanager
    def pooled(self) -> Iterator[None]:
        """BLAS's own threads would compete with these, so it runs on one meanwhile."""
        with self._lock:
            if not self._users:
                self._limit = self.blas.limit(limits=1)
                # Otherwise threadpoolctl would ignore every other thread for as long as this one lives.
                OpenBLASController.clear_controlling_thread()
            self._users += 1
        token = _threads.set(self.count)
        try:
            yield
        finally:
            _threads.reset(token)
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.restore_original_limits()
                    OpenBLASController.clear_controlling_thread()


WORKERS = _Workers()
_threads = ContextVar("threads", default=1)
thread_count = _threads.get
_local = threading.local()


def for_each[T](blocks: Sequence[T], work: Callable[[T], None]) -> None:
    helper_count = min(thread_count(), len(blocks)) - 1
    remaining = iter(blocks)

    def drain() -> None:
        for block in remaining:
            work(block)

    helpers = [WORKERS.pool.submit(np.errstate(all="ignore")(drain)) for _ in range(helper_count)]
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def summed[T](blocks: Sequence[T], term: Callable[[T], np.ndarray]) -> np.ndarray:
    """Each thread has a fixed share of the blocks, so that the order of the sum does not depend on timing."""
    shares = shared_evenly(len(blocks), len(blocks))
    totals: list[Any] = [None] * len(shares)

    def work(index: int) -> None:
        totals[index] = reduce(iadd, map(term, blocks[shares[index]]))

    for_each(range(len(shares)), work)
    return reduce(iadd, totals)


def split(size: int, most: int) -> list[slice]:
    """`size` in nearly equal parts of at most `most`."""
    parts = -(-size // max(1, most))
    return [slice(size * part // parts, size * (part + 1) // parts) for part in range(parts)]


def shared_evenly(size: int, most: int) -> list[slice]:
    """Like `split`, with as many parts for each thread."""
    rounds = -(-size // (max(1, most) * thread_count()))
    parts = min(size, rounds * thread_count())
    return [slice(size * part // parts, size * (part + 1) // parts) for part in range(parts)]


def scratch(purpose: str, *shape: int) -> np.ndarray:
    """This thread's float32 workspace for `purpose`. Reusing it keeps it in cache, and off the allocator."""
    spaces, size = vars(_local), prod(shape)
    if purpose not in spaces or spaces[purpose].size < size:
        spaces[purpose] = aligned_bytes(4 * size).view(np.float32)
    return spaces[purpose][:size].reshape(shape)


def aligned_bytes(size: int) -> np.ndarray:
    """Starts on a cache line, so that no vector load straddles two."""
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size]
