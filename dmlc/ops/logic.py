"""Comparisons, Boolean and bitwise operators, and selection. A Boolean is a uint8 that holds 0 or 1."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dmlc.builder import Builder
from dmlc.graph import Node, Value
from dmlc.op import Array, Namespace
from dmlc.ops.fields import expect, expect_integers, expect_same_dtype, expect_same_shape
from dmlc.ops.pointwise import Formula, Pointwise, as_values, define, flat
from dmlc.tensor import DType, TensorType


def _predicate(name: str, dml: str, doc: str, formula: Callable[..., Array], **more: Any) -> None:
    define(
        name,
        f"ELEMENT_WISE_{dml}",
        f"1 where {doc}, otherwise 0, as uint8.",
        formula,
        flat,
        result_dtype=DType.UINT8,
        **more,
    )


def _is_infinity(xp: Namespace, x: Array, infinity_mode: str) -> Array:
    return xp.isinf(x) if infinity_mode == "either" else x == (xp.inf if infinity_mode == "positive" else -xp.inf)


_predicate("equal", "LOGICAL_EQUALS", "a == b", lambda xp, a, b: a == b)
_predicate("greater", "LOGICAL_GREATER_THAN", "a > b", lambda xp, a, b: a > b)
_predicate("less", "LOGICAL_LESS_THAN", "a < b", lambda xp, a, b: a < b)
_predicate(
    "greater_equal",
    "LOGICAL_GREATER_THAN_OR_EQUAL",
    "a >= b",
    lambda xp, a, b: a >= b,
    decomposition=lambda f, a, b: (a > b) | f.equal(a, b),
)
_predicate(
    "less_equal",
    "LOGICAL_LESS_THAN_OR_EQUAL",
    "a <= b",
    lambda xp, a, b: a <= b,
    decomposition=lambda f, a, b: (a < b) | f.equal(a, b),
)
_predicate("is_nan", "IS_NAN", "x is NaN", lambda xp, x: xp.isnan(x))
_predicate("is_infinity", "IS_INFINITY", "x is infinite", _is_infinity, infinity_mode="either")

define("and", "ELEMENT_WISE_LOGICAL_AND", "1 where neither input is 0.", lambda xp, a, b: (a != 0) & (b != 0), flat)
define("or", "ELEMENT_WISE_LOGICAL_OR", "1 where either input is not 0.", lambda xp, a, b: (a != 0) | (b != 0), flat)
define("xor", "ELEMENT_WISE_LOGICAL_XOR", "1 where just one input is 0.", lambda xp, a, b: (a != 0) ^ (b != 0), flat)
define("not", "ELEMENT_WISE_LOGICAL_NOT", "1 where the input is 0.", lambda xp, x: x == 0, flat)


class _Bitwise(Formula):
    def infer(self, *inputs: Any) -> TensorType:
        expect_integers(f"the inputs of {self.name}", inputs[0])
        return super().infer(*inputs)


def _bitwise(name: str, doc: str, function: Callable[..., Array], **more: Any) -> type[Formula]:
    return define(name, f"ELEMENT_WISE_{name.upper()}", doc, lambda xp, *x: function(*x), flat, base=_Bitwise, **more)


def _count_bits(x: Array) -> Array:
    return np.bitwise_count(x.astype(f"u{x.itemsize}"))


_bitwise("bit_and", "a & b.", operator.and_)
_bitwise("bit_or", "a | b.", operator.or_)
_bitwise("bit_xor", "a ^ b.", operator.xor)
_bitwise("bit_not", "~x.", operator.invert)
_bitwise("bit_shift_left", "a << b, for unsigned integers.", operator.lshift)
_bitwise("bit_shift_right", "a >> b, for unsigned integers.", operator.rshift)
_bitwise("bit_count", "How many bits are set, as uint8.", _count_bits, result_dtype=DType.UINT8).numpy_only = True


class Where(Pointwise):
    """a where the condition is not 0, otherwise b."""

    name = "where"
    dml = ("ELEMENT_WISE_IF",)

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        return super().build(b, *as_values(b, inputs[:1], DType.UINT8), *as_values(b, inputs[1:]), **fields)

    def infer(self, *inputs: Any) -> TensorType:
        condition, a, b = inputs
        expect(condition.dtype == DType.UINT8, f"the condition must be bool (uint8), not {condition.dtype}")
        expect_same_dtype(a, b)
        expect_same_shape(*inputs)
        return a

    def compute(self, xp: Namespace, condition: Array, a: Array, b: Array) -> Array:
        return xp.where(condition != 0, a, b)

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        condition = node.operands[0]
        return [None, b.op("where", condition, grads[0], 0), b.op("where", condition, 0, grads[0])]
