"""Finds defaults for free dimensions. ONNX states none, and many a dimension is free in name only."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress

from dmlc.dims import Guard, blame, equal, evaluate, free_dims, recording_guards
from dmlc.errors import Error, Origin, Unsupported

_MAX_ATTEMPTS = 12
_SIZES = range(1, 2**20)


class InvalidNodes(Error):
    """Nodes are invalid, at least at the sizes that were tried."""

    first_origin: Origin | None = None


def at_valid_defaults[T](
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
                culprit = error.first_origin if isinstance(error, InvalidNodes) else None
                mismatches = [guard for guard in log.guards if guard.relation == "!=" and guard.origin == culprit]
                learned = _solution(mismatches[-1], given) | learned if mismatches else learned
            else:
                _repeat(log.guards)
                return result
    key, first = next(iter(failures.items()))
    if key and any(error.message != first.message for error in failures.values()):
        first.hint = f"that is at {', '.join(f'{name}={size}' for name, size in key)}; set sizes with -D name=value"
    raise first


def _solution(mismatch: Guard, given: Collection[str]) -> dict[str, int]:
    """A size for all of the guard's dimensions alike at which its two sides agree, if there is one."""
    names = free_dims(mismatch.size)

    def difference(size: int) -> int:
        return evaluate(mismatch.size, dict.fromkeys(names, size))

    with suppress(ZeroDivisionError):
        sign = -1 if difference(_SIZES[-1]) < 0 else 1
        least = 1 + bisect_left(_SIZES, 0, key=lambda size: sign * difference(size))
        # After a stride of 2, both 2999 and 3000 give 1500, and the even one was meant.
        for size in (least + least % 2, least):
            if not difference(size) and names.isdisjoint(given):
                return dict.fromkeys(names, size)
    return {}


def _repeat(guards: Iterable[Guard]) -> None:
    """Asking each question again records it with the caller, who hears nothing of the failed attempts."""
    for guard in guards:
        blame(guard.origin)
        _ = guard.size >= 0 if guard.relation == ">=" else equal(guard.size, 0)
