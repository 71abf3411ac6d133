"""Pixels to tensors and back, as ordinary operators, with Windows ML's arithmetic."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dmlc.builder import Builder
from dmlc.dims import Shape, Size, align, equal, hint
from dmlc.graph import Value
from dmlc.ops.fields import expect
from dmlc.ops.resample import Resample
from dmlc.ops.slicing import Slice
from dmlc.pixels import LUMA, Image, Pixels
from dmlc.tensor import NHWC, DType, TensorType

_NCHW = (0, 3, 1, 2)


def complete(pixels: Pixels, tensor: Shape) -> Pixels:
    """`pixels` with its size and pitch filled in for a tensor of that shape."""
    height = tensor[2] if pixels.height is None else pixels.height
    width = tensor[3] if pixels.width is None else pixels.width
    row = width * pixels.layout.pixel_bytes
    pitch = align(row, pixels.align) if pixels.pitch is None else pixels.pitch
    fits = (pixels.pitch is None or pitch >= row) and hint(pitch) % pixels.layout.item_bytes == 0
    expect(fits, f"a pitch of {pitch} bytes does not suit rows of {hint(width)} {pixels.format} pixels")
    if pixels.format == "nv12":
        even = equal(height % 2, 0) and equal(width % 2, 0)
        expect(even, f"an nv12 frame has an even width and height, unlike {hint(width)}x{hint(height)}")
    return replace(pixels, width=width, height=height, pitch=pitch)


def frames_type(pixels: Pixels, batch: Size) -> TensorType:
    """[N, H, W, C] where rows have no padding, and otherwise [N, rows, elements per pitch]."""
    layout, (height, width, pitch) = pixels.layout, _geometry(pixels)
    dtype = DType(layout.dtype)
    if pixels.format == "nv12":
        return TensorType(dtype, (batch, height + height // 2, pitch))
    if pitch == width * layout.pixel_bytes:
        return TensorType(dtype, (batch, height, width, len(layout.channels)))
    return TensorType(dtype, (batch, height, pitch // layout.item_bytes))


def to_tensor(b: Builder, frames: Value, pixels: Pixels, image: Image, size: Shape) -> Value:
    """Float32 images of `size`, which is a height and a width."""
    top, left, height, width = _window(pixels, *size)
    if pixels.format == "nv12":
        x, order = _slice(b, _decode_nv12(b, frames, pixels), (0, 0, top, left), (None, None, height, width)), "rgb"
    else:
        order = pixels.layout.channels.rstrip("a")
        step = -1 if order != "l" and order[::-1] == image.order else 1
        window = (None, height, width, len(order))
        x = _slice(b, _without_padding(b, frames, pixels), (0, top, left, 0), window, (1, 1, 1, step))
        x, order = b.op("cast", b.op("transpose", x, axes=_NCHW), dtype=DType.FLOAT32), order[::step]
    x = _recolour(b, _scaled(b, x, *size), order, image.order)
    full = _full_scale(pixels)
    return _affine(b, x, [((white - black) / full, black) for black, white in image.levels])


def to_frames(b: Builder, x: Value, image: Image, pixels: Pixels) -> Value:
    expect(pixels.format != "nv12", "nv12 is a format for inputs only")
    expect(pixels.bounds is None, "bounds are for inputs only")
    layout, (height, width, pitch), full = pixels.layout, _geometry(pixels), _full_scale(pixels)
    dtype = DType(layout.dtype)
    x = _scaled(b, b.op("cast", x, dtype=DType.FLOAT32), height, width)
    # Adding a half and flooring leaves the cast nothing to round: how it rounds is undocumented.
    half = 0.0 if dtype.is_float else 0.5
    x = _affine(
        b, x, [(full / (white - black), half - full * black / (white - black)) for black, white in image.levels]
    )
    x = _recolour(b, x, image.order, layout.channels.rstrip("a"))
    if not dtype.is_float:
        x = b.op("clip", b.op("floor", x), min=0.0, max=full)
    x = b.op("cast", b.op("transpose", x, axes=NHWC), dtype=dtype)
    if "a" in layout.channels:
        x = b.op("join", x, b.op("broadcast", b.constant(full, dtype), shape=(*x.shape[:3], 1)), axis=3)
    shape = frames_type(pixels, x.shape[0]).shape
    if len(shape) == 3:
        x = b.op("reshape", x, shape=(x.shape[0], 1, height, width * len(layout.channels)))
        spare = (pitch - width * layout.pixel_bytes) // layout.item_bytes
        x = b.op("padding", x, start_padding=(0, 0, 0, 0), end_padding=(0, 0, 0, spare))
    return b.op("reshape", x, shape=shape)


def _geometry(pixels: Pixels) -> tuple[Size, Size, Size]:
    assert pixels.height is not None and pixels.width is not None and pixels.pitch is not None
    return pixels.height, pixels.width, pixels.pitch


def _full_scale(pixels: Pixels) -> float:
    return 255.0 if pixels.layout.dtype == "uint8" else 1.0


def _window(pixels: Pixels, height: Size, width: Size) -> tuple[Size, Size, Size, Size]:
    """The top, left, height and width of the part of the frame that is used."""
    frame_height, frame_width, _ = _geometry(pixels)
    if pixels.bounds:
        left, top, across, down = pixels.bounds
        inside = left + across <= frame_width and top + down <= frame_height
        expect(inside, f"the bounds {list(pixels.bounds)} reach outside a {frame_width}x{frame_height} frame")
        return top, left, down, across
    if (frame_height, frame_width) == (height, width):
        return 0, 0, height, width
    scale = min(int(frame_height) / int(height), int(frame_width) / int(width))
    down, across = (max(1, round(int(size) * scale)) for size in (height, width))
    return (frame_height - down) // 2, (frame_width - across) // 2, down, across


def _slice(
    b: Builder, x: Value, offsets: Shape, sizes: Sequence[Size | None], steps: tuple[int, ...] = (1, 1, 1, 1)
) -> Value:
    """A size of None keeps the whole axis."""
    window = tuple(whole if size is None else size for size, whole in zip(sizes, x.shape))
    if window == x.shape and set(steps) == {1}:
        return x
    return b.apply(Slice(input_window_offsets=offsets, input_window_sizes=window, input_window_strides=steps), x)


def _without_padding(b: Builder, frames: Value, pixels: Pixels) -> Value:
    if frames.rank == 4:
        return frames
    (height, width, _), channels = _geometry(pixels), len(pixels.layout.channels)
    rows = _slice(b, b.op("unsqueeze", frames, axes=(1,)), (0, 0, 0, 0), (None, None, None, width * channels))
    return b.op("reshape", rows, shape=(frames.shape[0], height, width, channels))


def _decode_nv12(b: Builder, frames: Value, pixels: Pixels) -> Value:
    """RGB in 0..255, with each chroma sample repeated over its four pixels."""
    height, width, _ = _geometry(pixels)
    planes = b.op("cast", b.op("unsqueeze", frames, axes=(1,)), dtype=DType.FLOAT32)
    y = _affine(b, _slice(b, planes, (0, 0, 0, 0), (None, None, height, width)), [(255 / 219, -16 * 255 / 219)])
    red, blue = LUMA[pixels.matrix]
    green = 1 - red - blue
    shares = [(0, -blue * (1 - blue) / green, 1 - blue), (1 - red, -red * (1 - red) / green, 0)]
    colour = []
    for column, share in enumerate(np.array(shares) * 2 * 255 / 224):
        samples = _slice(b, planes, (0, 0, height, column), (None, None, height // 2, width - 1), (1, 1, 1, 2))
        colour.append(_affine(b, samples, [(weight, -128 * weight) for weight in share]))
    return b.op("clip", b.op("add", y, b.op("upsample", b.op("add", *colour), factor=(2, 2))), min=0.0, max=255.0)


def _scaled(b: Builder, x: Value, height: Size, width: Size) -> Value:
    """Bilinear, after averaging whole blocks of pixels so that a large reduction does not alias."""
    if x.shape[2:] == (height, width):
        return x
    old, new = [int(size) for size in x.shape[2:]], [int(height), int(width)]
    blocks = [max(1, before // after) for before, after in zip(old, new)]
    pooled = [before // block for before, block in zip(old, blocks)]
    if blocks != [1, 1]:
        x = _slice(b, x, (0, 0, 0, 0), (None, None, pooled[0] * blocks[0], pooled[1] * blocks[1]))
        grouped = b.op("reshape", x, shape=(-1, blocks[0], pooled[1], blocks[1]))
        x = b.op("reshape", b.op("reduce", grouped, function="average", axes=(1, 3)), shape=(*x.shape[:2], *pooled))
    scales = (1, 1, *(after * block / before for before, after, block in zip(old, new, blocks)))
    return b.apply(Resample.centred((*x.shape[:2], height, width), scales, "linear"), x)


def _recolour(b: Builder, x: Value, source: str, target: str) -> Value:
    if source == target:
        return x
    if source == "l":
        return b.op("broadcast", x, shape=(x.shape[0], 3, *x.shape[2:]))
    if target == "l":
        red, blue = LUMA["bt709"]
        shares = {"r": red, "g": 1 - red - blue, "b": blue}
        return b.op("reduce", _affine(b, x, [(shares[channel], 0) for channel in source]), function="sum", axes=(1,))
    return _slice(b, x, (0, 0, 0, 0), x.shape, (1, -1, 1, 1))


def _affine(b: Builder, x: Value, lines: Sequence[tuple[float, float]]) -> Value:
    """x * scale + bias, with a scale and a bias for each channel."""
    if len(set(lines)) == 1:
        return x if lines[0] == (1, 0) else b.op("identity", x, scale_bias=lines[0])
    scales, biases = (np.reshape(column, (1, -1, 1, 1)) for column in zip(*lines))
    x = b.op("mul", x, b.constant(scales, x.dtype))
    return b.op("add", x, b.constant(biases, x.dtype)) if biases.any() else x
