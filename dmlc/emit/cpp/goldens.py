"""A model's goldens as a C++ test program and its data."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING

import numpy as np

from dmlc.dims import evaluate
from dmlc.dml.program import Port, Program
from dmlc.emit import Files
from dmlc.emit.cpp import describe, packaged, render
from dmlc.emit.cpp.syntax import braces, string_literal
from dmlc.emit.cpp.variants import data_ports, predicate
from dmlc.emit.cpp.weights import WeightsFile
from dmlc.errors import Error, Unsupported, warn

if TYPE_CHECKING:
    from dmlc.golden import Golden


def emit_test(program: Program, goldens: Sequence[Golden], name: str | None) -> Files:
    data = WeightsFile([])
    data.store(bytes(8))  # So that an offset of 0 can mean none.
    cases = []
    for golden in goldens:
        if guard := program.broken_guard(golden.dims):
            warn(f"the case {golden.name!r} is left out: the C++ needs {guard}", guard.origin)
        else:
            cases.append(_case(program, golden, data))
    if not cases:
        raise Error(f"no case of {program.name} fits the C++")
    content, header = data.finish()
    about = describe(program, name)
    return {
        f"{about['stem']}_test.cpp": render("test.cpp", **about, cases=cases, data_header=header),
        f"{about['stem']}_test.data": content,
        "dmlc_test.h": packaged("runtime/dmlc_test.h"),
    }


def _case(program: Program, golden: Golden, data: WeightsFile) -> list[str]:
    """The fields of a dmlc::test::Case."""
    inputs, outputs = data_ports(program)
    given = []
    for port in program.inputs:
        if port.name in golden.inputs:
            offset = data.store(_fitted(golden.inputs[port.name], port, golden.dims).astype(port.numpy).tobytes())
            given.append(braces([*_position(port, inputs, [pair.input for pair in program.state]), offset]))
    expected = []
    for port in program.outputs:
        values = _fitted(golden.expected[port.name], port, golden.dims).astype(np.float64)
        clip_offset = 0
        if port.name in golden.clipped:
            limits = [np.broadcast_to(limit, values.shape) for limit in golden.clipped[port.name]]
            clip_offset = data.store(np.stack(limits, axis=-1, dtype=np.float64).tobytes())
        tolerances = [
            braces("unset" if limit is None else float(limit) for limit in astuple(golden.tolerances[port.name, key]))
            for key in ("fp32", "fp16")
        ]
        position = _position(port, outputs, [pair.output for pair in program.state])
        expected.append(braces([*position, data.store(values.tobytes()), clip_offset, *tolerances]))
    variants = [predicate(variant) for variant in program.variants if variant.precision in golden.precisions]
    dims = [golden.dims[dim] for dim in program.dims]
    return [string_literal(golden.name), braces(dims), braces(variants), braces(given), braces(expected)]


def _position(port: Port, bound: list[Port], states: list[str]) -> tuple[str, int]:
    return ("true", states.index(port.name)) if port.name in states else ("false", bound.index(port))


def _fitted(array: np.ndarray, port: Port, dims: Mapping[str, int]) -> np.ndarray:
    shape = tuple(evaluate(size, dims) for size in port.shape)
    if port.dtype.bits == 4:
        raise Unsupported(f"a test program cannot hold {port.name}, which is {port.dtype}", port.origin)
    if array.shape != shape:
        raise Error(f"the goldens have {port.name} as {list(array.shape)}, and the C++ as {list(shape)}", port.origin)
    return array
