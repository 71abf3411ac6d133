"""A variant's steps with their memory, replayed from CUDA graphs."""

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
from dmlc.errors import Unsupported, warn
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
        if not (device.fuses and self._load_fused(variant, dict(sizes), dict(constants))):
            self.steps = [library_step(operator) for operator in variant.operators]
            self._allocate([step.reads | step.writes for step in self.steps], sizes, constants)
        # For each set of addresses, what replays the steps; None until they are bound a second time.
        self._replays: dict[tuple[int, ...], list[Callable[[], None]] | None] = {}
        # The other graphs share its memory for PyTorch's temporaries.
        self._first_graph: torch.cuda.CUDAGraph | None = None

    def dispatch(self, inputs: Mapping[str, Block], outputs: Mapping[str, Block]) -> None:
        blocks = [(inputs if port.role == "input" else outputs)[port.name] for port in self.ports.values()]
        self.device.acquire(blocks)
        key = tuple(block.address for block in blocks)
        if replay := self._replays.get(key):
            for part in replay:
                part()
            return
        buffers = self.buffers | {index: block.data for index, block in zip(self.ports, blocks)}
        with self.device.computing():
            if not self.device.on_gpu:
                _run(self.steps, buffers)
                return
            # Also before a capture: cuDNN and cuBLAS set themselves up once for each thread, and not during one.
            self._run_noticing_waits(buffers)
            self._replays[key] = self._capture(buffers) if key in self._replays else None
        if len(self._replays) > _GRAPHS_KEPT:
            del self._replays[next(iter(self._replays))]

    def close(self) -> None:
        self.device.wait(self.device.submit())
        self._replays.clear()

    def _load_fused(self, variant: Variant, sizes: dict[int, int], constants: dict[int, torch.Tensor]) -> bool:
        from dmlc.runtime.cuda.fused import schedule

        try:
            waves = schedule.plan_waves(variant, schedule.describe_gpu(self.device.torch_device), sizes, constants)
            touched = [{i for work in wave for i in (*work.reads, *work.writes)} for wave in waves]
            self._allocate(touched, sizes, constants)
            self.steps = list(schedule.tuned_steps(waves, self.device, partial(self._scratch, sizes)))
        except (Unsupported, RuntimeError) as refusal:  # Triton reports the driver's errors as the latter.
            warn(f"running on PyTorch's own kernels, which is slower: {refusal}")
            return False
        return True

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

    def _run_noticing_waits(self, buffers: Buffers) -> None:
        with _warning_of_waits() as caught:
            for step in self.steps:
                caught.clear()
                step.run(buffers)
                step.capturable &= not any("synchroniz" in str(warning.message) for warning in caught)

    def _capture(self, buffers: Buffers) -> list[Callable[[], None]]:
        replay: list[Callable[[], None]] = []
        for capturable, group in groupby(self.steps, lambda step: step.capturable):
            run = partial(_run, list(group), buffers)
            if capturable:
                graph = self.device.capture(run, self._first_graph and self._first_graph.pool())
                self._first_graph = self._first_graph or graph
            replay.append(graph.replay if capturable else self.device.computing()(run))
        return replay


def _run(steps: Sequence[Step], buffers: Buffers) -> None:
    for step in steps:
        step.run(buffers)


@contextmanager
def _warning_of_waits() -> Iterator[list[warnings.WarningMessage]]:
    """Collects PyTorch's warning for each call that makes the host wait for the GPU."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield caught
        finally:
            torch.cuda.set_sync_debug_mode(before)
