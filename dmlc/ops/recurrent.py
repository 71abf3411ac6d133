"""DirectML's recurrent operators. Each writes its step once, for arrays and for unrolling into a graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal

from dmlc.builder import Builder
from dmlc.dims import Shape, Size, product, same_shape
from dmlc.dml import schema
from dmlc.errors import Unsupported
from dmlc.graph import Node, Value
from dmlc.op import OPS, Array, Namespace, Op
from dmlc.ops.clip import Clip
from dmlc.ops.fields import expect, expect_same_dtype
from dmlc.ops.lstm_gradient import lstm_gradient
from dmlc.ops.terms import Term, Terms, unwrap
from dmlc.tensor import DType, TensorType

MAX_UNROLLED_STEPS = 4096


class _OnArrays:
    def __init__(self, xp: Namespace, like: Array) -> None:
        self.xp, self.like = xp, like

    def shape(self, x: Array) -> Shape:
        return tuple(x.shape)

    def reshape(self, x: Array, *shape: Size) -> Array:
        return self.xp.reshape(x, shape)

    def split(self, x: Array, count: int, axis: int) -> list[Array]:
        size = x.shape[axis] // count
        return [x[(slice(None),) * axis + (slice(i * size, (i + 1) * size),)] for i in range(count)]

    def join(self, parts: Sequence[Array], axis: int) -> Array:
        return self.xp.concat(parts, axis=axis)

    def project(self, x: Array, weight: Array, addend: Array | None) -> Array:
        return x @ weight.mT if addend is None else x @ weight.mT + addend

    def activate(self, activation: Op, x: Array) -> Array:
        return activation.compute(self.xp, x)

    def carry(self, state: Array, steps_left: int) -> Array:
        return state

    def zeros(self, *shape: Size) -> Array:
        return self.xp.zeros(shape, dtype=self.like.dtype, device=self.like.device)

    def while_running(self, lengths: Array, step: int, new: Array, old: Array) -> Array:
        return self.xp.where(self.xp.astype(lengths, self.xp.int64) > step, new, old)


class _OnTerms:
    """The same methods, adding nodes to a graph."""

    def __init__(self, b: Builder, dtype: DType, carry: Callable[[Term, int], Term]) -> None:
        self.b, self.f, self.dtype, self.carry = b, Terms(b), dtype, carry

    def shape(self, x: Term) -> Shape:
        return x.value.shape

    def reshape(self, x: Term, *shape: Size) -> Term:
        return self.f.reshape(x, shape=shape)

    def split(self, x: Term, count: int, axis: int) -> list[Term]:
        if count == 1:
            return [x]
        return list(map(self.f, self.b.ops("split", x.value, axis=axis, sizes=(self.shape(x)[axis] // count,) * count)))

    def join(self, parts: Sequence[Term], axis: int) -> Term:
        return self.f.join(*parts, axis=axis)

    def project(self, x: Term, weight: Term, addend: Term | None) -> Term:
        return self.f.gemm(x, weight, addend, trans_b="transpose")

    def activate(self, activation: Op, x: Term) -> Term:
        return self.f(self.b.apply(activation, x.value))

    def zeros(self, *shape: Size) -> Term:
        return self.f.broadcast(self.b.constant(0.0, self.dtype), shape=shape)

    def while_running(self, lengths: Term, step: int, new: Term, old: Term) -> Term:
        return self.f.where(lengths > step, new, old)


class Recurrent(Op):
    gate_count: ClassVar[int]
    state_count: ClassVar[int] = 1
    usual_activations: ClassVar[tuple[str, ...]]

    # For the forward direction and then for the backward one. By default, the usual sigmoids and tanhs.
    activation_descs: tuple[Op, ...] = ()
    direction: Literal["forward", "backward", "bidirectional"] = "forward"

    @classmethod
    def build(cls, b: Builder, *inputs: Any, **fields: Any) -> Value | tuple[Value, ...]:
        op = cls(**fields)
        usual = tuple(OPS[name]() for name in cls.usual_activations) * op.direction_count
        return b.apply_all(op.replace(activation_descs=op.activation_descs or usual), *inputs)

    @property
    def direction_count(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def _named(self, inputs: Sequence[Any]) -> dict[str, Any]:
        states = ("hidden state", "cell state")[: self.state_count]
        return dict(zip(("input", "weight", "recurrence", "bias", *states, "lengths", "peephole"), inputs))

    def infer(self, *inputs: Any) -> tuple[TensorType, ...]:
        expect(all(x.rank == 4 for x in inputs if x), f"every input of {self.name} has rank 4")
        given, directions = self._named(inputs), self.direction_count
        count = len(self.usual_activations) * directions
        expect(len(self.activation_descs) == count, f"{count} activations are needed")
        for activation in self.activation_descs:
            fusable = schema.struct(activation.dml[0]).fusable
            expect(fusable and fusable["hosts"] == "any", f"{activation.name} cannot be a gate's activation")
        expect_same_dtype(*(x for name, x in given.items() if name != "lengths"))
        (_, steps, batch, features), hidden = inputs[0].shape, inputs[2].shape[3]
        state = (1, directions, batch, hidden)
        needed = {
            "input": (1, steps, batch, features),
            "weight": (1, directions, self.gate_count * hidden, features),
            "recurrence": (1, directions, self.gate_count * hidden, hidden),
            "bias": (1, 1, directions, 2 * self.gate_count * hidden),
            "lengths": (1, 1, 1, batch),
            "peephole": (1, 1, directions, 3 * hidden),
        }
        for name, x in given.items():
            shape = needed.get(name, state)
            expect(not x or same_shape(x.shape, shape), f"the {name} must be {list(shape)}, not {x and list(x.shape)}")
        shapes = [(steps, directions, batch, hidden)] + [state] * self.state_count
        return tuple(TensorType(inputs[0].dtype, shape) for shape in shapes)

    def compute(self, xp: Namespace, *inputs: Array | None) -> tuple[Array, ...]:
        return self._run(_OnArrays(xp, inputs[0]), inputs)

    def decompose(self, b: Builder, node: Node) -> Sequence[Value | None]:
        return self.unroll(b, node, lambda state, steps_left: state)

    def unroll(self, b: Builder, node: Node, carry: Callable[[Term, int], Term]) -> Sequence[Value | None]:
        """Fixes the number of steps. Between two of them, each state passes through `carry(state, steps_left)`."""
        if (steps := int(node.output.shape[0])) > MAX_UNROLLED_STEPS:
            raise Unsupported(f"{node.name}: {steps} steps are too many to unroll; the limit is {MAX_UNROLLED_STEPS}")
        on = _OnTerms(b, node.output.dtype, carry)
        return list(map(unwrap, self._run(on, [x and on.f(x) for x in node.inputs])))

    def macs(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Size:
        return product(inputs[0].shape[:3]) * (product(inputs[1].shape) + product(inputs[2].shape))

    def _run(self, on: Any, inputs: Sequence[Any]) -> tuple[Any, ...]:
        given = {name: x for name, x in self._named(inputs).items() if x is not None}
        steps, (batch, features) = int(on.shape(inputs[0])[1]), on.shape(inputs[0])[2:]
        hidden, directions = on.shape(inputs[2])[3], self.direction_count
        rows = on.reshape(given.pop("input"), steps * batch, features)
        lengths = on.reshape(given.pop("lengths"), batch, 1) if "lengths" in given else None
        matrices = {
            name: on.split(on.reshape(x, product(on.shape(x)[:3]), on.shape(x)[3]), directions, 0)
            for name, x in given.items()
        }
        results = []
        for index in range(directions):
            own = {name: parts[index] for name, parts in matrices.items()}
            sequence, state = self._run_direction(on, index, rows, steps, own, lengths)
            results.append([on.reshape(sequence, steps, 1, batch, hidden)])
            results[-1] += [on.reshape(part, 1, 1, batch, hidden) for part in state]
        return tuple(on.join(parts, 1) for parts in zip(*results))

    def _run_direction(
        self, on: Any, index: int, rows: Any, steps: int, own: Mapping[str, Any], lengths: Any
    ) -> tuple[Any, list[Any]]:
        count = len(self.usual_activations)
        activations = self.activation_descs[index * count : (index + 1) * count]
        bias, step = self._cell(on, own, *activations)
        # Everything that does not depend on the state is one product over all steps.
        projected = on.split(on.project(rows, own["weight"], bias), steps, 0)
        zeros = on.zeros(on.shape(projected[0])[0], on.shape(own["recurrence"])[1])
        state = [own.get(name, zeros) for name in ("hidden state", "cell state")[: self.state_count]]
        outputs = [zeros] * steps
        for done, time in enumerate(range(steps)[:: -1 if index or self.direction == "backward" else 1]):
            state = [on.carry(part, steps - done) for part in state] if done else state
            new = step(projected[time], *state)
            if lengths is None:
                outputs[time], state = new[0], new
            else:
                outputs[time] = on.while_running(lengths, time, new[0], zeros)
                state = [on.while_running(lengths, time, *pair) for pair in zip(new, state)]
        return on.join(outputs, 0), state

    def _cell(self, on: Any, own: Mapping[str, Any], *activations: Op) -> tuple[Any, Any]:
        """The bias of the input's projection, and `step(projection, *state)`, which gives the next state."""
        raise NotImplementedError


