"""What is run on the device, and how it is compared with `cpu`."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dmlc.compiler import compilation, compile
from dmlc.dml import schema
from dmlc.dml.program import Program
from dmlc.errors import Unsupported
from dmlc.golden.tolerance import Tolerance, compare, finite_peak
from dmlc.op import OPS
from dmlc.options import FEATURE_LEVELS
from dmlc.runtime.device import Device
from dmlc.runtime.session import Session
from dmlc.samples import read_sample
from dmlc.selftest.operators import NODE_CASES, NodeCase

Arrays = Mapping[str, np.ndarray]

# An element may be off by this share of the largest expected magnitude plus its own. They are wide, because the aim
# is to find another meaning, and D3D12 allows 8e-4 in a sine.
_BOUNDS = {"fp32": 1e-3, "fp16": 2e-2}
# Layout, precision and ownership, with each pair of values once.
_TARGETS = [("nchw", "fp32", "dml"), ("nhwc", "fp32", "app"), ("nhwc", "fp16", "dml"), ("nchw", "fp16", "app")]
_LARGEST_FREE_DIM = 32


class Outcome(NamedTuple):
    name: str
    # passed, failed, skipped, error or crashed
    status: str
    details: str = ""
    max_error: float | None = None
    # The DirectML operator that it is about, if it is about one.
    operator: str | None = None


@dataclass(frozen=True)
class OperatorCheck:
    name: str
    operator: str
    precision: str
    case: NodeCase

    def run(self, device: Device) -> Outcome | None:
        """None if this version of the operator cannot express the case."""
        prepared = self.prepare()
        # Rounding to a grid may go either way.
        return _against_cpu(self, *prepared, device, int("quantize" in self.case.op)) if prepared else None

    def prepare(self) -> tuple[Program, Arrays] | None:
        floats = np.dtype(np.float16 if self.precision == "fp16" else np.float32)
        arrays = [x.astype(floats) if x is not None and x.dtype.kind == "f" else x for x in self.case.inputs]
        inputs = {f"x{index}": array for index, array in enumerate(arrays) if array is not None}
        outputs = [f"y{index}" for index in range(self.case.output_count)]
        node = {"op": self.case.op, "out": outputs, **self.case.fields}
        node["in"] = [None if array is None else f"x{index}" for index, array in enumerate(arrays)]
        ports = {name: {"shape": array.shape, "dtype": array.dtype.name} for name, array in inputs.items()}
        spec = {"dmlc": 1, "weights": {"seed": 0}, "inputs": ports, "nodes": {"node": node}, "outputs": outputs}
        other_versions = set(OPS[self.case.reaches].dml) - {self.operator}
        try:
            program = compile(
                json.dumps(spec).encode(),
                vendor="other",
                optimize=False,
                feature_level=FEATURE_LEVELS[-1],
                operators=set(schema.OPERATOR_TYPES) - other_versions,
            )
        except Unsupported:
            return None
        if not any(operator.desc.type == self.operator for operator in program.variants[0].operators):
            return None
        return program, inputs


@dataclass(frozen=True)
class ModelCheck:
    name: str
    path: Path
    precision: str
    settings: Mapping[str, Any]
    operator = None

    def run(self, device: Device) -> Outcome:
        compiled = compilation(self.path, precision=self.precision, **self.settings)
        dims = {name: min(size, _LARGEST_FREE_DIM) for name, size in compiled.program.dims.items()}
        sample = read_sample(compiled.model, {}, dims=None if compiled.program.broken_guard(dims) else dims)
        return _against_cpu(self, compiled.program, sample.inputs, device, steps=1)


Check = OperatorCheck | ModelCheck


def all_checks(models: Sequence[Path]) -> list[Check]:
    checks: list[Check] = list(_operator_checks())
    for path in models:
        for layout, precision, ownership in _TARGETS:
            name = f"{path.as_posix()} {layout} {precision} {ownership}"
            checks.append(ModelCheck(name, path, precision, {"layout": layout, "ownership": ownership}))
    return checks


def _operator_checks() -> Iterator[OperatorCheck]:
    numbers: Counter[str] = Counter()
    for case in NODE_CASES:
        numbers[case.reaches] += 1
        has_floats = any(array is not None and array.dtype.kind == "f" for array in case.inputs)
        for operator in OPS[case.reaches].dml:
            for precision in ("fp32", "fp16") if has_floats else ("fp32",):
                name = f"{operator} #{numbers[case.reaches]}" + f" {precision}" * has_floats
                yield OperatorCheck(name, operator, precision, case)


def _against_cpu(check: Check, program: Program, inputs: Arrays, device: Device, steps: int) -> Outcome:
    def outcome(status: str, details: str = "", max_error: float | None = None) -> Outcome:
        return Outcome(check.name, status, details, max_error, check.operator)

    if (level := program.variants[0].feature_level) > device.capabilities.feature_level:
        return outcome("skipped", f"it needs feature level {level}")
    if check.precision == "fp16" and not device.capabilities.fp16:
        return outcome("skipped", "the device has no fp16")
    with Session(program, "cpu") as reference, Session(program, device) as session:
        expected = reference.run(inputs)
        try:
            actual = session.run(inputs)
        except Unsupported as refusal:
            return outcome("skipped", refusal.message)
    problems, errors = [], []
    for name, wanted in expected.items():
        comparison = compare(actual[name], wanted, _tolerance(wanted, check.precision, steps))
        errors.append(comparison.max_error)
        if comparison.problems:
            problems.append(f"{name}: {comparison}")
    largest = max(errors, default=0.0)
    return outcome("failed" if problems else "passed", "\n".join(problems), largest if np.isfinite(largest) else None)


def _tolerance(expected: np.ndarray, precision: str, steps: int) -> Tolerance:
    if expected.dtype.kind != "f":
        return Tolerance(atol=steps)
    return Tolerance(atol=_BOUNDS[precision] * finite_peak(expected), rtol=_BOUNDS[precision])
