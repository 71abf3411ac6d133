"""Finds where a wrong result first parts from the golden: in a weight, the model, a pass or a kernel.

A value keeps its name for as long as it keeps its numbers, so graphs are compared name by name.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from dmlc.dml.program import Port
from dmlc.errors import Origin
from dmlc.golden.reference import checksums, sketch, sketch_distance
from dmlc.golden.store import Record
from dmlc.golden.suite import Golden
from dmlc.golden.targets import Target
from dmlc.golden.tolerance import DEFAULT_BOUNDS, difference, finite_peak
from dmlc.graph import Graph, Node, Value
from dmlc.ops.evaluate import evaluate_node, trace
from dmlc.ops.views import View, beneath_views
from dmlc.plan.variant import plan_variant
from dmlc.runtime.device import Device
from dmlc.tensor import DType

Arrays = Mapping[str, np.ndarray]
Values = dict[Value, np.ndarray]

# Relative errors that rounding cannot explain: in float64, and after a pass that folds constants in float32.
_MODEL_CHANGED = 1e-8
_PASS_CHANGED = 1e-5


class Layer(NamedTuple):
    name: str
    # The largest error as a share of the largest expected magnitude; for a changed model, an estimate.
    error: float
    node: Node | None


class Diagnosis(NamedTuple):
    culprit: Literal["weight", "input", "model", "pass", "kernel", "rounding", "plan"]
    text: str
    node: Node | None = None
    layers: Sequence[Layer] = ()

    @property
    def origin(self) -> Origin | None:
        return self.node.origin if self.node else None

    def __str__(self) -> str:
        return "\n".join([f"{self.origin}: {self.text}", *self.origin.excerpt()]) if self.origin else self.text


def diagnose(golden: Golden, target: Target, device: Device, passes: Callable[[Arrays], bool]) -> Diagnosis:
    """`passes` says whether a set of outputs is within the case's tolerance."""
    written = target.stages[0].graph
    reference = dict(trace(written, golden.inputs, golden.dims))
    if golden.record and (changed := _changed_model(written, reference, golden.record)):
        return changed
    if not passes(_outputs(written, reference)):
        text = "the graph as written already differs from what is expected, so no pass or kernel is at fault"
        return Diagnosis("model", text, next(iter(written.outputs.values())).producer)
    named = {value.name: array for value, array in reference.items()}
    return _faulty_pass(golden, target, named, passes) or _faulty_run(golden, target, device, named, passes)


def changed_weights(now: Mapping[str, int], recorded: Mapping[str, int]) -> list[str]:
    return [name for name in {**now, **recorded} if now.get(name) != recorded.get(name)]


def _changed_model(graph: Graph, reference: Values, record: Record) -> Diagnosis | None:
    layers = [
        Layer(value.name, sketch_distance(sketch(array), record.sketches[value.name]), value.producer)
        for value, array in reference.items()
        if value.name in record.sketches
    ]
    first = next((layer for layer in layers if layer.error > _MODEL_CHANGED), None)
    if first and not first.node:
        return Diagnosis("input", f"the input {first.name!r} is not the one that was recorded", None, layers)
    if names := changed_weights(checksums(graph), record.weights):
        reader = next((n for n in graph.nodes if not isinstance(n.op, View) and _reads(n, names[0])), None)
        others = f" (and {len(names) - 1} more)" if len(names) > 1 else ""
        text = f"the weight {names[0]!r}{others} has changed since the golden was recorded"
        return Diagnosis("weight", text + (f"; results first part at {reader.name}" if reader else ""), reader, layers)
    if first and first.node:
        text = f"results first part at {first.node.name}: the node or its operator has changed since it was recorded"
        return Diagnosis("model", text, first.node, layers)
    return None


def _faulty_pass(golden: Golden, target: Target, named: Arrays, passes: Callable[[Arrays], bool]) -> Diagnosis | None:
    for before, stage in pairwise(target.stages):
        if stage.graph.nodes is before.graph.nodes:
            continue
        values = dict(trace(stage.graph, golden.inputs, golden.dims))
        if not passes(_outputs(stage.graph, values)):
            layers = _layers(values, named)
            node = _first_above(layers, _PASS_CHANGED)
            place = f", at {node.name}" if node else ""
            return Diagnosis("pass", f"results first part in the pass {stage.name}{place}", node, layers)
    return None


