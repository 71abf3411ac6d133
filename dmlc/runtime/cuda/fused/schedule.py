"""From a variant's operators to steps that launch generated kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import torch

from dmlc.dml.program import Variant
from dmlc.runtime.cuda.fused import lower_movement, lower_products, lower_reductions  # noqa: F401
from dmlc.runtime.cuda.fused.fuse import Work, fuse, in_waves
from dmlc.runtime.cuda.fused.launch import describe_gpu as describe_gpu
from dmlc.runtime.cuda.fused.lower import Lowering
from dmlc.runtime.cuda.fused.source import Gpu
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
    items: list[Task | Step] = []
    for operator in variant.operators:
        items += lowering.lower(operator) or [library_step(operator)]
    outputs = {index for index, buffer in enumerate(variant.buffers) if buffer.role == "output"}
    return in_waves(fuse(items, setting, outputs))


def tuned_steps(waves: list[list[Work]], device: CudaDevice, scratch: Callable[[], Buffers]) -> Iterator[Step]:
    groups = [work for wave in waves for work in wave if isinstance(work, Group)]
    launches = dict(zip(groups, choose(groups, device, scratch)))
    for wave in waves:
        for work in wave:
            if isinstance(work, Step):
                yield work
            else:
                launch = launches[work]
                name = f"{work.leader.name} ({launch.label})"
                yield Step(name, frozenset(work.reads), work.writes, partial(launch, waits=work is wave[0]))
