"""Chooses among each group's kernels by timing them, and remembers the choice beside Triton's own cache."""

import hashlib
import logging
from collections import deque
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import torch
import triton
from triton.runtime.cache import get_cache_manager

from dmlc.runtime.cuda.fused.launch import Launch, Loader, fingerprint
from dmlc.runtime.cuda.fused.source import Gpu, Kernel
from dmlc.runtime.cuda.fused.tasks import Group
from dmlc.runtime.cuda.steps import Buffers

if TYPE_CHECKING:
    from dmlc.runtime.cuda.device import CudaDevice

_log = logging.getLogger(__name__)
_CHOICE_FILE = "dmlc-choice-2.txt"
# A replay has a cost of its own, which would hide the differences between a few small kernels.
_REPEATS, _REPEATS_IF_SMALL = 6, 16
# A small kernel starts while this many others still run, and its speed depends on the room that they leave.
_NEIGHBOURS = 2
# Another order of summation changes fp16 results by far less than this share of their norm.
_AGREEMENT = 2e-3


def choose(groups: Sequence[Group], loader: Loader, device: CudaDevice, scratch: Callable[[], Buffers]) -> list[Kernel]:
    """A kernel for each group. Timing overwrites the buffers that `scratch` gives."""
    candidates = [list(group.leader.kernels(group)) for group in groups]
    keys = [_key(kernels, group.gpu) for group, kernels in zip(groups, candidates)]
    first = {key: (group, kernels) for key, group, kernels in reversed(list(zip(keys, groups, candidates)))}
    still_open = {key: _still_open(key, kernels, group.gpu) for key, (group, kernels) in first.items()}
    loader.compile(kernel for kernels in still_open.values() if len(kernels) > 1 for kernel in kernels)
    names = {key: _name(kernels[0]) for key, kernels in still_open.items() if len(kernels) == 1}
    chosen: list[Kernel] = []
    neighbours: deque[Kernel] = deque(maxlen=_NEIGHBOURS)
    for group, key, kernels in zip(groups, keys, candidates):
        if key not in names:
            usable = list(filter(loader.can_launch, kernels)) or kernels
            launches = {_name(kernel): loader.launch(kernel) for kernel in usable}
            rounds, repeats = (
                ([*map(loader.launch, neighbours)], _REPEATS_IF_SMALL) if group.is_small else ([], _REPEATS)
            )
            buffers = scratch()
            times = {name: _microseconds([*rounds, x], repeats, buffers, device) for name, x in launches.items()}
            _log.debug("%s: %s", group.leader.name, times)
            names[key] = _first_that_agrees(sorted(times, key=times.__getitem__), launches, group, scratch())
            get_cache_manager(key).put(names[key], _CHOICE_FILE, binary=False)
        chosen.append(next(kernel for kernel in kernels if _name(kernel) == names[key]))
        if group.is_small and len(still_open[key]) > 1:
            neighbours.append(chosen[-1])
    return chosen


def _first_that_agrees(ranking: Sequence[str], launches: dict[str, Launch], group: Group, buffers: Buffers) -> str:
    """With the others: a tiling that Triton compiled wrongly may well be a fast one."""
    outputs = [task.output for task in group.tasks if task.output.buffer in group.stored]

    def results(name: str) -> torch.Tensor:
        for index in group.stored:
            buffers[index].zero_()
        launches[name](buffers)
        return torch.cat([ref.view(buffers).float().flatten() for ref in outputs]).nan_to_num(0, 0, 0)

    names = list(launches)
    first, middle, last = (results(names[at]) for at in (0, len(names) // 2, -1))
    usual = last.clamp(torch.minimum(first, middle), torch.maximum(first, middle))
    for name in ranking:
        if torch.dist(results(name), usual) <= _AGREEMENT * usual.norm():
            return name
        _log.debug("%s disagrees", name)
    return names[0]


def _name(kernel: Kernel) -> str:
    return f"{kernel.label} {fingerprint(kernel)[:12]}"


def _key(kernels: Sequence[Kernel], gpu: Gpu) -> str:
    return hashlib.sha256(repr((list(map(_name, kernels)), gpu, triton.__version__)).encode()).hexdigest()


def _still_open(key: str, kernels: list[Kernel], gpu: Gpu) -> list[Kernel]:
    if gpu.interpreted or len(kernels) == 1:
        return kernels[:1]
    path = get_cache_manager(key).get_file(_CHOICE_FILE)
    name = path and Path(path).read_text(encoding="utf-8")
    return [kernel for kernel in kernels if _name(kernel) == name] or kernels


def _microseconds(launches: Sequence[Launch], repeats: int, buffers: Buffers, device: CudaDevice) -> float:
    """For one round of `launches`."""

    def repeat() -> None:
        for launch in list(launches) * repeats:
            launch(buffers)

    graph = device.capture(repeat)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(6)]
    for mark in marks:
        graph.replay()
        mark.record()
    marks[-1].synchronize()
    return min(start.elapsed_time(end) for start, end in pairwise(marks)) * 1000 / repeats
