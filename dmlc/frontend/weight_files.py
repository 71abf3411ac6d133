"""Reads files of named arrays. No format here can run code."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dmlc.errors import Error
from dmlc.files import explained
from dmlc.frontend.weights import StoredWeights

MAX_ARCHIVE_BYTES = 8 * 2**30

_SAFETENSORS_KINDS = {"F": "<f", "I": "<i", "U": "<u", "BF": "<u"}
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
            return _map_safetensors(np.asarray(np.memmap(path, mode="r")))
        if suffix == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                if sum(member.file_size for member in archive.zip.infolist()) > MAX_ARCHIVE_BYTES:
                    raise ValueError(f"it unpacks to more than {MAX_ARCHIVE_BYTES // 2**30} GiB")
                return dict(archive)
        if suffix == ".bin":
            return parse_sample_weights(np.memmap(path, mode="r").data)
    reason = "it is a pickle, which can run code" if suffix in _PICKLES else "its format is unknown"
    raise Error(f"cannot read {path}: {reason}", hint="use .safetensors, .npz or a folder of .npy files")


def read_array(path: Path) -> np.ndarray:
    with _reading(path):
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))


def _map_safetensors(data: np.ndarray) -> dict[str, np.ndarray]:
    """Views into the file. The safetensors package would copy each tensor, and gives NumPy no bfloat16."""
    start = 8 + int.from_bytes(data[:8], "little")
    if start > len(data):
        raise ValueError("it is cut short, or is not a safetensors file")
    arrays = {}
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name != "__metadata__":
            kind = entry["dtype"].rstrip("0123456789")
            dtype = "?" if kind == "BOOL" else f"{_SAFETENSORS_KINDS[kind]}{int(entry['dtype'][len(kind) :]) // 8}"
            array = data[start:][slice(*entry["data_offsets"])].view(dtype).reshape(entry["shape"])
            arrays[name] = (array.astype(np.uint32) << 16).view(np.float32) if kind == "BF" else array
    return arrays


def parse_sample_weights(data: memoryview | bytes) -> dict[str, np.ndarray]:
    """The weights.bin of Microsoft's DirectMLSuperResolution sample: names and float32 values, no shapes."""
    position = 0

    def take(size: int) -> memoryview | bytes:
        nonlocal position
        position += size
        if position > len(data):
            raise ValueError(f"it ends at byte {len(data)}, and its contents claim at least {position}")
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
