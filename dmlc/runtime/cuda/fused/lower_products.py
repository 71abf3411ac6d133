"""Rules for convolution, matrix products and pooling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from math import inf, prod
from typing import Any

import numpy as np

from dmlc.runtime.cuda.fused.convolutions import Convolution
from dmlc.runtime.cuda.fused.filters import Filter
from dmlc.runtime.cuda.fused.index import Index
from dmlc.runtime.cuda.fused.lower import Lowering, activated, require, rule
from dmlc.runtime.cuda.fused.lower_movement import pad
from dmlc.runtime.cuda.fused.products import MatrixProduct
from dmlc.runtime.cuda.fused.reductions import Rowwise
from dmlc.runtime.cuda.fused.source import Source, both
from dmlc.runtime.cuda.fused.trace import Namespace, Traced
from dmlc.runtime.cuda.steps import Ref
from dmlc.tensor import NHWC, DType, memory_order, packed_strides, same_addresses

# Windows are unrolled.
_MOST_TAPS = 64
# In fp32, cuBLAS is faster on a product this large than any fusion makes up for.
_LARGE_FP32_PRODUCT = 1 << 30


@rule("gemm")
def _gemm(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    (a, b, c), (y,) = inputs, outputs
    a, b = (x if transform == "none" else x.transposed() for x, transform in ((a, op.trans_a), (b, op.trans_b)))
    if a.buffer in lowering.widened and b.buffer in lowering.widened:
        # Tensor cores multiply fp16 exactly and sum in fp32, so the result is the same.
        a, b = (x._replace(buffer=lowering.widened[x.buffer], dtype=DType.FLOAT16) for x in (a, b))
    require(a.dtype == DType.FLOAT16 or prod(y.sizes) * a.sizes[-1] < _LARGE_FP32_PRODUCT)
    require(a.strides[-1] and b.strides[-2])
    if (values := lowering.values(b)) is not None and prod(b.sizes[:-2]) == 1 and b.strides[-2] != 1:
        b = lowering.constant(values.swapaxes(-1, -2)).transposed()
    sums = lowering.temporary(y.sizes, memory_order(y.strides))
    lowering.tasks.append(MatrixProduct(lowering.name, (a, b), sums))

    def finish(total: Traced, addend: Traced | None = None) -> Traced:
        total = total if op.alpha == 1 else total * op.alpha
        return activated(op, total if addend is None else total + addend * op.beta)

    lowering.elementwise([sums, c] if c else [sums], y, finish)


@rule("convolution")
def _convolution(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    (x, filter, bias), (y,) = inputs, outputs
    weights = lowering.values(filter)
    require(weights is not None)
    assert weights is not None
    if op.mode == "convolution":
        weights = np.flip(weights, tuple(range(2, weights.ndim)))
    sums = lowering.temporary(y.sizes, memory_order(y.strides))
    if op.group_count == 1:
        _dense(lowering, op, x, weights, sums)
    else:
        _depthwise(lowering, op, x, weights, sums)
    lowering.elementwise([sums, bias] if bias else [sums], y, lambda total, *more: activated(op, sum(more, total)))


def _dense(lowering: Lowering, op: Any, x: Ref, weights: np.ndarray, y: Ref) -> None:
    require(len(x.sizes) <= 4)
    geometry = op.strides, op.dilations, op.start_padding
    if len(x.sizes) == 3:
        x, y, weights = x.with_axis(2), y.with_axis(2), weights[:, :, None]
        geometry = (1, *op.strides), (1, *op.dilations), (0, *op.start_padding)
    # Loads are 8 or 16 bytes wide, so each pixel's channels have to start at a multiple of that.
    channels = 4 if x.sizes[1] <= 4 else -(-x.sizes[1] // 8) * 8
    sizes = x.sizes[0], channels, *x.sizes[2:]
    if x.sizes != sizes or not same_addresses(sizes, x.strides, packed_strides(sizes, NHWC)):
        given, x = x, lowering.temporary(sizes, NHWC, x.dtype)
        if given.sizes == sizes:
            lowering.copy(given, x)
        else:
            pad(lowering, given, x, (0, 0, 0, 0))
    filter = (Filter.forward if op.direction == "forward" else Filter.transposed)(weights, *geometry)
    lowering.tasks.append(Convolution(lowering.name, (x._replace(strides=packed_strides(sizes, NHWC)),), y, filter))  # type: ignore[arg-type]


def _depthwise(lowering: Lowering, op: Any, x: Ref, weights: np.ndarray, y: Ref) -> None:
    require(op.direction == "forward" and op.group_count == x.sizes[1] == y.sizes[1] and weights[0].size <= _MOST_TAPS)
    by_tap = lowering.constant(weights.reshape(len(weights), -1).T)

    def convolved(source: Source, at: Sequence[Index]) -> Traced:
        taps = enumerate(_under_window(op, weights.shape[2:], x, at))
        first, *others = (
            source.read_or(x, there, 0.0) * source.read(by_tap, [Index(constant=k), at[1]]) for k, there in taps
        )
        return sum(others, first)

    lowering.gathering([x, by_tap], y, convolved)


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
    require(prod(op.window_size) <= _MOST_TAPS)

    def pooled(source: Source, at: Sequence[Index]) -> Traced:
        window = list(_under_window(op, op.window_size, x, at))
        if largest:
            return reduce(Namespace.maximum, (source.read_or(x, there, -inf) for there in window))
        first, *others = (source.read_or(x, there, 0.0) for there in window)
        if op.include_padding:
            return sum(others, first) / len(window)
        inside = (both({guard for index in there for guard in index.guards}) or "True" for there in window)
        count = source.let(" + ".join(f"tl.where({condition}, 1.0, 0.0)" for condition in inside))
        return sum(others, first) / Traced(source, count, first.dtype)

    return lowering.gathering([x], y, pooled)


def _under_window(op: Any, window: Sequence[int], x: Ref, at: Sequence[Index]) -> Iterator[list[Index]]:
    for tap in product(*map(range, window)):
        axes = zip(at[2:], tap, op.strides, op.dilations, op.start_padding, x.sizes[2:])
        yield [
            *at[:2],
            *((i * stride + (k * dilation - before)).within(n) for i, k, stride, dilation, before, n in axes),
        ]
