"""Graph values with Python's operators, so that gradients and decompositions read as formulas."""

from collections.abc import Callable
from typing import Any

from dmlc.builder import Builder
from dmlc.graph import Value


class Terms:
    """Adds nodes to a graph: `f(value)` is a Term, and `f.exp(x)` calls any operator or convenience by name."""

    def __init__(self, b: Builder) -> None:
        self.b = b

    def __call__(self, value: Value) -> Term:
        return Term(self, value)

    def __getattr__(self, name: str) -> Callable[..., Term]:
        return lambda *inputs, **fields: self(self.b.op(name.rstrip("_"), *map(unwrap, inputs), **fields))


def _binary(name: str, swapped: bool = False) -> Callable[[Term, Any], Term]:
    def method(term: Term, other: Any) -> Term:
        return getattr(term.f, name)(*((other, term) if swapped else (term, other)))

    return method


class Term:
    """The other operand may be a Term, a Value or a number."""

    def __init__(self, f: Terms, value: Value) -> None:
        self.f, self.value = f, value

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swapped=True)
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __and__, __or__ = _binary("and"), _binary("or")

    def __neg__(self) -> Term:
        return self.f.neg(self)


def unwrap(term: Any) -> Any:
    return term.value if isinstance(term, Term) else term
