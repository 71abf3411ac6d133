"""What a frontend is asked for, and what it delivers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dmlc.dims import Size, symbol
from dmlc.dml.program import Port, State
from dmlc.errors import Error, did_you_mean
from dmlc.frontend.custom import Registry
from dmlc.graph import Graph, Value

if TYPE_CHECKING:
    from dmlc.frontend.spec.document import Entry


@dataclass(frozen=True)
class Request:
    # The model's file. When `content` is given, it only names the model and anchors its relative paths.
    path: Path
    content: bytes | None = None
    # Replaces the model's own weights: a file, a folder or arrays by name.
    weights: Path | Mapping[str, np.ndarray] | None = None
    # Dimensions that are fixed at these values.
    defines: Mapping[str, int] = field(default_factory=dict)
    # Dimensions that stay free, with other defaults than the model's.
    defaults: Mapping[str, int] = field(default_factory=dict)
    # Seeds the weights if there is no file of them, which is otherwise an error.
    seed: int | None = None
    # Seeds them even if the spec's file exists.
    ignore_stored_weights: bool = False
    # Replaces the first size of every input, to make a batch of a model that states its own.
    leading_size: Size | None = None
    # Operators from the caller. They come before built-in ones of the same name.
    custom: Registry = field(default_factory=Registry)

    def batched(self, port: Port) -> Port:
        return port if self.leading_size is None else replace(port, shape=(self.leading_size, *port.shape[1:]))

    def sizes(self, declared: Mapping[str, int]) -> tuple[dict[str, Size], dict[str, int]]:
        """The size that each of the model's dimensions stands for, and the defaults of those left free."""
        for name, value in {**self.defaults, **self.defines}.items():
            if name not in declared:
                raise Error(f"{self.path.name} has no dimension {name!r}", hint=did_you_mean(name, declared))
            if not isinstance(value, Integral) or value < 1:
                raise Error(f"the dimension {name} must be a whole number and at least 1, not {value!r}")
        fixed = {name: int(value) for name, value in self.defines.items()}
        free = {name: int(value) for name, value in {**declared, **self.defaults}.items() if name not in fixed}
        return {name: symbol(name, value) for name, value in free.items()} | fixed, free


@dataclass(frozen=True)
class Sample:
    """Values for every input, and the free dimensions that they imply."""

    dims: Mapping[str, int]
    inputs: Mapping[str, np.ndarray]
    # The files that they were read from.
    sources: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Model:
    name: str
    graph: Graph
    # Every file that was read.
    sources: tuple[Path, ...] = ()
    # The model's own choices for fields of `Options`.
    settings: Mapping[str, Any] = field(default_factory=dict)
    # A spec's top-level entries, for the tools that have a section in it.
    sections: Mapping[str, Entry] = field(default_factory=dict)
    state: tuple[State, ...] = ()
    # Every weight that the model names.
    parameters: Mapping[str, Value] = field(default_factory=dict)
    # Typical inputs, on which the fp16 analysis measures ranges.
    calibration: tuple[Sample, ...] = ()
