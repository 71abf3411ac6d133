"""PyTorch's recurrent layers, with its names for their weights and its order of gates."""

from collections.abc import Sequence
from typing import Any, Literal

from dmlc.builder import Builder, Initial, layer
from dmlc.dims import same_shape
from dmlc.graph import Value
from dmlc.op import OPS
from dmlc.ops.fields import Ints, expect, expect_positive
from dmlc.ops.movement import join
from dmlc.ops.recurrent import GatedRecurrentUnit, LongShortTermMemory, Recurrent, RecurrentNetwork
from dmlc.ops.slicing import narrow, split
from dmlc.ops.views import reshape, transpose, with_rank

# For each of DirectML's gates, its place among PyTorch's.
_GATE_ORDER: dict[type[Recurrent], Ints] = {
    RecurrentNetwork: (0,),
    GatedRecurrentUnit: (1, 0, 2),
    LongShortTermMemory: (0, 3, 1, 2),
}


@layer
def lstm(
    b: Builder,
    x: Value,
    hidden_state: Value | None = None,
    cell_state: Value | None = None,
    *,
    hidden: int,
    layers: int = 1,
    bidirectional: bool = False,
    batch_first: bool = False,
    bias: bool = True,
) -> tuple[Value, ...]:
    """PyTorch's LSTM over [steps, batch, features]. Its outputs are the sequence and the last hidden and cell states.

    A state is [layers * directions, batch, hidden], and starts as zeros. The weights are `weight_ih_l0` and so on.
    """
    states = [hidden_state, cell_state]
    return _stack(b, LongShortTermMemory, x, states, hidden, layers, bidirectional, batch_first, bias)


@layer
def gru(
    b: Builder,
    x: Value,
    state: Value | None = None,
    *,
    hidden: int,
    layers: int = 1,
    bidirectional: bool = False,
    batch_first: bool = False,
    bias: bool = True,
) -> tuple[Value, ...]:
    """PyTorch's GRU, with `lstm`'s fields. Its outputs are the sequence and the last state."""
    settings = hidden, layers, bidirectional, batch_first, bias
    return _stack(b, GatedRecurrentUnit, x, [state], *settings, linear_before_reset=True)


@layer
def rnn(
    b: Builder,
    x: Value,
    state: Value | None = None,
    *,
    hidden: int,
    layers: int = 1,
    bidirectional: bool = False,
    batch_first: bool = False,
    bias: bool = True,
    nonlinearity: Literal["tanh", "relu"] = "tanh",
) -> tuple[Value, ...]:
    """PyTorch's RNN, with `lstm`'s fields. Its outputs are the sequence and the last state."""
    settings = hidden, layers, bidirectional, batch_first, bias
    activations = (OPS[nonlinearity](),) * (1 + bidirectional)
    return _stack(b, RecurrentNetwork, x, [state], *settings, activation_descs=activations)


def _stack(
    b: Builder,
    kind: type[Recurrent],
    x: Value,
    states: Sequence[Value | None],
    hidden: int,
    layers: int,
    bidirectional: bool,
    batch_first: bool,
    bias: bool,
    **fields: Any,
) -> tuple[Value, ...]:
    expect(x.rank == 3, f"a sequence has steps, a batch and features, and the shape is {list(x.shape)}")
    expect_positive(hidden=hidden, layers=layers)
    expect(layers <= 1024, f"layers is {layers}, and the limit is 1024")
    swap = (1, 0, 2) if batch_first else (0, 1, 2)
    x, directions = transpose(b, x, axes=swap), 1 + bidirectional
    steps, batch, _ = x.shape
    state_shape = (layers * directions, batch, hidden)
    for state in filter(None, states):
        expect(same_shape(state.shape, state_shape), f"a state must be {list(state_shape)}, not {list(state.shape)}")

    def stacked(names: Sequence[str], index: int, *columns: Any) -> Value:
        """The weights of those names for each direction, one under another, with the gates in DirectML's order."""
        shape, initial = (kind.gate_count * hidden, *columns), Initial(spread=hidden**-0.5)
        full_names = [f"{name}_l{index}{side}" for side in ("", "_reverse")[:directions] for name in names]
        weights = [b.parameter(True, name, x.dtype, shape, initial) for name in full_names]
        gates = [split(b, weight, axis=0, count=kind.gate_count) for weight in weights]
        return join(b, *(parts[gate] for parts in gates for gate in _GATE_ORDER[kind]), axis=0)

    last_states = []
    for index in range(layers):
        sequence, *last = kind.build(  # type: ignore[misc]
            b,
            with_rank(b, x, 4),
            reshape(b, stacked(["weight_ih"], index, x.shape[2]), shape=(1, directions, -1, x.shape[2])),
            reshape(b, stacked(["weight_hh"], index, hidden), shape=(1, directions, -1, hidden)),
            reshape(b, stacked(["bias_ih", "bias_hh"], index), shape=(1, 1, directions, -1)) if bias else None,
            *(state and with_rank(b, narrow(b, state, 0, index * directions, directions), 4) for state in states),
            direction="bidirectional" if bidirectional else "forward",
            **fields,
        )
        x = reshape(b, transpose(b, sequence, axes=(0, 2, 1, 3)), shape=(steps, batch, directions * hidden))
        last_states.append(last)
    finals = (reshape(b, join(b, *parts, axis=1), shape=state_shape) for parts in zip(*last_states))
    return transpose(b, x, axes=swap), *finals
