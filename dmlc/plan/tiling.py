"""Meets a memory budget by running the heavy stretches of a graph one band of rows at a time.

Each band is a partition, so DirectML's temporary resource need only hold one. A strided output may not leave
live data in its gaps, so the bands are put together with JOIN.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from math import prod

from dmlc.builder import Builder
from dmlc.dims import assume_at_most, ceil_div, hint, product, recording_guards
from dmlc.errors import Error
from dmlc.graph import Graph, Value
from dmlc.ops.views import View, beneath_views
from dmlc.passes.context import Context
from dmlc.passes.rewrite import Rewriter
from dmlc.plan.arena import plan_arena
from dmlc.plan.bands import ROWS, Band, Rows, Rule, rule_for
from dmlc.plan.variant import plan_variant

MAX_BANDS = 256


def fit_memory_budget(graph: Graph, context: Context) -> Graph:
    budget = context.options.memory_budget
    if budget is None:
        return _tiled_for_speed(graph, context)

    def arena_bytes(candidate: Graph) -> int:
        with recording_guards():  # A trial's assumptions are not the Program's.
            return plan_arena(plan_variant(candidate, context.options, None, "nchw", "")).size

    untiled = needed = least = arena_bytes(graph)
    stretches = list(_heavy_stretches(graph, budget)) if needed > budget else []
    trials = _band_counts(
        max(untiled // max(budget, 1), context.options.bands), min(map(_most_bands, stretches), default=1)
    )
    # The bands' results are all alive at the join, however many there are.
    bands, joined = 1, _whole_bytes(graph, stretches)
    while needed > budget:
        if not (bands := next(trials, 0)) or joined > budget:
            raise _cannot_fit(graph, stretches, budget, least)
        with recording_guards():
            trial = _tiled(graph, stretches, bands)
        needed = arena_bytes(trial)
        if needed >= least and bands > 8:
            trials = iter(())
        least = min(least, needed)
    _guard_growth(graph, budget / max(needed, 1))
    if bands == 1:
        context.declined(None, f"the graph fits as it is, in {_mib(needed)}")
        return graph
    for stretch in stretches:
        context.did(stretch[0].node, f"from here to {stretch[-1].node.name} runs in {bands} bands of rows")
    context.did(None, f"intermediate memory falls from {_mib(untiled)} to {_mib(needed)}")
    return _tiled(graph, stretches, bands)


def _tiled_for_speed(graph: Graph, context: Context) -> Graph:
    """In as many bands as tuning chose, so that each stays in cache."""
    peak = max(_memory_profile(graph)[0], default=0)
    stretches = list(_heavy_stretches(graph, peak // context.options.bands))
    bands = min([context.options.bands, *(_most_bands(stretch) for stretch in stretches)])
    if not stretches or bands == 1:
        return graph
    context.did(None, f"runs in {bands} bands of rows, as tuned")
    return _tiled(graph, stretches, bands)


def _band_counts(least: int, height: int) -> Iterator[int]:
    """Rising counts worth a trial: each makes the bands lower than the one before."""
    bands = max(2, min(least, height, MAX_BANDS))
    while bands <= min(height, MAX_BANDS):
        rows = -(-height // bands)
        yield -(-height // rows)
        bands = max(bands * 9 // 8, -(-height // (rows - 1))) if rows > 1 else height + 1


def _mib(size: int) -> str:
    return f"{size / 2**20:.3g} MiB" if size < 2**29 else f"{size / 2**20:,.0f} MiB"


def _memory_profile(graph: Graph) -> tuple[list[int], list[int]]:
    """Intermediate bytes that are live while each node runs, and just after it."""
    position = {node: at for at, node in enumerate(graph.nodes)}
    last_read = {beneath_views(x): at for at, node in enumerate(graph.nodes) for x in node.operands}
    outputs = set(map(beneath_views, graph.outputs.values()))
    born, dying = [0] * len(graph.nodes), [0] * len(graph.nodes)
    for value, at in last_read.items():
        if value.producer and value not in outputs:
            born[position[value.producer]] += value.default_bytes
            dying[at] += value.default_bytes
    after = list(accumulate(new - old for new, old in zip(born, dying)))
    return [kept + old for kept, old in zip(after, dying)], after


def _heavy_stretches(graph: Graph, budget: int) -> Iterator[list[Rule]]:
    """Runs of nodes that can be banded, trimmed to where memory is tight, since halos grow with depth."""
    during, after = _memory_profile(graph)
    rules = {at: rule_for(node, [x for x in node.outputs if graph.uses[x]]) for at, node in enumerate(graph.nodes)}
    # A view of a constant is no work, and does not end a run.
    steps = [at for at, node in enumerate(graph.nodes) if beneath_views(node.output).data is None]
    for _, group in groupby(steps, key=lambda at: rules[at] is not None):
        run = [(at, rule) for at in group if (rule := rules[at])]
        tight = [index for index, (at, _) in enumerate(run) if during[at] > budget * 0.9]
        if not tight:
            continue
        cuts = [index + 1 for index, (at, _) in enumerate(run[:-1]) if after[at] <= budget // 4]
        start = max((cut for cut in cuts if cut <= tight[0]), default=0)
        stop = min((cut for cut in cuts if cut > tight[-1] and run[cut][1].has_halo), default=len(run))
        yield [rule for _, rule in run[start:stop]]


def _most_bands(stretch: Sequence[Rule]) -> int:
    return min(hint(rule.node.output.shape[ROWS]) for rule in stretch)


def _results(graph: Graph, stretch: Sequence[Rule]) -> list[Value]:
    """The values of the stretch that something beyond it reads."""
    inside, outputs = {rule.node for rule in stretch}, set(graph.outputs.values())
    values = [value for rule in stretch for value in rule.node.outputs]
    return [x for x in values if x in outputs or not inside.issuperset(graph.readers.get(x, ()))]


def _whole_bytes(graph: Graph, stretches: Sequence[Sequence[Rule]]) -> int:
    return max((sum(x.default_bytes for x in _results(graph, stretch)) for stretch in stretches), default=0)


def _tiled(graph: Graph, stretches: Sequence[Sequence[Rule]], bands: int) -> Graph:
    b = Rewriter(graph)
    ending = {stretch[-1].node: stretch for stretch in stretches}
    inside = {rule.node for stretch in stretches for rule in stretch}
    starts = []
    for node in graph.nodes:
        if node not in inside:
            b.visit(node, lambda b, node: None)
        elif node in ending:
            stretch, results = ending[node], _results(graph, ending[node])
            edges = {value: _band_edges(value, stretch, bands) for value in results}
            parts = []
            for band in range(bands):
                starts.append(len(b.nodes))
                parts.append(_band(b, stretch, {x: edges[x][band] for x in results}, b.replaced, f"@{band}"))
            starts.append(len(b.nodes))
            for value in results:
                with b.at(value.name, (value.producer or node).origin):
                    b.replaced[value] = b.op("join", *(part[value] for part in parts), axis=ROWS)
                b.replaced[value].name = value.name
    tiled = b.finish(graph.dims, graph.inputs, {port: b.replaced.get(x, x) for port, x in graph.outputs.items()})
    live = set(tiled.nodes)
    firsts = (
        next((node for node in b.nodes[start:stop] if node in live), None) for start, stop in pairwise([*starts, None])
    )
    return replace(tiled, partition_starts=frozenset(filter(None, firsts)))


def _band_edges(value: Value, stretch: Sequence[Rule], bands: int) -> list[Rows]:
    """Bands are equally high, in whole rows of the smallest image, so they share their size expressions."""
    height = value.shape[ROWS]
    unit = max(1, min(hint(height) // _most_bands(stretch), prod(rule.growth for rule in stretch)))
    step = ceil_div(height // unit, bands) * unit
    if step * (bands - 1) >= height:
        step = height // unit // bands * unit
    return [Rows(*pair) for pair in pairwise([*(step * band for band in range(bands)), height])]


def _band(
    b: Builder, stretch: Sequence[Rule], wanted: Mapping[Value, Rows], whole: Mapping[Value, Value], suffix: str
) -> dict[Value, Value]:
    """Adds the nodes for one band: which rows each needs is found backward, and they are built forward."""
    needed, plan = dict(wanted), []
    for rule in reversed(stretch):
        rows = _union([needed[value] for value in rule.node.outputs if value in needed])
        plan.append((rule, rows))
        for value in rule.banded_inputs():
            needed[value] = _union([rule.needs(rows), *([needed[value]] if value in needed else [])])
    made: dict[Value, Band] = {}
    for rule, rows in reversed(plan):
        with b.at(rule.node.name + suffix, rule.node.origin):
            for value in rule.banded_inputs():
                if value not in made:
                    made[value] = Band(whole.get(value, value), 0).cut(b, needed[value])
            inputs = [made[x] if x in rule.banded_inputs() else x and whole.get(x, x) for x in rule.node.inputs]
            made.update(zip(rule.node.outputs, rule.apply(b, inputs, rows)))
    with b.at(stretch[-1].node.name + suffix, stretch[-1].node.origin):
        return {value: made[value].cut(b, rows).value for value, rows in wanted.items()}


def _union(ranges: Sequence[Rows]) -> Rows:
    return Rows(min(rows.start for rows in ranges), max(rows.stop for rows in ranges))


def _guard_growth(graph: Graph, headroom: float) -> None:
    """The budget was met at the default sizes. At others it holds while no tensor outgrows the headroom."""
    values = [x for node in graph.nodes if not isinstance(node.op, View) for x in node.outputs]
    widths = [x.shape[-1] for x in values if x.rank == 4]
    for size in dict.fromkeys([*(product(x.shape) for x in values), *widths]):
        assume_at_most(size, int(hint(size) * headroom))


def _cannot_fit(graph: Graph, stretches: Sequence[Sequence[Rule]], budget: int, least: int) -> Error:
    banded = {rule.node for stretch in stretches for rule in stretch}
    during, _ = _memory_profile(graph)
    whole = [(size, node) for size, node in zip(during, graph.nodes) if node not in banded and size > budget]
    problem = f"the memory budget of {_mib(budget)} cannot be met"
    if blockers := [pair for pair in whole if not isinstance(pair[1].op, View)]:
        size, node = max(blockers, key=lambda pair: pair[0])
        return Error(f"{problem}: {node.name} ({node.op.name}) cannot be tiled, and needs {_mib(size)}", node.origin)
    node = stretches[-1][-1].node if stretches else graph.nodes[during.index(max(during))]
    return Error(f"{problem}: up to {node.name}, the best tiling found needs {_mib(least)}", node.origin)
