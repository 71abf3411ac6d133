"""The update rules of torch.optim, on one vector that holds every trained weight."""

from collections.abc import Callable

import numpy as np

from dmlc.dims import Shape
from dmlc.ops.terms import Term, Terms
from dmlc.train.recipe import Recipe

# `remember(name, shape, update)` declares state that starts at zero, and gives `update` of its last value.
type Remember = Callable[[str, Shape, Callable[[Term], Term]], Term]


def updated(
    f: Terms, recipe: Recipe, weights: Term, gradient: Term, norm: Term, rate: Term, remember: Remember
) -> Term:
    """The weights after one step."""
    if recipe.max_gradient_norm:
        gradient = gradient * f.clip(recipe.max_gradient_norm / (norm + 1e-6), max=1)
    decoupled = recipe.optimizer == "adamw"
    if recipe.weight_decay and not decoupled:
        gradient = gradient + weights * recipe.weight_decay
    step = (_sgd if recipe.optimizer == "sgd" else _adam)(f, recipe, gradient, rate, remember)
    if recipe.weight_decay and decoupled:
        step = step + weights * (rate * recipe.weight_decay)
    return _limited(f, weights - _limited(f, step, recipe.max_step), recipe.max_weight)


def _sgd(f: Terms, recipe: Recipe, gradient: Term, rate: Term, remember: Remember) -> Term:
    if not recipe.momentum:
        return gradient * rate
    return remember("velocity", gradient.value.shape, lambda old: old * recipe.momentum + gradient) * rate


def _adam(f: Terms, recipe: Recipe, gradient: Term, rate: Term, remember: Remember) -> Term:
    """Not DirectML's ADAM_OPTIMIZER: it adds epsilon before the bias correction, and its rate is fixed."""

    def average(name: str, new: Term, beta: float) -> Term:
        return remember(name, new.value.shape, lambda old: old * beta + new * (1 - beta))

    first = average("first_moment", gradient, recipe.beta1)
    second = average("second_moment", gradient * gradient, recipe.beta2)
    # The same averages of a constant 1 are 1 - beta ** step, without a step count or a power.
    betas = np.array([recipe.beta1, recipe.beta2])
    corrections = remember("corrections", (2,), lambda old: old * betas + (1 - betas))
    of_first, of_second = f.b.ops("split", corrections.value, axis=0, count=2)
    return first * (rate / of_first) / (f.sqrt(second / of_second) + recipe.epsilon)


def _limited(f: Terms, x: Term, limit: float) -> Term:
    return f.clip(x, min=-limit, max=limit) if limit else x
