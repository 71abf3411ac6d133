"""Pictures as callers have them: files, Pillow images, arrays, and raw frames from cameras and decoders."""

import os
from dataclasses import replace
from operator import index
from typing import Any

import numpy as np

from dmlc.dims import hint
from dmlc.errors import Error
from dmlc.pixels import Pixels
from dmlc.runtime.tensors import DeviceTensor

_USUAL_FORMATS = {("uint8", 1): "gray8", ("uint8", 3): "rgb8", ("uint8", 4): "rgba8", ("float16", 4): "rgba16f"}


class Frame:
    """A picture, or a batch of equal ones, to read from or to fill. Only files and Pillow images are copied.

    `data` is a path, a Pillow image, or an array or device tensor of shape [H, W], [H, W, C] or [N, H, W, C].
    With `width` and `height` it is any run of bytes instead: `count` frames whose rows are `pitch` bytes apart.
    """

    def __init__(
        self,
        data: Any,
        format: str | None = None,
        *,
        width: int | None = None,
        height: int | None = None,
        pitch: int | None = None,
        count: int | None = None,
        bounds: tuple[int, int, int, int] | None = None,
        matrix: str = "bt709",
    ) -> None:
        if is_file_or_pillow(data):
            from dmlc.runtime.pictures import read_picture

            data = read_picture(data)
        if width is None or height is None or format is None:
            if not isinstance(data, np.ndarray | DeviceTensor) or (width, height, pitch, count) != (None,) * 4:
                raise Error("a frame of raw bytes needs its format, width and height")
            format, count, height, width = _read_shape(data, format and format.lower())
            strided = data if isinstance(data, np.ndarray) else None
        else:
            strided = None
        try:
            # A detector's boxes come as NumPy's integers.
            box = None if bounds is None else tuple(map(index, bounds))
            pixels = Pixels(format.lower(), index(width), index(height), pitch and index(pitch), 1, box, matrix)
        except TypeError:
            raise Error("a frame's width, height, pitch and bounds are whole numbers") from None
        self.batched, self.count = count is not None, 1 if count is None else count
        # On the host, [N, H, W, C] whatever the pitch, or for NV12 [N, rows, W].
        self.data: np.ndarray | DeviceTensor
        if strided is not None:
            self.data = strided.reshape(self.count, *_frame_shape(pixels))
        else:
            self.data = _raw(data, pixels, self.count)
        # Only a device sees the pitch: from the host, rows travel without their padding.
        self.pixels = pixels if isinstance(data, DeviceTensor) else replace(pixels, pitch=None)

    def __repr__(self) -> str:
        return f"<Frame {self.count} x {self.pixels.width}x{self.pixels.height} {self.pixels.format}>"


def is_file_or_pillow(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) or hasattr(value, "getexif")


def _read_shape(data: np.ndarray | DeviceTensor, format: str | None) -> tuple[str, int | None, int, int]:
    """The format, count, height and width."""
    shape = data.shape if len(data.shape) != 2 else (*data.shape, 1)
    if len(shape) in (3, 4) and (format := format or _USUAL_FORMATS.get((data.dtype.name, shape[-1]))):
        layout = Pixels(format).layout
        height = shape[-3] * 2 // 3 if format == "nv12" else shape[-3]
        if (data.dtype.name, shape[-1]) == (layout.dtype, len(layout.channels) or 1) and (
            format != "nv12" or shape[-3] % 3 == 0
        ):
            return format, shape[0] if len(shape) == 4 else None, height, shape[-2]
    raise Error(
        f"{data.dtype}{list(data.shape)} is not {f'a frame of {format}' if format else 'a picture'}",
        hint="pictures are uint8 of shape [H, W], [H, W, C] or [N, H, W, C], where C is 1, 3 or 4",
    )


def _frame_shape(pixels: Pixels) -> tuple[int, ...]:
    height, width = hint(pixels.height or 0), hint(pixels.width or 0)
    return (height * 3 // 2, width) if pixels.format == "nv12" else (height, width, len(pixels.layout.channels))


def _raw(data: Any, pixels: Pixels, count: int) -> np.ndarray | DeviceTensor:
    layout, shape = pixels.layout, _frame_shape(pixels)
    row = shape[1] * layout.pixel_bytes
    pitch = hint(pixels.pitch or row)
    if pitch < row or count < 1:
        raise Error(f"{count} frames with a pitch of {pitch} bytes cannot hold rows of {row} bytes")
    if isinstance(data, DeviceTensor):
        size, needed = data.layout.size, count * shape[0] * pitch
    else:
        try:
            data = np.frombuffer(data, np.uint8)
        except (TypeError, ValueError, BufferError) as error:
            raise Error(f"a frame needs one contiguous run of bytes: {error}") from None
        size, needed = data.size, (count * shape[0] - 1) * pitch + row
    if size < needed:
        raise Error(
            f"a {pixels.width}x{pixels.height} {pixels.format} frame needs {needed:,} bytes here, and has {size:,}"
        )
    if isinstance(data, DeviceTensor):
        return data
    strides = (shape[0] * pitch, pitch, layout.pixel_bytes, layout.item_bytes)[: len(shape) + 1]
    return np.ndarray((count, *shape), layout.dtype, data, strides=strides)


def reordered(frames: np.ndarray, source: Pixels, target: Pixels) -> np.ndarray:
    """Host frames with their channels in another format's order."""
    have, want = source.layout.channels, target.layout.channels
    if source.layout[:2] == target.layout[:2]:
        return frames
    if not have or not want or source.layout.dtype != target.layout.dtype or want == "l":
        raise Error(f"the program was compiled for {target.format} pixels, and these are {source.format}")
    result = frames[..., [max(have.find(channel), 0) for channel in want]]
    result[..., 3:] = 255
    return result
