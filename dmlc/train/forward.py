"""The forward pass of a step: the model's graph again, with its weights as values that can change."""

from collections.abc import Mapping, Sequence

from dmlc.builder import Builder
from dmlc.dims import hint, product
from dmlc.errors import Error
from dmlc.graph import Node, Value
from dmlc.ops.normalization import BatchNormalization, BatchNormalizationTraining
from dmlc.ops.recurrent import Recurrent
from dmlc.ops.terms import Term, Terms
from dmlc.ops.views import beneath_views
from dmlc.passes.context import Context
from dmlc.passes.subpixel import at_low_resolution
from dmlc.train.backward import influenced

# PyTorch's default: how far a running statistic moves toward each batch's.
_STATISTICS_MOMENTUM = 0.1


class Forward:
    """Adds the model to `b`. In training, `statistics` holds the running ones as the model leaves them."""

    def __init__(
        self,
        b: Builder,
        context: Context,
        weights: Mapping[str, Value],
        statistics: Mapping[str, Value],
        training: bool,
        truncate: int,
    ) -> None:
        model, self._context = context.model, context
        self._b, self._graph, self._training, self._truncate = b, model.graph, training, truncate
        given = {model.parameters[name]: value for name, value in {**weights, **statistics}.items()}
        self._weights = {old: b.op("cast", new, dtype=old.dtype) for old, new in given.items()}
        self._differentiated = influenced(model.graph.nodes, [model.parameters[name] for name in weights if training])
        self.statistics = dict(statistics)
        # The nodes at which truncation stops a gradient.
        self.cuts: set[Node | None] = set()

    def __call__(self, inputs: Mapping[str, Value], wanted: Mapping[str, Value], copies: int) -> dict[str, Value]:
        """What becomes of the model's values `wanted`. Copies of the model share the first axis between them."""
        b = self._b
        shares = {name: b.ops("split", x, axis=0, count=copies) if copies > 1 else [x] for name, x in inputs.items()}
        runs = [self._run({name: parts[index] for name, parts in shares.items()}) for index in range(copies)]
        results = {name: [run.get(value, value) for run in runs] for name, value in wanted.items()}
        return {name: b.op("join", *parts, axis=0) if copies > 1 else parts[0] for name, parts in results.items()}

    def _run(self, inputs: Mapping[str, Value]) -> dict[Value, Value]:
        values = self._weights | {value: inputs[port.name] for port, value in self._graph.inputs.items()}
        for node in self._graph.nodes:
            with self._b.at(node.name, node.origin):
                results = self._add(node, [x and values.get(x, x) for x in node.inputs])
            values.update((old, new) for old, new in zip(node.outputs, results) if new)
        return values

    def _add(self, node: Node, inputs: Sequence[Value | None]) -> Sequence[Value | None]:
        b, op = self._b, node.op
        if self._training and isinstance(op, BatchNormalization):
            names = [beneath_views(value).name for value in node.operands[1:3]]
            if all(name in self.statistics for name in names):
                return [self._normalize_by_batch(op, names, *filter(None, inputs))]
        outputs = b.apply_all(op, *inputs)
        added, is_truncated = b.nodes[-1], self._truncate and isinstance(op, Recurrent)
        # Now and not among the passes, so that the backward pass is at low resolution too.
        if self._context.options.optimize and (rewritten := at_low_resolution(b, added, self._context)):
            return [rewritten]
        if self._differentiated.isdisjoint(node.outputs) or (op.has_gradient(node) and not is_truncated):
            return outputs
        parts = op.unroll(b, added, self._carry) if isinstance(op, Recurrent) else op.decompose(b, added)
        return [parts] if isinstance(parts, Value) else parts or outputs

    def _carry(self, state: Term, steps_left: int) -> Term:
        """Spans are counted from the end, so that a loss on the last step reaches back the whole length."""
        if self._truncate and steps_left % self._truncate == 0:
            state = state.f.identity(state)
            self.cuts.add(state.value.producer)
        return state

    def _normalize_by_batch(self, op: BatchNormalization, names: Sequence[str], x: Value, *parameters: Value) -> Value:
        f, (scale, bias) = Terms(self._b), parameters[2:]
        count = product(size for size, own in zip(x.shape, scale.shape) if own == 1)
        if hint(count) < 2:
            hint_text = f"use a larger batch, or freeze {names[0]}"
            raise Error("a batch normalisation needs more than one value for each channel", hint=hint_text)
        training = BatchNormalizationTraining(epsilon=op.epsilon, fused_activation=op.fused_activation)
        y, *measured = self._b.apply_all(training, x, scale, bias)
        # The running variance is the unbiased one.
        for name, new, correction in zip(names, measured, (1, int(count) / (int(count) - 1))):
            old = self.statistics[name]
            share = f.cast(f.reshape(new, shape=old.shape), dtype=old.dtype) * (_STATISTICS_MOMENTUM * correction)
            self.statistics[name] = (f(old) * (1 - _STATISTICS_MOMENTUM) + share).value
        return y
