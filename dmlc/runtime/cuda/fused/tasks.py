"""What kernels are made of: tasks that each compute one tensor, and groups of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from math import prod

import torch

from dmlc.runtime.cuda.fused.index import Index, address, coordinates
from dmlc.runtime.cuda.fused.source import Gpu, Kernel, Source, power_of_two
from dmlc.runtime.cuda.fused.trace import Traced
from dmlc.runtime.cuda.steps import Ref

# A kernel with fewer results than this leaves room on the GPU for another.
_SMALL = 1 << 20


class Cost(IntEnum):
    """What it takes to compute an element on the spot, in place of loading it."""

    LOAD = 0
    COPY = 1
    ONE_OPERATOR = 2
    CHAIN = 3
    SUM = 4


@dataclass(eq=False)
class Task:
    name: str
    inputs: tuple[Ref, ...]
    output: Ref

    @property
    def inlines(self) -> Cost:
        """The most that an input may cost. A task that reads values repeatedly takes less."""
        return Cost.LOAD

    @property
    def depth(self) -> int:
        """How many lanes it spreads each element's sum over, if it takes an axis of its own for that."""
        return 0

    def kernels(self, group: Group) -> Iterator[Kernel]:
        """Equivalent kernels for a group that this task leads, the likeliest to be fastest first."""
        raise NotImplementedError

    def rehearse(self, source: Source) -> None:
        """Trace the task's formula once, to raise early if it cannot be traced."""


