"""Rules for the operators that work along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dmlc.runtime.cuda.fused.lower import Lowering, activated, require, rule, running
from dmlc.runtime.cuda.fused.reductions import PartialSums, Rowwise
from dmlc.runtime.cuda.fused.trace import Traced
from dmlc.runtime.cuda.steps import Ref

# The reductions that come down to a sum, and the power of the values that they add.
_POWERS = {"sum": 1, "average": 1, "sum_square": 2, "l2": 2}


@rule("softmax", "log_softmax", "reduce", "mean_variance_normalization")
def _along_axes(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    x, (y,) = inputs[0], outputs
    require(x.dtype.is_float)
    present = tuple(ref.broadcast(x.sizes) for ref in inputs if ref)
    task = Rowwise(lowering.name, present, y, tuple(op.axes), running(op, inputs))
    if task.fits:
        lowering.tasks.append(task)
    elif op.name == "mean_variance_normalization":
        _long_normalization(lowering, op, task, *inputs[1:])
    else:
        require(op.name == "reduce" and op.function in _POWERS)
        (parts,) = _partial_sums(lowering, task, 1, lambda value, first: [value ** _POWERS[op.function]])

        def whole(xp: Any, part: Traced) -> Traced:
            total = xp.sum(part) / (task.length if op.function == "average" else 1)
            return xp.sqrt(total) if op.function == "l2" else total

        lowering.tasks.append(Rowwise(lowering.name, (parts,), y, task.axes, whole))


def _partial_sums(lowering: Lowering, task: Rowwise, count: int, terms: Callable[..., Sequence[Traced]]) -> list[Ref]:
    x, axis = task.inputs[0], task.axes[0]
    side_by_side = 1 if task.rows_are_contiguous else min(64, task.rows)
    programs = 2 * lowering.setting.gpu.processors
    sizes = [1 if at in task.axes else size for at, size in enumerate(x.sizes)]
    sizes[axis] = max(1, min(programs * side_by_side // task.rows, task.length * side_by_side // 4096))
    order = [at for at in range(len(sizes) + 1) if at != axis + 1] + [axis + 1]
    sums = lowering.temporary([count, *sizes], order)
    lowering.tasks.append(PartialSums(lowering.name, (x,), sums, task.axes, terms))
    return [sums.at(term) for term in range(count)]


def _long_normalization(lowering: Lowering, op: Any, task: Rowwise, scale: Ref | None, bias: Ref | None) -> None:
    """Sums are taken about each row's first value, so that a large mean does not swamp the variance."""
    require(op.use_mean and op.use_variance)
    x, length = task.inputs[0], task.length
    sums, squares = _partial_sums(lowering, task, 2, lambda value, first: [value - first, (value - first) ** 2])
    first = x._replace(sizes=tuple(1 if axis in task.axes else size for axis, size in enumerate(x.sizes)))

    def mean_or_factor(xp: Any, total: Traced, square: Traced, origin: Traced, wants_mean: Traced) -> Traced:
        shift = xp.sum(total) * (1 / length)
        variance = xp.clip(xp.sum(square) * (1 / length) - shift * shift, min=0.0)
        return xp.where(wants_mean != 0, origin + shift, 1 / xp.sqrt(variance + op.epsilon))

    statistics = lowering.temporary([2, *first.sizes])
    which = lowering.constant(np.array([1, 0], np.int32).reshape(2, *[1] * len(x.sizes)))
    given = [*(ref.with_axis(0) for ref in (sums, squares, first)), which]
    inputs = tuple(ref.broadcast((2, *sums.sizes)) for ref in given)
    lowering.tasks.append(Rowwise(lowering.name, inputs, statistics, (task.axes[0] + 1,), mean_or_factor))

    def normalized(value: Traced, mean: Traced, factor: Traced, *parameters: Traced) -> Traced:
        value = (value - mean) * factor
        value = value * parameters[0] if scale else value
        return activated(op, value + parameters[-1] if bias else value)

    lowering.elementwise([x, statistics.at(0), statistics.at(1), *filter(None, (scale, bias))], task.output, normalized)