def _faulty_run(
    golden: Golden, target: Target, device: Device, named: Arrays, passes: Callable[[Arrays], bool]
) -> Diagnosis:
    """Holds each operator to its definition on the very inputs that the device gave it, so no error is inherited."""
    graph = target.stages[-1].graph
    values = _every_value(golden, target, device)
    layers = _layers({value: array for value, array in values.items() if value.producer}, named)
    for node in graph.nodes:
        inputs = [
            None if x is None else values[x] if x.data is None else _rounded(x.data, x.dtype) for x in node.inputs
        ]
        for value, defined in zip(node.outputs, evaluate_node(node, inputs, golden.dims)):
            if value not in values:
                values[value] = defined
                continue
            limit = DEFAULT_BOUNDS["fp16" if value.dtype == DType.FLOAT16 else "fp32"][0]
            if (error := _relative_error(values[value], _rounded(defined, value.dtype), nan_agrees=True)) > limit:
                text = f"results first part at {node.name}: on {device.name}, its {node.op.name} is off by {error:.2g}"
                return Diagnosis(
                    "kernel", f"{text} of its peak from the definition, given the same inputs", node, layers
                )
    if passes(_outputs(graph, values)):
        text = f"each operator is right when every value is kept, so {device.name}'s fusions or memory plan is at fault"
        return Diagnosis("plan", text, None, layers)
    worst = max((layer.error for layer in layers), default=0.0)
    culprit = _first_above(layers, min(worst / 2, DEFAULT_BOUNDS[target.precision][0]) if worst < np.inf else 1e300)
    how = "overflows" if worst == np.inf else "rounding grows past the tolerance"
    place = f"results first part at {culprit.name}, where " if culprit else ""
    advice = "; declare input ranges or add calibration inputs" if target.precision == "fp16" else ""
    return Diagnosis(
        "rounding", f"{place}{target.precision} {how}, though each operator is right{advice}", culprit, layers
    )


def _every_value(golden: Golden, target: Target, device: Device) -> Values:
    """Runs the final graph with the output of each operator as an output of the graph."""
    graph, variant = target.stages[-1].graph, target.variant
    made = [x for node in graph.nodes if not isinstance(node.op, View) for x in node.outputs if graph.uses[x]]
    outputs = {Port(f"value {index}", x.dtype, x.shape, target_layout=True): x for index, x in enumerate(made)}
    opened = plan_variant(
        replace(graph, outputs=outputs), target.compiled.options, None, variant.layout, variant.precision
    )
    results = target.run(device, golden.sample, outputs=tuple(outputs), variants=(opened,))
    given = {value: golden.inputs[port.name] for port, value in graph.inputs.items()}
    return given | {value: results[port.name] for port, value in outputs.items()}


def _layers(values: Values, named: Arrays) -> list[Layer]:
    # Of several values with one name, the last is the one that took the name over.
    latest = {value.name: value for value in values if beneath_views(value).data is None}
    return [
        Layer(value.name, _relative_error(array, named[value.name]), value.producer)
        for value, array in values.items()
        if latest.get(value.name) is value and value.name in named and named[value.name].shape == array.shape
    ]


def _first_above(layers: Sequence[Layer], limit: float) -> Node | None:
    return next((layer.node for layer in layers if layer.error > limit), None)


def _relative_error(actual: np.ndarray, expected: np.ndarray, nan_agrees: bool = False) -> float:
    error = difference(actual, expected)
    if expected.dtype.kind != "f":
        error = np.maximum(error - (expected.dtype.itemsize == 1 and finite_peak(expected) > 1), 0)  # Rounding.
    return float(error.max(initial=0, where=~(nan_agrees & np.isnan(expected)))) / (finite_peak(expected) or 1)


def _rounded(array: np.ndarray, dtype: DType) -> np.ndarray:
    with np.errstate(over="ignore"):
        return array.astype(dtype.numpy)


def _outputs(graph: Graph, values: Values) -> dict[str, np.ndarray]:
    return {port.name: values[x] if x.data is None else x.data for port, x in graph.outputs.items()}


def _reads(node: Node, weight: str) -> bool:
    return any(beneath_views(value).name == weight for value in node.operands)
