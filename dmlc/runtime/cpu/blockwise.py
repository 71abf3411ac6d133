"""Runs an operator's own definition on blocks that fit the cache, where its axes are independent."""

from collections.abc import Callable, Collection, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

from dmlc.ops.pointwise import Pointwise
from dmlc.runtime.cpu.task import BLOCK_ELEMENTS, Compute, Task, as_clamp, select, widened
from dmlc.runtime.cpu.workers import for_each, shared_evenly
from dmlc.tensor import DType, memory_order

_WHOLE = slice(None)
_ONE = np.ones((), np.float32)
# A definition makes temporaries, and an allocator maps fresh pages for any of 128 KiB or more.
_DEFINITION_BLOCK = 30 * 1024
# These write their output directly.
_IN_ONE_STEP: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "tanh": np.tanh,
    "identity": lambda x, out: np.copyto(out, x),
    "sigmoid": lambda x, out: np.reciprocal(np.add(np.exp(np.negative(x, out), out), _ONE, out), out),
    "relu_grad": lambda x, grad, out: select(x > 0, grad, out),
}
_ALONG_AXES = ("softmax", "log_softmax", "mean_variance_normalization")


def blockwise(task: Task) -> Compute | None:
    op, output = task.op, task.desc.outputs[0]
    if not output or len(task.desc.outputs) > 1 or not (isinstance(op, Pointwise) or op.name in _ALONG_AXES):
        return None
    is_simple = output.dtype == DType.FLOAT32 and not vars(op).get("scale_bias")
    direct: Callable[..., Any] | None = (_IN_ONE_STEP.get(op.name) or as_clamp(op)) if is_simple else None
    finish, most = task.finisher(), BLOCK_ELEMENTS if direct else _DEFINITION_BLOCK
    blocks = _blocks(task.output_shape, memory_order(output.strides), vars(op).get("axes", ()), most)

    if direct and len(blocks) == 1 and not vars(op).get("fused_activation"):
        return lambda inputs, outputs: direct(*inputs, *outputs)

    def whole(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if direct:
            direct(*inputs, outputs[0])
            finish(outputs[0], outputs[0])
        else:
            outputs[0][...] = op.run(np, [None if x is None else widened(x) for x in inputs])[0]

    def in_blocks(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        def work(block: tuple[slice, ...]) -> None:
            whole([None if x is None else x[_within(block, x.shape)] for x in inputs], [outputs[0][block]])

        for_each(blocks, work)

    return whole if len(blocks) == 1 else in_blocks


def _blocks(
    shape: tuple[int, ...], order: Sequence[int], kept_whole: Collection[int], most: int
) -> list[tuple[slice, ...]]:
    """Cuts along the outermost axes in memory, until a block is small enough."""
    cuts = [[_WHOLE] for _ in shape]
    size = prod(shape)
    for axis in order:
        if size > most and axis not in kept_whole:
            size //= shape[axis]
            cuts[axis] = shared_evenly(shape[axis], most // size)
    return list(product(*cuts))


def _within(block: tuple[slice, ...], shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(part if size > 1 else _WHOLE for part, size in zip(block, shape))
