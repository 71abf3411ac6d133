"""Picture files and Pillow images, to and from arrays of bytes."""

import os
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dmlc.errors import Error
from dmlc.files import explained
from dmlc.host import expect_memory

# Decoded, turned upright, and as an array.
_BYTES_PER_PIXEL = 12


def read_picture(source: str | os.PathLike[str] | Image.Image) -> np.ndarray:
    """Upright, as [H, W, 3] RGB or [H, W] gray. Alpha is dropped, and 16 bits are rounded to 8."""
    name = "the image" if isinstance(source, Image.Image) else source
    try:
        with (
            explained("read", Path(name)),
            nullcontext(source) if isinstance(source, Image.Image) else Image.open(source) as opened,
        ):
            expect_memory(_BYTES_PER_PIXEL * opened.width * opened.height, f"reading {name}")
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):
                return ((np.clip(np.asarray(image, np.int32), 0, 65535) + 128) // 257).astype(np.uint8)
            # Dropped first, since Pillow warns when a conversion loses it.
            image.info.pop("transparency", None)
            mode = "L" if image.mode in ("1", "L", "LA", "F") else "RGB"
            return np.asarray(image if image.mode == mode else image.convert(mode))
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise Error(f"cannot read {name}: a picture may have at most {limit:,} pixels") from error
    except (ValueError, SyntaxError, EOFError) as error:
        raise Error(f"cannot read {name}: {error}") from error


def write_picture(path: Path, pixels: np.ndarray) -> None:
    """In the format that the suffix names."""
    try:
        # Past level 3, PNG takes several times as long to save a few percent.
        Image.fromarray(pixels).save(path, quality=95, compress_level=3)
    except ValueError as error:
        raise Error(f"cannot write a {path.suffix} picture: {error}") from error


def is_picture_name(path: Path, writable: bool = False) -> bool:
    kind = Image.registered_extensions().get(path.suffix.lower())
    return kind in (Image.SAVE if writable else Image.OPEN) and kind not in (
        "MPEG",
        "HDF5",
        "BUFR",
        "GRIB",
        "EPS",
        "WMF",
    )