def _total_bias(on: Any, own: Mapping[str, Any]) -> Any:
    if "bias" not in own:
        return None
    of_input, of_state = on.split(own["bias"], 2, 1)
    return of_input + of_state


class RecurrentNetwork(Recurrent):
    """DirectML's RNN, with ONNX's tensors padded to rank 4. Its outputs are the sequence and the last state."""

    name = "recurrent_network"
    dml = ("RNN",)
    gate_count = 1
    usual_activations = ("tanh",)

    def _cell(self, on: Any, own: Mapping[str, Any], *activations: Op) -> tuple[Any, Any]:
        return _total_bias(on, own), lambda x, h: [on.activate(activations[0], on.project(h, own["recurrence"], x))]


class GatedRecurrentUnit(Recurrent):
    """DirectML's GRU, with ONNX's tensors padded to rank 4. Its outputs are the sequence and the last state."""

    name = "gated_recurrent_unit"
    dml = ("GRU",)
    gate_count = 3
    usual_activations = ("sigmoid", "tanh")
    linear_before_reset: bool = False

    def _cell(self, on: Any, own: Mapping[str, Any], *activations: Op) -> tuple[Any, Any]:
        gate, candidate = activations
        input_bias, state_bias = on.split(own["bias"], 2, 1) if "bias" in own else (None, None)
        candidate_weight = on.split(own["recurrence"], 3, 0)[2]
        candidate_bias = None if state_bias is None else on.split(state_bias, 3, 1)[2]

        def step(x: Any, h: Any) -> list[Any]:
            xz, xr, xn = on.split(x, 3, 1)
            hz, hr, hn = on.split(on.project(h, own["recurrence"], state_bias), 3, 1)
            update, reset = on.activate(gate, xz + hz), on.activate(gate, xr + hr)
            hn = reset * hn if self.linear_before_reset else on.project(reset * h, candidate_weight, candidate_bias)
            new = on.activate(candidate, xn + hn)
            return [new + update * (h - new)]

        return input_bias, step


