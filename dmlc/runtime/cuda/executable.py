"""A variant's steps with their memory, replayed from CUDA graphs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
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
from dmlc.runtime.cuda.steps import Buffers, Step, typed
from dmlc.runtime.device import Executable
from dmlc.tensor import DType

if TYPE_CHECKING:
    from dmlc.runtime.cuda.device import Block, CudaDevice

# A graph holds addresses, so each set of bound buffers has its own. Frames in flight need only a few.
_GRAPHS_KEPT = 32


class CudaExecutable(Executable):
    def __init__(self, device: CudaDevice, variant: Variant) -> None:
        self.device = device
        self.ports = {i: buffer for i, buffer in enumerate(variant.buffers) if buffer.role in ("input", "output")}
        sizes = {i: hint(buffer.tensor.total_bytes) for i, buffer in enumerate(variant.buffers)}
        weights = torch.from_numpy(pack_weights(variant))
        constants = {
            i: weights[hint(buffer.offset) :][: sizes[i]]
            for i, buffer in enumerate(variant.buffers)
            if buffer.role == "weight"
        }
        if device.fuses:
            from dmlc.runtime.cuda.fused.schedule import describe_gpu, plan_waves, tuned_steps

            waves = plan_waves(variant, describe_gpu(device.torch_device), sizes, constants)
            self._allocate(
                [{i for work in wave for i in (*work.reads, *work.writes)} for wave in waves], sizes, constants
            )
            self.steps = list(tuned_steps(waves, device, partial(self._scratch, sizes)))
        else:
            self.steps = [library_step(operator) for operator in variant.operators]
            self._allocate([step.reads | step.writes for step in self.steps], sizes, constants)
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

    def _allocate(self, touched: Sequence[Collection[int]], sizes: dict[int, int], constants: Buffers) -> None:
        """`touched` has the buffers that are in use together, in order."""
        internal = {i: size for i, size in sizes.items() if i not in self.ports and i not in constants}
        plan = pack(find_lifetimes(touched, internal))
        self.arena = self.device.allocate(plan.size).data
        self.buffers = {i: self.arena[offset:][: sizes[i]] for i, offset in plan.offsets.items()}
        used = constants.keys() & set().union(*touched)
        self.buffers |= {i: constants[i].to(self.device.torch_device, copy=True) for i in used}

    def _scratch(self, sizes: dict[int, int]) -> Buffers:
        """Every buffer, for timing. A GPU is faster on zeros than it will be on real values."""
        ports = {i: self.device.allocate(sizes[i]).data for i in self.ports}
        generator = torch.Generator(self.device.torch_device)
        for data in (self.arena, *ports.values()):
            typed(data, DType.FLOAT16).uniform_(generator=generator)
        return self.buffers | ports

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
