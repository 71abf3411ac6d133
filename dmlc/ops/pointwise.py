"""What all element-wise operators share, and the table rows that define the regular ones."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

from dmlc.builder import Builder
from dmlc.dml import schema
from dmlc.graph import Node, Value
from dmlc.op import REQUIRED, Array, Namespace, Op
from dmlc.ops.fields import expect_same_dtype, expect_same_shape, scalar
from dmlc.ops.terms import Term, Terms, unwrap
from dmlc.ops.views import broadcast, common_shape
from dmlc.tensor import DType, TensorType


class Pointwise(Op):
    """Each output element depends only on the input elements at the same index."""

    # None: the inputs' dtype.
    result_dtype: ClassVar[DType | None] = None

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        """Broadcasts the inputs. A plain number takes the dtype of the last input that is a value."""
        values = as_values(b, inputs)
        shape = common_shape([x.shape for x in values if x])
        return b.apply_all(cls(**fields), *(x and broadcast(b, x, shape=shape) for x in values))

    def infer(self, *inputs: Any) -> TensorType:
        expect_same_dtype(*inputs)
        expect_same_shape(*inputs)
        return TensorType(self.result_dtype or inputs[0].dtype, inputs[0].shape)


class Formula(Pointwise):
    """A row of a table; see `define`."""

    formula: ClassVar[Callable[..., Array]]
    derivative: ClassVar[Callable[..., Any] | None]
    decomposition: ClassVar[Callable[..., Any] | None]

    def compute(self, xp: Namespace, x: Array, *others: Array) -> Array:
        return type(self).formula(xp, scaled(self, x), *others, **self._arguments())

    def decompose(self, b: Builder, node: Node) -> Value | None:
        if (rule := type(self).decomposition) is None:
            return None
        f = Terms(b)
        x, *others = map(f, node.operands)
        return unwrap(rule(f, scaled(self, x), *others, **self._arguments()))

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        if (rule := type(self).derivative) is None:
            return super().gradient(b, node, *grads)
        f = Terms(b)
        x, *others = map(f, node.operands)
        if activation := vars(self).get("fused_activation"):
            plain = b.apply(self.replace(fused_activation=None), *node.inputs)
            activated = b.apply(activation, plain)
            assert plain.producer and activated.producer
            return plain.producer.op.gradient(b, plain.producer, *activation.gradient(b, activated.producer, *grads))
        found = rule(f, f(grads[0]), f(node.output), scaled(self, x), *others, **self._arguments())
        first, *rest = found if isinstance(found, tuple) else (found,)
        if isinstance(first, Term) and (scale_bias := vars(self).get("scale_bias")):
            first = first * scale_bias[0]
        return [unwrap(term) for term in (first, *rest)]

    def _arguments(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("fused_activation", "scale_bias")}


def as_values(b: Builder, inputs: Sequence[Any], dtype: DType | None = None) -> list[Any]:
    """Numbers become constants: of `dtype`, or else like the last input that is a value."""
    dtype = dtype or next((x.dtype for x in reversed(inputs) if isinstance(x, Value)), DType.FLOAT32)
    numbers = [scalar(x, dtype) if isinstance(x, int | float) else x for x in inputs]
    return [x if x is None or isinstance(x, Value) else b.constant(x, dtype) for x in numbers]


def is_float(xp: Namespace, x: Array) -> bool:
    return bool(xp.isdtype(x.dtype, "real floating"))


def flat(f: Terms, g: Term, y: Term, *inputs: Term, **fields: Any) -> tuple[None, ...]:
    """The derivative of a function that is constant almost everywhere."""
    return (None,) * len(inputs)


def scaled(op: Op, x: Any) -> Any:
    """An array or a Term after the operator's `scale_bias`, if it has one."""
    scale_bias = vars(op).get("scale_bias")
    return x * scale_bias[0] + scale_bias[1] if scale_bias else x


def define(
    name: str,
    dml: str,
    doc: str,
    formula: Callable[..., Array],
    derivative: Callable[..., Any] | None = None,
    *,
    decomposition: Callable[..., Any] | None = None,
    result_dtype: DType | None = None,
    base: type[Formula] = Formula,
    **defaults: Any,
) -> type[Formula]:
    """An operator that computes `formula(xp, *inputs, **fields)`. Its fields are its last DirectML struct's.

    The other two rules work on Terms, and `f` adds any operator by name. `derivative(f, g, y, *inputs, **fields)`
    gives the input's gradient, or a tuple with each input's, from the output `y` and its gradient `g`.
    `decomposition(f, *inputs, **fields)` gives the output from simpler operators, or None.
    """
    versions = tuple(dml.split())
    optional = {"DML_SCALE_BIAS*": tuple[float, float] | None, "DML_OPERATOR_DESC*": Op | None}
    annotations: dict[str, Any] = {}
    values = {}
    for field in schema.struct(versions[-1]).attributes:
        key = schema.snake_case(field.name)
        members = schema.ENUMS.get(field.c_type)
        annotations[key] = Literal[*members] if members else optional.get(field.c_type, float)
        values[key] = None if field.optional else defaults.get(key, REQUIRED)
    module = sys._getframe(1).f_globals["__name__"]  # The caller's, as namedtuple does.
    rules = {"formula": formula, "derivative": derivative, "decomposition": decomposition}
    about = {"name": name, "dml": versions, "result_dtype": result_dtype, "__doc__": doc, "__module__": module}
    return type(name, (base,), {"__annotations__": annotations} | about | rules | values)
