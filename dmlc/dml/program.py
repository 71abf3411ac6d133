"""The Program: everything that an emitter or a device needs, and nothing of how it was derived."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from dmlc.dims import Expr, Guard, Shape, Size, evaluate, hint, same_shape
from dmlc.dml.desc import OperatorDesc, TensorDesc
from dmlc.errors import DeviceError, Error, Origin, did_you_mean, hinted
from dmlc.pixels import Image, Pixels
from dmlc.tensor import DType

Role = Literal["input", "output", "weight", "shared", "intermediate"]

# The desc type of a call to a Python function. Such an operator is alone in its partition.
HOST = "HOST"
OTHER_DEVICES = ("cpu", "cuda")


@dataclass(frozen=True)
class Port:
    """An input or output as its user sees it. It is the same in every variant."""

    name: str
    dtype: DType
    shape: Shape
    boolean: bool = False
    # Lie in memory as the variant prefers, not packed; the variant's buffer gives the strides.
    target_layout: bool = False
    value_range: tuple[float, float] | None = None
    origin: Origin | None = field(default=None, compare=False)
    # What the values mean as colours. Set it with `marked`; the port stays an [N, C, H, W] tensor.
    image: Image | None = None
    # Set where the graph converts: `dtype` and `shape` are then those of the frames.
    pixels: Pixels | None = None

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(bool) if self.boolean else self.dtype.numpy

    @property
    def holds_images(self) -> bool:
        """Whether it is a tensor that pixels can be converted to or from."""
        numeric = self.dtype.is_float or self.image is not None
        return numeric and not self.pixels and Image.assumed(self.shape) is not None

    def marked(self, image: Image) -> Port:
        if len(self.shape) != 4 or hint(self.shape[1]) != len(image.order):
            needed = f"[N, {len(image.order)}, H, W]"
            raise Error(f"{self.name!r} is {list(self.shape)}, and {image.channels} images are {needed}", self.origin)
        blacks, whites = zip(*image.levels)
        return replace(self, image=image, value_range=(min(blacks), max(whites)))

    def as_image(self) -> Image:
        """Its mark, or else what Windows ML assumes: BGR or gray, in 0..255 unless the port has a range."""
        image = self.image or Image.assumed(self.shape, self.value_range)
        if image is None or not self.holds_images:
            shown = f"{self.dtype}{list(self.shape)}"
            raise Error(f"{self.name!r} is {shown}, and images are floats of shape [N, 3 or 1, H, W]", self.origin)
        return image


@dataclass(frozen=True)
class State:
    """An output that feeds an input of the next run. The two alternate between two buffers on the device."""

    input: str
    output: str
    # Broadcast to the input's shape. None is zeros.
    initial: np.ndarray | None = field(default=None, compare=False, repr=False)

    def check(self, inputs: Iterable[Port], outputs: Iterable[Port]) -> None:
        source, target = find_port(outputs, self.output, "output"), find_port(inputs, self.input, "input")
        if source.dtype != target.dtype or not same_shape(source.shape, target.shape):
            raise Error(
                f"the output {source.name!r} is {source.dtype}{list(source.shape)}, so it cannot feed "
                f"the input {target.name!r}, which is {target.dtype}{list(target.shape)}"
            )
        if source.target_layout or target.target_layout:
            raise Error(f"the state {target.name!r} must be packed, not in the target's layout")


def find_port(ports: Iterable[Port], name: str, kind: str) -> Port:
    by_name = {port.name: port for port in ports}
    if name not in by_name:
        raise Error(f"there is no {kind} {name!r}", hint=did_you_mean(str(name), by_name))
    return by_name[name]


@dataclass(frozen=True, slots=True)
class Buffer:
    """Bytes that operators read and write.

    An `input` or `output` is the caller's, and bears its port's name. A `weight` lies in the weight resource
    and a `shared` buffer, which passes from one partition to another, in the shared resource, both at
    `offset`. An `intermediate` is an edge inside one DirectML graph.
    """

    name: str
    role: Role
    tensor: TensorDesc
    offset: Size = 0
    # A weight's values in logical order. They may be finer than its dtype, so that variants can share them.
    data: np.ndarray | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Operator:
    """A node of a DirectML graph. For each of its desc's slots it names a buffer, by index."""

    name: str
    desc: OperatorDesc
    inputs: tuple[int | None, ...]
    outputs: tuple[int | None, ...]
    origin: Origin | None = None


class Edge(NamedTuple):
    """From an output slot of a node to an input slot of another. A node of None is the graph itself."""

    from_node: int | None
    from_slot: int
    to_node: int | None
    to_slot: int


