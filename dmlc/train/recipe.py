"""How a model is trained: the spec's `train:` section, overridden by the caller."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin, get_type_hints

from dmlc.errors import Error, did_you_mean, located
from dmlc.frontend.spec.document import Entry
from dmlc.frontend.spec.values import read
from dmlc.options import choice

Loss = Literal["mse", "l1", "binary_cross_entropy", "cross_entropy"]

# In `Recipe.loss`, stands for each output that does not feed the state.
EVERY_OUTPUT = "*"
_LARGEST_FLOAT32 = 3.4e38


@dataclass(frozen=True)
class Recipe:
    """A limit or a length of 0 is none."""

    loss: Mapping[str, Loss] = field(default_factory=lambda: {EVERY_OUTPUT: "mse"})
    optimizer: Literal["sgd", "adam", "adamw"] = "adam"
    lr: float = 1e-3
    momentum: float = 0.0
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.0
    max_gradient_norm: float = 0.0
    max_step: float = 0.0
    max_weight: float = 0.0
    # Patterns of weight names.
    freeze: tuple[str, ...] = ()
    # Gradients pass through at most this many steps of a recurrent operator.
    truncate: int = 0
    seed: int = 0
    batch_size: int = 32

    # The rest concern a whole run.
    steps: int = 1000
    schedule: Literal["constant", "cosine"] = "constant"
    warmup: int = 0
    # The share of the samples that is held out.
    validation: float = 0.0

    def rate_at(self, step: int) -> float:
        """The learning rate of a step, counted from 0."""
        if step < self.warmup:
            return self.lr * (step + 1) / self.warmup
        if self.schedule == "constant":
            return self.lr
        return self.lr * (1 + math.cos(math.pi * (step - self.warmup) / (self.steps - self.warmup))) / 2


KEYS = tuple(item.name for item in fields(Recipe))
_TYPES = get_type_hints(Recipe)
_BELOW_ONE = ("momentum", "beta1", "beta2", "validation")
_ABOVE_ZERO = ("epsilon", "batch_size", "steps")


def read_recipe(section: Entry | None, given: Mapping[str, Any]) -> Recipe:
    values = {}
    for name, entry in section.mapping(KEYS).items() if section else ():
        with located(entry.origin):
            values[name] = checked(name, _losses(entry) if name == "loss" else read(entry, _TYPES[name]))
    values |= {name: checked(name, value) for name, value in given.items()}
    if values.get("optimizer") == "adamw":
        values.setdefault("weight_decay", 0.01)
    recipe = Recipe(**values)
    if "momentum" in given and recipe.optimizer != "sgd":
        raise Error(f"momentum is for sgd, and the optimizer is {recipe.optimizer}", hint="Adam's is called beta1")
    return recipe


def checked(name: str, value: Any) -> Any:
    """The value in the form that `Recipe` holds."""
    if name not in KEYS:
        raise Error(f"unknown training setting {name!r}", hint=did_you_mean(name, KEYS))
    kind = _TYPES[name]
    if name == "loss":
        by_output = value if isinstance(value, Mapping) else {EVERY_OUTPUT: value}
        return {
            output: choice("loss", str(loss).replace("-", "_"), get_args(Loss)) for output, loss in by_output.items()
        }
    if name == "freeze":
        return (value,) if isinstance(value, str) else tuple(value)
    if get_origin(kind) is Literal:
        return choice(name, value, get_args(kind))
    if not isinstance(value, Integral if kind is int else Real):
        raise Error(f"{name} must be a {'whole ' * (kind is int)}number, not {value!r}")
    number = kind(value)
    if not 0 <= number < (1 if name in _BELOW_ONE else _LARGEST_FLOAT32) or (name in _ABOVE_ZERO and not number):
        least = "more than 0" if name in _ABOVE_ZERO else "at least 0"
        raise Error(f"{name} must be {least} and {'less than 1' if name in _BELOW_ONE else 'finite'}, not {value}")
    return number


def _losses(entry: Entry) -> str | dict[str, str]:
    if isinstance(entry.content, dict):
        return {output: loss.text() for output, loss in entry.content.items()}
    return entry.text()
