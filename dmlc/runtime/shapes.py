"""Works out the free dimensions from the sizes that a run is given."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence

from dmlc.dims import Size, evaluate, free_dims
from dmlc.errors import Error

# A size in the Program, and its value in this run.
Equation = tuple[Size, int]

_VALUES = range(1, 2**32)


def solve(
    defaults: Mapping[str, int], known: Mapping[str, int], exact: Sequence[Equation], loose: Sequence[Equation] = ()
) -> dict[str, int]:
    """The nearest that the dimensions come to the equations; the caller checks `exact` and explains a misfit.

    `loose` ones settle only what `exact` ones leave open. A dimension that none settles keeps its default.
    """
    dims = dict(known)
    for equations in (exact, loose):
        while unsolved := [(names, x) for x in equations if (names := free_dims(x[0]) - dims.keys())]:
            names = min((names for names, _ in unsolved), key=len)
            name = min(names)
            alone = [equation for others, equation in unsolved if others == {name}]
            values = _solutions(name, alone, dims)
            if defaults[name] in values:
                dims[name] = defaults[name]
            elif len(values) > 1 and equations is exact:
                problem = f"the inputs leave the dimension {name} open, from {values[0]} to {values[-1]}"
                raise Error(problem, hint=f"give it, as in dims={{{name!r}: {values[-1]}}}")
            else:
                dims[name] = max(values.stop - 1, 1)
    return {name: dims.get(name, default) for name, default in defaults.items()}


def _solutions(name: str, equations: Sequence[Equation], dims: Mapping[str, int]) -> range:
    """Sizes never shrink as a dimension grows, so bisection finds them.

    If there are none, the empty range stops just past the last value that is too small.
    """
    start, stop = _VALUES.start, _VALUES.stop
    for size, value in equations:
        if str(size) == name:
            return range(value, value + 1)

        def size_at(candidate: int, size: Size = size) -> int:
            return evaluate(size, {**dims, name: candidate})

        start = max(start, 1 + bisect_left(_VALUES, value, key=size_at))
        stop = min(stop, 1 + bisect_right(_VALUES, value, key=size_at))
    return range(start, stop)
