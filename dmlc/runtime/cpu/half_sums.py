"""Kernels that keep their running sums in fp16, as a GPU may: the worst case for a graph in fp16.

Terms are added one after another, and the sum is rounded each time. A convolution adds one input channel's
window at a time, and a matrix product one product.
"""

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any

import numpy as np

from dmlc.dml.desc import OperatorDesc
from dmlc.op import op_from_desc
from dmlc.runtime.cpu import kernels
from dmlc.runtime.cpu.task import Compute, widened
from dmlc.tensor import DType


def compute_for(desc: OperatorDesc, constants: Sequence[np.ndarray | None] = ()) -> Compute:
    op, first = op_from_desc(desc), next(filter(None, desc.inputs), None)
    imitation = _IMITATIONS.get(op.name if op.name != "reduce" else vars(op)["function"])
    if not imitation or not first or first.dtype != DType.FLOAT16:
        return kernels.compute_for(desc, constants)
    activation = vars(op).get("fused_activation")

    def compute(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        result = imitation(op, *(None if x is None else widened(x) for x in inputs))
        outputs[0][...] = activation.compute(np, result) if activation else result

    return compute


def _running_sum(terms: Iterable[np.ndarray]) -> np.ndarray:
    total: Any = np.float32(0)
    for term in terms:
        total = (total + term).astype(np.float16).astype(np.float32)
    return total


def _sum(x: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(prod(shape), -1)
    # Unlike sum, which adds in pairs, cumsum rounds after each term.
    return np.cumsum(rows, axis=1, dtype=np.float16)[:, -1].astype(np.float32).reshape(shape)


def _mean(x: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    return _sum(x, axes) / prod(x.shape[axis] for axis in axes)


def _convolution(op: Any, x: np.ndarray, weights: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    depth = x.shape[1] // op.group_count
    filters = [weights[:, c : c + 1] if op.direction == "forward" else weights[c::depth] for c in range(depth)]
    y = _running_sum(op.compute(np, x[:, c::depth], part, None) for c, part in enumerate(filters))
    return y if bias is None else y + bias


def _gemm(op: Any, a: np.ndarray, b: np.ndarray, c: np.ndarray | None) -> np.ndarray:
    a, b = a if op.trans_a == "none" else a.mT, b if op.trans_b == "none" else b.mT
    y = op.alpha * _running_sum(a[..., :, k, None] * b[..., None, k, :] for k in range(a.shape[-1]))
    return y if c is None else y + op.beta * c


def _average_pooling(op: Any, x: np.ndarray) -> np.ndarray:
    exact = op.compute(np, x)
    if prod(exact.shape[2:]) == 1 and op.window_size == x.shape[2:] and not any(op.start_padding + op.end_padding):
        return _mean(x, range(2, x.ndim))
    count = prod(op.window_size)  # A sliding window is short, so its sum is rounded once.
    return (exact * count).astype(np.float16).astype(np.float32) / count


def _normalization(op: Any, x: np.ndarray, scale: np.ndarray | None, bias: np.ndarray | None) -> np.ndarray:
    y = x - _mean(x, op.axes) if op.use_mean else x
    y = y / np.sqrt(_mean(y * y, op.axes) + op.epsilon) if op.use_variance else y
    return y * (1 if scale is None else scale) + (0 if bias is None else bias)


def _softmax(op: Any, x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(axis=op.axes, keepdims=True))
    return powers / _sum(powers, op.axes)


# By operator, or for a reduction by its function.
_IMITATIONS: dict[str, Callable[..., np.ndarray]] = {
    "convolution": _convolution,
    "gemm": _gemm,
    "average_pooling": _average_pooling,
    "mean_variance_normalization": _normalization,
    "softmax": _softmax,
    "sum": lambda op, x: _sum(x, op.axes),
    "average": lambda op, x: _mean(x, op.axes),
    "l1": lambda op, x: _sum(np.abs(x), op.axes),
    "l2": lambda op, x: np.sqrt(_sum(x * x, op.axes)),
    "sum_square": lambda op, x: _sum(x * x, op.axes),
    "log_sum": lambda op, x: np.log(_sum(x, op.axes)),
}
