"""Runs one operator through PyTorch's own kernels, or else on the host."""

from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat.torch as xp
import numpy as np
import torch
from torch.nn import functional

from dmlc.dims import hints
from dmlc.dml import schema
from dmlc.dml.program import Operator
from dmlc.op import op_from_desc
from dmlc.runtime.cpu.kernels import kernel_for
from dmlc.runtime.cuda.steps import Buffers, Step, refs
from dmlc.runtime.cuda.support import runs_on_cpu

_COMPUTED_AS = {torch.float16: torch.float32, torch.uint16: torch.int32, torch.uint32: torch.int64}


def library_step(operator: Operator) -> Step:
    reads, writes = (frozenset(i for i in side if i is not None) for side in (operator.inputs, operator.outputs))
    if runs_on_cpu(operator.desc):
        return Step(operator.name, reads, writes, on_host(operator), capturable=False)
    return Step(operator.name, reads, writes, _on_device(operator))


def on_host(operator: Operator) -> Callable[[Buffers], None]:
    kernel = kernel_for(operator.desc)

    def run(buffers: Buffers) -> None:
        host = {i: buffers[i].cpu() for i in operator.inputs + operator.outputs if i is not None}
        kernel(
            *([None if i is None else host[i].numpy() for i in side] for side in (operator.inputs, operator.outputs))
        )
        for index in operator.outputs:
            if index is not None:
                buffers[index].copy_(host[index])

    return run


def _on_device(operator: Operator) -> Callable[[Buffers], None]:
    desc, op = operator.desc, op_from_desc(operator.desc)
    inputs, outputs = refs(operator.inputs, desc.inputs), refs(operator.outputs, desc.outputs)
    inputs += [None] * (len(schema.struct(op.dml[-1]).inputs) - len(inputs))
    call, activation = _CALLS.get(op.name), vars(op).get("fused_activation")

    def run(buffers: Buffers) -> None:
        arrays = [ref and ref.view(buffers) for ref in inputs]
        if call:
            # Tensor cores take fp16 and sum in fp32. PyTorch's CPU kernels for it are slow.
            result = call(op, *(x if x is None or x.is_cuda else _widened(x) for x in arrays))
            results: Sequence[Any] = [activation.compute(xp, _widened(result)) if activation else result]
        else:
            results = op.run(xp, [x if x is None else _widened(x) for x in arrays])
        for ref, result in zip(outputs, results):
            if ref:
                ref.view(buffers).copy_(result.reshape(ref.sizes))

    return run


def _widened(x: torch.Tensor) -> torch.Tensor:
    return x.to(_COMPUTED_AS.get(x.dtype, x.dtype))


def _convolution(op: Any, x: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    start, end, none = hints(op.start_padding), hints(op.end_padding), (0,) * (x.ndim - 2)
    if op.mode == "convolution":
        weights = weights.flip(tuple(range(2, x.ndim)))
    if op.direction == "forward":
        if start != end:
            x, start = functional.pad(x, _innermost_first(start, end)), none
        y = _as_filter_gradient(op, x, weights, start)
        if y is None:
            y = torch.convolution(x, weights, None, op.strides, start, op.dilations, False, none, op.group_count)
    else:
        y = torch.convolution(x, weights, None, op.strides, none, op.dilations, True, none, op.group_count)
        grown = [extra - amount for extra, amount in zip(hints(op.output_padding), end)]
        y = functional.pad(y, _innermost_first([-amount for amount in start], grown))
    return y if bias is None else y.add_(bias)


def _as_filter_gradient(op: Any, x: torch.Tensor, weights: torch.Tensor, padding: Sequence[int]) -> torch.Tensor | None:
    """Training's filter gradients have huge windows and few outputs, and cuDNN has kernels of its own for them."""
    spans = zip(x.shape[2:], padding, weights.shape[2:], op.dilations)
    sizes = [size + 2 * extra - (window - 1) * step for size, extra, window, step in spans]
    if op.group_count > 1 or max(op.strides) > 1 or any(n >= window for n, window in zip(sizes, weights.shape[2:])):
        return None
    operands = weights.swapaxes(0, 1), x.swapaxes(0, 1), weights.new_empty(len(weights), len(x), *sizes)
    geometry = op.dilations, padding, op.strides, False, (0,) * len(sizes), 1
    return torch.ops.aten.convolution_backward(*operands, None, *geometry, (False, True, False))[1].swapaxes(0, 1)


def _innermost_first(start: Sequence[int], end: Sequence[int]) -> list[int]:
    return [amount for pair in reversed(list(zip(start, end))) for amount in pair]


def _gemm(op: Any, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor | None) -> torch.Tensor:
    return op.compute(xp, a, b, c)


def _padding(op: Any, x: torch.Tensor) -> torch.Tensor:
    x = _widened(x)
    if op.padding_mode == "constant":
        y = torch.full(
            [sum(sizes) for sizes in zip(x.shape, op.start_padding, op.end_padding)], op.padding_value, dtype=x.dtype
        )
        y[tuple(slice(start, start + size) for start, size in zip(op.start_padding, x.shape))] = x
        return y
    for axis, (start, end) in enumerate(zip(op.start_padding, op.end_padding)):
        if start or end:
            along = op.replace(start_padding=(start,), end_padding=(end,))
            x = x.index_select(axis, torch.as_tensor(along.compute(np, np.arange(x.shape[axis]))))
    return x


_CALLS: dict[str, Callable[..., torch.Tensor]] = {"convolution": _convolution, "gemm": _gemm, "padding": _padding}
