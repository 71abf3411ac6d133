"""Training a step at a time."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors.numpy import save

from dmlc.compiler import ModelSource, PathLike
from dmlc.errors import Error
from dmlc.files import refuse_overwrite, write_files
from dmlc.runtime.device import Device
from dmlc.runtime.session import Session
from dmlc.train.data import Samples, prepare
from dmlc.train.network import Network
from dmlc.train.programs import RATE, REPORT, SETTINGS, STATISTICS, WEIGHTS, compile_training
from dmlc.train.recipe import checked


class Step(NamedTuple):
    # Both are from before the update, and the norm from before its limit.
    loss: float
    gradient_norm: float
    # False if either was not finite. Such a step changes nothing.
    applied: bool


class Evaluation(NamedTuple):
    loss: float
    # None unless a loss is `cross_entropy`.
    accuracy: float | None


class Trainer:
    """A model's weights and its optimiser on a device.

    `choices` are the keys of a spec's `train:` section, and `weights`, `dims`, `custom`, `from_scratch` and the
    target's settings as `dmlc.compile` takes them. `device` is a name or an open device.
    """

    def __init__(
        self,
        model: ModelSource | Network,
        device: str | Device = "auto",
        *,
        defaults: Mapping[str, int] | None = None,
        **choices: Any,
    ) -> None:
        self._settings = {name: choices.pop(name) for name in SETTINGS if name in choices}
        self._defaults = defaults
        self.network = model if isinstance(model, Network) else Network(model, **choices)
        self.session = Session(compile_training(self.network, "step", defaults, **self._settings), device)
        self.lr = self.network.recipe.lr
        self._inputs = {name: column for name, column in self.network.columns.items() if not column.loss}
        self._others: dict[str, Session] = {}

    @property
    def lr(self) -> float:
        """The learning rate of the next step. It is an input of the Program, so a change costs nothing."""
        return self._lr

    @lr.setter
    def lr(self, rate: float) -> None:
        self._lr = checked("lr", rate)
        self._rate = np.array([rate], np.float32)

    def step(self, batch: Mapping[str, Any]) -> Step:
        """One update, from arrays named after the inputs and, for their targets, the outputs."""
        inputs = prepare(self.network.columns, batch)
        inputs[RATE] = self._rate
        loss, norm, applied = self.session.run(inputs)[REPORT].tolist()
        return Step(loss, norm, bool(applied))

    def evaluate(self, data: Mapping[str, Any] | Samples) -> Evaluation:
        """The mean loss over any number of samples. It changes nothing, and the model's state starts afresh."""
        samples = data if isinstance(data, Samples) else Samples(self.network, data)
        session = self._other("evaluate")
        session.state.reset()
        weights = {name: session.upload(vector) for name, vector in self._vectors().items()}
        total, count = np.zeros(2), 0
        for batch, size in samples.one_pass(self.network.recipe.batch_size):
            total += size * session.run(prepare(self.network.columns, batch) | weights)[REPORT]
            count += size
        loss, accuracy = (total / count).tolist()
        return Evaluation(loss, None if math.isnan(accuracy) else accuracy)

    def predict(self, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The model's outputs with the weights as they are now. It carries a state of its own from call to call."""
        return self._other("predict").run(prepare(self._inputs, inputs) | self._vectors())

    def reset_state(self) -> None:
        """Put the model's own state back to its start, as for a new sequence."""
        own = {pair.input for pair in self.network.model.state}
        pairs = [pair for pair in self.session.program.state if pair.input in own]
        self.session.state.update({pair.input: 0 if pair.initial is None else pair.initial for pair in pairs})
        for session in self._others.values():
            session.state.reset()

    def weights(self) -> dict[str, np.ndarray]:
        """Every weight by name, frozen ones too."""
        weights = {name: array.copy() for name, array in self.network.weights.items()}
        packings = {WEIGHTS: self.network.trained, STATISTICS: self.network.statistics}
        for name, vector in self._vectors().items():
            weights |= packings[name].unpack(vector)
        return weights

    def save_weights(self, path: PathLike) -> None:
        check_weights_path(self.network, Path(path))
        write_files({Path(path): save(self.weights())})

    def close(self) -> None:
        for session in (*self._others.values(), self.session):
            session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _vectors(self) -> dict[str, np.ndarray]:
        return self.session.state.read(name for name in (WEIGHTS, STATISTICS) if name in self.session.state)

    def _other(self, purpose: str) -> Session:
        if purpose not in self._others:
            program = compile_training(self.network, purpose, self._defaults, **self._settings)
            self._others[purpose] = Session(program, self.session.device)
        return self._others[purpose]


def check_weights_path(network: Network, path: Path) -> None:
    if path.suffix.lower() != ".safetensors":
        raise Error(f"cannot write {path}: weights are written as .safetensors")
    try:
        refuse_overwrite([path], network.model.sources)
    except Error as error:
        error.hint = "choose another output, or train from scratch, which does not read the spec's weights"
        raise
