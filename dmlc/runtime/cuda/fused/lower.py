"""Turns operators into tasks. One that has no rule here, or that its rule declines, stays with PyTorch."""

from collections.abc import Callable, Sequence
from itertools import count
from math import prod
from typing import Any

import numpy as np
import torch

from dmlc.dims import hints
from dmlc.dml import schema
from dmlc.dml.program import Operator
from dmlc.op import op_from_desc
from dmlc.ops.pointwise import Pointwise
from dmlc.runtime.cuda.fused.index import Index
from dmlc.runtime.cuda.fused.source import Source
from dmlc.runtime.cuda.fused.tasks import Elementwise, Gathering, Setting, Task
from dmlc.runtime.cuda.fused.trace import UNTRACEABLE, Namespace, Traced
from dmlc.runtime.cuda.library import on_host
from dmlc.runtime.cuda.steps import Ref, refs
from dmlc.tensor import DType, packed_strides, same_addresses

# Takes the lowering, the operator, its inputs and its outputs, and adds tasks. It declines by NotImplementedError.
Rule = Callable[["Lowering", Any, list[Any], list[Any]], None]
RULES: dict[str, Rule] = {}

_DTYPES = {dtype for dtype in DType if dtype.bits != 4} - {DType.FLOAT64, DType.UINT64}
# Addresses are 32-bit, and masked lanes reach somewhat past the end.
_MOST_ELEMENTS = 1 << 30
_MOST_FOLDED_BYTES = 1 << 20


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def require(condition: Any) -> None:
    if not condition:
        raise NotImplementedError


class Lowering:
    """`sizes` has the bytes of each buffer, and gains those that tasks need between them."""

    def __init__(self, setting: Setting, sizes: dict[int, int]) -> None:
        self.setting, self.sizes = setting, sizes
        self._numbers = count(len(sizes))
        # For each fp32 buffer that is an exact copy of an fp16 one, that one.
        self.widened: dict[int, int] = {}
        self.name = ""
        self.tasks: list[Task] = []

    def fold(self, operator: Operator) -> bool:
        """Computes a small operator on constants now. The passes had to leave those that depend on a free size."""
        constants, outputs = self.setting.constants, [index for index in operator.outputs if index is not None]
        given = all(index is None or index in constants for index in operator.inputs)
        if not given or sum(self.sizes[index] for index in outputs) > _MOST_FOLDED_BYTES:
            return False
        constants.update({index: torch.zeros(self.sizes[index], dtype=torch.uint8, device="cpu") for index in outputs})
        on_host(operator)(constants)
        return True

    def lower(self, operator: Operator) -> list[Task] | None:
        desc, op = operator.desc, op_from_desc(operator.desc)
        inputs, outputs = refs(operator.inputs, desc.inputs), refs(operator.outputs, desc.outputs)
        inputs += [None] * (len(schema.struct(op.dml[-1]).inputs) - len(inputs))
        self.name, self.tasks = operator.name, []
        try:
            for ref in filter(None, inputs + outputs):
                elements = max(prod(ref.sizes), self.sizes[ref.buffer] * 8 // ref.dtype.bits)
                require(ref.dtype in _DTYPES and elements < _MOST_ELEMENTS)
            require(all(ref.is_dense for ref in outputs if ref))
            require(isinstance(op, Pointwise) or op.name in RULES)
            RULES.get(op.name, _pointwise)(self, op, inputs, outputs)
            for task in self.tasks:
                task.rehearse(Source(self.setting.gpu, {}, {}))
        except UNTRACEABLE:
            return None
        return self.tasks

    def elementwise(self, inputs: Sequence[Ref], output: Ref, formula: Callable[..., Traced]) -> None:
        self.tasks.append(Elementwise(self.name, tuple(x.broadcast(output.sizes) for x in inputs), output, formula))

    def copy(self, x: Ref, output: Ref) -> None:
        self.tasks.append(Elementwise(self.name, (x,), output, is_copy=True))

    def gathering(
        self, inputs: Sequence[Ref], output: Ref, function: Callable[[Source, Sequence[Index]], Traced], **kind: bool
    ) -> None:
        self.tasks.append(Gathering(self.name, tuple(inputs), output, function, **kind))

    def temporary(self, sizes: Sequence[int], order: Sequence[int] | None = None, dtype: DType = DType.FLOAT32) -> Ref:
        buffer = next(self._numbers)
        self.sizes[buffer] = prod(sizes) * dtype.bits // 8
        return Ref(buffer, dtype, tuple(sizes), hints(packed_strides(tuple(sizes), order)))

    def constant(self, values: np.ndarray, order: Sequence[int] | None = None) -> Ref:
        ref = self.temporary(values.shape, order, DType.of(values.dtype))
        self.setting.constants[ref.buffer] = torch.from_numpy(
            values.transpose(order or range(values.ndim)).flatten().view(np.uint8)
        )
        return ref

    def values(self, ref: Ref) -> np.ndarray | None:
        """A weight's values."""
        return ref.view(self.setting.constants).numpy() if ref.buffer in self.setting.constants else None


def running(op: Any, inputs: Sequence[Ref | None]) -> Callable[..., Traced]:
    """The operator's own definition, as a function of a namespace and the inputs that are present."""

    def formula(xp: Any, *values: Traced) -> Traced:
        given = iter(values)
        return op.run(xp, [ref and next(given) for ref in inputs])[0]

    return formula


def activated(op: Any, x: Traced) -> Traced:
    return op.fused_activation.compute(Namespace, x) if op.fused_activation else x


@rule("batch_normalization")
def _pointwise(lowering: Lowering, op: Any, inputs: list[Any], outputs: list[Any]) -> None:
    require(len(outputs) == 1)
    if op.name == "cast" or (op.name == "identity" and not op.scale_bias):
        (x,), (y,) = inputs, outputs
        lowering.copy(x, y)
        if (x.dtype, y.dtype) == (DType.FLOAT16, DType.FLOAT32) and same_addresses(x.sizes, x.strides, y.strides):
            lowering.widened[y.buffer] = x.buffer
    else:
        formula = running(op, inputs)
        lowering.elementwise(list(filter(None, inputs)), outputs[0], lambda *values: formula(Namespace, *values))