@dataclass(frozen=True)
class Partition:
    """One DirectML graph. `inputs` and `outputs` name the buffer behind each of its slots."""

    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    allow_half_precision: bool = False

    @property
    def on_host(self) -> bool:
        return self.operators[0].desc.type == HOST

    def edges(self) -> Iterator[Edge]:
        sources: dict[int, tuple[int | None, int]] = {b: (None, slot) for slot, b in enumerate(self.inputs)}
        for node, operator in enumerate(self.operators):
            for slot, buffer in enumerate(operator.inputs):
                if buffer is not None:
                    yield Edge(*sources[buffer], node, slot)
            sources.update({b: (node, slot) for slot, b in enumerate(operator.outputs) if b is not None})
        for slot, buffer in enumerate(self.outputs):
            yield Edge(*sources[buffer], None, slot)


class Binding(NamedTuple):
    """An entry of a binding table: `buffer`'s range, or DML_BINDING_TYPE_NONE if it is not `bound`."""

    buffer: Buffer
    bound: bool


@dataclass(frozen=True)
class Variant:
    """The graph as lowered for one kind of adapter."""

    # The vendor that it is meant for, or the one of OTHER_DEVICES that it was tuned on; None for all.
    vendor: str | None
    layout: str
    precision: str
    # The least level at which DirectML accepts every operator.
    feature_level: str
    buffers: tuple[Buffer, ...]
    partitions: tuple[Partition, ...]
    weight_bytes: int
    # App-owned weights come first in the weight resource. Only this much outlives initialization.
    resident_weight_bytes: int
    shared_bytes: Size

    @property
    def operators(self) -> list[Operator]:
        return [operator for partition in self.partitions for operator in partition.operators]

    def with_role(self, role: str) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.role == role]

    def bindings(self, partition: Partition, stage: Literal["initialize", "execute"]) -> list[Binding]:
        """One entry per graph input: what DirectML owns is bound to initialize, and all else to execute."""
        inputs = [self.buffers[index] for index in partition.inputs]
        return [Binding(buffer, buffer.tensor.owned == (stage == "initialize")) for buffer in inputs]


@dataclass(frozen=True)
class Capabilities:
    """What decides the variant that a device gets."""

    vendor: str = "other"
    fp16: bool = True
    feature_level: str = "6.4"
    # Overrides the vendor's layout, where the Program has a variant for it.
    layout: str | None = None
    device: str = "directml"


@dataclass(frozen=True, eq=False)
class Program:
    name: str
    # Each free dimension with its default.
    dims: Mapping[str, int]
    guards: tuple[Guard, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    # In order of preference.
    variants: tuple[Variant, ...]
    # Compiles the same model again with other keyword arguments to `dmlc.compile`. A loaded Program has none.
    recompile: Callable[..., Program] | None = field(default=None, repr=False)
    # Its pairs are among `inputs` and `outputs`.
    state: tuple[State, ...] = ()

    @property
    def feature_level(self) -> str:
        return min(variant.feature_level for variant in self.variants)

    def select(self, device: Capabilities) -> Variant:
        usable = [
            variant
            for variant in self.variants
            if variant.feature_level <= device.feature_level and (device.fp16 or variant.precision != "fp16")
        ]
        if not usable:
            raise DeviceError(
                f"{self.name} needs DirectML feature level {self.feature_level}, "
                f"and the device has {device.feature_level}"
            )
        tuned = [variant for variant in usable if variant.vendor == device.device]
        usable = [variant for variant in usable if variant.vendor not in OTHER_DEVICES]
        preferred = tuned or [variant for variant in usable if variant.layout == device.layout]
        return (preferred or [v for v in usable if v.vendor in (None, device.vendor)] or usable)[0]

    def save(self, target: str | os.PathLike[str] | IO[bytes]) -> None:
        """Write it as one file, which `dmlc.load` reads without the model or the compiler."""
        from dmlc.dml.saved import save

        save(self, target)

    def broken_guard(self, dims: Mapping[str, int]) -> Guard | None:
        return next((guard for guard in self.guards if not guard.holds(dims)), None)

    def valid_at(self, dims: Mapping[str, int]) -> Program:
        """This Program if its guards hold at `dims`, or else the model compiled anew for them."""
        guard = self.broken_guard(dims)
        if guard is None:
            return self
        sizes = ", ".join(f"{name}={value}" for name, value in dims.items())
        if self.recompile is None:
            raise Error(f"{self.name} was compiled assuming {guard}, which fails at {sizes}", guard.origin)
        with hinted(f"this run has {sizes}"):
            return self.recompile(defaults=dims)


def specialize[T](item: T, dims: Mapping[str, int]) -> T:
    """A copy of a variant, port or desc with every size worked out."""
    if not dims:
        return item
    known: dict[Expr, int] = {}

    def visit(part: Any) -> Any:
        if isinstance(part, Expr):
            if part not in known:
                known[part] = evaluate(part, dims)
            return known[part]
        if type(part) is tuple:
            return tuple(map(visit, part))
        if isinstance(part, dict):
            return {key: visit(value) for key, value in part.items()}
        if is_dataclass(part) and not isinstance(part, Origin | type):
            return replace(part, **{f.name: visit(getattr(part, f.name)) for f in fields(part)})
        return part

    return visit(item)
