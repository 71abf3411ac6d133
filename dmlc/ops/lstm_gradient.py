"""Backpropagation through a plain LSTM, in a fifth of the operators that differentiating its unrolled steps takes.

The output holds every hidden state, so the gates of all steps come back from two products. Only the cell state and
the gradient itself are worked out a step at a time.
"""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from dmlc.builder import Builder
from dmlc.graph import Node, Value
from dmlc.ops.slicing import narrow
from dmlc.ops.terms import Term, Terms

_INPUTS = ("input", "weight", "recurrence", "bias", "hidden", "cell")
_GRADIENTS = ("of sequence", "of hidden", "of cell")


def lstm_gradient(
    b: Builder, node: Node, grads: Sequence[Value | None], backward: Sequence[bool]
) -> list[Value | None]:
    """`backward` says for each direction whether it runs from the last step to the first."""
    f, steps = Terms(b), int(node.output.shape[0])
    tensors = dict(zip((*_INPUTS, "sequence", *_GRADIENTS), (*node.inputs[:6], node.output, *grads)))
    found = []
    for index, reverse in enumerate(backward):
        matrices = {name: _matrix(f, name, x, index) for name, x in tensors.items() if x}
        found.append(_one_direction(f, matrices, range(steps)[:: -1 if reverse else 1]))
    first, *others = (gradients["input"] for gradients in found)
    totals = {name: f.join(*(gradients[name] for gradients in found), axis=0) for name in _INPUTS[1:]}
    totals["input"] = sum(others, first)
    return [x and f.reshape(totals[name], shape=x.shape).value for name, x in zip(_INPUTS, node.inputs)] + [None, None]


def _matrix(f: Terms, name: str, x: Value, direction: int) -> Term:
    own = f(x)
    if name != "input":
        own = f.slice(x, starts=(direction,), ends=(direction + 1,), axes=(2 if name == "bias" else 1,))
    *outer, rows, columns = own.value.shape
    return f.reshape(own, shape=(prod(map(int, outer)) * rows, columns))


def _one_direction(f: Terms, given: Mapping[str, Term], times: range) -> dict[str, Term]:
    x, weight, recurrence = given["input"], given["weight"], given["recurrence"]
    batch = x.value.shape[0] // len(times)

    def parts(whole: Term, count: int, axis: int = 0) -> list[Term]:
        return list(map(f, f.b.ops("split", whole.value, axis=axis, count=count)))

    def stacked(in_order_run: Sequence[Term]) -> Term:
        return f.join(*in_order_run[:: times.step], axis=0)

    def by_step(whole: Term) -> list[Term]:
        return parts(whole, len(times))[:: times.step]

    def one_step_earlier(whole: Term, start: Term) -> Term:
        if len(times) == 1:
            return start
        rest = narrow(f.b, whole.value, 0, batch if times.step < 0 else 0, batch * (len(times) - 1))
        return stacked([start, f(rest)])

    zeros = f.broadcast(f.b.constant(0.0, x.value.dtype), shape=(batch, recurrence.value.shape[1]))
    before = one_step_earlier(given["sequence"], given.get("hidden", zeros))
    biases = parts(given["bias"], 2, 1) if "bias" in given else None
    projected = f.gemm(x, weight, biases and biases[0] + biases[1], trans_b="transpose")
    *gates, candidate = parts(f.gemm(before, recurrence, projected, trans_b="transpose"), 4, 1)
    (admit, emit, keep), candidate = map(f.sigmoid, gates), f.tanh(candidate)
    added, keeps, cells = admit * candidate, by_step(keep), [given.get("cell", zeros)]
    for kept, new in zip(keeps, by_step(added)):
        cells.append(kept * cells[-1] + new)
    every_cell = stacked(cells[1:])
    squashed = f.tanh(every_cell)

    # How the hidden state changes with the cell state, and each of them with what goes into the gates.
    hidden = emit * squashed
    slopes = (
        added * (1 - admit),
        hidden * (1 - emit),
        one_step_earlier(every_cell, cells[0]) * keep * (1 - keep),
        admit - added * candidate,
    )
    through_cell, through_gates = by_step(emit - hidden * squashed), by_step(f.join(*slopes, axis=1))
    from_outside: list[Any] = by_step(given["of sequence"]) if "of sequence" in given else [None] * len(times)

    of_hidden, of_cell = given.get("of hidden", zeros), given.get("of cell", zeros)
    of_hidden = of_hidden + from_outside[-1] if from_outside[-1] else of_hidden
    of_gates = []
    for step in reversed(range(len(times))):
        of_cell = of_cell + of_hidden * through_cell[step]
        of_gates.append(through_gates[step] * f.join(of_cell, of_hidden, of_cell, of_cell, axis=1))
        of_cell = of_cell * keeps[step]
        of_hidden = f.gemm(of_gates[-1], recurrence, from_outside[step - 1] if step else None)
    every = stacked(of_gates[::-1])
    of_bias = f.reduce(every, function="sum", axes=(0,))
    return {
        "input": f.gemm(every, weight),
        "weight": f.gemm(every, x, trans_a="transpose"),
        "recurrence": f.gemm(every, before, trans_a="transpose"),
        "bias": f.join(of_bias, of_bias, axis=1),
        "hidden": of_hidden,
        "cell": of_cell,
    }
