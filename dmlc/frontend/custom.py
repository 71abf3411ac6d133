"""Operators that the caller of `dmlc.compile` supplies. A model can name one, but never bring its own code."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dmlc.builder import Builder
from dmlc.dims import Expr
from dmlc.errors import Error
from dmlc.graph import Value
from dmlc.ops.call import Call
from dmlc.tensor import DType


class Custom(ABC):
    @abstractmethod
    def build(self, b: Builder, name: str, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> tuple[Value, ...]:
        """Add one use of the operator. Attributes are numbers, sizes, text, or sequences of those."""


class Function(Custom):
    """`function(*arrays, **attributes)` gives an array, or a tuple of them, on the host.

    `shapes(*types, **attributes)` gives a (dtype, shape) pair, or a list of them; each type has a `dtype` and a
    `shape`. Without it there is one output, of the first input's type.
    """

    def __init__(self, function: Callable[..., Any], shapes: Callable[..., Any] | None = None) -> None:
        self.function, self.shapes = function, shapes

    def __call__(self, *arrays: np.ndarray, **attributes: Any) -> Any:
        return self.function(*arrays, **attributes)

    def build(self, b: Builder, name: str, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> tuple[Value, ...]:
        types = [value.type for value in inputs]
        try:
            found: Any = self.shapes(*types, **attributes) if self.shapes else types[0]
            pairs = found if isinstance(found[0], tuple | list) else [found]
            gives = [
                (_dtype(dtype), tuple(n if isinstance(n, Expr) else int(n) for n in shape)) for dtype, shape in pairs
            ]
        except Error:
            raise
        except Exception as error:
            hint = "a shape rule gives (dtype, shape), or a list of those"
            raise Error(f"the shape rule of {name!r} failed: {error!r}", hint=hint) from error
        fields = tuple((key, _frozen(value)) for key, value in attributes.items())
        takes = tuple((x.dtype, x.shape) for x in types)
        call = Call(operator=name, function=self.function, attributes=fields, takes=takes, gives=tuple(gives))
        outputs = b.apply_all(call, *inputs)
        outputs[0].name = b.scope
        return outputs


class Block(Custom):
    """A block, written as under a spec's `blocks`: YAML text or a dict. It runs on the device like any nodes."""

    def __init__(self, definition: str | Mapping[str, Any]) -> None:
        self.definition = definition

    def build(self, b: Builder, name: str, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> tuple[Value, ...]:
        from dmlc.frontend.spec.custom import expand_block

        return expand_block(b, name, self.definition, inputs, {key: _frozen(x) for key, x in attributes.items()})


class Registry:
    """Custom operators by name. Case and underscores do not count, so `leaky_relu` also finds ONNX's LeakyRelu."""

    def __init__(self, operators: Mapping[str, Any] | None = None) -> None:
        self._entries = {Call.key(name): _custom(name, given) for name, given in (operators or {}).items()}

    def __contains__(self, name: str) -> bool:
        return Call.key(name) in self._entries

    def build(self, b: Builder, name: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> tuple[Value, ...]:
        """Add one use of the operator `name`. Absent inputs are dropped."""
        return self._entries[Call.key(name)].build(b, name, [x for x in inputs if x is not None], attributes)


def _custom(name: str, given: Any) -> Custom:
    if isinstance(given, Custom):
        return given
    if isinstance(given, str | Mapping):
        return Block(given)
    if callable(given):
        return Function(given)
    raise Error(f"the custom operator {name!r} must be a block or a function, not {type(given).__name__}")


def _dtype(given: Any) -> DType:
    return DType.parse(str(given)) if isinstance(given, DType | str) else DType.of(np.dtype(given))


def _frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
