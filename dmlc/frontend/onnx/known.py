"""A builder that knows the elements of what can be known at import: constants, and sizes however free."""

from collections.abc import Sequence
from itertools import groupby
from math import prod
from typing import Any

import numpy as np

from dmlc.dims import Expr, Size, hints
from dmlc.frontend.onnx.size_arithmetic import NotSymbolic, Ratio, element_rule, fixed
from dmlc.frontend.spec.steps import RecordingBuilder
from dmlc.graph import Node, Value
from dmlc.op import Op
from dmlc.ops.evaluate import evaluate_node
from dmlc.ops.fields import expect
from dmlc.ops.views import View
from dmlc.tensor import DType, TensorType

# Lists of sizes are short. Anything longer is data, and is left to the device.
_MAX_SIZES = 256
_MAX_FILLS = 8
# Sums of windows and paddings can square a size's terms at every layer. Past this length, it is fixed instead.
_MAX_CHARACTERS = 160
_MAX_EVALUATED = 2**26
_REDUCTIONS: dict[str, Any] = {"sum": np.sum, "multiply": np.prod}


def manageable(size: Any) -> Any:
    terms = size.terms if isinstance(size, Expr) else ()
    return int(size) if sum(len(factor.text) for term in terms for factor in term) > _MAX_CHARACTERS else size


class KnowingBuilder(RecordingBuilder):
    """Operators on free sizes are worked out here and never reach the graph.

    Operators on constants do reach it, and are only evaluated when `known` is asked for their results.
    """

    def __init__(self, dims: dict[str, int]) -> None:
        super().__init__()
        self.dims = dims
        # Values that ONNX types as bool. DirectML has them as UINT8.
        self.booleans: set[Value] = set()
        self._symbolic: dict[Value, np.ndarray] = {}
        # Values that depend on no input, with their elements once those have been asked for.
        self._derived: dict[Value, np.ndarray | None] = {}

    def sizes(self, sizes: Sequence[Size] | np.ndarray | Size, dtype: DType = DType.INT64) -> Value:
        """A tensor whose elements may be free sizes."""
        array = np.array(sizes, object)
        array.flat[:] = [manageable(element) for element in array.flat]
        if not any(isinstance(element, Expr | Ratio) for element in array.flat):
            return self.constant(array.astype(np.float64 if dtype.is_float else dtype.numpy), dtype)
        value = Value(self._fresh_name("sizes"), TensorType(dtype, array.shape))
        self._symbolic[value] = array
        return value

    def is_known(self, value: Value) -> bool:
        return value.data is not None or value in self._derived or value in self._symbolic

    def known(self, value: Value) -> np.ndarray | None:
        """The elements, or None if they depend on an input's. Free sizes are fixed at their defaults."""
        return self._evaluate(self.concrete(value)) if self.is_known(value) else None

    def known_sizes(self, value: Value) -> np.ndarray | None:
        """Like `known`, but free sizes stay free."""
        return self._symbolic[value] if value in self._symbolic and not value.dtype.is_float else self.known(value)

    def concrete(self, value: Value) -> Value:
        """The value with its free sizes fixed at their defaults."""
        if value not in self._symbolic:
            return value
        array = self._symbolic[value]
        return self.constant(np.reshape([fixed(x) for x in array.flat], array.shape), value.dtype, value.name)

    def on_device(self, value: Value) -> Value:
        """The value as data. DirectML can fill a tensor with a size that is only chosen when the graph is created."""
        elements = list(self._symbolic[value].flat) if value in self._symbolic else []
        if not elements or len(set(elements)) > _MAX_FILLS or any(isinstance(x, Ratio) for x in elements):
            return self.concrete(value)
        runs = [
            self.op("fill_value_constant", output_shape=(len(list(run)),), output_dtype=value.dtype, value=size)
            for size, run in groupby(elements)
        ]
        return self.op("reshape", self.op("join", *runs, axis=0), shape=value.shape)

    def apply_all(self, op: Op, *inputs: Value | None) -> tuple[Value, ...]:
        is_known = not op.runs_on_host and all(self.is_known(x) for x in inputs if x)
        if any(x in self._symbolic for x in inputs):
            if is_known and (folded := self._fold(op, [x for x in inputs if x])):
                return folded
            inputs = tuple(x and self.on_device(x) for x in inputs)
        outputs = super().apply_all(op, *inputs)
        if is_known:
            self._derived.update(dict.fromkeys(outputs))
        return outputs

    def _fold(self, op: Op, inputs: list[Value]) -> tuple[Value, ...] | None:
        types = op.output_types([x.type for x in inputs])
        shapes = [x.shape for x in inputs] + [x.shape for x in types]
        if any(isinstance(size, Expr) for shape in shapes for size in shape) or max(map(prod, shapes)) > _MAX_SIZES:
            return None
        results: Sequence[Any]
        arrays = [self._symbolic[x] if x in self._symbolic else self._evaluate(x).astype(object) for x in inputs]
        try:
            if op.name == "gather" and inputs[1] not in self._symbolic:
                results = op.run(np, [arrays[0], self._evaluate(inputs[1])])
            elif isinstance(op, View) or op.name in ("join", "split", "slice_window", "tile"):
                results = op.run(np, arrays)
            elif op.name == "reduce" and vars(op)["function"] in _REDUCTIONS and not inputs[0].dtype.is_float:
                results = [_REDUCTIONS[vars(op)["function"]](arrays[0], axis=vars(op)["axes"], keepdims=True)]
            else:
                rule = element_rule(op.name, inputs[-1].dtype, types[0].dtype)
                results = [np.frompyfunc(rule, len(arrays), 1)(*arrays)]
        except NotSymbolic:
            return None
        return tuple(
            self.sizes(np.reshape(np.array(x, object), hints(t.shape)), t.dtype) for x, t in zip(results, types)
        )

    def _evaluate(self, value: Value) -> np.ndarray:
        pending = [value]
        while pending:
            node = pending[-1].producer
            if node is None or self._derived[pending[-1]] is not None:
                pending.pop()
            elif missing := [x for x in node.operands if x.producer and self._derived[x] is None]:
                pending += missing
            else:
                self._evaluate_node(node)
        return self._elements(value)

    def _evaluate_node(self, node: Node) -> None:
        for x in (*node.operands, *node.outputs):
            expect(prod(map(int, x.shape)) <= _MAX_EVALUATED, f"{x.name}, {x.type}, is too large to compute at import")
        for field in vars(node.op).values():
            for part in field if isinstance(field, tuple) else [field]:
                fixed(part)
        inputs = [self._elements(x) if x else None for x in node.inputs]
        self._derived.update(zip(node.outputs, evaluate_node(node, inputs, self.dims, np.float32)))

    def _elements(self, value: Value) -> Any:
        return self._derived[value] if value.data is None else value.data