@dataclass(eq=False)
class Map(Task):
    """Computes each element by itself, from its coordinates."""

    # It only moves or converts one input, and so costs no more than reading its result would.
    is_copy: bool = field(default=False, kw_only=True)

    @property
    def keeps_zero(self) -> bool:
        """Whether it gives zero where its loads are masked."""
        return False

    @property
    def can_be_inlined(self) -> bool:
        return self.is_copy

    def value(self, source: Source, at: Sequence[Index]) -> Traced:
        raise NotImplementedError

    def rehearse(self, source: Source) -> None:
        self.value(source, [Index()] * len(self.output.sizes)).stored_as(self.output.dtype)

    def kernels(self, group: Group) -> Iterator[Kernel]:
        total = prod(self.output.sizes)
        # Enough programs to occupy every processor comes first, and wide loads second.
        widest = min(8, power_of_two(max(1, total // (256 * group.gpu.processors))))
        blocks = [128 * widest] if self.can_be_inlined else [128 * widest, 256, 512, 1024]
        if depth := max(map(group.setting.depth_of, group.tasks)):
            blocks = [min(128, area // depth) for area in (2048, 512)]
        for block in dict.fromkeys(blocks):
            source, programs = group.source(), -(-total // block)
            place = source.lanes("place", source.programs(programs)[0], block, total)
            source.wait()
            at = coordinates(self.output, place)
            # A load cannot be moved past a store, so all of the followers' come first.
            start = source.place_for_loads()
            value = self.value(source, at)
            with source.loading_at(start):
                group.finish(source, value, at, [block], place.guards)
            yield source.kernel(f"map {block}", programs)


@dataclass(eq=False)
class Elementwise(Map):
    """Its inputs have the output's sizes. With strides, that covers slices, joins and depth-to-space too."""

    formula: Callable[..., Traced] = lambda x: x

    @property
    def inlines(self) -> Cost:
        return Cost.SUM

    @property
    def keeps_zero(self) -> bool:
        return self.is_copy and 0 not in self.inputs[0].strides

    @property
    def can_be_inlined(self) -> bool:
        return True

    def value(self, source: Source, at: Sequence[Index]) -> Traced:
        return self.formula(*(source.read(ref, at) for ref in self.inputs))

    @property
    def spanned(self) -> tuple[Ref, ...]:
        """Its inputs, as a kernel has to hold them for this task to follow."""
        return self.inputs

    def following(self, held: Mapping[int, Index]) -> list[Index]:
        """Its coordinates in a kernel that holds those buffers' values at those addresses."""
        ref = next(ref for ref in self.spanned if ref.buffer in held)
        return coordinates(ref, held[ref.buffer])


@dataclass(eq=False, kw_only=True)
class Crop(Elementwise):
    """A copy of most of `whole`. As a follower, it skips the border."""

    whole: Ref
    starts: tuple[int, ...]

    @property
    def spanned(self) -> tuple[Ref, ...]:
        return (self.whole,)

    def following(self, held: Mapping[int, Index]) -> list[Index]:
        axes = zip(super().following(held), self.starts, self.output.sizes)
        return [(at - start).within(size) for at, start, size in axes]


@dataclass(eq=False)
class Gathering(Map):
    """Reads wherever `function` likes: padding, pooling, a depthwise convolution."""

    function: Callable[[Source, Sequence[Index]], Traced]

    @property
    def inlines(self) -> Cost:
        return Cost.CHAIN if self.is_copy else Cost.COPY

    def value(self, source: Source, at: Sequence[Index]) -> Traced:
        return self.function(source, at)


@dataclass
class Setting:
    """What all the groups of one executable share."""

    gpu: Gpu
    constants: dict[int, torch.Tensor]
    # By buffer, the maps that are computed wherever they are read.
    inlined: dict[int, Map] = field(default_factory=dict)

    def depth_of(self, task: Task) -> int:
        inlined = (self.inlined[ref.buffer] for ref in task.inputs if ref.buffer in self.inlined)
        return max([task.depth, *map(self.depth_of, inlined)])

    def loaded_for(self, task: Task) -> set[int]:
        return {buffer for ref in set(task.inputs) for buffer in self.loaded_through(ref)}

    def loaded_through(self, ref: Ref) -> set[int]:
        return self.loaded_for(self.inlined[ref.buffer]) if ref.buffer in self.inlined else {ref.buffer}


@dataclass(eq=False)
class Group:
    """One kernel: a leading task, and followers that work on its results while those are still in registers."""

    setting: Setting
    leader: Task
    followers: list[Elementwise] = field(default_factory=list)
    # The buffers that it has to write, because something else reads them.
    stored: set[int] = field(default_factory=set)

    @property
    def gpu(self) -> Gpu:
        return self.setting.gpu

    @property
    def tasks(self) -> list[Task]:
        return [self.leader, *self.followers]

    @property
    def is_small(self) -> bool:
        return prod(self.leader.output.sizes) < _SMALL

    @property
    def reads(self) -> set[int]:
        loaded = {buffer for task in self.tasks for buffer in self.setting.loaded_for(task)}
        return loaded - {task.output.buffer for task in self.tasks}

    @property
    def writes(self) -> frozenset[int]:
        return frozenset(self.stored)

    def source(self) -> Source:
        return Source(self.gpu, self.setting.inlined, self.setting.constants)

    def places(self, at: Sequence[Index]) -> Iterator[tuple[Task, Sequence[Index]]]:
        """Each task, with the coordinates at which it works when the leader is at `at`."""
        held = {self.leader.output.buffer: address(self.leader.output, at)}
        yield self.leader, at
        for task in self.followers:
            at = task.following(held)
            held[task.output.buffer] = address(task.output, at)
            yield task, at

    def finish(
        self, source: Source, value: Traced, at: Sequence[Index], shape: Sequence[int], guards: set[str] | None = None
    ) -> dict[int, Traced]:
        """Given a tile of the leader's results, run the followers and store. Gives each buffer's tile."""
        guards = (guards or set()).union(*(index.guards for index in at))
        held: dict[int, Traced] = {}
        for task, here in self.places(at):
            if task is not self.leader:
                assert isinstance(task, Elementwise)
                value = task.formula(
                    *(held[x.buffer] if x.buffer in held else source.read(x, here) for x in task.inputs)
                )
            output = task.output
            rounded = value.stored_as(output.dtype)
            held[output.buffer] = Traced.widening(source, rounded, output.dtype)
            if output.buffer in self.stored:
                place = address(output, here)
                source.store(output, place, rounded, shape, guards | place.guards)
        return held
