"""RNN, GRU and LSTM. DirectML takes ONNX's tensors as they are, at rank 4."""

from collections.abc import Iterator, Sequence
from typing import Any

from dmlc.frontend.onnx.call import Call, converts, supported
from dmlc.frontend.onnx.operators.elementwise import REGULAR
from dmlc.graph import Value
from dmlc.op import OPS, Op
from dmlc.ops.fields import Floats
from dmlc.ops.views import with_rank
from dmlc.tensor import DType

_NAMES = {"RNN": "recurrent_network", "GRU": "gated_recurrent_unit", "LSTM": "long_short_term_memory"}
_DIRECTIONS = {"forward": "forward", "reverse": "backward", "bidirectional": "bidirectional"}
_ACTIVATIONS = {name.lower(): row for name, row in REGULAR.items()}


@converts(*_NAMES)
def recurrent(
    c: Call,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    cell: Value | None = None,
    peephole: Value | None = None,
    *,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Value, ...]:
    kind = c.node.op_type
    supported(clip is None or kind == "LSTM", "clipping")
    fields: dict[str, Any] = {"direction": _DIRECTIONS[direction]}
    parameters = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
    used = activations[:1] if kind == "RNN" and direction != "bidirectional" else activations
    fields["activation_descs"] = tuple(_activation(name, parameters) for name in used)
    if kind == "GRU":
        fields["linear_before_reset"] = bool(linear_before_reset)
    elif kind == "LSTM":
        fields.update(
            clip_threshold=clip or 0.0, use_clip_threshold=clip is not None, couple_input_forget=bool(input_forget)
        )

    def time_first(value: Value | None) -> Value | None:
        return c.transpose(value, 1, 0, 2) if value and layout else value

    states = [time_first(hidden), time_first(cell)][: 2 if kind == "LSTM" else 1]
    inputs = [time_first(x), weight, recurrence, bias, *states, lengths and c.cast(lengths, DType.UINT32)]
    inputs += [peephole] if kind == "LSTM" else []
    sequence, *last = c.b.ops(_NAMES[kind], *(value and with_rank(c.b, value, 4) for value in inputs), **fields)
    last = [c.reshape(state, *state.shape[1:]) for state in last]
    if layout:
        return c.transpose(sequence, 2, 0, 1, 3), *(c.transpose(state, 1, 0, 2) for state in last)
    return sequence, *last


def _activation(name: str, parameters: dict[str, Iterator[float]]) -> Op:
    """Each activation takes the next alpha and beta, if it has use for them."""
    operator, defaults = _ACTIVATIONS[name.lower()]
    return OPS[operator](**{field: next(parameters[field], default) for field, default in defaults.items()})
