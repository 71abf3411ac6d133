"""Matrix products, tile by tile. A convolution is one whose left matrix is gathered from the picture."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import NamedTuple, Protocol

import numpy as np
import torch

from dmlc.runtime.cuda.fused.index import Index, unravel
from dmlc.runtime.cuda.fused.source import Gpu, Kernel, Source, power_of_two
from dmlc.runtime.cuda.fused.tasks import Cost, Group, Map, Task
from dmlc.runtime.cuda.fused.trace import Traced
from dmlc.runtime.cuda.steps import Ref
from dmlc.tensor import DType

ROWS, COLUMNS = "[:, None]", "[None, :]"
# Of a tile. A thinner matrix takes as long as one this wide.
LEAST_SIDE = 16


class Shape(NamedTuple):
    batch: int
    rows: int
    columns: int
    depth: int


class Tiling(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    # Programs that share one tile's sum, for products with too few tiles to fill the GPU.
    splits: int = 1


class Operands(Protocol):
    """The two matrices of a product, and where its results go."""

    dtype: DType
    shape: Shape

    def left(self, source: Source, batch: Index, row: Index, depth: Index) -> str: ...

    def right(self, source: Source, batch: Index, depth: Index, column: Index) -> str: ...

    def packed(self, source: Source) -> tuple[int | torch.Tensor | None, int | torch.Tensor | None]:
        """The memory of the left matrix and of the right one's transpose, where those are plain and row-major."""

    def coordinates(self, batch: Index, row: Index, column: Index) -> list[Index]: ...


def dot(left: str, right: str, total: str | None, dtype: DType) -> str:
    exact = ', input_precision="ieee"' if dtype == DType.FLOAT32 else ""
    return f"tl.dot({left}, {right}, {total}{exact})"


def operand(source: Source, ref: Ref, at: Sequence[Index]) -> str:
    """As stored, and zero wherever a guard fails."""
    return source.read_or(ref, at, 0.0).stored_as(ref.dtype)


def sums(source: Source, name: str) -> Traced:
    return Traced(source, name, np.dtype("float32"))


def tiled_kernels(group: Group, operands: Operands, most: int = 12) -> Iterator[Kernel]:
    for tiling in _tilings(operands.shape, operands.dtype, group.gpu, most):
        shape, gpu = operands.shape, group.gpu
        # The copy engine is slow to start, so it pays only where the GPU is full.
        busy = shape.rows * shape.columns >= 64 * 64 * gpu.processors and tiling.rows >= 64
        if busy and gpu.hopper and operands.dtype == DType.FLOAT16 and shape.depth % 8 == 0:
            yield _tiled_kernel(group, operands, tiling, by_engine=True)
        yield _tiled_kernel(group, operands, tiling, by_engine=False)


