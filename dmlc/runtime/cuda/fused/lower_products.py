"""Rules for convolution and matrix products."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from dmlc.runtime.cuda.fused.convolutions import Convolution
from dmlc.runtime.cuda.fused.filters import Filter
from dmlc.runtime.cuda.fused.index import Index
from dmlc.runtime.cuda.fused.lower import Lowering, activated, require, rule
from dmlc.runtime.cuda.fused.lower_movement import pad
from dmlc.runtime.cuda.fused.lower_pooling import MOST_TAPS, under_window
from dmlc.runtime.cuda.fused.patches import PatchProduct
from dmlc.runtime.cuda.fused.products import LEAST_SIDE, MatrixProduct, ShortProduct
from dmlc.runtime.cuda.fused.source import Source
from dmlc.runtime.cuda.fused.trace import Traced
from dmlc.runtime.cuda.steps import Ref
from dmlc.tensor import NHWC, DType, memory_order, packed_strides, same_addresses

# In fp32, cuBLAS is faster on a product this large than any fusion makes up for.
_LARGE_FP32_PRODUCT = 1 << 30
# The same for cuDNN, and a convolution whose filter cannot be prepared.
_LARGE_CONVOLUTION = 1 << 27
# Up to these multiply-adds and this depth, a product in fp32 takes less time than a kernel of its own does to start.
_SHORT_PRODUCT, _SHORT_DEPTH = 1 << 21, 256


@rule("gemm")
def _gemm(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    (a, b, c), (y,) = inputs, outputs
    a, b = (x if transform == "none" else x.transposed() for x, transform in ((a, op.trans_a), (b, op.trans_b)))
    if a.buffer in lowering.widened and b.buffer in lowering.widened:
        # Tensor cores multiply fp16 exactly and sum in fp32, so the result is the same.
        a, b = (x._replace(buffer=lowering.widened[x.buffer], dtype=DType.FLOAT16) for x in (a, b))
    half, work = a.dtype == DType.FLOAT16, prod(y.sizes) * a.sizes[-1]
    require(half or work < _LARGE_FP32_PRODUCT)
    if (values := lowering.values(b)) is not None and prod(b.sizes[:-2]) == 1 and b.strides[-2] != 1:
        b = lowering.constant(values.swapaxes(-1, -2)).transposed()
    sums = lowering.temporary(y.sizes, memory_order(y.strides))
    is_short = not half and work <= _SHORT_PRODUCT and a.sizes[-1] <= _SHORT_DEPTH
    lowering.tasks.append((ShortProduct if is_short else MatrixProduct)(lowering.name, (a, b), sums))

    def finish(total: Traced, addend: Traced | None = None) -> Traced:
        total = total if op.alpha == 1 else total * op.alpha
        return activated(op, total if addend is None else total + addend * op.beta)

    lowering.elementwise([sums, c] if c else [sums], y, finish)


@rule("convolution")
def _convolution(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    (x, filter, bias), (y,) = inputs, outputs
    weights = lowering.values(filter)
    if weights is not None and op.mode == "convolution":
        weights = np.flip(weights, tuple(range(2, weights.ndim)))
    sums = lowering.temporary(y.sizes, memory_order(y.strides))
    is_depthwise = op.direction == "forward" and op.group_count == x.sizes[1] == y.sizes[1]
    if weights is not None and op.group_count == 1 and len(x.sizes) <= 4:
        _dense(lowering, op, x, weights, sums)
    elif weights is not None and is_depthwise and weights[0].size <= MOST_TAPS:
        _depthwise(lowering, op, x, weights, sums)
    else:
        task = PatchProduct(lowering.name, (x, filter), sums, op)
        shape = task.operands.shape
        require(prod(shape._replace(columns=max(shape.columns, LEAST_SIDE))) < _LARGE_CONVOLUTION)
        lowering.tasks.append(task)
    lowering.elementwise([sums, bias] if bias else [sums], y, lambda total, *more: activated(op, sum(more, total)))


def _dense(lowering: Lowering, op: Any, x: Ref, weights: np.ndarray, y: Ref) -> None:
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
    by_tap = lowering.constant(weights.reshape(len(weights), -1).T)

    def convolved(source: Source, at: Sequence[Index]) -> Traced:
        taps = enumerate(under_window(op, weights.shape[2:], x, at))
        first, *others = (
            source.read_or(x, there, 0.0) * source.read(by_tap, [Index(constant=k), at[1]]) for k, there in taps
        )
        return sum(others, first)

    lowering.gathering([x, by_tap], y, convolved)
