"""Convolution of a channels-last picture by a constant filter: as a tiled product, or sliding down strips."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from dmlc.runtime.cuda.fused.filters import Filter
from dmlc.runtime.cuda.fused.index import Index, address, unravel
from dmlc.runtime.cuda.fused.products import COLUMNS, ROWS, Shape, dot, sums, tiled_kernels
from dmlc.runtime.cuda.fused.source import Gpu, Kernel, Source, power_of_two
from dmlc.runtime.cuda.fused.tasks import Group, Task
from dmlc.runtime.cuda.steps import Ref
from dmlc.tensor import DType

# With fewer output channels than this, the pixels of a block lie side by side in a tile, not the channels.
_THIN = 8
# Below this many pixels, the GPU is too empty for strips to pay.
_MANY_PIXELS = 20_000


@dataclass(eq=False)
class Convolution(Task):
    """Its one input is dense and channels-last."""

    filter: Filter

    def kernels(self, group: Group) -> Iterator[Kernel]:
        (picture,), (batch, channels, *size) = self.inputs, self.output.sizes
        base = self.filter.with_channels(power_of_two(channels) if channels < _THIN else channels, picture.sizes[1])
        columns, large = prod(base.weights.shape[:3]), batch * prod(size) >= _MANY_PIXELS
        strips: list[Kernel] = []
        if large and picture.dtype == DType.FLOAT16 and base.dilations == (1, 1) and base.window[0] > 1:
            for factor in (1, 2, 4, 8):
                if factor * columns >= 16 and (factor == 1 or factor * columns <= 64):
                    strips += _strip_kernels(group, _Windows(picture, self.output, base.widened(1, factor)))
        yield from strips
        yield from tiled_kernels(group, _Windows(picture, self.output, base), 4 if strips else 12)
        if large and columns < 32 and base.dilations == (1, 1):
            blocks = base.widened(2, 2) if columns >= 16 else base.widened(4, 4)
            yield from tiled_kernels(group, _Windows(picture, self.output, blocks), 3)


class _Windows:
    """The operands of a convolution: a row for each place of the window, and a column for each result there."""

    def __init__(self, picture: Ref, output: Ref, filter: Filter) -> None:
        self.picture, self.output, self.filter, self.dtype = picture, output, filter, picture.dtype
        self.places = output.sizes[0], *(-(-size // block) for size, block in zip(output.sizes[2:], filter.block))
        self._thin = output.sizes[1] < _THIN
        # [columns, window rows, the run of values under one row of the window]
        ordered = np.moveaxis(filter.weights, 2, 0) if self._thin else filter.weights
        self.weights = ordered.reshape(prod(ordered.shape[:3]), filter.window[0], -1)
        self.matrix = torch.from_numpy(self.weights.reshape(len(self.weights), -1).astype(self.dtype.numpy, order="C"))
        self.shape = Shape(1, prod(self.places), *self.matrix.shape)

    def left(self, source: Source, batch: Index, row: Index, depth: Index) -> str:
        filter, sizes = self.filter, self.picture.sizes
        image, *place = unravel(row, self.places)
        *tap, channel = unravel(depth, (*filter.window, sizes[1]))
        axes = zip(place, tap, filter.strides, filter.dilations, filter.padding, sizes[2:])
        pixel = [(at * stride + k * dilation - before).within(size) for at, k, stride, dilation, before, size in axes]
        return source.load(self.picture.buffer, self.dtype, address(self.picture, [image, channel, *pixel]))

    def right(self, source: Source, batch: Index, depth: Index, column: Index) -> str:
        return source.load(self.matrix, self.dtype, column * self.shape.depth + depth)

    def packed(self, source: Source) -> tuple[int | None, torch.Tensor]:
        filter = self.filter
        plain = filter.window == filter.strides == (1, 1) and not any(filter.padding)
        return self.picture.buffer if plain and self.places[1:] == self.picture.sizes[2:] else None, self.matrix

    def coordinates(self, batch: Index, row: Index, column: Index) -> list[Index]:
        image, y, x = unravel(row, self.places)
        return self.results_at(image, y, x, column)

    def results_at(self, image: Index, y: Index, x: Index, column: Index) -> list[Index]:
        tall, wide, channels = self.filter.weights.shape[:3]
        if self._thin:
            channel, down, across = unravel(column, (channels, tall, wide))
        else:
            down, across, channel = unravel(column, (tall, wide, channels))
        at = channel, y * tall + down, x * wide + across
        return [image, *(index.within(size) for index, size in zip(at, self.output.sizes[1:]))]


class _Strip(NamedTuple):
    places: int
    columns: int
    warps: int
    stages: int
    # How rows reach the tensor cores: by the copy engine, by asynchronous loads, or by those and then registers.
    route: Literal["engine", "shared", "registers"]


def _strip_kernels(group: Group, windows: _Windows) -> Iterator[Kernel]:
    """Each program keeps the whole filter in shared memory, and loads each row of its strip only once."""
    images, height, width = windows.places
    for strip in _strips(group.gpu, windows):
        kernel = _strip_kernel(group, windows, strip)
        count = images * -(-width // strip.places) * -(-windows.shape.columns // strip.columns)
        spans = (-(-height // max(1, share * group.gpu.processors // count)) for share in (2, 1, 3, 4, 5, 6, 8))
        for span in dict.fromkeys(spans):
            yield kernel._replace(label=f"{kernel.label} by {span}", programs=count * -(-height // span), span=span)


def _strips(gpu: Gpu, windows: _Windows) -> Iterator[_Strip]:
    (taps, _), (down, across), (_, channels, _, width) = (
        windows.filter.window,
        windows.filter.strides,
        windows.picture.sizes,
    )
    routes: list[Any] = ["shared", "registers"]
    routes += ["engine"] * (gpu.hopper and width % across == 0 and across * channels % 16 == 0)
    widths = {min(max(16, power_of_two(windows.shape.columns)), most) for most in (64, 128)}
    for columns, (places, warps), route, rows in product(sorted(widths), ((64, 4), (128, 8)), routes, (3, 2)):
        pieces = _pieces(windows, route == "engine")
        run = sum(size for _, size in pieces)
        shared_bytes = 2 * (run * taps * columns + rows * run * down * places + places * columns)
        registers = -(-taps // down) * columns // 2
        fits = shared_bytes <= gpu.shared_bytes and registers <= 192 and len(pieces) * taps <= 40
        if fits and places < 2 * windows.places[2]:
            # A row that has moved on to registers frees its shared memory a stage sooner.
            yield _Strip(places, columns, warps, rows + (route == "registers"), route)


def _pieces(windows: _Windows, by_engine: bool) -> list[tuple[int, int]]:
    """Starts and sizes of loads that cover one row of the window, in values from the place's own first."""
    channels = windows.picture.sizes[1]
    start = -windows.filter.padding[1] * channels
    end, step = start + windows.weights.shape[2], windows.filter.strides[1] * channels
    if by_engine:
        # The engine sees rows of `step` values, and pads with whole rows.
        start -= start % 16
    pieces = []
    while start < end:
        room = min(128, -(-(end - start) // 16) * 16, step - start % step if by_engine else 128)
        pieces.append((start, power_of_two(room + 1) // 2))
        start += pieces[-1][1]
    return pieces


def _strip_kernel(group: Group, windows: _Windows, strip: _Strip) -> Kernel:
    source, filter, picture = group.source(), windows.filter, windows.picture
    (images, channels, height, width), (down, across) = picture.sizes, filter.strides
    pieces, step = _pieces(windows, strip.route == "engine"), across * channels
    grid = images, -(-windows.places[2] // strip.places), -(-windows.shape.columns // strip.columns)
    image, x_tile, column_tile = source.programs(*grid)
    x = source.lanes("m", x_tile, strip.places, windows.places[2], ROWS)
    column = source.lanes("n", column_tile, strip.columns, windows.shape.columns, COLUMNS)

    lead, run = -filter.padding[1] * channels - pieces[0][0], sum(size for _, size in pieces)
    padded = np.pad(windows.weights, [(0, 0), (0, 0), (lead, run - lead - windows.weights.shape[2])])
    matrix = torch.from_numpy(padded.astype(np.float16, order="C"))
    weights = {}
    for tap, (start, size) in product(range(filter.window[0]), pieces):
        depth = Index.of(f"tl.arange(0, {size}){ROWS}", size) + (tap * run + start - pieces[0][0])
        weights[tap, start] = source.load(matrix, DType.FLOAT16, column * padded[0].size + depth)

    def load(y: Index, start: int, size: int) -> str:
        if strip.route == "engine":
            sizes, block = (images, height, width // across, step), (1, 1, strip.places, size)
            strides = tuple(prod(sizes[axis + 1 :]) for axis in range(4))
            rows = source.pointer(picture.buffer, DType.FLOAT16, sizes=sizes, strides=strides, block=block)
            at = f"[{image}, {y}, {x_tile * strip.places + start // step}, {start % step}]"
            return source.let(f"{rows}.load({at}).reshape({strip.places}, {size})")
        along = (x * step + Index.of(f"tl.arange(0, {size}){COLUMNS}", size) + start).within(width * channels)
        return source.load(
            picture.buffer, DType.FLOAT16, (image * height + y.within(height)) * width * channels + along
        )

    # total0 is the output row that the newest input row begins, and the last total the one that it completes.
    live, tile = -(-filter.window[0] // down), [strip.places, strip.columns]
    source.wait()
    before_loop = source.place_for_loads(unless_using="row")
    for age in range(1, live):
        source.line(f"total{age} = tl.zeros({tile}, tl.float32)")
    source.line(f"first = program // {prod(grid)} * span")
    with source.block(f"for newest in range(first, tl.minimum(first + span, {windows.places[1]}) + {live - 1})"):
        source.line(f"row = tl.full([1, 1], {1 - live}, tl.int32) + newest")
        before_products = source.place_for_loads()
        top = Index.of("newest", windows.places[1] + live - 1) * down - filter.padding[0]
        source.line(f"total0 = tl.zeros({tile}, tl.float32)")
        for tap, (start, size) in product(range(filter.window[0]), pieces):
            total, values = f"total{tap // down}", load(top + tap % down, start, size)
            if strip.route == "registers":
                values = source.let(f"{values} + 0.0")
            source.line(f"{total} = {dot(values, weights[tap, start], total, DType.FLOAT16)}")
        row = Index.of("row", windows.places[1], ["(row >= first)"])
        with source.loading_at(before_loop, before_products):
            at = windows.results_at(image, row, x, column)
            group.finish(source, sums(source, f"total{live - 1}"), at, tile, x.guards | column.guards)
        # Triton would let a sum that is only passed on stay in flight, and ptxas then serialises every product.
        for age in reversed(range(1, live)):
            source.line(f"total{age} = total{age - 1} + 0.0")
    label = f"strips {filter.block[1]}:{'x'.join(map(str, strip))}"
    return source.kernel(label, 0, strip.warps, strip.stages)
