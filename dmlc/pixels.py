"""Images: what a tensor's values mean as colours, and how a frame's pixels lie in memory."""

import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from dmlc.dims import Shape, Size, hint
from dmlc.errors import Error


class PixelFormat(NamedTuple):
    # In memory order: r, g, b, a for alpha (used or not), and l for gray. NV12 is planar, and has none.
    channels: str
    dtype: str
    # The DXGI_FORMAT_ of a texture that holds it.
    dxgi: str | None

    @property
    def item_bytes(self) -> int:
        return 2 if self.dtype == "float16" else 1

    @property
    def pixel_bytes(self) -> int:
        return self.item_bytes * (len(self.channels) or 1)


FORMATS = {
    "bgra8": PixelFormat("bgra", "uint8", "B8G8R8A8_UNORM"),
    "bgrx8": PixelFormat("bgra", "uint8", "B8G8R8X8_UNORM"),
    "rgba8": PixelFormat("rgba", "uint8", "R8G8B8A8_UNORM"),
    "rgb8": PixelFormat("rgb", "uint8", None),
    "bgr8": PixelFormat("bgr", "uint8", None),
    "gray8": PixelFormat("l", "uint8", "R8_UNORM"),
    "rgba16f": PixelFormat("rgba", "float16", "R16G16B16A16_FLOAT"),
    "nv12": PixelFormat("", "uint8", "NV12"),
}
# Red's and blue's shares of luma.
LUMA = {"bt709": (0.2126, 0.0722), "bt601": (0.299, 0.114)}
_CHANNELS = {"rgb": "rgb", "bgr": "bgr", "gray": "l"}


@dataclass(frozen=True)
class Image:
    """Marks an [N, C, H, W] tensor as colours: black to white span `range`, less `mean`, over `std`."""

    channels: str = "bgr"
    range: tuple[float, float] = (0.0, 255.0)
    # One value for all channels, or one for each in the tensor's order.
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        _known("channel order", self.channels, _CHANNELS)
        for name in ("range", "mean", "std"):
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))
        if len(self.range) != 2 or self.range[0] >= self.range[1]:
            raise Error(f"an image's range goes from black up to white, unlike {list(self.range)}")
        if not {len(self.mean), len(self.std)} <= {1, len(self.order)}:
            raise Error(f"the mean and std of a {self.channels} image have one value, or one for each channel")
        if min(self.std) <= 0 or not all(map(math.isfinite, self.range + self.mean + self.std)):
            raise Error("an image's range, mean and std must be finite, and its std positive")

    @property
    def order(self) -> str:
        """The channels, in the letters of `PixelFormat.channels`."""
        return _CHANNELS[self.channels]

    @property
    def levels(self) -> list[tuple[float, float]]:
        """The values of black and of white in each channel."""
        means, stds = (values * (len(self.order) // len(values)) for values in (self.mean, self.std))
        return [((self.range[0] - mean) / std, (self.range[1] - mean) / std) for mean, std in zip(means, stds)]

    @staticmethod
    def assumed(shape: Shape, value_range: tuple[float, float] | None = None) -> Image | None:
        """Windows ML's reading of an unmarked tensor, if it can hold images at all."""
        channels = {1: "gray", 3: "bgr"}.get(hint(shape[1])) if len(shape) == 4 else None
        return Image(channels, value_range or (0.0, 255.0)) if channels else None

    @staticmethod
    def parse(text: str) -> Image:
        """From text such as `rgb,0..1,mean=0.485/0.456/0.406,std=0.229/0.224/0.225`."""
        channels, *parts = text.lower().replace(" ", "").split(",")
        fields: dict[str, Any] = {}
        for part in parts:
            key, _, value = part.partition("=") if "=" in part else ("range", "", part.replace("..", "/"))
            _known("image setting", key, ["range", "mean", "std"])
            fields[key] = _numbers(value, float)
        return Image(channels, **fields)


@dataclass(frozen=True)
class Pixels:
    """How frames lie in memory. On a Program's port, `width`, `height` and `pitch` are always filled in."""

    format: str
    # The tensor's, by default. A frame of another size is scaled.
    width: Size | None = None
    height: Size | None = None
    # Bytes from one row to the next. By default, a row's own bytes rounded up to a multiple of `align`.
    pitch: Size | None = None
    align: int = 1
    # The part of an input frame to use: x, y, width, height. By default, its centre at the tensor's aspect ratio.
    bounds: tuple[int, ...] | None = None
    # NV12's colour matrix. Its values are in studio range.
    matrix: str = "bt709"

    def __post_init__(self) -> None:
        _known("pixel format", self.format, FORMATS)
        _known("colour matrix", self.matrix, LUMA)
        given = [size for size in (self.width, self.height, self.pitch, self.align) if size is not None]
        if min(map(hint, given)) < 1:
            raise Error("a frame's width, height, pitch and alignment must be at least 1")
        if self.bounds is not None and (len(self.bounds) != 4 or min(self.bounds) < 0 or min(self.bounds[2:]) < 1):
            raise Error(f"bounds are x, y, width and height, and enclose a pixel at least, unlike {list(self.bounds)}")

    @property
    def layout(self) -> PixelFormat:
        return FORMATS[self.format]

    @staticmethod
    def parse(text: str) -> Pixels:
        """From text such as `bgra8,1920x1080,align=256,bounds=0/0/640/480`."""
        name, *parts = text.lower().replace(" ", "").split(",")
        fields: dict[str, Any] = {}
        for part in parts:
            key, _, value = part.partition("=")
            if size := re.fullmatch(r"(\d{1,9})x(\d{1,9})", part):
                fields.update(width=int(size[1]), height=int(size[2]))
                continue
            _known("pixel setting", key, ["pitch", "align", "bounds", "matrix"])
            fields[key] = value if key == "matrix" else _numbers(value, int)
            if key in ("pitch", "align"):
                fields[key] = fields[key][0]
        return Pixels(name, **fields)


def _known(what: str, name: str, choices: Any) -> None:
    if name not in choices:
        raise Error(f"unknown {what} {name!r}", hint=f"choose from: {', '.join(choices)}")


def _numbers(text: str, kind: type) -> tuple[Any, ...]:
    try:
        return tuple(map(kind, text.split("/")))
    except ValueError:
        raise Error(f"expected numbers separated by /, not {text!r}") from None
