"""Arithmetic in fields: + - * / // % and brackets, over numbers, dimensions and block parameters."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from dmlc.dims import Expr, hint
from dmlc.errors import Error, did_you_mean

MAX_LENGTH = 400
_MAX_MAGNITUDE = 2**64

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: float(a) / float(b),
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: lambda a: a,
}
_NAMED_NUMBERS = {"inf": math.inf, "nan": math.nan}


def calculate(text: str, names: Mapping[str, Any]) -> int | float | Expr:
    """The value of `text`. It is parsed, never executed."""
    text = text.strip()
    if len(text) > MAX_LENGTH:
        raise Error(f"an expression may have at most {MAX_LENGTH} characters")
    if octal := re.search(r"(?<![\w.])(?<![eE][+-])0\d+(?![\d.eE])", text):
        raise Error(f"{octal[0]} is ambiguous: YAML reads a leading zero as octal", hint="drop the zero")
    try:
        tree = ast.parse(re.sub(r"(?i)\.(inf|nan)\b", lambda named: named[1].lower(), text), mode="eval")
        return _value(tree.body, names)
    except SyntaxError, ValueError, TypeError, RecursionError, OverflowError:
        raise Error(f"{text!r} is not a number or an arithmetic expression") from None
    except ZeroDivisionError:
        raise Error(f"{text!r} divides by zero") from None


def _value(node: ast.expr, names: Mapping[str, Any]) -> Any:
    result: Any
    match node:
        case ast.Constant(value=number):
            result = number
        case ast.Name(id=name):
            if name not in names and name not in _NAMED_NUMBERS:
                raise Error(f"unknown dimension or parameter {name!r}", hint=did_you_mean(name, names))
            result = names[name] if name in names else _NAMED_NUMBERS[name]
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            result = _OPERATORS[type(op)](_value(operand, names))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            operands = [_value(left, names), _value(right, names)]
            if any(isinstance(operand, float) for operand in operands):
                operands = [float(operand) for operand in operands]
            result = _OPERATORS[type(op)](*operands)
        case _:
            raise SyntaxError
    if type(result) not in (int, float, Expr):
        raise TypeError
    if not isinstance(result, float) and abs(hint(result)) > _MAX_MAGNITUDE:
        raise Error("this number does not fit in 64 bits")
    return result
