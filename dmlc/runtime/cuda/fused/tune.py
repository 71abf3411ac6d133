"""Chooses among each group's kernels by timing them, and remembers the choice beside Triton's own cache."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import triton
from triton.runtime.cache import get_cache_manager

from dmlc.errors import Unsupported
from dmlc.runtime.cuda.fused.launch import Launch, compile_kernel, fingerprint
from dmlc.runtime.cuda.fused.source import Gpu, Kernel
from dmlc.runtime.cuda.fused.tasks import Group
from dmlc.runtime.cuda.steps import Buffers

if TYPE_CHECKING:
    from dmlc.runtime.cuda.device import CudaDevice

_log = logging.getLogger(__name__)
_CHOICE_FILE = "dmlc-choice-1.txt"
_LAUNCHES_PER_REPLAY = 6
# Another order of summation changes fp16 results by far less than this share of their norm.
_AGREEMENT = 2e-3


def choose(groups: Sequence[Group], device: CudaDevice, scratch: Callable[[], Buffers]) -> list[Launch]:
    """A launch for each group. Timing overwrites the buffers that `scratch` gives."""
    keys, first_with, candidates, still_open = [], {}, [], {}
    for group in groups:
        candidates.append(list(group.leader.kernels(group)))
        keys.append(key := _key(candidates[-1], group.gpu))
        if key not in first_with:
            first_with[key], still_open[key] = group, _still_open(key, candidates[-1], group.gpu)
    distinct = {fingerprint(kernel): kernel for kernels in still_open.values() for kernel in kernels}
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        compiled = dict(zip(distinct, pool.map(lambda x: _loaded(x, device, groups[0].gpu), distinct.values())))

    def launch(kernel: Kernel) -> Launch:
        return Launch(kernel, compiled[fingerprint(kernel)], device.torch_device)

    chosen = {}
    for key, kernels in still_open.items():
        usable = {_name(x): x for x in kernels if not isinstance(compiled[fingerprint(x)], Exception)}
        if not usable:
            raise Unsupported(f"Triton cannot compile a kernel: {compiled[fingerprint(kernels[0])]}")
        chosen[key] = next(iter(usable))
        if len(kernels) > 1:
            chosen[key] = _fastest({name: launch(x) for name, x in usable.items()}, first_with[key], scratch(), device)
            get_cache_manager(key).put(chosen[key], _CHOICE_FILE, binary=False)
    return [launch(next(x for x in kernels if _name(x) == chosen[key])) for key, kernels in zip(keys, candidates)]


def _fastest(launches: dict[str, Launch], group: Group, buffers: Buffers, device: CudaDevice) -> str:
    """Of those that agree with the others: a tiling that Triton compiled wrongly may well be a fast one."""
    outputs = [task.output for task in group.tasks if task.output.buffer in group.stored]

    def results(name: str) -> torch.Tensor:
        for index in group.stored:
            buffers[index].zero_()
        launches[name](buffers)
        return torch.cat([ref.view(buffers).float().flatten() for ref in outputs]).nan_to_num(0, 0, 0)

    names = list(launches)
    first, middle, last = (results(names[at]) for at in (0, len(names) // 2, -1))
    usual = last.clamp(torch.minimum(first, middle), torch.maximum(first, middle))
    times = {name: _microseconds(launch, buffers, device) for name, launch in launches.items()}
    _log.debug("%s: %s", group.leader.name, times)
    for name in sorted(names, key=times.__getitem__):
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


def _loaded(kernel: Kernel, device: CudaDevice, gpu: Gpu) -> Any:
    """The compiled kernel, or why there is none: some tilings need more than the GPU has."""
    try:
        compiled = compile_kernel(kernel, gpu)
        if not gpu.interpreted:
            with torch.cuda.device(device.torch_device):
                compiled[1, 1, 1]  # Indexing loads the code onto the GPU.
    except (triton.TritonError, RuntimeError) as error:
        _log.debug("%s: %s", kernel.label, error)
        return error
    return compiled


def _microseconds(launch: Launch, buffers: Buffers, device: CudaDevice) -> float:
    def repeat() -> None:
        for _ in range(_LAUNCHES_PER_REPLAY):
            launch(buffers)

    graph = device.capture(repeat)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(6)]
    for mark in marks:
        graph.replay()
        mark.record()
    marks[-1].synchronize()
    return min(start.elapsed_time(end) for start, end in pairwise(marks)) * 1000 / _LAUNCHES_PER_REPLAY
