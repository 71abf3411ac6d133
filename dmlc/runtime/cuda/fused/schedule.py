"""From a variant's operators to steps that launch generated kernels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import torch

from dmlc.dml.program import Operator, Variant
from dmlc.runtime.cuda.fused import lower_movement, lower_pooling, lower_products, lower_reductions  # noqa: F401
from dmlc.runtime.cuda.fused.bundles import bundle, sort_into_bundles
from dmlc.runtime.cuda.fused.fuse import Work, fuse
from dmlc.runtime.cuda.fused.launch import Loader
from dmlc.runtime.cuda.fused.launch import describe_gpu as describe_gpu
from dmlc.runtime.cuda.fused.lower import Lowering
from dmlc.runtime.cuda.fused.source import Gpu, Kernel
from dmlc.runtime.cuda.fused.tasks import Group, Setting, Task
from dmlc.runtime.cuda.fused.tune import choose
from dmlc.runtime.cuda.library import library_step
from dmlc.runtime.cuda.steps import Buffers, Step

if TYPE_CHECKING:
    from dmlc.runtime.cuda.device import CudaDevice


def plan_waves(
    variant: Variant, gpu: Gpu, sizes: dict[int, int], constants: dict[int, torch.Tensor]
) -> list[list[Work]]:
    """Adds the buffers that kernels need between them to `sizes`, and prepared weights to `constants`."""
    setting = Setting(gpu, constants)
    lowering = Lowering(setting, sizes)
    outputs = {index for index, buffer in enumerate(variant.buffers) if buffer.role == "output"}

    def lowered(operator: Operator) -> Sequence[Task | Step]:
        if outputs.isdisjoint(operator.outputs) and lowering.fold(operator):
            return []
        return lowering.lower(operator) or [library_step(operator)]

    partitions = [[item for x in partition.operators for item in lowered(x)] for partition in variant.partitions]
    return fuse(partitions, setting, outputs)


def tuned_steps(waves: list[list[Work]], device: CudaDevice, scratch: Callable[[], Buffers]) -> Iterator[Step]:
    groups = [work for wave in waves for work in wave if isinstance(work, Group)]
    loader = Loader(device.torch_device)
    kernels = dict(zip(groups, choose(groups, loader, device, scratch)))
    bundles = [list(_bundled([work for work in wave if isinstance(work, Group)], kernels)) for wave in waves]
    loader.compile(kernel for wave in bundles for _, kernel in wave)
    for wave, bundled in zip(waves, bundles):
        yield from (work for work in wave if isinstance(work, Step))
        for number, (members, kernel) in enumerate(bundled):
            reads = frozenset(buffer for group in members for buffer in group.reads)
            writes = frozenset(buffer for group in members for buffer in group.writes)
            run = partial(loader.launch(kernel), waits=number == 0)
            yield Step(f"{members[0].leader.name} ({kernel.label})", reads, writes, run)


def _bundled(groups: Sequence[Group], kernels: Mapping[Group, Kernel]) -> Iterator[tuple[list[Group], Kernel]]:
    for indices in sort_into_bundles([kernels[group] for group in groups]):
        members = [groups[index] for index in indices]
        yield members, bundle([kernels[group] for group in members])
