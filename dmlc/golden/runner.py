"""Runs a model's cases on every target, and records them anew."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dmlc.errors import DeviceError
from dmlc.golden.cases import Case
from dmlc.golden.reference import record, sketch_distance
from dmlc.golden.store import Record, packed_records
from dmlc.golden.suite import Golden, MissingGolden, Suite
from dmlc.golden.targets import Target
from dmlc.golden.tolerance import Comparison, compare, difference
from dmlc.golden.tracing import Diagnosis, changed_weights, diagnose
from dmlc.runtime.device import Device


@dataclass
class Outcome:
    """One case on one target."""

    model: Path
    case: str
    target: str = ""
    problems: list[str] = field(default_factory=list)
    max_error: float = 0.0
    seconds: float = 0.0
    diagnosis: Diagnosis | None = None
    # The expected and the actual values of each output that failed.
    mismatches: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.case} [{self.target}]" if self.target else self.case

    @property
    def details(self) -> str:
        return "\n".join([*self.problems, *([str(self.diagnosis)] if self.diagnosis else [])])


def run_case(suite: Suite, case: Case, devices: Sequence[Device]) -> Iterator[Outcome]:
    try:
        golden = suite.golden(case)
    except MissingGolden as missing:
        yield Outcome(suite.path, case.name, problems=[str(missing)])
        return
    stale = _staleness(suite, golden)
    # A fault in one place fails many targets, and tracing costs far more than running.
    diagnoses: dict[tuple[str, str, str], Diagnosis] = {}
    for device in devices:
        for target in suite.matrix.targets(golden.dims, golden.precisions, device):
            outcome = Outcome(suite.path, case.name, f"{device.name} {target.label}")
            try:
                _judge(outcome, golden, target, device)
                outcome.problems += stale
                if outcome.problems:
                    if (key := (device.name, target.precision, target.variant.layout)) not in diagnoses:
                        diagnoses[key] = _traced(golden, target, device)
                    outcome.diagnosis = diagnoses[key]
            except DeviceError as error:
                outcome.problems.append(str(error))
            yield outcome
            if stale:
                return  # Every other target would say the same.


def updated(suite: Suite, cases: Sequence[Case]) -> tuple[bytes | None, list[str]]:
    """The new golden file, or None if the old one stands, and what happened to each case."""
    old = suite.records
    records = {case.name: old[case.name] for case in suite.cases if case.name in old}
    changes = [f"{name}: removed" for name in old if name not in records]
    for case in cases:
        sample = suite.sample(case)
        case.tolerances([port.name for port in suite.model.graph.outputs])
        if len(suite.external_outputs(case, sample)[0]) == len(suite.model.graph.outputs):
            records.pop(case.name, None)
            changes.append(f"{case.name}: left alone, as its expected outputs come from elsewhere")
            continue
        new = record(suite.matrix.valid_at(sample.dims).model.graph, sample)
        new = new._replace(dims={**suite.fixed_dims, **new.dims})
        change = _change(old[case.name], new) if case.name in old else "recorded"
        changes.append(f"{case.name}: {change or 'unchanged'}")
        if change:
            records[case.name] = new
    same = records.keys() == old.keys() and all(records[name] is old[name] for name in old)
    return None if same else packed_records(records), changes


def _judge(outcome: Outcome, golden: Golden, target: Target, device: Device) -> None:
    start = time.perf_counter()
    actual = target.run(device, golden.sample)
    for name, comparison in _compared(golden, target.precision, actual).items():
        outcome.max_error = max(outcome.max_error, comparison.max_error)
        if comparison.problems:
            outcome.problems.append(f"{name}: {comparison}")
            outcome.mismatches[name] = golden.expected[name], actual[name]
    outcome.seconds = time.perf_counter() - start


def _compared(golden: Golden, precision: str, actual: Mapping[str, np.ndarray]) -> dict[str, Comparison]:
    actual = {**actual, **{name: np.clip(actual[name], *limits) for name, limits in golden.clipped.items()}}
    return {
        name: compare(actual[name], expected, golden.tolerances[name, precision], precision)
        for name, expected in golden.expected.items()
    }


def _traced(golden: Golden, target: Target, device: Device) -> Diagnosis:
    def passes(outputs: Mapping[str, np.ndarray]) -> bool:
        return not any(comparison.problems for comparison in _compared(golden, target.precision, outputs).values())

    return diagnose(golden, target, device, passes)


def _staleness(suite: Suite, golden: Golden) -> list[str]:
    """Other weights fail a test even if its inputs happen not to show it."""
    if golden.record and (names := changed_weights(suite.weights, golden.record.weights)):
        return [f"weights have changed: {_some(names)}; if that is meant, run `dmlc test --update`"]
    return []


def _change(old: Record, new: Record) -> str:
    parts = [f"now at {dict(new.dims)}"] if old.dims != new.dims else []
    if names := changed_weights(new.weights, old.weights):
        parts.append(f"weights changed ({_some(names)})")
    for name in {**new.outputs, **old.outputs}:
        before, after = old.outputs.get(name), new.outputs.get(name)
        if before is None or after is None:
            parts.append(f"{name} {'added' if before is None else 'removed'}")
        elif (before.shape, before.dtype) != (after.shape, after.dtype):
            parts.append(f"{name} is now {after.dtype}{list(after.shape)}")
        # Another BLAS may round the last bit the other way, which is no reason to touch the file.
        elif not np.allclose(after, before, rtol=2e-7 * (after.dtype.kind == "f"), atol=0):
            parts.append(f"{name} moved by up to {difference(after, before).max():.3g}")
    same_inside = old.sketches.keys() == new.sketches.keys() and all(
        sketch_distance(new.sketches[name], recorded) < 1e-9 for name, recorded in old.sketches.items()
    )
    return ", ".join(parts) or ("" if same_inside else "same outputs from other nodes")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
