"""Refuses work that the host's memory cannot hold.

Windows refuses such an allocation itself. Linux grants it, and kills the process when the pages are touched.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dmlc.errors import DeviceError

# Below this, asking would cost a noticeable share of filling the memory.
_WORTH_ASKING = 4 * 2**20
# Left for the interpreter, and for the small allocations that nothing checks.
_HEADROOM = 64 * 2**20
# A container's limit and its statistics, under either version of Linux's control groups.
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def expect_memory(size: int, purpose: str, hint: str = "") -> None:
    if size >= _WORTH_ASKING and sys.platform == "linux" and size > (free := max(0, free_bytes() - _HEADROOM)):
        needed = f"{purpose} needs {size / 2**20:,.0f} MiB, and {free / 2**20:,.0f} MiB is free"
        raise DeviceError(f"out of memory: {needed}", hint=hint)


@contextmanager
def memory_explained() -> Iterator[None]:
    """Report a refused allocation as a dmlc error."""
    try:
        yield
    except MemoryError as error:
        raise out_of_memory(error) from error


def out_of_memory(error: MemoryError) -> DeviceError:
    return DeviceError(f"out of memory: {error}".removesuffix(": "))


def free_bytes() -> int:
    """On Linux. Cached files count as free, since the kernel drops them first."""
    free = 1024 * _total(Path("/proc/meminfo"), "MemAvailable|SwapFree")
    for file in filter(Path.exists, _CONTAINER_LIMITS):
        if (limit := file.read_bytes().strip()).isdigit():
            free = min(free, int(limit) - _total(file.with_name("memory.stat"), "anon|total_rss"))
    return free


def _total(statistics: Path, names: str) -> int:
    text = statistics.read_text(encoding="ascii") if statistics.exists() else ""
    return sum(map(int, re.findall(rf"^(?:{names}):? +(\d+)", text, re.MULTILINE)))
