"""A variant's steps with their memory, replayed from CUDA graphs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

import torch

from dmlc.dims import hint
from dmlc.dml.memory import pack_weights
from dmlc.dml.program import Variant
from dmlc.plan.arena import find_lifetimes, pack
from dmlc.runtime.cuda.library import library_step
from dmlc.runtime.cuda.steps import Buffers, Step
from dmlc.runtime.device import Executable

if TYPE_CHECKING:
    from dmlc.runtime.cuda.device import Block, CudaDevice

# A graph holds addresses, so each set of bound buffers has its own. Frames in flight need only a few.
_GRAPHS_KEPT = 32


class CudaExecutable(Executable):
    def __init__(self, device: CudaDevice, variant: Variant) -> None:
        self.device = device
        self.ports = {i: buffer for i, buffer in enumerate(variant.buffers) if buffer.role in ("input", "output")}
        sizes = {i: hint(buffer.tensor.total_bytes) for i, buffer in enumerate(variant.buffers)}
        weights = torch.from_numpy(pack_weights(variant)).to(device.torch_device)
        self.buffers = {
            i: weights[hint(buffer.offset) :][: sizes[i]]
            for i, buffer in enumerate(variant.buffers)
            if buffer.role == "weight"
        }
        self.steps = [library_step(operator) for operator in variant.operators]
        internal = {i: size for i, size in sizes.items() if i not in self.ports and i not in self.buffers}
        plan = pack(find_lifetimes((step.reads | step.writes for step in self.steps), internal))
        self.arena = device.allocate(plan.size).data
        self.buffers |= {i: self.arena[offset:][: sizes[i]] for i, offset in plan.offsets.items()}
        # For each set of addresses, what replays the steps; None until they are bound a second time.
        self._replays: dict[tuple[int, ...], list[Callable[[], None]] | None] = {}
        self._pool = torch.cuda.graph_pool_handle() if device.on_gpu else None

    def dispatch(self, inputs: Mapping[str, Block], outputs: Mapping[str, Block]) -> None:
        blocks = [(inputs if port.role == "input" else outputs)[port.name] for port in self.ports.values()]
        self.device.acquire(blocks)
        key = tuple(block.address for block in blocks)
        replay = self._replays.get(key)
        if replay is None:
            buffers = self.buffers | {index: block.data for index, block in zip(self.ports, blocks)}
            with self.device.computing():
                if key not in self._replays:
                    self._run_directly(buffers, key)
                    return
                replay = self._replays[key] = self._capture(buffers)
        for part in replay:
            part()

    def close(self) -> None:
        self.device.wait(self.device.submit())
        self._replays.clear()

    def _run_directly(self, buffers: Buffers, key: tuple[int, ...]) -> None:
        if not self.device.on_gpu:
            return _run(self.steps, buffers)
        for step in self.steps:
            with _noticing_waits() as waits:
                step.run(buffers)
            step.capturable &= not any("synchroniz" in str(warning.message) for warning in waits)
        if len(self._replays) == _GRAPHS_KEPT:
            del self._replays[next(iter(self._replays))]
        self._replays[key] = None
        return None

    def _capture(self, buffers: Buffers) -> list[Callable[[], None]]:
        replay: list[Callable[[], None]] = []
        for capturable, group in groupby(self.steps, lambda step: step.capturable):
            run = partial(_run, list(group), buffers)
            replay.append(self.device.capture(run, self._pool).replay if capturable else self.device.computing()(run))
        return replay


def _run(steps: Sequence[Step], buffers: Buffers) -> None:
    for step in steps:
        step.run(buffers)


@contextmanager
def _noticing_waits() -> Iterator[list[warnings.WarningMessage]]:
    """Collects PyTorch's warning for each call that makes the host wait for the GPU."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        caught.clear()
        try:
            yield caught
        finally:
            torch.cuda.set_sync_debug_mode(before)
