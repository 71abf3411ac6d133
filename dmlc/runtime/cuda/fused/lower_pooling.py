"""Rules for pooling and its gradients."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import product
from math import inf, prod
from typing import Any

from dmlc.runtime.cuda.fused.index import Index
from dmlc.runtime.cuda.fused.lower import Lowering, require, rule
from dmlc.runtime.cuda.fused.reductions import Rowwise
from dmlc.runtime.cuda.fused.source import Source, both
from dmlc.runtime.cuda.fused.trace import Namespace, Traced
from dmlc.runtime.cuda.steps import Ref

# Windows are unrolled.
MOST_TAPS = 64


@rule("max_pooling", "average_pooling")
def _pooling(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    (x,), (y, *indices) = inputs, outputs
    require(x.dtype.is_float and not any(indices))
    largest = op.name == "max_pooling"
    if op.window_size == x.sizes[2:] and not any(op.start_padding + op.end_padding):
        whole = Rowwise(
            lowering.name, (x,), y, tuple(range(2, len(x.sizes))), lambda xp, v: xp.max(v) if largest else xp.mean(v)
        )
        require(whole.fits)
        return lowering.tasks.append(whole)
    require(prod(op.window_size) <= MOST_TAPS)

    def pooled(source: Source, at: Sequence[Index]) -> Traced:
        window = list(under_window(op, op.window_size, x, at))
        if largest:
            return reduce(Namespace.maximum, (source.read_or(x, there, -inf) for there in window))
        first, *others = (source.read_or(x, there, 0.0) for there in window)
        if op.include_padding:
            return sum(others, first) / len(window)
        inside = (both({guard for index in there for guard in index.guards}) or "True" for there in window)
        count = source.let(" + ".join(f"tl.where({condition}, 1.0, 0.0)" for condition in inside))
        return sum(others, first) / Traced(source, count, first.dtype)

    return lowering.gathering([x], y, pooled)


@rule("max_pooling_grad")
def _max_pooling_gradient(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    (x, grad), (y,) = inputs, outputs
    require(prod(_overlaps(op)) * prod(op.window_size) <= MOST_TAPS)

    def share(source: Source, at: Sequence[Index], position: Sequence[Index]) -> Traced:
        window = list(under_window(op, op.window_size, x, position))
        values = [source.read_or(x, there, -inf) for there in window]
        peak, own = reduce(Namespace.maximum, values), source.read_or(grad, position, 0.0)
        found = Namespace.zeros_like(own)
        # Of equal maxima, the first takes it all.
        for there, value in reversed(list(zip(window, values))):
            is_here = _holds(source, (f"({a} == {b})" for a, b in zip(there[2:], at[2:])))
            found = Namespace.where(value == peak, Namespace.where(is_here, own, 0.0), found)
        return found

    lowering.gathering(inputs, y, partial(_over_windows, op, grad, share))


@rule("average_pooling_grad")
def _average_pooling_gradient(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    (grad,), (y,) = inputs, outputs
    require(prod(_overlaps(op)) <= MOST_TAPS and (op.include_padding or not op.window.is_padded))

    def share(source: Source, at: Sequence[Index], position: Sequence[Index]) -> Traced:
        axes = zip(at[2:], position[2:], op.strides, op.start_padding, op.window_size)
        covered = _holds(source, (f"({i + before} < {j * stride + size})" for i, j, stride, before, size in axes))
        return Namespace.where(covered, source.read_or(grad, position, 0.0), 0.0) / prod(op.window_size)

    lowering.gathering(inputs, y, partial(_over_windows, op, grad, share))


def _overlaps(op: Any) -> list[int]:
    """Along each axis, the most windows that reach one element."""
    return [-(-span // stride) for span, stride in zip(op.window.spans, op.strides)]


def _over_windows(op: Any, pooled: Ref, share: Callable[..., Traced], source: Source, at: Sequence[Index]) -> Traced:
    """Adds up `share` over the last windows that start at or before `at`."""
    last = [divmod(i + before, stride)[0] for i, before, stride in zip(at[2:], op.start_padding, op.strides)]
    first, *others = (
        share(source, at, [*at[:2], *((j - k).within(size) for j, k, size in zip(last, back, pooled.sizes[2:]))])
        for back in product(*map(range, _overlaps(op)))
    )
    return sum(others, first)


def _holds(source: Source, conditions: Iterable[str]) -> Traced:
    return Traced(source, source.let(both(conditions)), Namespace.bool)


def under_window(op: Any, window: Sequence[int], x: Ref, at: Sequence[Index]) -> Iterator[list[Index]]:
    for tap in product(*map(range, window)):
        axes = zip(at[2:], tap, op.strides, op.dilations, op.start_padding, x.sizes[2:])
        yield [
            *at[:2],
            *((i * stride + (k * dilation - before)).within(n) for i, k, stride, dilation, before, n in axes),
        ]
