"""Sets of inputs that a model names, for its tests and for calibration: files, pictures, numbers or a seed."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from dmlc.builder import Builder
from dmlc.dims import Guard, evaluate, free_dims
from dmlc.dml.program import Port
from dmlc.errors import Error, did_you_mean, import_extra, located, warn
from dmlc.files import explained, relative_to
from dmlc.frontend.model import Model, Sample
from dmlc.frontend.spec.document import Entry
from dmlc.frontend.spec.values import Scope, read, read_operand
from dmlc.frontend.weight_files import read_array, read_arrays
from dmlc.frontend.weights import seeded_uniform
from dmlc.graph import Graph, Value
from dmlc.host import expect_memory
from dmlc.ops.evaluate import evaluate as evaluate_graph
from dmlc.ops.pixels import complete, frames_type, to_tensor
from dmlc.pixels import Pixels
from dmlc.runtime.shapes import solve

# Each sample is a file, a folder of ONNX test data, or arrays by name.
_Source = str | os.PathLike[str] | Mapping[str, np.ndarray]
Calibration = _Source | Sequence[_Source]

SAMPLE_KEYS = ("dims", "seed", "inputs", "data")
_ARCHIVES = (".npz", ".safetensors")


def read_sample(
    model: Model, fields: Mapping[str, Entry], folder: Path | None = None, dims: Mapping[str, int] | None = None
) -> Sample:
    """`fields` has any of SAMPLE_KEYS. `folder` stands for `data`, and `dims` for the model's defaults."""
    graph, owner = model.graph, model.sources[0]
    ports = list(graph.inputs)
    entries, given_dims = by_port(fields.get("inputs"), ports), _read_dims(model, fields.get("dims"))
    if "data" in fields:
        folder = relative_to(owner, fields["data"].text())
    with located(fields["data"].origin if "data" in fields else None):
        arrays = read_test_data(folder, "input", ports) if folder else {}
    files = sorted(folder.glob("*.pb")) if folder else []
    for port in ports:
        if (entry := entries.get(port.name)) and not isinstance(entry.content, dict):
            arrays[port.name] = read_values(entry, port, owner, given_dims)
            if isinstance(entry.content, str) and arrays[port.name].ndim:
                files.append(relative_to(owner, entry.content))

    sizes = _dims_of(graph, arrays, dims or graph.dims, given_dims)
    seed = abs(read(fields["seed"], int)) if "seed" in fields else 0
    inputs = {}
    for port in ports:
        entry = entries.get(port.name)
        shape = tuple(evaluate(size, sizes) for size in port.shape)
        with located(entry.origin if entry else None):
            given = arrays[port.name] if port.name in arrays else _seeded(port, shape, seed, entry)
            inputs[port.name] = _fitted(given, port, shape)
    return Sample(sizes, inputs, tuple(files))


def read_calibration(model: Model, given: Calibration | None) -> tuple[Sample, ...]:
    """The samples in `given`, or else those of the spec's `calibration` section."""
    if given is not None:
        sources = [given] if isinstance(given, str | os.PathLike | Mapping) else list(given)
        if not all(isinstance(x, str | os.PathLike | Mapping) for x in sources):
            raise Error("a calibration sample is a path, or arrays by their inputs' names")
        return tuple(_whole_sample(model, x if isinstance(x, Mapping) else Path(x)) for x in sources)
    samples = []
    for entry in model.sections["calibration"].items() if "calibration" in model.sections else ():
        if isinstance(entry.content, dict):
            samples.append(read_sample(model, entry.mapping(SAMPLE_KEYS)))
        else:
            with located(entry.origin):
                samples.append(_whole_sample(model, relative_to(model.sources[0], entry.text())))
    return tuple(samples)


def with_valid_calibration(model: Model, guards: Sequence[Guard]) -> Model:
    """Without the samples at whose sizes the graph, as it has been rewritten, does not hold."""
    usable = []
    for sample in model.calibration:
        if broken := next((guard for guard in guards if not guard.holds(sample.dims)), None):
            warn(f"a calibration sample is ignored: the model is compiled assuming {broken}", broken.origin)
        else:
            usable.append(sample)
    return replace(model, calibration=tuple(usable))


def by_port(entry: Entry | None, ports: Sequence[Port]) -> dict[str, Entry]:
    """A mapping from ports' names. Where there is one port, its value may stand alone."""
    if entry and len(ports) == 1 and not isinstance(entry.content, dict):
        return {ports[0].name: entry}
    return entry.mapping([port.name for port in ports]) if entry else {}


def read_values(entry: Entry, port: Port, owner: Path, dims: Mapping[str, int]) -> np.ndarray:
    """Inline numbers, or the contents of the file that the entry names."""
    if (numbers := read_operand(entry, Scope())) is not None:
        return np.asarray(numbers)
    with located(entry.origin):
        return read_tensor(relative_to(owner, entry.text()), port, dims)


def is_picture(path: Path) -> bool:
    return path.suffix.lower() not in (".npy", ".pb", *_ARCHIVES)


def read_tensor(path: Path, port: Port, dims: Mapping[str, int]) -> np.ndarray:
    suffix = path.suffix.lower()
    if is_picture(path):
        return _read_picture(path, port, dims)
    if suffix == ".npy":
        return read_array(path)
    if suffix == ".pb":
        return _read_onnx_tensor(path)
    arrays = read_arrays(path)
    if port.name not in arrays:
        raise Error(f"{path} has no array {port.name!r}", hint=did_you_mean(port.name, arrays))
    return arrays[port.name]


