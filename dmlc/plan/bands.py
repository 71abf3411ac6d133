"""How each operator computes a band of output rows from a band of input rows, with exact halos."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dmlc.builder import Builder
from dmlc.dims import Size, ceil_div, equal, hint
from dmlc.graph import Node, Value
from dmlc.ops.convolution import Convolution
from dmlc.ops.depth_space import DepthToSpace, SpaceToDepth
from dmlc.ops.movement import Padding
from dmlc.ops.pointwise import Pointwise
from dmlc.ops.resample import Resample
from dmlc.ops.slicing import Slice, narrow
from dmlc.ops.views import Broadcast
from dmlc.ops.windows import span
from dmlc.passes.patterns import unbroadcast

ROWS = 2


class Rows(NamedTuple):
    start: Size
    stop: Size

    def within(self, height: Size) -> Rows:
        start = min(max(self.start, 0), height - 1)
        return Rows(start, max(min(self.stop, height), start + 1))


class Band(NamedTuple):
    """Some rows of a value, from row `start` on."""

    value: Value
    start: Size

    @property
    def rows(self) -> Rows:
        return Rows(self.start, self.start + self.value.shape[ROWS])

    def cut(self, b: Builder, rows: Rows) -> Band:
        value, count = self.value, rows.stop - rows.start
        if (source := unbroadcast(value)) is not value and source.shape[ROWS] == 1:
            return Band(b.op("broadcast", source, shape=_with_rows(value.shape, count)), rows.start)
        return Band(narrow(b, value, ROWS, rows.start - self.start, count), rows.start)


class Rule:
    """An operator whose output row depends on the same row of its inputs. Subclasses reach further."""

    # How many times it multiplies the rows, and whether a band needs rows beyond its own.
    growth = 1
    has_halo = False

    def __init__(self, node: Node) -> None:
        self.node = node
        self.height = node.operands[0].shape[ROWS]

    def banded_inputs(self) -> list[Value]:
        return [value for value in self.node.operands if value.shape[ROWS] != 1]

    def needs(self, rows: Rows) -> Rows:
        return rows

    def apply(self, b: Builder, inputs: Sequence[Any], rows: Rows) -> list[Band]:
        """At least `rows` of each output, and more if that saves a cut. Each banded input is given as a Band."""
        if len({x.rows for x in inputs if isinstance(x, Band)}) > 1:
            inputs = [x.cut(b, rows) if isinstance(x, Band) else x for x in inputs]
        op, first = self.node.op, next(x for x in inputs if isinstance(x, Band))
        if isinstance(op, Broadcast):
            op = op.replace(shape=_with_rows(op.shape, first.value.shape[ROWS]))
        outputs = b.apply_all(op, *(x.value if isinstance(x, Band) else x for x in inputs))
        return [Band(value, first.start) for value in outputs]


class _OneInput(Rule):
    def banded_inputs(self) -> list[Value]:
        return self.node.operands[:1]

    def _with(self, b: Builder, band: Band, start: Size, *weights: Value | None, **fields: object) -> list[Band]:
        return [Band(b.apply(self.node.op.replace(**fields), band.value, *weights), start)]


class _Window(_OneInput):
    """Convolution, pooling, padding and space-to-depth. Only a band at an edge of the image is padded."""

    def __init__(self, node: Node, reach: int, stride: int) -> None:
        super().__init__(node)
        self.reach, self.stride, self.has_halo = reach, stride, reach > stride
        self.padding = {name: vars(node.op)[name] for name in ("start_padding", "end_padding") if name in vars(node.op)}
        self.before: Size = self.padding.get("start_padding", (0, 0))[-2]
        self.after: Size = self.padding.get("end_padding", (0, 0))[-2]

    def needs(self, rows: Rows) -> Rows:
        start, stop = rows.start * self.stride - self.before, (rows.stop - 1) * self.stride + self.reach - self.before
        if isinstance(self.node.op, Padding):  # A mirror reads as far inward as it pads outward.
            stop = max(stop, self.before + 1) if start <= 0 else stop
            start = min(start, self.height - self.after - 1) if stop >= self.height else start
        return Rows(start, stop).within(self.height)

    def apply(self, b: Builder, inputs: Sequence[Any], rows: Rows) -> list[Band]:
        band = inputs[0]
        if self.stride > 1:
            band = band.cut(b, self.needs(rows))
        before = self.before if equal(band.start, 0) else 0
        after = self.after if equal(band.rows.stop, self.height) else 0
        padding = {name: _with_rows(old, new) for (name, old), new in zip(self.padding.items(), (before, after))}
        return self._with(b, band, (band.start + self.before - before) // self.stride, *inputs[1:], **padding)


class _Transposed(_OneInput):
    has_halo = True

    def __init__(self, node: Node, op: Convolution) -> None:
        super().__init__(node)
        self.op, self.growth = op, op.strides[0]
        self.reach = span(hint(node.operands[1].shape[ROWS]), op.dilations[0])

    def needs(self, rows: Rows) -> Rows:
        start, stop = (row + self.op.start_padding[0] for row in rows)
        first = min(ceil_div(start - self.reach + 1, self.growth), start // self.growth)
        return Rows(first, ceil_div(stop, self.growth)).within(self.height)

    def apply(self, b: Builder, inputs: Sequence[Any], rows: Rows) -> list[Band]:
        band, op = inputs[0], self.op
        start, stop = (row + op.start_padding[0] - band.start * self.growth for row in rows)
        spare = (band.value.shape[ROWS] - 1) * self.growth + self.reach - stop
        amounts = {"start_padding": start, "end_padding": max(spare, 0), "output_padding": max(-spare, 0)}
        return self._with(
            b, band, rows.start, *inputs[1:], **{k: _with_rows(vars(op)[k], n) for k, n in amounts.items()}
        )


class _Enlarge(_OneInput):
    """Depth-to-space, and upsampling by a whole factor."""

    def __init__(self, node: Node, factor: int, interpolates: bool) -> None:
        super().__init__(node)
        self.growth, self.has_halo = factor, interpolates

    def needs(self, rows: Rows) -> Rows:
        halo = int(self.has_halo)
        return Rows(rows.start // self.growth - halo, ceil_div(rows.stop, self.growth) + halo).within(self.height)

    def apply(self, b: Builder, inputs: Sequence[Any], rows: Rows) -> list[Band]:
        band, shape = inputs[0], _with_rows(self.node.output.shape, inputs[0].value.shape[ROWS] * self.growth)
        fields = {"output_shape": shape} if isinstance(self.node.op, Resample) else {}
        (grown,) = self._with(b, band, band.start * self.growth, **fields)
        # Interpolation clamps at the band's edge, so the rows nearest to it are not the image's.
        return [grown.cut(b, rows) if self.has_halo else grown]


class _Crop(_OneInput):
    def needs(self, rows: Rows) -> Rows:
        offset = vars(self.node.op)["input_window_offsets"][ROWS]
        return Rows(rows.start + offset, rows.stop + offset)

    def apply(self, b: Builder, inputs: Sequence[Any], rows: Rows) -> list[Band]:
        band, fields = inputs[0], vars(self.node.op)
        offsets = _with_rows(fields["input_window_offsets"], self.needs(rows).start - band.start)
        sizes = _with_rows(fields["input_window_sizes"], rows.stop - rows.start)
        return self._with(b, band, rows.start, input_window_offsets=offsets, input_window_sizes=sizes)


_PER_ROW = {"batch_normalization", "prelu", "value_scale_2d"}
_ALONG_AXES = {"join", "split", "reduce", "softmax", "log_softmax", "mean_variance_normalization", "argmax", "argmin"}
_POOLS = {"max_pooling", "average_pooling", "lp_pooling"}


def rule_for(node: Node, used: Sequence[Value]) -> Rule | None:
    """None if the node cannot be computed a band at a time. `used` are those of its outputs that are read."""
    op, fields = node.op, vars(node.op)
    if not node.operands or any(value.rank != 4 for value in (*node.operands, *node.outputs)):
        return None
    if node.output.shape[ROWS] == 1 or all(value.shape[ROWS] == 1 for value in node.operands):
        return None
    if isinstance(op, Convolution) and op.direction == "backward":
        return _Transposed(node, op)
    if isinstance(op, Convolution) or (op.name in _POOLS and list(used) == [node.output]):
        window = node.operands[1].shape[ROWS] if isinstance(op, Convolution) else fields["window_size"][0]
        reach = span(hint(window), (*fields["dilations"], 1)[0])
        # A window that lies wholly in the padding could leave a band with no input.
        touches_input = all(fields[side][0] < reach for side in ("start_padding", "end_padding"))
        plain = touches_input and not any(fields.get("output_padding", ()))
        return _Window(node, reach, fields["strides"][0]) if plain else None
    if isinstance(op, Broadcast) and ROWS in op.stretched_axes(node.operands[0].type):
        return None
    if isinstance(op, Padding):
        return _Window(node, 1, 1) if op.padding_mode != "wrap" else None
    if isinstance(op, SpaceToDepth):
        return _Window(node, op.block_size, op.block_size)
    if isinstance(op, DepthToSpace):
        return _Enlarge(node, op.block_size, interpolates=False)
    if isinstance(op, Resample):
        factors = op.whole_factors(node.operands[0].type)
        return _Enlarge(node, factors[ROWS], op.interpolation_mode == "linear") if factors else None
    if isinstance(op, Slice):
        return _Crop(node) if op.input_window_strides[ROWS] == 1 else None
    across_rows = op.name not in _ALONG_AXES or ROWS in fields.get("axes", [fields.get("axis")])
    return Rule(node) if isinstance(op, Pointwise | Broadcast) or op.name in _PER_ROW or not across_rows else None


def _with_rows(values: Sequence[Size], rows: Size) -> tuple[Size, ...]:
    """Rows are last but one, in a shape and in a list for the spatial axes alike."""
    return (*values[:-2], rows, values[-1])
