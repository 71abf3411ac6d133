"""Matrix products."""

from string import ascii_letters

from dmlc.dims import product
from dmlc.frontend.onnx.call import Call, converts
from dmlc.frontend.onnx.operators.shapes import along, arange
from dmlc.graph import Value
from dmlc.ops.fields import expect
from dmlc.tensor import DType

# A tensor, with a label for each of its axes.
_Term = tuple[Value, str]


@converts("MatMul")
def matmul(c: Call, a: Value, b: Value) -> Value:
    return c.op("matmul", a, b)


def swap_last(c: Call, x: Value) -> Value:
    return c.transpose(x, *range(x.rank - 2), x.rank - 1, x.rank - 2)


@converts("Gemm")
def gemm(
    c: Call,
    a: Value,
    b: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Value:
    addend = addend if beta else None
    fields = {"alpha": alpha, "beta": beta if addend else 1.0, "trans_b": "transpose" if trans_b else "none"}
    if a.rank == 2:
        return c.op("gemm", a, b, addend, trans_a="transpose" if trans_a else "none", **fields)
    a = swap_last(c, a) if trans_a and a.rank > 2 else a
    rows, shape = product(a.shape[:-1]), (*a.shape[:-1], b.shape[0 if trans_b else 1])
    if addend and addend.rank > 1:
        addend = c.reshape(c.op("broadcast", addend, shape=shape), rows, shape[-1])
    return c.reshape(c.op("gemm", c.reshape(a, rows, a.shape[-1]), b, addend, **fields), *shape)


@converts("Einsum")
def einsum(c: Call, *inputs: Value, equation: str) -> Value:
    terms, result = _parse(equation, inputs)
    terms = [_without_repeats(c, term) for term in terms]
    while len(terms) > 1:
        left, right, *rest = terms
        terms = [_contract(c, left, right, result + "".join(labels for _, labels in rest)), *rest]
    x, labels = _sum_out(c, terms[0], result)
    return c.transpose(x, *map(labels.index, result))


def _parse(equation: str, inputs: tuple[Value, ...]) -> tuple[list[_Term], str]:
    """The terms and the result's labels. Digits label the axes that an ellipsis stands for."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = []
    for x, text in zip(inputs, given.split(","), strict=True):
        labels = text.replace("...", "76543210"[8 - (x.rank - len(text) + 3) :])
        expect(len(labels) == x.rank, f"{text!r} does not label the axes of {list(x.shape)}")
        terms.append((x, labels))
    every = "".join(labels for _, labels in terms)
    if not arrow:
        result = "..." + "".join(sorted(label for label in ascii_letters if every.count(label) == 1))
    return terms, result.replace("...", "".join(digit for digit in "76543210" if digit in every))


def _without_repeats(c: Call, term: _Term) -> _Term:
    """A label that appears twice picks a diagonal."""
    x, labels = term
    for label in labels:
        while (first := labels.index(label)) != (last := labels.rindex(label)):
            positions = arange(c, x.shape[first], DType.INT32)
            on_diagonal = c.op("equal", along(c, positions, first, x.rank), along(c, positions, last, x.rank))
            x = c.op("reduce", c.op("where", on_diagonal, x, 0), function="sum", axes=(last,), keep_dims=False)
            labels = labels[:last] + labels[last + 1 :]
    return x, labels


def _sum_out(c: Call, term: _Term, kept: str) -> _Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return c.op("reduce", x, function="sum", axes=axes, keep_dims=False), "".join(filter(kept.count, labels))


def _contract(c: Call, left: _Term, right: _Term, kept: str) -> _Term:
    (a, of_a), (b, of_b) = _sum_out(c, left, kept + right[1]), _sum_out(c, right, kept + left[1])
    batch = [label for label in of_a if label in of_b and label in kept]
    summed = [label for label in of_a if label not in kept]
    rows, columns = [label for label in of_a if label not in of_b], [label for label in of_b if label not in of_a]
    sizes = dict(zip(of_a, a.shape)) | dict(zip(of_b, b.shape))

    def matrices(x: Value, labels: str, *groups: list[str]) -> Value:
        x = c.transpose(x, *map(labels.index, [*batch, *groups[0], *groups[1]]))
        return c.reshape(x, *x.shape[: len(batch)], *(product(map(sizes.__getitem__, group)) for group in groups))

    y = c.op("gemm" if summed else "mul", matrices(a, of_a, rows, summed), matrices(b, of_b, summed, columns))
    return c.reshape(y, *y.shape[:-2], *(sizes[label] for label in rows + columns)), "".join(batch + rows + columns)
