"""Writes the source of one Triton kernel."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from dmlc.runtime.cuda.fused.index import Index, address, coordinates
from dmlc.runtime.cuda.fused.trace import Namespace, Traced
from dmlc.runtime.cuda.steps import Ref
from dmlc.tensor import DType

if TYPE_CHECKING:
    from dmlc.runtime.cuda.fused.tasks import Map

PROGRAM = "tl.program_id(0)"

_CACHE_LINE = 128
_VECTOR_BITS = 128
# Anything larger is likely a table, of which little is read.
_MOST_PREFETCHED = 6 << 20


class Gpu(NamedTuple):
    name: str
    capability: int
    processors: int
    shared_bytes: int
    # Triton's interpreter stands in for the GPU, and has no PTX instructions.
    interpreted: bool = False

    @property
    def hopper(self) -> bool:
        """Whether it has the tensor copy engine and dependent launches."""
        return self.capability >= 90


@dataclass(frozen=True)
class Argument:
    """A pointer to a buffer or to a tensor of the kernel's own; with a `block`, a descriptor for the copy engine."""

    memory: int | torch.Tensor = field(compare=False)
    identity: int
    dtype: DType
    sizes: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    # The element that it points at. Offsets are kept out of the text, so that unrolled steps share one kernel.
    start: int = 0


class Kernel(NamedTuple):
    """Its parameters are `arguments`, then `waits` and `span`."""

    label: str
    text: str
    arguments: tuple[Argument, ...]
    programs: int
    warps: int = 4
    stages: int = 1
    # How much each program does. It is no part of the text, so that one compilation serves several values.
    span: int = 0


