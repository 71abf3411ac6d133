"""One node each, with what PyTorch makes of it. They serve the tests of values and of gradients alike."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from tests.support import random


class Case(NamedTuple):
    op: str
    inputs: list
    fields: dict
    expected: Any

    def __str__(self):
        return "-".join(
            [self.op, self.inputs[0].dtype.name, *(f"{value}".replace(" ", "") for value in self.fields.values())]
        )

    def wanted(self, tensors=None):
        result = self.expected(*(tensors or map(torch.tensor, self.inputs)))
        return list(result) if isinstance(result, tuple) else [result]


X, Y, ROW = random(2, 3, 4), random(2, 3, 4, seed=1), random(4, seed=2)
IMAGE = random(2, 4, 4, 6, seed=3)
UNIT, POSITIVE = np.tanh(X) * 0.9, np.abs(X) + 1.1
TIED = np.round(X)
INTS = np.array([[-7, 7, -8, 0], [5, -5, 9, 100]], np.int32)
DIVISORS = np.array([2, -2, -3, 7], np.int32)
BYTES, SHIFTS = np.array([0, 1, 129, 255], np.uint8), np.array([0, 7, 1, 3], np.uint8)
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.5, -0.5, 1.5, 2.5, 0.49999997], np.float32)
PICKS = np.array([[2, -1], [0, 2]])
ORDER = np.argsort(Y, axis=1)[:, :2]
TUPLES = np.array([[1, 2], [0, -1]])

REDUCTIONS = {
    "sum": torch.sum,
    "average": torch.mean,
    "max": torch.amax,
    "min": torch.amin,
    "multiply": lambda x, dims: x.prod(2).prod(0),
    "l1": lambda x, dims: x.abs().sum(dims),
    "l2": lambda x, dims: torch.linalg.vector_norm(x, dim=dims),
    "sum_square": lambda x, dims: x.square().sum(dims),
    "log_sum": lambda x, dims: x.sum(dims).log(),
    "log_sum_exp": torch.logsumexp,
}


def reduction(function, x):
    fields = {"function": function, "axes": [0, -1], "keep_dims": False}
    return Case("reduce", [x], fields, lambda x: REDUCTIONS[function](x, (0, 2)))


def numpy_padding(mode, numpy_mode):
    def expected(x):
        return x[..., np.pad(np.arange(4), (1, 9), numpy_mode)]

    return Case("pad", [X], {"start": [1], "end": [9], "mode": mode}, expected)


DIFFERENTIABLE = [
    *(
        Case(name, [X], {}, getattr(torch, name))
        for name in ["exp", "sin", "cos", "tan", "atan", "sinh", "cosh", "asinh", "erf", "abs", "neg", "reciprocal"]
    ),
    *(Case(name, [UNIT], {}, getattr(torch, name)) for name in ["asin", "acos", "atanh"]),
    *(Case(name, [POSITIVE], {}, getattr(torch, name)) for name in ["log", "sqrt", "acosh"]),
    *(Case(name, [X, ROW], {}, getattr(torch, name)) for name in ["add", "sub", "mul", "div"]),
    Case("add", [X, Y], {"fused_activation": "relu"}, lambda a, b: (a + b).relu()),
    Case("identity", [X], {"scale_bias": [2, 1]}, lambda x: 2 * x + 1),
    Case("sin", [X], {"scale_bias": [3, -1]}, lambda x: (3 * x - 1).sin()),
    Case("max", [TIED, np.round(Y)], {}, torch.maximum),
    Case("min", [TIED, np.round(Y)], {}, torch.minimum),
    Case("mean", [X, Y], {}, lambda a, b: (a + b) / 2),
    Case("difference_square", [X, Y], {}, lambda a, b: (a - b) ** 2),
    Case("atan_yx", [X, Y], {}, torch.atan2),
    Case("modulus_floor", [X * 3, ROW], {}, torch.remainder),
    Case("modulus_truncate", [X * 3, ROW], {}, torch.fmod),
    Case("pow", [POSITIVE, Y], {}, torch.pow),
    Case("constant_pow", [X], {"exponent": 3}, lambda x: x**3),
    Case("threshold", [X], {"min": 0.25}, lambda x: x.clamp(min=0.25)),
    Case("clip", [X], {"min": -0.5, "max": 1}, lambda x: x.clamp(-0.5, 1)),
    Case("clip", [X], {"max": 1, "scale_bias": [2, 0]}, lambda x: (2 * x).clamp(max=1)),
    Case("where", [X > 0, Y, ROW], {}, torch.where),
    Case("cast", [X], {"dtype": "float64"}, torch.Tensor.double),
    *(reduction(function, POSITIVE) for function in REDUCTIONS),
    reduction("max", TIED),
    reduction("l1", X),
    reduction("multiply", np.where(np.isin(np.arange(24), [0, 4, 5]).reshape(2, 3, 4), 0, X)),
    Case("slice", [X], {"starts": [1, -3], "ends": [9, -1], "axes": [1, 2]}, lambda x: x[:, 1:9, -3:-1]),
    Case("slice", [IMAGE], {"starts": [-1], "axes": [3], "steps": [-2]}, lambda x: x.flip(3)[..., ::2]),
    Case("split", [X], {"axis": -1, "sizes": [1, 3]}, lambda x: x.split([1, 3], -1)),
    Case("split", [X], {"count": 3}, lambda x: x.chunk(3, 1)),
    Case("join", [X, Y[:, :1]], {}, lambda *parts: torch.cat(parts, 1)),
    Case("tile", [X], {"repeats": [2, 1, 3]}, lambda x: x.repeat(2, 1, 3)),
    Case("pad", [IMAGE], {"start": [1, -2], "end": [0, 3], "value": 7}, lambda x: F.pad(x, (-2, 3, 1, 0), value=7)),
    Case("pad", [IMAGE], {"start": [2], "mode": "reflection"}, lambda x: F.pad(x, (2,) * 4, "reflect")),
    Case("pad", [IMAGE], {"start": [2], "mode": "wrap"}, lambda x: F.pad(x, (2,) * 4, "circular")),
    *map(numpy_padding, ["edge", "reflection", "symmetric", "wrap"], ["edge", "reflect", "symmetric", "wrap"]),
    Case("pixel_shuffle", [IMAGE], {"factor": 2}, lambda x: F.pixel_shuffle(x, 2)),
    Case("space_to_depth", [IMAGE], {"block_size": 2, "order": "column_row_depth"}, lambda x: F.pixel_unshuffle(x, 2)),
    Case("gather", [X, PICKS], {"axis": 1}, lambda x, i: x[:, i]),
    Case("gather", [ROW, PICKS], {}, lambda x, i: x[i]),
    Case("gather_elements", [X, ORDER // 2], {"axis": 1}, lambda x, i: x.gather(1, i)),
    Case("gather_nd", [X, np.array([[1, 2], [0, -1], [1, -1]])], {}, lambda x, i: x[i[:, 0], i[:, 1]]),
    Case("gather_nd", [X, PICKS[..., None]], {"batch_dims": 1}, lambda x, i: x[[[0], [1]], i[..., 0]]),
    Case("scatter", [X, ORDER, Y[:, :2]], {"axis": 1}, lambda x, i, u: x.scatter(1, i, u)),
    Case("scatter_nd", [X, TUPLES, Y[0, :2]], {}, lambda x, i, u: x.index_put((i[:, 0], i[:, 1]), u)),
    Case("top_k", [X], {"k": 2}, lambda x: tuple(x.topk(2))),
    Case("top_k", [X], {"k": 2, "axis": 1, "axis_direction": "increasing"}, lambda x: tuple(x.topk(2, 1, False))),
    Case("cumulative_summation", [X], {"axis": 1}, lambda x: x.cumsum(1)),
    Case(
        "cumulative_summation",
        [X],
        {"axis_direction": "decreasing", "has_exclusive_sum": True},
        lambda x: x.flip(2).cumsum(2).flip(2) - x,
    ),
    Case(
        "reverse_subsequences",
        [X[0], np.array([[2], [9], [0]])],
        {},
        lambda x, n: x.gather(1, torch.tensor([[1, 0, 2, 3], [3, 2, 1, 0], [0, 1, 2, 3]])),
    ),
    Case("diagonal_matrix", [X], {"value": 0, "diagonal_fill_begin": 1, "diagonal_fill_end": 2**31 - 1}, torch.tril),
    Case("diagonal_matrix", [X], {"value": 0, "diagonal_fill_begin": 9, "diagonal_fill_end": 0}, torch.triu),
]

COMPARISONS = {
    "equal": torch.eq,
    "greater": torch.gt,
    "less": torch.lt,
    "greater_equal": torch.ge,
    "less_equal": torch.le,
}
OTHERS = [
    *(Case(name, [TIED, np.round(ROW)], {}, function) for name, function in COMPARISONS.items()),
    *(Case(name, [BYTES, SHIFTS[::-1].copy()], {}, getattr(torch, f"logical_{name}")) for name in ["and", "or", "xor"]),
    *(Case(f"bit_{name}", [INTS, DIVISORS], {}, getattr(torch, f"bitwise_{name}")) for name in ["and", "or", "xor"]),
    *(Case(name, [SPECIAL], {}, getattr(torch, name)) for name in ["floor", "ceil", "round", "sign"]),
    Case("not", [BYTES], {}, torch.logical_not),
    Case("bit_not", [INTS], {}, torch.bitwise_not),
    Case("bit_shift_left", [BYTES, SHIFTS], {}, torch.bitwise_left_shift),
    Case("bit_shift_right", [BYTES, SHIFTS], {}, torch.bitwise_right_shift),
    Case("bit_count", [DIVISORS], {}, lambda x: torch.tensor([1, 31, 31, 3])),
    Case("is_nan", [SPECIAL], {}, torch.isnan),
    Case("is_infinity", [SPECIAL], {}, torch.isinf),
    Case("is_infinity", [SPECIAL], {"infinity_mode": "negative"}, torch.isneginf),
    Case("round", [SPECIAL[3:]], {"rounding_mode": "toward_infinity"}, lambda x: torch.tensor([1, -1, 2, 3, 0])),
    Case("div", [INTS, DIVISORS], {}, lambda a, b: a.div(b, rounding_mode="trunc")),
    Case("modulus_floor", [INTS, DIVISORS], {}, torch.remainder),
    Case("modulus_truncate", [INTS, DIVISORS], {}, torch.fmod),
    Case("pow", [INTS, np.abs(DIVISORS) % 4], {}, torch.pow),
    Case("abs", [BYTES], {}, lambda x: x),
    Case("clip", [np.array([0, 2**60 + 3])], {"min": 1, "max": 2**60 + 1}, lambda x: x.clamp(1, 2**60 + 1)),
    Case("clip", [BYTES], {"min": -5, "max": 200}, lambda x: x.clamp(0, 200)),
    Case("clip", [X], {"min": 2, "max": 1}, lambda x: torch.full_like(x, 2)),
    Case("pad", [INTS], {"start": [1], "value": 2**24 + 1}, lambda x: F.pad(x, (1,) * 4, value=2**24 + 1)),
    Case("tile", [X.astype(np.float64)], {"repeats": [2, 2]}, lambda x: x.tile(2, 2)),
    Case("argmax", [TIED], {"axes": [1], "keep_dims": False}, lambda x: x.argmax(1)),
    Case("argmin", [TIED], {"axes": [2], "axis_direction": "decreasing"}, lambda x: 3 - x.flip(2).argmin(2, True)),
    Case("reduce", [X], {"function": "argmax", "keep_dims": False}, torch.argmax),
    Case("top_k", [BYTES], {"k": 4}, lambda x: tuple(x.topk(4))),
    Case("cumulative_product", [X], {}, lambda x: x.cumprod(2)),
    Case("one_hot", [PICKS], {"depth": 3}, lambda i: F.one_hot(i % 3, 3)),
    Case("gather", [X, np.array(1)], {"axis": -1}, lambda x, i: x[..., i]),
    Case("nonzero_coordinates", [INTS], {}, lambda x: (x.count_nonzero()[None], F.pad(x.nonzero(), (0, 0, 0, 1)))),
]
