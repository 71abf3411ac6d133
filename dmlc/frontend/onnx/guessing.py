"""Finds defaults for free dimensions. ONNX states none, and many a dimension is free in name only."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeVar

from dmlc.dims import Guard, blame, equal, evaluate, free_dims, recording_guards
from dmlc.errors import Error, Unsupported

T = TypeVar("T")

_MAX_ATTEMPTS = 12
_SIZES = range(1, 2**20)


def at_valid_defaults(
    build: Callable[[Mapping[str, int]], T], guesses: Iterable[Mapping[str, int]], given: Collection[str]
) -> T:
    """The first `build(defaults)` that succeeds. The dimensions in `given` are the caller's, and are not guessed."""
    failures: dict[tuple[tuple[str, int], ...], Error] = {}
    learned: dict[str, int] = {}
    for guess in guesses:
        while len(failures) < _MAX_ATTEMPTS:
            defaults = {**guess, **learned}
            key = tuple((name, size) for name, size in defaults.items() if name not in given)
            if key in failures:
                break
            try:
                with recording_guards() as log:
                    result = build(defaults)
            except Unsupported:
                raise
            except Error as error:
                failures[key] = error
                last = next(reversed(log.guards), None)
                learned = _solution(last, given) | learned if last else learned
            else:
                _repeat(log.guards)
                return result
    key, first = next(iter(failures.items()))
    if key and any(error.message != first.message for error in failures.values()):
        first.hint = f"that is at {', '.join(f'{name}={size}' for name, size in key)}; set sizes with -D name=value"
    raise first


def _solution(guard: Guard, given: Collection[str]) -> dict[str, int]:
    """If the last thing found before a failure was that two sizes differ, a dimension's value at which they agree."""
    names = free_dims(guard.size)
    if guard.relation != "!=" or len(names) != 1 or (name := names.pop()) in given:
        return {}
    sign = -1 if evaluate(guard.size, {name: _SIZES[-1]}) < 0 else 1
    size = 1 + bisect_left(_SIZES, 0, key=lambda size: sign * evaluate(guard.size, {name: size}))
    return {} if evaluate(guard.size, {name: size}) else {name: size}


def _repeat(guards: Iterable[Guard]) -> None:
    """Asking each question again records it with the caller, who hears nothing of the failed attempts."""
    for guard in guards:
        blame(guard.origin)
        _ = guard.size >= 0 if guard.relation == ">=" else equal(guard.size, 0)
