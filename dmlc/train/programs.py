"""The three Programs of training. Each is an ordinary one, with the weights among its state."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dmlc.builder import Builder
from dmlc.compiler import compile_model, make_options
from dmlc.dims import Shape, recording_guards
from dmlc.dml.program import Port, Program, State
from dmlc.errors import Error, Unsupported, warn
from dmlc.frontend.model import Model
from dmlc.graph import Node, Value
from dmlc.ops.fields import resized
from dmlc.ops.recurrent import Recurrent
from dmlc.ops.terms import Term, Terms, unwrap
from dmlc.ops.views import beneath_views, filled
from dmlc.options import Options, choice
from dmlc.passes.context import Context
from dmlc.passes.rewrite import Replacement, Rewriter, rewrite
from dmlc.tensor import DType, TensorType
from dmlc.train.backward import differentiate
from dmlc.train.forward import Forward
from dmlc.train.losses import Measured, logits, measure
from dmlc.train.network import Network
from dmlc.train.optimizers import updated
from dmlc.train.packing import Packing

PURPOSES = ("step", "evaluate", "predict")

# The ports that training adds to the model's own.
PREFIX = "train."
WEIGHTS, STATISTICS, RATE, REPORT = (PREFIX + name for name in ("weights", "statistics", "learning_rate", "report"))

SETTINGS = ("vendor", "layout", "precision", "ownership", "feature_level", "optimize", "operators")


def compile_training(
    network: Network, purpose: str = "step", defaults: Mapping[str, int] | None = None, **settings: Any
) -> Program:
    """`defaults` and `settings` are those of `dmlc.compile`."""
    purpose = choice("training program", purpose, PURPOSES)
    options = make_options(**settings)
    if options.precision == "fp16":
        raise Unsupported("training runs in fp32", hint="its weights serve an fp16 model as they are")
    with recording_guards() as log:
        model = getattr(_Assembly(network, defaults or {}, options, training=purpose == "step"), purpose)()
    program = compile_model(model, replace(options, precision="fp32"), log.guards).program
    return replace(program, recompile=partial(compile_training, network, purpose, defaults=defaults, **settings))


class _Assembly:
    """One Program's graph, from the forward pass on."""

    def __init__(self, network: Network, defaults: Mapping[str, int], options: Options, training: bool) -> None:
        self.network, self.b = network, Builder()
        self.f = Terms(self.b)
        self.model, self.copies = network.at(defaults)
        self.inputs: dict[Port, Value] = {}
        self.outputs: dict[Port, Value] = {}
        self.state: list[State] = []
        self.given = {port.name: self._input(self._widened(port)) for port in self.model.graph.inputs}
        self.weights = self._packed_input(WEIGHTS, network.trained)
        statistics = self._packed_input(STATISTICS, network.statistics) if network.statistics.size else {}
        context = Context(self.model, options)
        self.forward = Forward(self.b, context, self.weights, statistics, training, network.recipe.truncate)

    def predict(self) -> Model:
        """The model's own outputs, from weights that are inputs."""
        outputs = self.model.graph.outputs
        results = self.forward(self.given, {port.name: value for port, value in outputs.items()}, int(self.copies))
        self.outputs |= {self._widened(port): results[port.name] for port in outputs}
        self.state += map(self._carried, self.model.state)
        return self._finish("predict")

    def evaluate(self) -> Model:
        """Reports the loss and the accuracy, which is NaN without classes."""
        measures, carried = self._measure()
        accuracies = [self.f(x.accuracy) for x in measures if x.accuracy]
        accuracy = _sum(accuracies) / len(accuracies) if accuracies else self.f.constant(value=np.nan)
        self._report(_sum([self.f(x.loss) for x in measures]), accuracy)
        for pair in self.model.state:
            self._keep(self._carried(pair), carried[pair.output])
        return self._finish("evaluate")

    def step(self) -> Model:
        """Reports the loss, the gradient's norm, and 1 if the step was taken."""
        b, f, network = self.b, self.f, self.network
        measures, carried = self._measure()
        gradients = self._gradients(measures)
        with b.at("optimizer", None):
            loss, gradient = _sum([f(x.loss) for x in measures]), f(network.trained.join(b, gradients))
            norm = f.reduce(gradient, function="l2", keep_dims=False)
            both = f.abs(loss) + norm
            failed = f.is_nan(both) | f.is_infinity(both)

            def keep(pair: State, new: Term | Value) -> None:
                self._keep(pair, f.where(failed, self._named(pair.input), new).value)

            def remember(name: str, shape: Shape, update: Callable[[Term], Term]) -> Term:
                new = update(f(self._input(Port(PREFIX + name, DType.FLOAT32, shape))))
                keep(_pair(PREFIX + name), new)
                return new

            rate = f(self._input(Port(RATE, DType.FLOAT32, (1,))))
            weights = updated(f, network.recipe, f(self._named(WEIGHTS)), gradient, norm, rate, remember)
            keep(_pair(WEIGHTS, network.trained.pack(network.weights)), weights)
            if network.statistics.size:
                statistics = network.statistics.join(b, self.forward.statistics)
                keep(_pair(STATISTICS, network.statistics.pack(network.weights)), statistics)
            for pair in self.model.state:
                keep(self._carried(pair), carried[pair.output])
            self._report(loss, norm, f.cast(f.not_(failed), dtype=DType.FLOAT32))
        model = self._finish("step")
        return replace(model, graph=rewrite(model.graph, _unrolled))

    def _measure(self) -> tuple[list[Measured], dict[str, Value]]:
        """Each loss, and the outputs that feed the model's own state."""
        outputs = {port.name: value for port, value in self.model.graph.outputs.items()}
        targets = {name: column for name, column in self.network.columns.items() if column.loss}
        wanted = {PREFIX + name: logits(column.loss, outputs[name]) for name, column in targets.items()}
        wanted |= {pair.output: outputs[pair.output] for pair in self.model.state}
        results = self.forward(self.given, wanted, int(self.copies))
        measures = []
        for name, column in targets.items():
            output = results[PREFIX + name]
            with self.b.at(f"{name}/loss", column.port.origin):
                target = self._input(Port(name, DType.FLOAT32, output.shape, origin=column.port.origin))
                measures.append(measure(self.b, column.loss, output, target, column.class_axis))
        return measures, results

    def _gradients(self, measures: list[Measured]) -> dict[str, Value]:
        # Flat, as they are packed: a reshape of a weight goes back to that.
        flat = {name: beneath_views(weight) for name, weight in self.weights.items()}
        found = differentiate(self.b, [x.seed for x in measures], list(flat.values()), self.forward.cuts)
        if not found:
            raise Error(f"no gradient reaches any weight of {self.model.name}")
        if missed := [name for name, weight in flat.items() if weight not in found]:
            warn(f"no gradient reaches {', '.join(missed)}; freeze what is not meant to learn")
        return {name: found.get(weight) or filled(self.b, 0, weight.type) for name, weight in flat.items()}

    def _widened(self, port: Port) -> Port:
        """As a plain tensor, with room for all copies of the model."""
        shape = resized(port.shape, 0, port.shape[0] * self.copies) if port.shape else ()
        return replace(port, shape=shape, target_layout=False, image=None)

    def _carried(self, pair: State) -> State:
        if pair.initial is None or not pair.initial.ndim:
            return pair
        return replace(pair, initial=np.concatenate([pair.initial] * int(self.copies)))

    def _input(self, port: Port) -> Value:
        if any(other.name == port.name for other in self.inputs):
            raise Error(f"training needs the name {port.name!r} for an input of its own")
        self.inputs[port] = Value(port.name, TensorType(port.dtype, port.shape))
        return self.inputs[port]

    def _named(self, name: str) -> Value:
        return next(value for port, value in self.inputs.items() if port.name == name)

    def _packed_input(self, name: str, packing: Packing) -> dict[str, Value]:
        with self.b.at(name, None):
            return packing.split(self.b, self._input(Port(name, DType.FLOAT32, (packing.size,))))

    def _keep(self, pair: State, value: Value) -> None:
        old = self._named(pair.input)
        self.outputs[Port(pair.output, old.dtype, old.shape)] = value
        self.state.append(pair)

    def _report(self, *numbers: Term) -> None:
        report = self.f.join(*(self.f.reshape(x, shape=(1,)) for x in numbers), axis=0)
        self.outputs[Port(REPORT, DType.FLOAT32, (len(numbers),))] = unwrap(report)

    def _finish(self, purpose: str) -> Model:
        graph = self.b.finish(self.model.graph.dims, self.inputs, self.outputs)
        settings = {name: value for name, value in self.model.settings.items() if name != "memory_budget"}
        # An app finds the weights as state 0, and any statistics as state 1.
        state = sorted(self.state, key=lambda pair: (pair.input != WEIGHTS, pair.input != STATISTICS))
        return Model(f"{self.model.name}_{purpose}", graph, settings=settings, state=tuple(state))


def _unrolled(b: Rewriter, node: Node) -> Replacement:
    """As steps, the forward pass can be fused, and shares its input's projection with the backward pass."""
    return node.op.decompose(b, node) if isinstance(node.op, Recurrent) else None


def _pair(name: str, initial: np.ndarray | None = None) -> State:
    return State(name, f"{name}.next", initial)


def _sum(terms: list[Term]) -> Term:
    return sum(terms[1:], terms[0])