class LongShortTermMemory(Recurrent):
    """DirectML's LSTM, with ONNX's tensors padded to rank 4. Its outputs are the sequence and both last states."""

    name = "long_short_term_memory"
    dml = ("LSTM",)
    undefined = (
        "How gates couple is not documented. As in ONNX Runtime, `cpu` makes the forget gate 1 - the input gate."
    )
    gate_count = 4
    state_count = 2
    usual_activations = ("sigmoid", "tanh", "tanh")
    clip_threshold: float = 0.0
    use_clip_threshold: bool = False
    couple_input_forget: bool = False

    def has_gradient(self, node: Node) -> bool:
        usual = tuple(OPS[name]() for name in self.usual_activations) * self.direction_count
        is_plain = not (self.use_clip_threshold or self.couple_input_forget or any(node.inputs[6:]))
        return is_plain and self.activation_descs == usual and node.output.shape[0] <= MAX_UNROLLED_STEPS

    def gradient(self, b: Builder, node: Node, *grads: Any) -> Sequence[Value | None]:
        if not self.has_gradient(node):
            return super().gradient(b, node, *grads)
        return lstm_gradient(b, node, grads, [self.direction == "backward", True][: self.direction_count])

    def _cell(self, on: Any, own: Mapping[str, Any], *activations: Op) -> tuple[Any, Any]:
        gate, candidate, squash = activations
        peep_input, peep_output, peep_forget = on.split(own["peephole"], 3, 1) if "peephole" in own else [None] * 3
        limit = self.clip_threshold

        def activated(activation: Op, x: Any, peephole: Any = None, cell: Any = None) -> Any:
            x = x if peephole is None else x + peephole * cell
            if self.use_clip_threshold:
                x = on.activate(Clip(min=-limit, max=limit), x)
            return on.activate(activation, x)

        def step(x: Any, h: Any, c: Any) -> list[Any]:
            i, o, f, new = on.split(on.project(h, own["recurrence"], x), 4, 1)
            i = activated(gate, i, peep_input, c)
            f = 1 - i if self.couple_input_forget else activated(gate, f, peep_forget, c)
            c = f * c + i * activated(candidate, new)
            return [activated(gate, o, peep_output, c) * on.activate(squash, c), c]

        return _total_bias(on, own), step
