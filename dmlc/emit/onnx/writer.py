"""Collects ONNX nodes, and works out symbolic sizes from the inputs' shapes."""

from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from dmlc.dims import Expr, Factor, Shape, Size
from dmlc.dml.program import Port
from dmlc.errors import Unsupported
from dmlc.tensor import DType


def element_type(dtype: DType | np.dtype[Any] | type) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype.numpy if isinstance(dtype, DType) else dtype))


class Writer:
    def __init__(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        # New values are named after it.
        self.scope = ""
        self._inputs = inputs
        self._counts = {port.name: 1 for port in (*inputs, *outputs)}
        self._known: dict[Hashable, str] = {}
        self._before_reshape: dict[str, tuple[str, Shape | None]] = {}

    def fresh(self, name: str) -> str:
        unique = name
        while unique in self._counts:
            self._counts[name] += 1
            unique = f"{name}_{self._counts[name]}"
        self._counts[unique] = 1
        return unique

    def node(self, kind: str, *inputs: str | None, **attributes: Any) -> str:
        return self.multiple(kind, 1, *inputs, **attributes)[0]

    def multiple(self, kind: str, count: int, *inputs: str | None, **attributes: Any) -> list[str]:
        names = [name or "" for name in inputs]
        while names and not names[-1]:
            names.pop()
        outputs = [self.fresh(f"{self.scope}/{kind}") for _ in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return outputs

    def constant(self, array: np.ndarray, name: str = "") -> str:
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= 16 else object()
        if key not in self._known:
            self._known[key] = self.fresh(name or f"{self.scope}/constant")
            self.initializers.append(numpy_helper.from_array(array, self._known[key]))
        return self._known[key]

    def cast(self, x: str, dtype: DType | np.dtype[Any] | type) -> str:
        return self.node("Cast", x, to=element_type(dtype))

    def ints(self, sizes: Sequence[Size]) -> str:
        """An int64 vector."""
        if not any(isinstance(size, Expr) for size in sizes):
            return self.constant(np.array(sizes, np.int64))
        if tuple(sizes) not in self._known:
            joined = self.node("Concat", *(self.ints([size]) for size in sizes), axis=0) if len(sizes) > 1 else None
            self._known[tuple(sizes)] = joined or self._sum(sizes[0])
        return self._known[tuple(sizes)]

    def reshape(self, x: str, old: Shape | None, new: Shape) -> str:
        """Prefers a constant shape, in which 0 keeps a size and -1 stands for the rest."""
        if old != new:
            x, old = self._before_reshape.get(x, (x, old))
        if old == new:
            return x
        kept = [
            0 if isinstance(size, Expr) and (old or ())[i : i + 1] == (size,) else size for i, size in enumerate(new)
        ]
        if sum(isinstance(size, Expr) for size in kept) == 1:
            kept = [-1 if isinstance(size, Expr) else size for size in kept]
        result = self.node("Reshape", x, self.ints(kept))
        self._before_reshape[result] = x, old
        return result

    def needed_for(self, outputs: Sequence[str]) -> tuple[list[Any], list[Any]]:
        """The nodes and the initializers on which those values depend."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(node.input)
        return nodes[::-1], [tensor for tensor in self.initializers if tensor.name in needed]

    def _sum(self, size: Size) -> str:
        assert isinstance(size, Expr)
        terms = [
            self._fold(
                "Mul", [*map(self._factor, factors), *([self.ints([count])] if count != 1 or not factors else [])]
            )
            for factors, count in size.terms.items()
        ]
        return self._fold("Add", terms)

    def _fold(self, kind: str, operands: list[str]) -> str:
        return reduce(lambda left, right: self.node(kind, left, right), operands)

    def _factor(self, factor: Factor) -> str:
        if factor not in self._known:
            parts = [self.ints([part]) for part in factor.quotient or ()]
            self._known[factor] = self.node("Div", *parts) if parts else self._dimension(factor)
        return self._known[factor]

    def _dimension(self, factor: Factor) -> str:
        for port in self._inputs:
            for axis, size in enumerate(port.shape):
                if isinstance(size, Expr) and set(size.terms) - {()} == {(factor,)}:
                    given = self.node("Shape", port.name, start=axis, end=axis + 1)
                    offset, multiple = size.terms.get((), 0), size.terms[(factor,)]
                    given = self.node("Sub", given, self.ints([offset])) if offset else given
                    return self.node("Div", given, self.ints([multiple])) if multiple != 1 else given
        raise Unsupported(f"no input's shape gives {factor.text}", hint=f"fix it with -D {factor.text}={factor.hint}")