class Source:
    """Reading a buffer in `inlined` computes its values on the spot."""

    def __init__(self, gpu: Gpu, inlined: Mapping[int, Map], constants: Mapping[int, torch.Tensor]) -> None:
        self.gpu, self._inlined, self._constants = gpu, inlined, constants
        self._arguments: dict[Argument, str] = {}
        self._lines: list[list[str]] = [[], []]
        self._indent = "    "
        self._known: dict[str, str] = {}
        self._numbers = count()
        self._early: list[tuple[list[str], str, str | None]] = []

    def line(self, text: str) -> None:
        self._lines[-1].append(self._indent + text)

    def let(self, text: str) -> str:
        if text not in self._known:
            self._known[text] = f"v{next(self._numbers)}"
            self.line(f"{self._known[text]} = {text}")
        return self._known[text]

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        outer = self._indent, dict(self._known)
        self._indent += "    "
        yield
        self._indent, self._known = outer

    def programs(self, *counts: int) -> list[Index]:
        """This program's place in a grid of that shape."""
        places, inner = [], 1
        for size in reversed(counts):
            places.append(Index.of(self.let(f"program // {inner} % {size}"), size) if size > 1 else Index())
            inner *= size
        return places[::-1]

    def lanes(self, name: str, tile: Index, block: int, extent: int, axis: str = "") -> Index:
        """The `tile`th run of `block` numbers out of range(extent), along the axis that a subscript names."""
        self.line(f"{name} = {tile * block} + tl.arange(0, {block}){axis}")
        return Index.of(name, extent, [f"({name} < {extent})"] if extent % block else [])

    def pointer(self, memory: int | torch.Tensor, dtype: DType, **details: Any) -> str:
        argument = Argument(memory, memory if isinstance(memory, int) else id(memory), dtype, **details)
        return self._arguments.setdefault(argument, f"p{len(self._arguments)}")

    def load(self, memory: int | torch.Tensor, dtype: DType, at: Index, start: int = 0) -> str:
        """Values as they are stored, and zero where a guard fails."""
        mask = f", {both(at.guards)}, 0" if at.guards else ""
        text = f"tl.load({self.pointer(memory, dtype, start=start)} + {at - start}{mask})"
        for lines, indent, unset in self._early:
            if text not in self._known and not (unset and re.search(rf"\b{unset}\b", text)):
                self._known[text] = f"v{next(self._numbers)}"
                lines.append(f"{indent}{self._known[text]} = {text}")
        return self.let(text)

    def fetch(self, ref: Ref, at: Sequence[Index]) -> str:
        """Like `load`, by coordinates."""
        place = address(ref, at)
        producer = self._inlined.get(ref.buffer)
        if producer is None:
            return self.load(ref.buffer, ref.dtype, place, _aligned_offset(ref))
        if (key := f"buffer {ref.buffer} at {place}") not in self._known:
            self._known[key] = producer.value(self, coordinates(producer.output, place)).stored_as(ref.dtype)
        value = self._known[key]
        if place.guards and not producer.keeps_zero:
            return self.let(f"tl.where({both(place.guards)}, {value}, 0).to(tl.{ref.dtype})")
        return value

    def read(self, ref: Ref, at: Sequence[Index]) -> Traced:
        return Traced.widening(self, self.fetch(ref, at), ref.dtype)

    def read_or(self, ref: Ref, at: Sequence[Index], fill: float) -> Traced:
        """With `fill` wherever a guard fails."""
        value, guards = self.read(ref, at), {guard for index in at for guard in index.guards}
        if not guards or (fill == 0 and guards == address(ref, at).guards):
            return value
        return Namespace.where(Traced(self, both(guards), Namespace.bool), value, Namespace.astype(fill, value.dtype))

    def store(self, ref: Ref, at: Index, value: str, shape: Sequence[int], guards: Collection[str]) -> None:
        mask, start = f", {both(guards)}" if guards else "", _aligned_offset(ref)
        place = f"tl.broadcast_to({at - start} + tl.zeros({[1] * len(shape)}, tl.int32), {list(shape)})"
        self.line(f"tl.store({self.pointer(ref.buffer, ref.dtype, start=start)} + {place}, {value}{mask})")

    def is_inlined(self, ref: Ref) -> bool:
        return ref.buffer in self._inlined

    def place_for_loads(self, unless_using: str | None = None) -> tuple[list[str], str, str | None]:
        self._lines += [[], []]
        return self._lines[-2], self._indent, unless_using

    @contextmanager
    def loading_at(self, *places: tuple[list[str], str, str | None]) -> Iterator[None]:
        """Issue each load at the first of `places` that can take it, so that other work hides its latency."""
        self._early = list(places)
        yield
        self._early = []

    def wait(self) -> None:
        """A kernel starts while the one before it still runs. Until this point it may read only constants."""
        if self.gpu.hopper and not self.gpu.interpreted:
            with self.block("if waits"):
                self.line("tl.extra.cuda.gdc_wait()")
            with self.block("else"):
                self.line(_instruction("fence.acq_rel.gpu;"))
            self.line("tl.extra.cuda.gdc_launch_dependents()")

    def kernel(self, label: str, programs: int, warps: int = 4, stages: int = 1) -> Kernel:
        if self.gpu.hopper and not self.gpu.interpreted:
            # One that did not wait must not finish first: the next kernel waits for it alone.
            self.line("tl.extra.cuda.gdc_wait()")
            self._lines[0] = [f"    {line}" for line in self._prefetches(programs, 32 * warps)]
        body = [f"    program = {PROGRAM}", *(line for lines in self._lines for line in lines)]
        text = function_text(label, len(self._arguments), body)
        return Kernel(label, text, tuple(self._arguments), programs, warps, stages)

    def _prefetches(self, programs: int, threads: int) -> Iterator[str]:
        """A short kernel spends its head start on bringing its weights into the L2 cache."""
        if not 0 < programs <= 4 * self.gpu.processors:
            return
        for argument, name in list(self._arguments.items()):
            memory = argument.memory
            data = self._constants.get(memory) if isinstance(memory, int) else memory
            lines = 0 if data is None or data.is_meta or argument.start else data.nbytes // _CACHE_LINE
            if 0 < lines <= min(programs * threads * 8, _MOST_PREFETCHED // _CACHE_LINE):
                share = max(threads, power_of_two(-(-lines // programs)))
                start = self.pointer(memory, argument.dtype) if argument.block else name
                step = _CACHE_LINE * 8 // argument.dtype.bits
                with_lines = f"tl.minimum(program * {share} + tl.arange(0, {share}), {lines - 1})"
                yield f"if program * {share} < {lines}:"
                yield "    " + _instruction("prefetch.global.L2 [$1];", f"{start} + {with_lines} * {step}")


def function_text(label: str, pointers: int, body: Iterable[str]) -> str:
    parameters = [*(f"p{number}" for number in range(pointers)), "waits", "span"]
    return "\n".join([f"def {label.split()[0]}({', '.join(parameters)}):", *body, ""])


def _aligned_offset(ref: Ref) -> int:
    return ref.offset - ref.offset % (_VECTOR_BITS // ref.dtype.bits)


def _instruction(ptx: str, pointer: str | None = None) -> str:
    operands = f'"=r,l", [{pointer}]' if pointer else '"=r", []'
    return f'tl.inline_asm_elementwise("{ptx} // $0", {operands}, tl.int32, False, 1)'


def both(guards: Iterable[str]) -> str:
    return " & ".join(sorted(guards))


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
