"""Rules for the operators that work along axes."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from dmlc.ops.normalization import BatchNormalization
from dmlc.runtime.cuda.fused.lower import Lowering, activated, require, rule, running
from dmlc.runtime.cuda.fused.reductions import PartialSums, Rowwise
from dmlc.runtime.cuda.fused.trace import Namespace, Traced
from dmlc.runtime.cuda.steps import Ref
from dmlc.tensor import memory_order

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
        _long_normalization(lowering, op, y, *inputs)
    else:
        require(op.name == "reduce" and op.function in _POWERS)
        count = task.length if op.function == "average" else 1

        def finish(total: Traced) -> Traced:
            return Namespace.sqrt(total) if op.function == "l2" else total / count

        total = _sum(lowering, x, task.axes, _POWERS[op.function])
        lowering.elementwise([total], y, finish)


@rule("batch_normalization_training")
def _batch_normalization_training(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    (x, scale, bias, addend), (y, *measured) = inputs, outputs
    statistics = _mean_and_variance(lowering, x, _shared_axes(scale))
    for exact, output in zip(statistics, measured):
        lowering.copy(exact, output)

    def normalized(*values: Traced) -> Traced:
        return activated(op, sum(values[5:], BatchNormalization(epsilon=op.epsilon).compute(Namespace, *values[:5])))

    lowering.elementwise([x, *statistics, scale, bias, *filter(None, [addend])], y, normalized)


@rule("batch_normalization_grad", "batch_normalization_training_grad")
def _batch_normalization_gradient(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    (x, grad, mean, variance, scale), (of_x, of_scale, of_bias) = inputs, outputs
    axes, share = _shared_axes(scale), prod(scale.sizes) / prod(x.sizes)
    terms = lowering.temporary(x.sizes, memory_order(x.strides))
    lowering.elementwise([grad, x, mean], terms, lambda grad, x, mean: grad * (x - mean))
    along, total = _sum(lowering, terms, axes), _sum(lowering, grad, axes)
    lowering.elementwise([along, variance], of_scale, lambda along, v: along / Namespace.sqrt(v + op.epsilon))
    lowering.copy(total, of_bias)

    def gradient(x: Traced, grad: Traced, mean: Traced, variance: Traced, scale: Traced, *sums: Traced) -> Traced:
        if sums:
            grad = grad - (sums[0] + (x - mean) * sums[1] / (variance + op.epsilon)) * share
        return grad * (scale / Namespace.sqrt(variance + op.epsilon))

    lowering.elementwise([*inputs, *[total, along] * ("training" in op.name)], of_x, gradient)


def _shared_axes(parameter: Ref) -> tuple[int, ...]:
    axes = tuple(axis for axis, size in enumerate(parameter.sizes) if size == 1)
    require(axes)
    return axes


def _reduced(x: Ref, axes: Sequence[int]) -> Ref:
    """The first value of each row."""
    return x._replace(sizes=tuple(1 if axis in axes else size for axis, size in enumerate(x.sizes)))


def _sum(lowering: Lowering, x: Ref, axes: tuple[int, ...], power: int = 1) -> Ref:
    total = lowering.temporary(_reduced(x, axes).sizes)
    task = Rowwise(lowering.name, (x,), total, axes, lambda xp, value: xp.sum(value**power))
    if not task.fits:
        (parts,) = _partial_sums(lowering, task, 1, lambda value, first: [value**power])
        task = Rowwise(lowering.name, (parts,), total, axes, lambda xp, part: xp.sum(part))
    lowering.tasks.append(task)
    return total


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


def _mean_and_variance(lowering: Lowering, x: Ref, axes: tuple[int, ...]) -> tuple[Ref, Ref]:
    """Sums are taken about each row's first value, so that a large mean does not swamp the variance."""
    first = _reduced(x, axes)
    mean, variance = lowering.temporary(first.sizes), lowering.temporary(first.sizes)
    whole = Rowwise(lowering.name, (x,), mean, axes, lambda xp, value: xp.mean(value))
    sums, squares = _partial_sums(lowering, whole, 2, lambda value, first: [value - first, (value - first) ** 2])
    share = 1 / whole.length

    def spread(xp: Any, total: Traced, square: Traced) -> Traced:
        return xp.clip(xp.sum(square) * share - (xp.sum(total) * share) ** 2, min=0.0)

    def centre(xp: Any, total: Traced, origin: Traced) -> Traced:
        return origin + xp.sum(total) * share

    lowering.tasks.append(Rowwise(lowering.name, (sums, first.broadcast(sums.sizes)), mean, axes[:1], centre))
    lowering.tasks.append(Rowwise(lowering.name, (sums, squares), variance, axes[:1], spread))
    return mean, variance


def _long_normalization(lowering: Lowering, op: Any, y: Ref, x: Ref, scale: Ref | None, bias: Ref | None) -> None:
    require(op.use_mean and op.use_variance)
    mean, variance = _mean_and_variance(lowering, x, tuple(op.axes))
    factor = lowering.temporary(variance.sizes)
    lowering.elementwise([variance], factor, lambda variance: 1 / Namespace.sqrt(variance + op.epsilon))

    def normalized(value: Traced, mean: Traced, factor: Traced, *parameters: Traced) -> Traced:
        value = (value - mean) * factor
        value = value * parameters[0] if scale else value
        return activated(op, value + parameters[-1] if bias else value)

    lowering.elementwise([x, mean, factor, *filter(None, (scale, bias))], y, normalized)