def _tiled_kernel(group: Group, operands: Operands, tiling: Tiling, by_engine: bool) -> Kernel:
    source, shape, dtype = group.source(), operands.shape, operands.dtype
    grid = shape.batch, -(-shape.rows // tiling.rows), -(-shape.columns // tiling.columns), tiling.splits
    batch, row_tile, column_tile, split = source.programs(*grid)
    row = source.lanes("m", row_tile, tiling.rows, shape.rows, ROWS)
    column = source.lanes("n", column_tile, tiling.columns, shape.columns, COLUMNS)
    tile, steps = [tiling.rows, tiling.columns], -(-shape.depth // (tiling.depth * tiling.splits))
    left_memory, right_memory = operands.packed(source) if by_engine else (None, None)

    source.wait()
    before_loop = source.place_for_loads()
    source.line(f"total = tl.zeros({tile}, tl.float32)")
    with source.block(f"for step in tl.range({steps}, num_stages={tiling.stages})"):
        start = (split * steps + Index.of("step", steps)) * tiling.depth

        def depth(axis: str) -> Index:
            return (start + Index.of(f"tl.arange(0, {tiling.depth}){axis}", tiling.depth)).within(shape.depth)

        def copied(memory: int | torch.Tensor, rows: int, block: int, at: Index) -> str:
            layout = {"sizes": (rows, shape.depth), "strides": (shape.depth, 1), "block": (block, tiling.depth)}
            return source.let(f"{source.pointer(memory, dtype, **layout)}.load([{at * block}, {start}])")

        if left_memory is None:
            left = operands.left(source, batch, row, depth(COLUMNS))
        else:
            left = copied(left_memory, shape.rows, tiling.rows, row_tile)
        if right_memory is None:
            right = operands.right(source, batch, depth(ROWS), column)
        else:
            right = copied(right_memory, shape.columns, tiling.columns, column_tile) + ".T"
        left = f"tl.broadcast_to({left}, [{tiling.rows}, {tiling.depth}])"
        right = f"tl.broadcast_to({right}, [{tiling.depth}, {tiling.columns}])"
        source.line(f"total = {dot(left, right, 'total', dtype)}")

    def finish() -> None:
        # A large tile has no registers to spare for its followers' inputs.
        with source.loading_at(*[before_loop] * (prod(tile) <= 2048 * tiling.warps)):
            at = operands.coordinates(batch, row, column)
            group.finish(source, sums(source, "total"), at, tile, row.guards | column.guards)

    if tiling.splits == 1:
        finish()
    else:
        _finish_in_last_split(group, source, tiling, prod(grid), finish)
    label = f"product {'x'.join(map(str, tiling))}" + " engine" * by_engine
    return source.kernel(label, prod(grid), tiling.warps, tiling.stages)


def _finish_in_last_split(
    group: Group, source: Source, tiling: Tiling, programs: int, finish: Callable[[], None]
) -> None:
    """Whichever program arrives last adds up the parts, always in the same order, so results are repeatable."""
    area, splits = tiling.rows * tiling.columns, tiling.splits
    parts = source.pointer(torch.empty(programs * area, device="meta"), DType.FLOAT32)
    arrivals = source.pointer(torch.empty(programs // splits, dtype=torch.int32, device="meta"), DType.INT32)
    source.line(
        f"cell = tl.arange(0, {tiling.rows}){ROWS} * {tiling.columns} + tl.arange(0, {tiling.columns}){COLUMNS}"
    )
    source.line(f"tl.store({parts} + program * {area} + cell, total)")
    source.line("tl.debug_barrier()")
    with source.block(f"if tl.atomic_add({arrivals} + program // {splits}, 1) == {splits - 1}"):
        source.line(f"tl.store({arrivals} + program // {splits}, 0)")
        source.line(f"first = {parts} + program // {splits} * {splits * area} + cell")
        loads = (f'tl.load(first + {part * area}, cache_modifier=".cg")' for part in range(splits))
        source.line(f"total = {' + '.join(loads)}")
        finish()


def _tilings(shape: Shape, dtype: DType, gpu: Gpu, most: int) -> list[Tiling]:
    """The most promising by a rough estimate, with few that differ only in how they go through the depth."""
    half = dtype == DType.FLOAT16
    sides = (16, 32, 64, 128, 256) if half else (16, 32, 64)
    found = {}
    # A filter's gradient has few results, and sums over the whole batch.
    counts = (1, 2, 3, 4, 6, 8) if half else (1, 2, 4, 8, 16, 32, 64)
    for rows, columns, depth, splits in product(sides, sides, sides if half else (16, 32, 64), counts):
        steps, area = -(-shape.depth // (depth * splits)), rows * columns
        idle_steps = steps * splits - -(-shape.depth // depth)
        tiles = shape.batch * -(-shape.rows // rows) * -(-shape.columns // columns)
        stage_bytes = (rows + columns) * depth * dtype.bits // 8
        # Where there are programs to spare, two or more on each processor hide each other's waits.
        crowded = tiles * splits > gpu.processors and area < 256 * 128
        stages = min(steps + 1, 4 if crowded else 6, gpu.shared_bytes // (1 + crowded) // stage_bytes)
        if (
            any(side > max(LEAST_SIDE, power_of_two(size)) for side, size in zip((rows, columns, depth), shape[1:]))
            or area > 256 * 128
            or (half and depth == 16 and shape.depth > 48)
            or stages < min(3, steps + 1)
            or idle_steps > (0 if half else steps * splits // 4)
            or (splits > 1 and (tiles * splits > 2 * gpu.processors or area > 128 * 64))
        ):
            continue
        tiling = Tiling(rows, columns, depth, 8 if area >= 128 * 128 else 4, stages, splits)
        found[tiling] = _cycles(tiling, tiles, steps, stage_bytes, half, gpu)
    chosen: list[Tiling] = []
    for tiling in sorted(found, key=found.__getitem__):
        if sum(other[:2] == tiling[:2] for other in chosen) < (2 if len(chosen) < most // 2 else 1):
            chosen.append(tiling)
    return chosen[: most if half else 5]


def _cycles(tiling: Tiling, tiles: int, steps: int, stage_bytes: int, half: bool, gpu: Gpu) -> float:
    area = tiling.rows * tiling.columns
    rounds = -(-tiles * tiling.splits // gpu.processors)
    multiply_adds_per_cycle = (2048 if tiling.rows >= 64 else 768) if half else 64
    step = max(area * tiling.depth / multiply_adds_per_cycle, stage_bytes / 40) + 60
    gathering = (1500 + tiling.splits * area / 12) * (tiling.splits > 1)
    # The largest tiles have a processor to themselves, so nothing hides their first loads and last stores.
    ends = area / 4 + 1000 if area > 128 * 128 else area / 10 + 150
    return rounds * (steps * step + ends) + gathering


@dataclass(eq=False)
class MatrixProduct(Task):
    """Its inputs are [..., rows, depth] and [..., depth, columns]."""

    @property
    def inlines(self) -> Cost:
        return Cost.COPY

    def kernels(self, group: Group) -> Iterator[Kernel]:
        return tiled_kernels(group, Matrices(*self.inputs))


@dataclass(eq=False)
class ShortProduct(Map):
    """A small product with a sum for each element, which the kernel that needs that element can take over."""

    @property
    def inlines(self) -> Cost:
        return Cost.ONE_OPERATOR

    @property
    def depth(self) -> int:
        return power_of_two(self.inputs[0].sizes[-1])

    @property
    def can_be_inlined(self) -> bool:
        return True

    def value(self, source: Source, at: Sequence[Index]) -> Traced:
        (left, right), lanes = self.inputs, f"tl.arange(0, {self.depth})"
        *batch, row, column = (
            Index.of(f"{x}{ROWS}", x.most + 1, (guard + ROWS for guard in x.guards)) if x.terms else x for x in at
        )
        k = Index.of(lanes, self.depth).within(left.sizes[-1])
        terms = source.read_or(left, [*batch, row, k], 0.0) * source.read_or(right, [*batch, k, column], 0.0)
        return sums(source, source.let(f"tl.sum(tl.broadcast({terms.text}, {lanes})[0], -1)"))


class Matrices:
    def __init__(self, left: Ref, right: Ref) -> None:
        self.left_ref, self.right_ref = left, right
        self.dtype = left.dtype
        self.shape = Shape(prod(left.sizes[:-2]), left.sizes[-2], right.sizes[-1], left.sizes[-1])

    def left(self, source: Source, batch: Index, row: Index, depth: Index) -> str:
        return operand(source, self.left_ref, self.coordinates(batch, row, depth))

    def right(self, source: Source, batch: Index, depth: Index, column: Index) -> str:
        return operand(source, self.right_ref, self.coordinates(batch, depth, column))

    def packed(self, source: Source) -> tuple[int | None, int | None]:
        def memory(ref: Ref, strides: Sequence[int]) -> int | None:
            plain = self.shape.batch == 1 and not ref.offset and not source.is_inlined(ref)
            return ref.buffer if plain and ref.strides[-2:] == strides else None

        return memory(self.left_ref, (self.shape.depth, 1)), memory(self.right_ref, (1, self.shape.depth))

    def coordinates(self, batch: Index, row: Index, column: Index) -> list[Index]:
        return [*unravel(batch, self.left_ref.sizes[:-2]), row, column]
