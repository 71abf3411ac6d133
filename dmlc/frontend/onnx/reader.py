"""From an ONNX file to a Model."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from dmlc.builder import Initial
from dmlc.dims import Size
from dmlc.dml.program import Port
from dmlc.errors import Error, Origin, Unsupported, located
from dmlc.frontend.model import Model, Request
from dmlc.frontend.onnx.call import Item
from dmlc.frontend.onnx.definitions import opsets_of, schema_of
from dmlc.frontend.onnx.guessing import InvalidNodes, at_valid_defaults
from dmlc.frontend.onnx.importer import AfterFailure, Failure, Importer, Scope
from dmlc.frontend.onnx.known import KnowingBuilder
from dmlc.frontend.onnx.ports import ImageMetadata, Inputs
from dmlc.frontend.onnx.protos import Message
from dmlc.frontend.onnx.storage import TensorReader, parse_model
from dmlc.frontend.spec.steps import Step
from dmlc.frontend.weight_files import open_weights, source_files
from dmlc.frontend.weights import StoredWeights
from dmlc.graph import Graph, Value
from dmlc.tensor import DType, TensorType

OLDEST_OPSET, NEWEST_OPSET = 7, 29
_NODES_NAMED = 5


def read_onnx(request: Request) -> Model:
    return read_onnx_steps(request)[0]


def read_onnx_steps(request: Request) -> tuple[Model, list[Step]]:
    """The model, and the calls that built its graph."""
    source = _Source(request)
    # An empty cache is the first step of every decoder, so here a dimension may be fixed at 0.
    empty = {name: 0 for name, size in request.defines.items() if size == 0}
    request = replace(request, defines={**request.defines, **dict.fromkeys(empty, 1)})

    def build(defaults: Mapping[str, int]) -> tuple[Graph, list[Step]]:
        sizes, free = request.sizes(defaults)
        return source.build(sizes | empty, free)

    graph, steps = at_valid_defaults(build, source.inputs.defaults(), {*request.defines, *request.defaults})
    files = (request.path, *source.reader.files, *source.weight_files)
    parameters = {value.name: value for value in graph.constants if value.is_parameter}
    return Model(request.path.stem, graph, files, parameters=parameters), steps


class _Source:
    """A parsed model, which can be built at any sizes."""

    def __init__(self, request: Request) -> None:
        self.file, self.custom, self.batched = str(request.path), request.custom, request.batched
        self.model, raw = parse_model(request.path, request.content)
        self.reader = TensorReader(request.path if request.content is None else None)
        self.weight_files = source_files(request.weights) if isinstance(request.weights, Path) else []
        graph = self.model.graph
        with located(Origin(self.file)):
            self.opsets = _checked_opsets(self.model)
            self.initializers = {t.name: self.reader.read(t, raw.get(i)) for i, t in enumerate(graph.initializer)}
            self.initializers.update({t.values.name: self.reader.read_sparse(t) for t in graph.sparse_initializer})
        self.images = ImageMetadata(self.model)
        if request.weights is not None:
            self._override(request.weights)
        self.inputs = Inputs([value for value in graph.input if value.name not in self.initializers], self.file)

    def _override(self, weights: Path | Mapping[str, np.ndarray]) -> None:
        stored = open_weights(weights) if isinstance(weights, Path) else StoredWeights(weights, "the given weights")
        for name in self.initializers.keys() & stored.arrays.keys():
            old, dtype = self.initializers[name]
            new = stored.take(name, old.shape, Initial())
            self.initializers[name] = new if dtype.is_float else new.astype(old.dtype, copy=False), dtype
        stored.warn_of_unused()

    def build(self, sizes: Mapping[str, Size], free: dict[str, int]) -> tuple[Graph, list[Step]]:
        b = KnowingBuilder(free)
        functions = {(f.domain, f.name, f.overload): f for f in self.model.functions}
        importer = Importer(b, self.file, self.reader, functions, self.custom)
        ports = [self.batched(self.images.mark(port)) for port in self.inputs.ports(sizes)]
        inputs = {port: Value(port.name, TensorType(port.dtype, port.shape)) for port in ports}
        b.booleans.update(value for port, value in inputs.items() if port.boolean)
        items: dict[str, Item] = {port.name: value for port, value in inputs.items()}
        for name, (array, dtype) in self.initializers.items():
            items[name] = value = importer.constant(array, dtype, name)
            value.is_parameter = array.ndim > 0 and dtype is not DType.INT64

        names = [value.name for value in self.model.graph.output]
        results: list[Item] = []
        with located(Origin(self.file)), suppress(AfterFailure):
            results = Scope(importer, self.opsets, ChainMap(items)).run(self.model.graph.node, names)
        if importer.failures:
            raise _report(importer.failures)
        outputs = {}
        for name, item in zip(names, results):
            if not isinstance(item, Value):
                raise Unsupported(f"the output {name!r} is not a tensor", Origin(self.file))
            port = Port(name, item.dtype, item.shape, boolean=item in b.booleans, origin=Origin(self.file))
            outputs[self.images.mark(port)] = b.on_device(item)
        return b.finish(free, inputs, outputs), b.steps


def _checked_opsets(model: Message) -> dict[str, int]:
    opsets = opsets_of(model.opset_import)
    version, hint = opsets.get("", NEWEST_OPSET), "convert the model with onnx.version_converter"
    # A model that uses only operators which have not changed since may state an older opset than it needs.
    if version < OLDEST_OPSET and not all(_is_unchanged(node, version) for node in model.graph.node):
        raise Unsupported(f"opset {version} is older than {OLDEST_OPSET}", hint=hint)
    if version > NEWEST_OPSET:
        raise Unsupported(f"opset {version} is newer than {NEWEST_OPSET}", hint=hint)
    return opsets | {"": max(version, OLDEST_OPSET)}


def _is_unchanged(node: Message, version: int) -> bool:
    schema = schema_of(node, OLDEST_OPSET)
    return schema is None or schema.since_version <= version


def _report(failures: Sequence[Failure]) -> Error:
    """One error for all the nodes that failed."""
    first = failures[0]
    if len(failures) == 1:
        parts = f"{first.operator}: {first.error.message}", first.origin, first.error.hint
    else:
        parts = _summary(failures), Origin(first.origin.file), ""
    if all(isinstance(failure.error, Unsupported) for failure in failures):
        return Unsupported(*parts)
    error = InvalidNodes(*parts)
    error.first_origin = first.origin
    return error


def _summary(failures: Sequence[Failure]) -> str:
    """Nodes that failed alike share a line."""
    alike: dict[str, list[str]] = {}
    for failure in failures:
        alike.setdefault(f"{failure.operator}: {failure.error.message}", []).append(repr(failure.origin.node))
    lines = [f"{len(failures)} nodes cannot be compiled"]
    for reason, nodes in alike.items():
        more = f" and {len(nodes) - _NODES_NAMED} more" if len(nodes) > _NODES_NAMED else ""
        lines.append(f"  {reason}\n    at {', '.join(nodes[:_NODES_NAMED])}{more}")
    return "\n".join(lines)