def read_test_data(folder: Path, side: str, ports: Sequence[Port]) -> dict[str, np.ndarray]:
    """ONNX's test data: input_0.pb, input_1.pb and so on, in the order of the ports, and likewise output_0.pb."""
    return {port.name: _read_onnx_tensor(folder / f"{side}_{index}.pb") for index, port in enumerate(ports)}


def _read_onnx_tensor(path: Path) -> np.ndarray:
    onnx = import_extra("onnx", "onnx")
    with explained("read", path):
        content = path.read_bytes()
    try:
        return onnx.numpy_helper.to_array(onnx.load_tensor_from_string(content), str(path.parent))
    except Exception as error:  # Protobuf, ONNX and NumPy each have their own for a damaged tensor.
        raise Error(f"cannot read {path} as an ONNX tensor: {error}") from error


def _read_picture(path: Path, port: Port, dims: Mapping[str, int]) -> np.ndarray:
    """As a session converts one: free dimensions follow the picture, and it is cropped and scaled to any others."""
    from dmlc.runtime.pictures import read_picture

    image, frame = port.as_image(), np.atleast_3d(read_picture(path))
    size = tuple(
        evaluate(n, dims) if free_dims(n) <= dims.keys() else own for n, own in zip(port.shape[2:], frame.shape)
    )
    pixels = complete(Pixels("rgb8" if frame.shape[2] == 3 else "gray8", frame.shape[1], frame.shape[0]), (1, 1, *size))
    b, frames = Builder(), Value("frames", frames_type(pixels, 1))
    graph = b.finish({}, {Port("frames", *frames.type): frames}, {port: to_tensor(b, frames, pixels, image, size)})
    tensor = evaluate_graph(graph, {"frames": frame[None]})[port.name]
    batch = evaluate(port.shape[0], dims) if free_dims(port.shape[0]) <= dims.keys() else 1
    return np.repeat(tensor if port.dtype.is_float else tensor.round(), batch, axis=0)


def _whole_sample(model: Model, source: Path | Mapping[str, np.ndarray]) -> Sample:
    """One file, folder or mapping that holds every input."""
    graph, files = model.graph, (source,) if isinstance(source, Path) else ()
    if isinstance(source, Path):
        if source.is_dir():
            return read_sample(model, {}, source)
        if len(graph.inputs) > 1 and source.suffix.lower() not in _ARCHIVES:
            raise Error(f"{source} holds one tensor, and there are {len(graph.inputs)} inputs", hint="use an .npz file")
        source = {port.name: read_tensor(source, port, {}) for port in graph.inputs}
    if missing := [port.name for port in graph.inputs if port.name not in source]:
        raise Error(f"a calibration sample lacks the input {missing[0]!r}")
    sizes = _dims_of(graph, source, graph.dims, {})
    shapes = {port: tuple(evaluate(size, sizes) for size in port.shape) for port in graph.inputs}
    inputs = {port.name: _fitted(np.asarray(source[port.name]), port, shapes[port]) for port in shapes}
    return Sample(sizes, inputs, files)


def _read_dims(model: Model, entry: Entry | None) -> dict[str, int]:
    """A dimension that -D has fixed is no longer the sample's to choose."""
    declared = model.sections["dims"].mapping() if "dims" in model.sections else {}
    entries = entry.mapping([*declared, *model.graph.dims]) if entry else {}
    sizes = {name: read(size, int) for name, size in entries.items() if name in model.graph.dims}
    for name, size in sizes.items():
        if size < 1:
            raise entries[name].error("a dimension must be at least 1")
    return sizes


def _dims_of(
    graph: Graph, arrays: Mapping[str, np.ndarray], defaults: Mapping[str, int], known: Mapping[str, int]
) -> dict[str, int]:
    ports = [port for port in graph.inputs if port.name in arrays and np.ndim(arrays[port.name]) == len(port.shape)]
    return solve(defaults, known, [pair for port in ports for pair in zip(port.shape, np.shape(arrays[port.name]))])


def _seeded(port: Port, shape: tuple[int, ...], seed: int, entry: Entry | None) -> np.ndarray:
    fields = entry.mapping(["seed", "range"]) if entry else {}
    low, high = read(fields["range"], tuple[float, float]) if "range" in fields else _usual_range(port)

    def scaled(uniform: np.ndarray) -> np.ndarray:
        return low + uniform * (high - low) if port.dtype.is_float else np.floor(low + uniform * (high - low + 1))

    return seeded_uniform(abs(read(fields["seed"], int)) if "seed" in fields else seed, port.name, shape, mapped=scaled)


def _usual_range(port: Port) -> tuple[float, float]:
    if port.value_range:
        return port.value_range
    if port.dtype.is_float:
        return -1, 1
    if port.boolean or port.dtype.bits > 8:
        return 0, 1  # Good both as a mask and as an index.
    least = -(2 ** (port.dtype.bits - 1)) if port.numpy.kind == "i" else 0
    return least, least + 2**port.dtype.bits - 1


def _fitted(array: np.ndarray, port: Port, shape: tuple[int, ...]) -> np.ndarray:
    if array.ndim and array.shape != shape:
        raise Error(f"the input {port.name!r} has shape {list(array.shape)}, and {list(shape)} is needed")
    if array.dtype.kind not in "fiub":
        raise Error(f"the input {port.name!r} holds {array.dtype}, not numbers")
    expect_memory(port.numpy.itemsize * prod(shape), f"the input {port.name!r}")
    with np.errstate(all="ignore"):
        fitted = np.broadcast_to(array, shape).astype(port.numpy, order="C")
    if not port.dtype.is_float and (fitted != array).any():
        raise Error(f"the input {port.name!r} holds values that are not {port.numpy}")
    return fitted
