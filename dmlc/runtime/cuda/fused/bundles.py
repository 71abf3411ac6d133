"""Kernels that need nothing of each other, as one: a launch takes longer than a small kernel runs."""

import re
from collections.abc import Sequence

from dmlc.runtime.cuda.fused.source import PROGRAM, Argument, Kernel, function_text

# Bounds the time to compile one, and keeps its parameters within CUDA's 4 KiB.
_MOST_PARTS, _MOST_ARGUMENTS = 24, 256
_USUAL_WARPS = 4


def sort_into_bundles(kernels: Sequence[Kernel]) -> list[list[int]]:
    """Which of the kernels go together, by their indices."""
    bundles: list[list[int]] = []
    for index, kernel in enumerate(kernels):
        home = next((x for x in bundles if _fit_together([kernel, *(kernels[at] for at in x)])), None)
        if home is None:
            bundles.append([index])
        else:
            home.append(index)
    return bundles


def _fit_together(kernels: Sequence[Kernel]) -> bool:
    """A kernel is right with any number of warps, but is fast only with about as many as it was timed with."""
    return (
        len(kernels) <= _MOST_PARTS
        and sum(len(kernel.arguments) for kernel in kernels) <= _MOST_ARGUMENTS
        and len({max(kernel.warps, _USUAL_WARPS) for kernel in kernels}) == 1
        and not any(kernel.span for kernel in kernels)
    )


def bundle(kernels: Sequence[Kernel]) -> Kernel:
    """Each part has a range of the programs."""
    if len(kernels) == 1:
        return kernels[0]
    arguments: list[Argument] = []
    body, first = [], 0
    for kernel in kernels:
        lines = _with_pointers_from(len(arguments), kernel.text).splitlines()[1:]
        body.append(f"    if ({PROGRAM} >= {first}) & ({PROGRAM} < {first + kernel.programs}):")
        body += ["    " + line.replace(PROGRAM, f"{PROGRAM} - {first}") for line in lines]
        arguments += kernel.arguments
        first += kernel.programs
    label = f"bundle of {len(kernels)}"
    warps, stages = max(kernel.warps for kernel in kernels), max(kernel.stages for kernel in kernels)
    return Kernel(label, function_text(label, len(arguments), body), tuple(arguments), first, warps, stages)


def _with_pointers_from(first: int, text: str) -> str:
    return re.sub(r"\bp(\d+)\b", lambda name: f"p{first + int(name[1])}", text)
