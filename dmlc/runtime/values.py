"""Makes sense of whatever a caller binds to an input or an output."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from dmlc.dims import hint, hints
from dmlc.dml.program import Port
from dmlc.errors import Error
from dmlc.pixels import Pixels
from dmlc.runtime.device import Device
from dmlc.runtime.frames import Frame, is_file_or_pillow, reordered
from dmlc.runtime.tensors import DeviceTensor, Layout, converted, packed_layout

type Source = np.ndarray | DeviceTensor
# "device" asks for a new device tensor, and None for a new array.
type Target = np.ndarray | DeviceTensor | list[np.ndarray] | Frame | Literal["device"] | None

_DLPACK_CPU = 1


class Pictures(NamedTuple):
    """What planning needs to know of the frames bound to one input."""

    # Each run of equal frames, with its length.
    runs: tuple[tuple[Pixels, int], ...]
    batched: bool

    def names(self, port: str) -> list[str]:
        """What each run's data is bound as."""
        return [port, *(f"{port}#{index}" for index in range(1, len(self.runs)))]


def read_input(port: Port, value: Any, device: Device) -> tuple[tuple[int, ...] | Pictures, list[Source]]:
    """Its shape, or what kind of pictures it is; and its data."""
    what = f"the input {port.name!r}"
    many = (
        isinstance(value, list | tuple)
        and len(value) > 0
        and not isinstance(value[0], list | tuple | int | float | np.generic)
    )
    items = [_unwrapped(item, device, what) for item in (value if many else [value])]
    if all(_is_picture(port, item, many) for item in items):
        return _pictures(port, [x if isinstance(x, Frame) else Frame(x, _format_of(port, x)) for x in items], many)
    if isinstance(items[0], DeviceTensor) and not many:
        return items[0].shape, items
    array = _joined(port, [converted(x, port, what) for x in items]) if many else converted(items[0], port, what)
    return array.shape, [array]


def read_output(port: Port, value: Any, device: Device) -> Target:
    what = f"the output {port.name!r}"
    if value is None:
        return None
    if isinstance(value, str) and value == "device":
        return "device"
    target = (
        [_unwrapped(x, device, what) for x in value]
        if isinstance(value, list | tuple)
        else _unwrapped(value, device, what)
    )
    if isinstance(target, np.ndarray | DeviceTensor) and not port.pixels and _is_picture(port, target, False):
        target = Frame(target)
    data = target.data if isinstance(target, Frame) else target
    writable = all(
        isinstance(x, np.ndarray) and x.flags.writeable for x in (data if isinstance(data, list) else [data])
    )
    if not writable and not isinstance(data, DeviceTensor):
        kinds = 'a writable array, a list of them, a Frame, a device tensor, "device" or None'
        raise Error(f"{what} goes into {kinds}, unlike this {type(value).__name__}")
    return target


def check_target(target: Target, layout: Layout) -> None:
    what = f"the output {layout.port.name!r}"
    if isinstance(target, DeviceTensor):
        target.check(target.device, layout, what)
    elif isinstance(target, Frame):
        if target.count != layout.shape[0] or not _same_frames(target.pixels, layout.port.pixels):
            raise Error(f"{what} is {layout}, which does not fit {target}")
    elif isinstance(target, np.ndarray | list):
        arrays = target if isinstance(target, list) else [target]
        fits = (
            sum(x.size for x in arrays) == prod(layout.shape) if arrays is target else arrays[0].shape == layout.shape
        )
        if not fits or not all(np.can_cast(layout.dtype, x.dtype) for x in arrays):
            raise Error(
                f"{what} is {layout}, which does not fit {', '.join(f'{x.dtype}{list(x.shape)}' for x in arrays)}"
            )


def fill(target: np.ndarray | list[np.ndarray], values: np.ndarray) -> None:
    if isinstance(target, np.ndarray):
        target[...] = values.reshape(target.shape)
        return
    for array, part in zip(target, np.split(values.ravel(), np.cumsum([x.size for x in target]))):
        array[...] = part.reshape(array.shape)


