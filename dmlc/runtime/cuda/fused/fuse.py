"""Decides which tasks share a kernel, and which kernels may run side by side."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import groupby
from math import prod

from dmlc.runtime.cuda.fused.attention import as_attention
from dmlc.runtime.cuda.fused.index import Index, address, coordinates
from dmlc.runtime.cuda.fused.reductions import PartialSums
from dmlc.runtime.cuda.fused.tasks import Cost, Elementwise, Group, Map, Setting, Task
from dmlc.runtime.cuda.steps import Step

# Bounds on a kernel's source, and so on the time to compile it.
_MOST_FOLLOWERS, _MOST_INLINED = 48, 24
# How many waves earlier a kernel may run. Further would keep its results in memory for long.
_REACH = 4

Work = Group | Step


def fuse(partitions: Sequence[Sequence[Task | Step]], setting: Setting, outputs: Collection[int]) -> list[list[Work]]:
    """Waves of kernels and library steps, in the order to run them. `outputs` are the buffers that the caller reads.

    Work stays in its partition, since a tiled variant keeps to its budget by finishing one before the next.
    """
    fusion = _Fusion(partitions, setting, outputs)
    for item in fusion.partition_of:
        if isinstance(item, Step) or not fusion.inline(item):
            fusion.place(item)
    fusion.inline_chains()
    fusion.mark_stored()
    runs = groupby(
        fusion.with_attention(), lambda work: fusion.partition_of[work if isinstance(work, Step) else work.tasks[0]]
    )
    return [wave for _, run in runs for wave in _in_waves(list(run))]


def _in_waves(work: Sequence[Work]) -> list[list[Work]]:
    """Small kernels that need nothing of each other share a wave."""
    waves: list[list[Work]] = []
    written_in: dict[int, int] = {}
    for item in work:
        ready = max((written_in.get(buffer, -1) for buffer in item.reads), default=-1) + 1
        nearby = range(max(ready, len(waves) - _REACH), len(waves)) if _is_small(item) else ()
        at = next((at for at in nearby if _is_small(waves[at][0])), len(waves))
        if at == len(waves):
            waves.append([])
        waves[at].append(item)
        written_in.update({buffer: max(at, written_in.get(buffer, at)) for buffer in item.writes})
    return waves


def _is_small(item: Work) -> bool:
    return isinstance(item, Group) and item.is_small


class _Fusion:
    def __init__(self, partitions: Sequence[Sequence[Task | Step]], setting: Setting, outputs: Collection[int]) -> None:
        self.setting, self.outputs = setting, outputs
        self.partition_of = {item: number for number, items in enumerate(partitions) for item in items}
        self.readers: dict[int, list[Task | Step]] = defaultdict(list)
        self.writer_count: Counter[int] = Counter()
        for item in self.partition_of:
            for buffer in item.reads if isinstance(item, Step) else {ref.buffer for ref in item.inputs}:
                self.readers[buffer].append(item)
            self.writer_count.update(item.writes if isinstance(item, Step) else [item.output.buffer])
        # Each piece of work with its place in the order.
        self.order: dict[Work, int] = {}
        self.clock = 0
        self.writers: dict[int, list[Work]] = defaultdict(list)
        self.already_read: set[Work] = set()
        # For the buffers that followers can take from registers: the address, given the leader's.
        self.held: dict[Work, dict[int, Index]] = {}
        self.whole: dict[int, int] = {}
        self.inlined_size: Counter[int] = Counter()
        self.cost: dict[int, Cost] = defaultdict(lambda: Cost.LOAD)

    def inline(self, task: Task) -> bool:
        """What cannot follow its input's producer is better computed by its readers, unless they would repeat it."""
        if not isinstance(task, Map) or not task.can_be_inlined or not self._is_private(task) or self._host_for(task):
            return False
        cost, reads = self._cost_of(task), 0
        for reader in self.readers[task.output.buffer]:
            if isinstance(reader, Step) or reader.inlines < cost:
                return False
            if cost > Cost.COPY and self.partition_of[reader] != self.partition_of[task]:
                return False
            # A short product repeats an operator sooner than it waits for a kernel.
            reads += 0 if reader.depth else _elements_read(task, reader)
        if self._size_with_inputs(task) > _MOST_INLINED or (cost > Cost.COPY and reads > prod(task.output.sizes)):
            return False
        self._inline(task)
        return True

    def place(self, item: Task | Step) -> None:
        self.clock += 1
        if isinstance(item, Step):
            self.order[item] = self.clock
            self._connect(item, item.reads, item.writes)
            return
        if isinstance(item, Elementwise) and (group := self._host_for(item)):
            at = item.following(self.held[group])
            group.followers.append(item)
            if any(self.order[other] > self.order[group] for other in self._needed_by(item)):
                self.order[group] = self.clock
        else:
            group = Group(self.setting, item)
            at = coordinates(item.output, Index.of("place", prod(item.output.sizes)))
            self.order[group], self.held[group] = self.clock, {}
        self._connect(group, self.setting.loaded_for(item), [item.output.buffer])
        if self._writes_all(item) and not isinstance(item, PartialSums):
            self.held[group][item.output.buffer] = address(item.output, at)
            self.whole[item.output.buffer] = prod(item.output.sizes)

    def inline_chains(self) -> None:
        """An element-wise group whose one result is read once need not be a kernel."""
        for group in sorted(self.order, key=self.order.__getitem__):
            if isinstance(group, Step):
                continue
            maps = [task for task in group.tasks if isinstance(task, Map) and task.can_be_inlined]
            if len(maps) != len(group.tasks) or not all(map(self._is_private, maps)):
                continue
            uses = [(task, x) for task in maps for x in self.readers[task.output.buffer] if x not in maps]
            if (
                len(uses) == 1
                and sum(map(self._size_with_inputs, maps)) <= _MOST_INLINED
                and not any(map(self.setting.depth_of, maps))
                and self._reads_once(*uses[0])
            ):
                del self.order[group]
                for task in maps:
                    self._inline(task)

    def mark_stored(self) -> None:
        needed = {*self.outputs, *(buffer for work in self.order for buffer in work.reads)}
        for group in self.order:
            if isinstance(group, Group):
                group.stored = {task.output.buffer for task in group.tasks} & needed

    def with_attention(self) -> list[Work]:
        work = sorted(self.order, key=self.order.__getitem__)
        readers = defaultdict(list)
        for item in work:
            for buffer in item.reads:
                readers[buffer].append(item)

        def only_reader(group: Work | None) -> Group | None:
            if not isinstance(group, Group) or len(group.stored) != 1 or group.stored & set(self.outputs):
                return None
            (buffer,) = group.stored
            first, *others = readers[buffer]
            return first if isinstance(first, Group) and not others and buffer in self.whole else None

        replaced: dict[Work, Work | None] = {}
        for scores in work:
            weights = only_reader(scores)
            mixing = only_reader(weights)
            if not (isinstance(scores, Group) and weights and mixing) or scores in replaced:
                continue
            if attention := as_attention(scores, weights, mixing):
                replaced |= {scores: None, weights: None, mixing: attention}
                self.partition_of[attention.leader] = self.partition_of[mixing.leader]
        return [kept for item in work if (kept := replaced.get(item, item)) and kept.writes]

    def _host_for(self, task: Task) -> Group | None:
        """The group that has the task's inputs in registers, and can run after all else that it needs."""
        if not isinstance(task, Elementwise):
            return None
        needed = sorted(self._needed_by(task), key=self.order.__getitem__, reverse=True)
        for group in needed:
            in_time = group is needed[0] or group not in self.already_read
            if isinstance(group, Group) and in_time and self._can_follow(task, group):
                return group
        return None

    def _can_follow(self, task: Elementwise, group: Group) -> bool:
        held, written = self.held[group], {other.output.buffer for other in group.tasks}
        taken = [ref for ref in task.spanned if ref.buffer in held]
        loaded = (buffer for ref in task.spanned if ref not in taken for buffer in self.setting.loaded_through(ref))
        if not taken or len(group.followers) >= _MOST_FOLLOWERS or written.intersection(loaded):
            return False
        if self.setting.depth_of(task) and not isinstance(group.leader, Map):
            return False
        if not all(ref.is_dense and prod(ref.sizes) == self.whole[ref.buffer] for ref in taken):
            return False
        at = task.following(held)
        return all(address(ref, at) == held[ref.buffer] for ref in taken[1:])

    def _needed_by(self, task: Task) -> dict[Work, None]:
        return dict.fromkeys(work for buffer in self.setting.loaded_for(task) for work in self.writers[buffer])

    def _connect(self, work: Work, reads: Collection[int], writes: Collection[int]) -> None:
        self.already_read.update(other for buffer in reads for other in self.writers[buffer] if other is not work)
        for buffer in writes:
            self.writers[buffer].append(work)

    def _writes_all(self, task: Task) -> bool:
        return self.writer_count[task.output.buffer] == 1 and task.output.is_dense

    def _is_private(self, task: Task) -> bool:
        return self._writes_all(task) and task.output.buffer not in self.outputs

    def _reads_once(self, task: Task, reader: Task | Step) -> bool:
        if isinstance(reader, Step) or reader.inlines < Cost.CHAIN:
            return False
        if reader.output.buffer in self.setting.inlined:
            further = self.readers[reader.output.buffer]
            spreads = prod(reader.output.sizes) > 2 * prod(task.output.sizes)
            if spreads or len(further) != 1 or not self._reads_once(reader, further[0]):
                return False
        return _elements_read(task, reader) <= prod(task.output.sizes)

    def _cost_of(self, task: Map) -> Cost:
        of_inputs = max((self.cost[ref.buffer] for ref in task.inputs), default=Cost.LOAD)
        if task.depth:
            return Cost.SUM
        if task.is_copy:
            return max(of_inputs, Cost.COPY)
        return Cost.ONE_OPERATOR if of_inputs <= Cost.COPY else max(of_inputs, Cost.CHAIN)

    def _size_with_inputs(self, task: Task) -> int:
        return 1 + sum(self.inlined_size[buffer] for buffer in {ref.buffer for ref in task.inputs})

    def _inline(self, task: Map) -> None:
        self.setting.inlined[task.output.buffer] = task
        self.inlined_size[task.output.buffer] = self._size_with_inputs(task)
        self.cost[task.output.buffer] = self._cost_of(task)


def _elements_read(task: Task, reader: Task) -> int:
    return sum(prod(ref.sizes) for ref in set(reader.inputs) if ref.buffer == task.output.buffer)
