"""A whole run over a data set. Each step follows from the saved state and its number, so a run can resume."""

import zlib
from array import array
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dmlc.errors import Error
from dmlc.runtime.device import Device
from dmlc.train.checkpoint import read_checkpoint, write_checkpoint
from dmlc.train.data import Samples
from dmlc.train.network import Network
from dmlc.train.trainer import Evaluation, Step, Trainer

_LOSSES, _VALIDATIONS = "checkpoint.losses", "checkpoint.validations"


class TrainingRun:
    """`validation` takes the place of the share that the recipe holds out. `settings` are the compiler's."""

    def __init__(
        self,
        network: Network,
        data: Mapping[str, Any],
        validation: Mapping[str, Any] | None,
        open_device: Callable[[], Device],
        **settings: Any,
    ) -> None:
        self.recipe = recipe = network.recipe
        self.samples = Samples(network, data)
        dims = self.samples.dims()
        self.held_out = None if validation is None else Samples(network, validation)
        if self.held_out:
            self.held_out.dims()
        elif recipe.validation:
            self.samples, self.held_out = self.samples.split(recipe.validation, recipe.seed)
        self._fingerprint = _fingerprint(network, [self.samples, self.held_out])
        self.batch_size = min(recipe.batch_size, len(self.samples))
        self.trainer = Trainer(network, open_device(), defaults=dims | {network.batch: self.batch_size}, **settings)
        # Each step's loss, NaN if it was skipped; and the steps after which the held-out loss was measured.
        self.losses = array("f")
        self.validations: dict[int, float] = {}

    @property
    def steps_done(self) -> int:
        return len(self.losses)

    @property
    def steps_skipped(self) -> int:
        return int(np.isnan(self.losses).sum())

    def advance(self) -> Step:
        batch, starts_pass = self.samples.batch_at(self.steps_done, self.batch_size, self.recipe.seed)
        if starts_pass and self.samples.is_stream:
            self.trainer.reset_state()
        self.trainer.lr = self.recipe.rate_at(self.steps_done)
        step = self.trainer.step(batch)
        self.losses.append(step.loss if step.applied else np.nan)
        return step

    def validate(self) -> Evaluation | None:
        if not self.held_out:
            return None
        result = self.trainer.evaluate(self.held_out)
        self.validations[self.steps_done] = result.loss
        return result

    def save(self, path: Path) -> None:
        history = {_LOSSES: np.array(self.losses), _VALIDATIONS: np.array(list(self.validations.items()), float)}
        write_checkpoint(path, self._fingerprint, self.trainer.session.state.read() | history)

    def resume(self, path: Path) -> None:
        arrays = read_checkpoint(path, self._fingerprint)
        if arrays.keys() != {_LOSSES, _VALIDATIONS, *self.trainer.session.state}:
            raise Error(f"{path} is damaged", hint="delete it to start afresh")
        self.losses = array("f", arrays.pop(_LOSSES).ravel().tolist())
        self.validations = {int(step): loss for step, loss in arrays.pop(_VALIDATIONS).tolist()}
        if self.steps_done > self.recipe.steps:
            raise Error(f"{path} is at step {self.steps_done}, past the {self.recipe.steps} that are asked for")
        self.trainer.session.state.update(arrays)


def _fingerprint(network: Network, sets: list[Samples | None]) -> int:
    """Of all that decides the result. At a constant rate the number of steps does not, so a run can be extended."""
    recipe = replace(network.recipe, steps=0) if network.recipe.schedule == "constant" else network.recipe
    total = zlib.crc32(f"{recipe}{network.model.graph}{[samples and samples.checksum() for samples in sets]}".encode())
    for value in network.model.graph.constants:
        total = zlib.crc32(np.asarray(value.data).tobytes(), total)
    return total
