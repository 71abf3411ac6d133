"""Reads files of named arrays. No format here can run code."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dmlc.errors import Error
from dmlc.files import explained
from dmlc.frontend.weights import StoredWeights

_PICKLES = {".pt", ".pth", ".ckpt", ".pkl"}


def open_weights(path: Path) -> StoredWeights:
    return StoredWeights(read_arrays(path), str(path), shapeless=path.suffix.lower() == ".bin")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    suffix = path.suffix.lower()
    with _reading(path):
        if path.is_dir():
            files = sorted(path.rglob("*.npy"))
            return {file.relative_to(path).with_suffix("").as_posix(): read_array(file) for file in files}
        if suffix == ".safetensors":
            from safetensors.numpy import load_file

            path.stat()
            return load_file(path)
        if suffix == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                return dict(archive)
        if suffix == ".bin":
            return parse_sample_weights(np.memmap(path, mode="r").data)
    reason = "it is a pickle, which can run code" if suffix in _PICKLES else "its format is unknown"
    raise Error(f"cannot read {path}: {reason}", hint="use .safetensors, .npz or a folder of .npy files")


def read_array(path: Path) -> np.ndarray:
    with _reading(path):
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))


def parse_sample_weights(data: memoryview | bytes) -> dict[str, np.ndarray]:
    """The weights.bin of Microsoft's DirectMLSuperResolution sample: names and float32 values, no shapes."""
    position = 0

    def take(size: int) -> memoryview | bytes:
        nonlocal position
        position += size
        if position > len(data):
            raise Error(f"the weights end at byte {len(data)}, and their contents claim at least {position}")
        return data[position - size : position]

    def count() -> int:
        return struct.unpack("<I", take(4))[0]

    arrays = {}
    for _ in range(count()):
        name = bytes(take(count())).decode(errors="replace")
        arrays[name] = np.frombuffer(take(4 * count()), "<f4")
    return arrays


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with explained("read", path):
            yield
    except Error:
        raise
    except Exception as error:  # Each library has exceptions of its own for a damaged file.
        raise Error(f"cannot read {path}: {error}") from error
