"""One model under test: its cases, its goldens and its compiled targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dmlc.compiler import PathLike
from dmlc.dims import evaluate
from dmlc.errors import Error, located
from dmlc.files import relative_to
from dmlc.frontend.model import Sample
from dmlc.golden.cases import Case, read_cases
from dmlc.golden.reference import checksums
from dmlc.golden.store import Record, golden_path, read_records
from dmlc.golden.targets import Matrix
from dmlc.golden.tolerance import Tolerance
from dmlc.samples import by_port, is_picture, read_sample, read_test_data, read_values

# The default case halves each free dimension until it is no larger than this, to keep its golden small.
_DEFAULT_CASE_SIZE = 64


class MissingGolden(Error):
    """A case has nothing to be compared with."""


@dataclass(frozen=True)
class Golden:
    """A case, ready to run: its inputs, and what each output must be."""

    name: str
    dims: Mapping[str, int]
    inputs: Mapping[str, np.ndarray]
    expected: Mapping[str, np.ndarray]
    # The precisions that it applies to, and for each output and precision its tolerance with defaults filled in.
    precisions: tuple[str, ...]
    tolerances: Mapping[tuple[str, str], Tolerance]
    # For an output that is expected to match a picture, the range to which a picture clips.
    clipped: Mapping[str, tuple[np.ndarray, np.ndarray]]
    # None if every expected output comes from elsewhere.
    record: Record | None

    @property
    def sample(self) -> Sample:
        return Sample(self.dims, self.inputs)


class Suite:
    """`settings` are those of `dmlc.compile`. A vendor, precision or ownership among them is the only one tried."""

    def __init__(self, path: PathLike, **settings: Any) -> None:
        self.path, self.golden_path = Path(path), golden_path(Path(path))
        self.matrix = Matrix(self.path, settings)
        self.model = self.matrix.shipped.model
        self.fixed_dims: Mapping[str, int] = settings.get("dims") or {}
        self.cases = read_cases(self.path, self.model.sections)

    @cached_property
    def records(self) -> dict[str, Record]:
        return read_records(self.golden_path)

    @cached_property
    def weights(self) -> dict[str, int]:
        return checksums(self.model.graph)

    def goldens(self) -> list[Golden]:
        return [self.golden(case) for case in self.cases]

    def golden(self, case: Case) -> Golden:
        sample = self.sample(case)
        external, clipped = self.external_outputs(case, sample)
        names = [port.name for port in self.model.graph.outputs]
        written = case.tolerances(names)
        record = None if len(external) == len(names) else self.records.get(case.name)
        expected = {**(record.outputs if record else {}), **external}
        if missing := [name for name in names if name not in expected]:
            problem = f"the case {case.name!r} has no golden for {', '.join(missing)} in {self.golden_path}"
            raise MissingGolden(problem, hint="record it with `dmlc test --update`")
        steps = self._rounding_steps(clipped)
        halves = {port.name for port in self.model.graph.outputs if port.numpy == np.float16}
        tolerances = {
            (name, precision): limits.resolved(expected[name], "fp16" if name in halves else precision, steps[name])
            for (name, precision), limits in written.items()
        }
        expected = {name: expected[name] for name in names}
        return Golden(case.name, sample.dims, sample.inputs, expected, case.precisions, tolerances, clipped, record)

    def sample(self, case: Case) -> Sample:
        return read_sample(self.model, case.fields, case.folder, self._small_dims() if case.is_default else None)

    def external_outputs(self, case: Case, sample: Sample) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The outputs that the case expects from elsewhere, and the range of each that is a picture."""
        ports = {port.name: port for port in self.model.graph.outputs}
        data = case.fields.get("data")
        folder = relative_to(self.path, data.text()) if data else case.folder
        with located(data.origin if data else None):
            outputs = read_test_data(folder, "output", list(ports.values())) if folder else {}
        clipped: dict[str, Any] = {}
        for name, entry in by_port(case.fields.get("expected"), list(ports.values())).items():
            array = read_values(entry, ports[name], self.path, {})
            if array.dtype.kind not in "fiub":
                raise entry.error(f"the expected {name} holds {array.dtype}, not numbers")
            is_file = bool(array.ndim) and isinstance(entry.content, str)
            if not array.ndim:
                array = np.broadcast_to(array, [evaluate(size, sample.dims) for size in ports[name].shape])
            outputs[name] = (
                array.astype(np.float64) if ports[name].dtype.is_float and array.dtype.kind != "f" else array
            )
            if is_file and is_picture(Path(entry.text())):
                clipped[name] = tuple(np.array(ports[name].as_image().levels).T[:, :, None, None])
        return outputs, clipped

    def named_files(self) -> list[Path]:
        """The files from which cases take their inputs and expected outputs."""
        graph = self.model.graph
        sides = (("inputs", list(graph.inputs)), ("expected", list(graph.outputs)))
        entries = [
            x for case in self.cases for key, ports in sides for x in by_port(case.fields.get(key), ports).values()
        ]
        return [relative_to(self.path, entry.content) for entry in entries if isinstance(entry.content, str)]

    def _small_dims(self) -> dict[str, int]:
        if recorded := self.records.get("default"):
            return {name: recorded.dims.get(name, size) for name, size in self.model.graph.dims.items()}
        program = self.matrix.shipped.program
        dims = dict(program.dims)
        for name in dims:
            while dims[name] > _DEFAULT_CASE_SIZE and not program.broken_guard(dims | {name: dims[name] // 2}):
                dims[name] //= 2
        return dims

    def _rounding_steps(self, clipped: Mapping[str, Sequence[np.ndarray]]) -> dict[str, float]:
        """How far rounding alone may move each output: half a level of a picture, or one of a quantised value."""
        graph = self.model.graph
        rounds = any(
            ("quantize" in node.op.name or (node.op.name == "cast" and node.operands[0].dtype.is_float))
            and node.output.dtype.bits <= 8
            for node in graph.nodes
        )
        steps = {port.name: float(rounds and port.dtype.bits <= 8 and not port.boolean) for port in graph.outputs}
        return steps | {
            name: max(steps[name], float(np.max(high - low)) / 510) for name, (low, high) in clipped.items()
        }
