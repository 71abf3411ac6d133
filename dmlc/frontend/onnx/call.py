"""How a function comes to stand for an ONNX operator.

A converter is `function(c, *inputs, **attributes)`, with the attributes' names in snake case. An input whose
parameter is annotated as numbers, not as a `Value`, must be known at import and arrives as those numbers. So
one parameter serves for what is an attribute in one opset and an input in the next. A converter may return
NotImplemented to leave the node to the function body with which ONNX defines the operator.
"""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dmlc.dml.schema import snake_case
from dmlc.errors import Error, Unsupported
from dmlc.frontend.onnx.known import KnowingBuilder
from dmlc.frontend.onnx.protos import CLASSES, Message
from dmlc.graph import Value
from dmlc.tensor import DType

if TYPE_CHECKING:
    from dmlc.frontend.onnx.importer import Scope

# What a name in an ONNX graph stands for: a tensor, a sequence of them or an empty optional.
type Item = Value | list[Value] | None

CONVERTERS: dict[str, Converter] = {}

_NUMBERS: dict[str, Callable[[np.ndarray], Any]] = {
    "Shape": lambda array: tuple(array.ravel().tolist()),
    "Size": lambda array: array.item(),
    "Ints": lambda array: tuple(map(int, array.flat)),
    "Floats": lambda array: tuple(map(float, array.flat)),
    "int": lambda array: int(array.item()),
    "float": lambda array: float(array.item()),
    "np.ndarray": lambda array: array,
}


@dataclass(frozen=True)
class Call:
    """One node, while it is converted."""

    b: KnowingBuilder
    node: Message
    opset: int
    scope: Scope

    def op(self, name: str, /, *inputs: Any, **fields: Any) -> Value:
        return self.b.op(name, *inputs, **fields)

    def as_operator(self, name: str, opset: int) -> Call:
        """For a converter that hands part of its work to that of one of ONNX's own operators."""
        return replace(self, node=CLASSES["Node"](op_type=name, output=self.node.output), opset=opset)

    def wants(self, output: int) -> bool:
        """Whether anything reads that output."""
        return output < len(self.node.output) and self.node.output[output] in self.scope.needed

    def cast(self, x: Value, dtype: DType) -> Value:
        return self.b.op("cast", x, dtype=dtype)

    def reshape(self, x: Value, *shape: Any) -> Value:
        return self.b.op("reshape", x, shape=shape)

    def transpose(self, x: Value, *axes: int) -> Value:
        return self.b.op("transpose", x, axes=axes)

    def require(self, what: str, x: Value) -> np.ndarray:
        """The elements of `x`, among which may be free sizes."""
        if (array := self.b.known_sizes(x)) is None:
            raise Unsupported(f"its {what!r} depends on the values of an input, and must be known at compile time")
        return array

    def scalar(self, x: Value) -> Any:
        """The number in `x`, if it is just one and known."""
        array = self.b.known(x) if all(size == 1 for size in x.shape) else None
        return None if array is None else array.item()


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        signature = inspect.signature(self.function, annotation_format=Format.STRING)
        return dict(list(signature.parameters.items())[1:])

    @cached_property
    def _slots(self) -> list[inspect.Parameter]:
        return [p for p in self._parameters.values() if p.kind == p.POSITIONAL_OR_KEYWORD]

    @cached_property
    def _kinds(self) -> set[Any]:
        return {p.kind for p in self._parameters.values()}

    def __call__(self, c: Call, inputs: Sequence[Item], attributes: Mapping[str, Any]) -> Any:
        named = {snake_case(name): value for name, value in attributes.items()}
        if inspect.Parameter.VAR_KEYWORD not in self._kinds:
            for name in attributes:
                if snake_case(name) not in self._parameters:
                    raise Unsupported(f"its attribute {name!r} is not supported")
        given = [_argument(c, slot, x) for slot, x in zip(self._slots, inputs)]
        if inspect.Parameter.VAR_POSITIONAL in self._kinds:
            return self.function(c, *given, *inputs[len(given) :], **named)
        if any(inputs[len(given) :]):
            raise Unsupported(f"it has {len(inputs)} inputs, and at most {len(given)} are supported")
        named.update({slot.name: x for slot, x in zip(self._slots, given) if x is not None})
        for slot in self._slots:
            if slot.default is slot.empty and slot.name not in named:
                raise Error(f"its input {slot.name!r} is missing")
        return self.function(c, **named)


def _argument(c: Call, slot: inspect.Parameter, x: Item) -> Any:
    kind = str(slot.annotation).removesuffix(" | None")
    if kind not in _NUMBERS or not isinstance(x, Value):
        return x
    return _NUMBERS[kind](c.require(slot.name, x if kind in ("Shape", "Size") else c.b.concrete(x)))


def converts[Function: Callable[..., Any]](*names: str) -> Callable[[Function], Function]:
    """Register a converter. An operator outside ONNX's own domain is named `domain.Name`."""

    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(names, Converter(function)))
        return function

    return register


def supported(condition: Any, what: str) -> None:
    if not condition:
        raise Unsupported(f"{what} is not supported")
