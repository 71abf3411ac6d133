"""A model as training sees it: where its batch is, what is measured, and which weights may change."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from dmlc.compiler import ModelSource, make_request
from dmlc.dims import Expr, Size, free_dims, hint, recording_guards, symbol
from dmlc.dml.program import Port, find_port
from dmlc.errors import Error, ModelWarning, did_you_mean
from dmlc.frontend.load import is_onnx, load_model
from dmlc.frontend.model import Model
from dmlc.frontend.spec.reader import read_sections
from dmlc.graph import Node, live_nodes
from dmlc.ops.fields import resized
from dmlc.ops.recurrent import Recurrent
from dmlc.ops.views import beneath_views
from dmlc.tensor import DType
from dmlc.train.losses import class_axis
from dmlc.train.packing import Packing
from dmlc.train.recipe import EVERY_OUTPUT, read_recipe

_BATCH = "batch"


class Column(NamedTuple):
    """An array of a batch: an input, or the target of an output."""

    port: Port
    # The axis along which its samples lie.
    axis: int
    # For a target: its loss, and the axis of the classes if that is a cross-entropy.
    loss: str = ""
    class_axis: int = 0


class Network:
    """`from_scratch` seeds the weights even if the spec's file exists. `choices` are fields of `Recipe`."""

    def __init__(
        self,
        model: ModelSource,
        *,
        weights: Any = None,
        dims: Mapping[str, int] | None = None,
        custom: Mapping[str, Any] | None = None,
        from_scratch: bool = False,
        **choices: Any,
    ) -> None:
        defines = dict(dims or {})
        if _BATCH in defines:
            choices.setdefault("batch_size", defines.pop(_BATCH))
        request = make_request(model, weights=weights, dims=defines, custom=custom)
        if from_scratch and (weights is not None or is_onnx(request)):
            raise Error("training from scratch needs a spec, whose layers say how weights start, and no given weights")
        sections = {} if is_onnx(request) else read_sections(request.path, request.content)
        self.recipe = read_recipe(sections.get("train"), choices)
        self._request = replace(request, seed=self.recipe.seed, ignore_stored_weights=from_scratch)
        with recording_guards():
            self.model = load_model(self._request)
        graph = self.model.graph
        self.weights = {name: np.array(value.data) for name, value in self.model.parameters.items()}
        self.is_seeded = bool(sections) and weights is None and len(self.model.sources) == 1
        # Later loads need neither the file, which a run may replace, nor the seed.
        self._request = replace(self._request, weights=self.weights)

        fed = {pair.input for pair in self.model.state}
        inputs = [port for port in graph.inputs if port.name not in fed]
        losses = self._losses()
        for port in [*inputs, *losses]:
            if not port.shape:
                raise Error(f"{port.name!r} is a single number, and training needs an axis for the batch", port.origin)
        # The free dimension that counts samples, which is a new one if the model states a number.
        self.batch = _batch_dimension(self.model, inputs)
        self.columns = {port.name: Column(port, self._batch_axis(port)) for port in inputs}
        for port, loss in losses.items():
            if port.name in self.columns:
                raise Error(f"{port.name!r} names an input and an output, so no array can be its target", port.origin)
            target = replace(port, dtype=DType.FLOAT32)
            self.columns[port.name] = Column(target, self._batch_axis(port), loss, class_axis(graph.outputs[port]))
        self._side_by_side = self.batch not in graph.dims and not self._widens()
        needed = live_nodes(graph.nodes, [graph.outputs[port] for port in losses])
        self.trained, self.statistics = self._divide_weights(needed)

    def at(self, dims: Mapping[str, int]) -> tuple[Model, Size]:
        """The model with other defaults for its free dimensions, and how many copies of it make up a batch."""
        dims = {self.batch: self.recipe.batch_size, **dims}
        if self.batch in self.model.graph.dims:
            return self._with_samples_apart(self._reload(defaults=dims)), 1
        batch = symbol(self.batch, dims.pop(self.batch))
        model = self._reload(defaults=dims, leading_size=None if self._side_by_side else batch)
        model = replace(model, graph=replace(model.graph, dims={self.batch: hint(batch), **model.graph.dims}))
        if not self._side_by_side:
            return self._with_samples_apart(model), 1
        each = next(iter(self.columns.values())).port.shape[0]
        if batch % each:
            raise Error(f"{model.name} takes {each} samples at a time, so a batch cannot have {hint(batch)}")
        return model, batch // each

    def _with_samples_apart(self, model: Model) -> Model:
        """A sequence often has its steps first, and shuffling those as samples would quietly train nonsense."""
        for node in model.graph.nodes:
            if isinstance(node.op, Recurrent) and self.batch in free_dims(node.output.shape[0]):
                problem = f"{node.name} runs along the axis that training takes for the batch"
                raise Error(problem, node.origin, f"give the samples an axis of the free dimension `{_BATCH}`")
        return model

    def _reload(self, **changes: Any) -> Model:
        with warnings.catch_warnings(action="ignore", category=ModelWarning):
            return load_model(replace(self._request, **changes))

    def _widens(self) -> bool:
        """Whether a larger first axis carries through to the outputs. A reshape to a stated size prevents that."""
        count = 1 + max(hint(column.port.shape[0]) for column in self.columns.values())
        try:
            with recording_guards():
                wide = self._reload(leading_size=count)
        except Error:
            return False
        shapes = [{name: value.shape for name, value in model.parameters.items()} for model in (wide, self.model)]
        outputs = zip(wide.graph.outputs, self.model.graph.outputs)
        grown = all(new.shape == resized(old.shape, 0, count) for new, old in outputs if old.name in self.columns)
        return grown and shapes[0] == shapes[1]

    def _batch_axis(self, port: Port) -> int:
        if self.batch not in self.model.graph.dims:
            return 0
        axes = [axis for axis, size in enumerate(port.shape) if str(size) == self.batch]
        if len(axes) != 1:
            problem = f"{port.name!r} is {list(port.shape)}, and training needs one axis of size {self.batch}"
            raise Error(problem, port.origin)
        return axes[0]

    def _losses(self) -> dict[Port, str]:
        outputs, fed_back = self.model.graph.outputs, {pair.output for pair in self.model.state}
        named = dict(self.recipe.loss)
        usual = named.pop(EVERY_OUTPUT, None)
        losses = {port: usual for port in outputs if usual and port.dtype.is_float and port.name not in fed_back}
        losses |= {find_port(outputs, name, "output"): loss for name, loss in named.items()}
        if not losses or not all(port.dtype.is_float for port in losses):
            raise Error(f"a loss needs an output of floats, and {self.model.name} has none for it")
        return dict(losses)

    def _divide_weights(self, nodes: tuple[Node, ...]) -> tuple[Packing, Packing]:
        """Those that follow their gradients, and the batch normalisations' running statistics."""
        parameters = self.model.parameters
        for pattern in self.recipe.freeze:
            if not any(fnmatchcase(name, pattern) for name in parameters):
                raise Error(f"no weight matches {pattern!r}", hint=did_you_mean(pattern, parameters))
        used = {value for node in nodes for value in node.operands}
        free = [
            value
            for name, value in parameters.items()
            if value in used and value.dtype.is_float and not any(fnmatchcase(name, x) for x in self.recipe.freeze)
        ]
        pairs = [set(map(beneath_views, node.operands[1:3])) for node in nodes if node.op.name == "batch_normalization"]
        statistics = set().union(*pairs)
        # Copies that run side by side have no batch to take statistics of.
        running = set().union(*(pair for pair in pairs if pair.issubset(free) and not self._side_by_side))
        trained = Packing(value for value in free if value not in statistics)
        if not trained.size:
            raise Error(f"{self.model.name} has no weight left to train")
        return trained, Packing(value for value in free if value in running)


def _batch_dimension(model: Model, inputs: list[Port]) -> str:
    if not inputs:
        raise Error(f"{model.name} has no input to train on")
    first = inputs[0].shape[0]
    is_free = isinstance(first, Expr) and free_dims(first) == {str(first)}
    return str(first) if is_free and _BATCH not in model.graph.dims else _BATCH