def _same_frames(given: Pixels, made: Pixels | None) -> bool:
    if made is None:
        return False
    pitch = given.pitch or hint(given.width or 0) * given.layout.pixel_bytes
    return (given.layout[:2], given.width, given.height, pitch) == (
        made.layout[:2],
        made.width,
        made.height,
        made.pitch,
    )


def _unwrapped(value: Any, device: Device, what: str) -> Any:
    """Another library's tensor as an array or a device tensor over the same memory."""
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack_device__"):
        if value.__dlpack_device__()[0] != _DLPACK_CPU:
            return DeviceTensor.wrap(device, packed_layout(value.shape, value.dtype), value)
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError) as error:
            raise Error(f"{what} cannot use this tensor: {error}") from None
    if isinstance(data := value.data if isinstance(value, Frame) else value, DeviceTensor):
        data.check(device, None, what)
    return value


def _is_picture(port: Port, value: Any, in_list: bool) -> bool:
    if not isinstance(value, np.ndarray | DeviceTensor):
        return isinstance(value, Frame) or is_file_or_pillow(value)
    shape = value.shape
    pixel_shaped = len(shape) == 2 or (len(shape) in (3, 4) and shape[-1] in (1, 3, 4))
    if port.pixels:
        return pixel_shaped and value.dtype == port.numpy and (in_list or len(shape) < 4 or len(port.shape) < 4)
    if value.dtype != np.uint8 or not port.holds_images or port.numpy == np.uint8:
        return False
    return pixel_shaped and not (len(shape) == 4 and shape[1] == hint(port.shape[1]))


def _format_of(port: Port, value: Any) -> str | None:
    """A bare array is in the format that the port was compiled for."""
    return port.pixels.format if port.pixels and not is_file_or_pillow(value) else None


def _pictures(port: Port, frames: Sequence[Frame], many: bool) -> tuple[Pictures, list[Source]]:
    runs: list[tuple[Pixels, int]] = []
    parts: list[list[Any]] = []
    for frame in frames:
        pixels, data = frame.pixels, frame.data
        if port.pixels and isinstance(data, np.ndarray):
            pixels, data = replace(pixels, format=port.pixels.format), reordered(data, pixels, port.pixels)
        if runs and runs[-1][0] == pixels and isinstance(data, np.ndarray) and isinstance(parts[-1][0], np.ndarray):
            runs[-1] = pixels, runs[-1][1] + frame.count
            parts[-1].append(data)
        else:
            runs.append((pixels, frame.count))
            parts.append([data])
    return Pictures(tuple(runs), many or frames[0].batched), [x[0] if len(x) == 1 else np.concatenate(x) for x in parts]


def _joined(port: Port, pieces: Sequence[np.ndarray]) -> np.ndarray:
    """Separate buffers end to end: planes, batch items, or any parts of an input whose shape is fixed."""
    flat, rank, first = np.concatenate([piece.ravel() for piece in pieces]), len(port.shape), pieces[0].shape
    if all(isinstance(size, int) for size in port.shape) and flat.size == prod(hints(port.shape)):
        return flat.reshape(hints(port.shape))
    if len(first) <= rank and all(piece.shape == first for piece in pieces):
        shape = (1,) * (rank - len(first)) + first
        # They stack along the innermost axis that can take them, with none but axes of size 1 outside it.
        for axis in reversed(range(min(rank, next((i for i, size in enumerate(shape) if size != 1), rank) + 1))):
            joined = (*shape[:axis], shape[axis] * len(pieces), *shape[axis + 1 :])
            fits = all(size == found or not isinstance(size, int) for size, found in zip(port.shape, joined))
            if fits and (axis < rank - len(first) or shape[axis] == 1 or axis == 0):
                return flat.reshape(joined)
    shapes = ", ".join(str(list(piece.shape)) for piece in pieces[:8])
    raise Error(f"the input {port.name!r} must have shape {list(port.shape)}, which buffers of {shapes} do not make up")
