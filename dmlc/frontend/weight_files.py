"""Reads files of named arrays. No format here can run code."""

import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dmlc.errors import Error
from dmlc.files import explained
from dmlc.frontend.weights import StoredWeights
from dmlc.host import expect_memory

MAX_ARCHIVE_BYTES = 8 * 2**30

_SAFETENSORS_DTYPES = {"BOOL": "?", "BF16": "<u2", "I8": "i1", "U8": "u1"} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "FIU" for bits in (16, 32, 64)
}
_LFS_POINTER = b"version https://git-lfs"
_PICKLES = {".pt", ".pth", ".ckpt", ".pkl"}


def open_weights(path: Path) -> StoredWeights:
    return StoredWeights(read_arrays(path), str(path), shapeless=path.suffix.lower() == ".bin")


def source_files(path: Path) -> list[Path]:
    """What reading `path` depends on: itself and, for a folder, its arrays."""
    return [path, *sorted(path.rglob("*.npy"))] if path.is_dir() else [path]


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    suffix = path.suffix.lower()
    with _reading(path):
        if path.is_dir():
            files = source_files(path)[1:]
            return {file.relative_to(path).with_suffix("").as_posix(): read_array(file) for file in files}
        if not path.stat().st_size:
            raise ValueError("it is empty")
        if suffix == ".safetensors":
            return _map_safetensors(np.asarray(np.memmap(path, mode="r")))
        if suffix == ".npz":
            return _unpack(path)
        if suffix == ".bin":
            return parse_sample_weights(np.memmap(path, mode="r").data)
    reason = "it is a pickle, which can run code" if suffix in _PICKLES else "its format is unknown"
    raise Error(f"cannot read {path}: {reason}", hint="use .safetensors, .npz or a folder of .npy files")


def read_array(path: Path) -> np.ndarray:
    with _reading(path):
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))


def _unpack(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        assert archive.zip
        size = sum(member.file_size for member in archive.zip.infolist())
        if size > MAX_ARCHIVE_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_ARCHIVE_BYTES // 2**30} GiB")
        expect_memory(size, f"unpacking {path}", "a .safetensors file is mapped instead")
        # NumPy gives any other member as bytes.
        return {name: array for name, array in archive.items() if isinstance(array, np.ndarray)}


def _map_safetensors(data: np.ndarray) -> dict[str, np.ndarray]:
    """Views into the file. The safetensors package would copy each tensor, and gives NumPy no bfloat16."""
    start = 8 + int.from_bytes(data[:8], "little")
    if start > len(data):
        raise ValueError("it is cut short, or is not a safetensors file")
    arrays, unclaimed = {}, len(data) - start
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name == "__metadata__":
            continue
        if entry["dtype"] not in _SAFETENSORS_DTYPES:
            raise ValueError(f"the tensor {name!r} holds {entry['dtype']}, which DirectML has no type for")
        first, end = entry["data_offsets"]
        unclaimed -= end - first
        if not 0 <= first <= end <= len(data) - start or unclaimed < 0:
            raise ValueError(f"it is cut short: there is no room for the tensor {name!r}")
        array = data[start + first : start + end].view(_SAFETENSORS_DTYPES[entry["dtype"]]).reshape(entry["shape"])
        arrays[name] = _widened(array, name) if entry["dtype"] == "BF16" else array
    return arrays


def _widened(bfloat16: np.ndarray, name: str) -> np.ndarray:
    expect_memory(4 * bfloat16.size, f"the tensor {name!r} as float32")
    return np.left_shift(bfloat16, 16, dtype=np.uint32).view(np.float32)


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
        with explained("read", path), path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise Error(f"{path} is only a Git LFS pointer", hint="fetch the file with: git lfs pull") from error
        raise Error(f"cannot read {path}: {error}") from error
