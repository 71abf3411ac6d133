"""Lays a graph out as a history is drawn: a row for each node, and a lane for each value that is still needed.

That takes linear time, and reads the same at a thousand nodes as at ten.
"""

from heapq import heappop, heappush
from typing import NamedTuple

from dmlc.dims import hints
from dmlc.explain.text import short_source
from dmlc.graph import Graph, Value
from dmlc.ops.views import View, beneath_views

ROW_HEIGHT = 24
_LANE_WIDTH, _MAX_WIDTH = 12, 168


class Row(NamedTuple):
    name: str
    kind: str
    shape: str
    dtype: str
    details: str
    x: float


class Drawing(NamedTuple):
    rows: list[Row]
    # SVG path data.
    edges: str
    width: float


class _Step(NamedTuple):
    name: str
    kind: str
    reads: list[Value]
    makes: tuple[Value, ...]
    shown: Value
    details: str = ""


def draw(graph: Graph) -> Drawing:
    """Views and weights get no rows; a row's details list them."""
    steps = _steps(graph)
    maker = {value: row for row, step in enumerate(steps) for value in step.makes}
    sources = [list(dict.fromkeys(maker[x] for x in map(beneath_views, step.reads) if x in maker)) for step in steps]
    last_reader = {source: row for row, own in enumerate(sources) for source in own}

    lanes: list[int] = []
    free: list[int] = []
    count = 0
    for row, own in enumerate(sources):
        for source in own:
            if last_reader[source] == row:
                heappush(free, lanes[source])
        lanes.append(heappop(free) if free else count)
        count = max(count, lanes[row] + 1)
        if row not in last_reader:
            heappush(free, lanes[row])

    pitch = min(_LANE_WIDTH, _MAX_WIDTH / max(count, 1))
    xs = [round(_LANE_WIDTH + lane * pitch, 1) for lane in lanes]
    edges = "".join(_edge(xs[source], source, xs[row], row) for row, own in enumerate(sources) for source in own)
    rows = [
        Row(step.name, step.kind, "x".join(map(str, hints(step.shown.shape))), str(step.shown.dtype), step.details, x)
        for step, x in zip(steps, xs)
    ]
    return Drawing(rows, edges, max(xs, default=0) + _LANE_WIDTH)


def _steps(graph: Graph) -> list[_Step]:
    steps = [_Step(port.name, "input", [], (value,), value) for port, value in graph.inputs.items()]
    for node in graph.nodes:
        if not isinstance(node.op, View):
            activation = vars(node.op).get("fused_activation")
            kind = f"{node.op.name}+{activation.name}" if activation else node.op.name
            reads = [f"reads {beneath_views(value).name} as {value.type}" for value in node.operands]
            details = "\n".join([str(node.op), *reads, short_source(str(node.origin or ""))])
            steps.append(_Step(node.name, kind, node.operands, node.outputs, node.output, details))
    return steps + [_Step(port.name, "output", [value], (), value) for port, value in graph.outputs.items()]


def _edge(from_x: float, from_row: int, to_x: float, to_row: int) -> str:
    """Down the source's lane, then across to the reader within the last row."""
    half = ROW_HEIGHT // 2
    top, bottom = from_row * ROW_HEIGHT + half, to_row * ROW_HEIGHT + half
    return f"M{from_x} {top}V{bottom - ROW_HEIGHT}C{from_x} {bottom - half} {to_x} {bottom - half} {to_x} {bottom}"
