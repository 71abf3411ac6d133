"""A graph as the calls that built it. Each call is one node of a spec, however many operators it expands into."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from dmlc.builder import Builder
from dmlc.graph import Value
from dmlc.op import Op


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    op: str
    # Values, plain numbers, and None where absent.
    inputs: tuple[Any, ...]
    # A weight is a Value here.
    fields: Mapping[str, Any]
    outputs: tuple[Value, ...]

    @property
    def makes(self) -> list[Value]:
        """The outputs that are not just inputs passed on."""
        return [x for x in self.outputs if x not in self.reads]

    @property
    def reads(self) -> list[Value]:
        return [x for x in (*self.inputs, *self.fields.values()) if isinstance(x, Value)]


class RecordingBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self._named: set[Value] = set()
        self._in_step = False

    def ops(self, name: str, /, *inputs: Any, **fields: Any) -> tuple[Value, ...]:
        return self._record(name, inputs, fields, partial(super().ops, name, *inputs, **fields))

    def apply_all(self, op: Op, *inputs: Value | None) -> tuple[Value, ...]:
        return self._record(op.name, inputs, vars(op), partial(super().apply_all, op, *inputs))

    def on_device(self, value: Value) -> Value:
        """The value as the graph has it."""
        return value

    def _record(
        self, op: str, inputs: Sequence[Any], fields: Mapping[str, Any], build: Callable[[], tuple[Value, ...]]
    ) -> tuple[Value, ...]:
        if self._in_step:
            return build()
        self._in_step = True
        try:
            outputs = build()
        finally:
            self._in_step = False
        # A call that adds no node can still uncover a value that an earlier one kept inside.
        if any(x.producer and x not in self._named for x in outputs):
            self._named.update(outputs)
            given = tuple(self.on_device(x) if isinstance(x, Value) else x for x in inputs)
            self.steps.append(Step(self.scope, op, given, fields, outputs))
        return outputs


def live_steps(steps: Sequence[Step], outputs: Iterable[Value]) -> list[Step]:
    needed, live = set(outputs), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.makes):
            live.append(step)
            needed.update(step.reads)
    return live[::-1]
