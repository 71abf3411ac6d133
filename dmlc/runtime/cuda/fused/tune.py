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
from dmlc.runtime.cuda.steps import Buffers

if TYPE_CHECKING:
    from dmlc.runtime.cuda.device import CudaDevice

_log = logging.getLogger(__name__)
_CHOICE_FILE = "dmlc-choice-1.txt"
_LAUNCHES_PER_REPLAY = 6


def choose(
    choices: Sequence[list[Kernel]], device: CudaDevice, gpu: Gpu, scratch: Callable[[], Buffers]
) -> list[Launch]:
    """One launch for each list of equivalent kernels. Timing overwrites the buffers that `scratch` gives."""
    keys = [_key(kernels, gpu) for kernels in choices]
    open_choices = {key: _still_open(key, kernels, gpu) for key, kernels in zip(keys, choices)}
    distinct = {fingerprint(kernel): kernel for kernels in open_choices.values() for kernel in kernels}
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        compiled = dict(zip(distinct, pool.map(lambda kernel: _loaded(kernel, device, gpu), distinct.values())))

    def launch(kernel: Kernel) -> Launch:
        return Launch(kernel, compiled[fingerprint(kernel)], device.torch_device)

    chosen, buffers = {}, None
    for key, kernels in open_choices.items():
        usable = [kernel for kernel in kernels if not isinstance(compiled[fingerprint(kernel)], Exception)]
        if not usable:
            raise Unsupported(f"Triton cannot compile a kernel: {compiled[fingerprint(kernels[0])]}")
        chosen[key] = _name(usable[0])
        if len(kernels) > 1:
            buffers = buffers or scratch()
            times = {_name(kernel): _microseconds(launch(kernel), buffers, device) for kernel in usable}
            chosen[key] = min(times, key=times.__getitem__)
            get_cache_manager(key).put(chosen[key], _CHOICE_FILE, binary=False)
            _log.debug("%s", times)
    return [launch(next(k for k in kernels if _name(k) == chosen[key])) for key, kernels in zip(keys, choices)]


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
