"""A model's inputs and outputs, and the free dimensions in them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from keyword import iskeyword

from dmlc.dims import Size, hint
from dmlc.dml.program import Port
from dmlc.errors import Error, Origin, Unsupported, located, warn
from dmlc.frontend.onnx.protos import BOOL, Message
from dmlc.frontend.onnx.storage import dtype_of
from dmlc.frontend.spec.arithmetic import calculate
from dmlc.pixels import Image

# A model states no defaults. These are tried in turn for heights and widths, and for lengths.
_GUESSES = ((256, 128), (224, 64), (384, 3000), (640, 16000))
_ANONYMOUS = {"", "?", "*", "None", "none", "-1"}
_POSITIONS = {
    2: ("batch", "length"),
    3: ("batch", "channels", "length"),
    4: ("batch", "channels", "height", "width"),
    5: ("batch", "channels", "depth", "height", "width"),
}
_PIXEL_FORMATS = {"gray8": "gray", "rgb8": "rgb", "rgba8": "rgb", "bgr8": "bgr", "bgra8": "bgr"}
_PIXEL_RANGES = {
    "nominalrange_0_255": (0.0, 255.0),
    "normalized_0_1": (0.0, 1.0),
    "normalized_1_1": (-1.0, 1.0),
    "nominalrange_16_235": (16.0, 235.0),
}


class ImageMetadata:
    """The model's `Image.*` properties. As in Windows ML, they describe every port that can hold an image."""

    def __init__(self, model: Message) -> None:
        self.properties = {entry.key.lower(): entry.value.lower() for entry in model.metadata_props}
        ports = (*model.graph.input, *model.graph.output)
        self.denoted = {value.name for value in ports if value.type.denotation.upper() == "IMAGE"}

    def mark(self, port: Port) -> Port:
        pixel_format, pixel_range = map(self.properties.get, ("image.bitmappixelformat", "image.nominalpixelrange"))
        is_meant = port.name in self.denoted or ((pixel_format or pixel_range) and port.dtype.is_float)
        if not is_meant or not (assumed := Image.assumed(port.shape)):
            return port
        for stated, known in ((pixel_format, _PIXEL_FORMATS), (pixel_range, _PIXEL_RANGES)):
            if stated and stated not in known:
                warn(f"the image metadata {stated!r} is unknown, and is ignored", port.origin)
        image = Image(_PIXEL_FORMATS.get(pixel_format or "", "bgr"), _PIXEL_RANGES.get(pixel_range or "", Image.range))
        # A gray mask may come out of a model whose metadata describes its colour input.
        fits = len(image.order) == hint(port.shape[1])
        return port.marked(image if fits else Image(assumed.channels, image.range))


class Inputs:
    """The inputs that have no initializer, with a name for each size that is not a number."""

    def __init__(self, values: Sequence[Message], file: str) -> None:
        self.values, self.origin = values, Origin(file)
        # Each free dimension, with the part that it plays where it first appears.
        self.roles: dict[str, str] = {}
        with located(self.origin):
            self.shapes = [list(self._sizes(value)) for value in values]

    def defaults(self) -> Iterator[dict[str, int]]:
        """Defaults at which the model may be valid, the likeliest first."""
        for side, length in _GUESSES:
            guess = {"batch": 1, "channels": 3, "depth": 32, "height": side, "width": side, "total": 2 * length}
            yield {name: guess.get(role, length) for name, role in self.roles.items()}

    def ports(self, sizes: Mapping[str, Size]) -> list[Port]:
        ports = []
        for value, shape in zip(self.values, self.shapes):
            element_type = value.type.tensor_type.elem_type
            try:
                dtype = dtype_of(element_type)
            except Error as error:
                raise type(error)(f"the input {value.name!r}: {error.message}", self.origin) from None
            resolved = tuple(n if isinstance(n, int) else calculate(n, sizes) for n in shape)
            boolean = element_type == BOOL
            ports.append(Port(value.name, dtype, resolved, boolean=boolean, origin=self.origin))  # type: ignore[arg-type]
        return ports

    def _sizes(self, value: Message) -> Iterator[int | str]:
        if not value.type.HasField("tensor_type"):
            raise Unsupported(f"the input {value.name!r} is not a tensor")
        if not value.type.tensor_type.HasField("shape"):
            raise Unsupported(f"the input {value.name!r} has no shape", hint="export the model with the input's rank")
        dims = value.type.tensor_type.shape.dim
        positions = _POSITIONS.get(len(dims)) or tuple(f"size{axis}" for axis in range(len(dims)))
        if len(dims) == 4 and dims[3].dim_value in (1, 3, 4) and not dims[1].dim_value:
            positions = ("batch", "height", "width", "channels")
        elif len(dims) == 3 and dims[2].dim_value > 0:
            positions = ("batch", "length", "channels")
        for dim, position in zip(dims, positions):
            if dim.HasField("dim_value") and dim.dim_value >= 0:
                yield dim.dim_value
            elif dim.dim_param in _ANONYMOUS:
                shared = position == "batch" or len(self.values) == 1
                yield self._declare(position if shared else f"{value.name}_{position}", position)
            else:
                yield dim.dim_param if self._is_formula(dim.dim_param) else self._declare(dim.dim_param, position)

    def _is_formula(self, text: str) -> bool:
        """Such as `2*s0`. Optimum writes `past_sequence_length + 1` for any total length, so that is none."""
        try:
            return (
                not text.isidentifier()
                and "past" not in text
                and isinstance(calculate(text, dict.fromkeys(self.roles, 1)), int)
            )
        except Error:
            return False

    def _declare(self, text: str, position: str) -> str:
        name = re.sub(r"[^A-Za-z0-9_]+", "_", text).strip("_")[:200]
        if not name.isidentifier() or iskeyword(name) or name in ("inf", "nan"):
            name = f"dim_{name}"
        self.roles.setdefault(name, "total" if "+" in text else _role(name.lower(), position))
        return name


def _role(name: str, position: str) -> str:
    if not name.endswith(position):
        for role in ("batch", "channels", "height", "width", "total"):
            if role.removesuffix("s") in name:
                return role
        if any(word in name for word in ("seq", "len", "time", "frame", "token", "sample")):
            return "length"
    return "total" if "total" in name else position
