"""Reads an ONNX file and its tensors, trusting neither."""

import re
from io import SEEK_END, BytesIO
from math import prod
from pathlib import Path, PureWindowsPath

import numpy as np

from dmlc.errors import Error, Unsupported, import_extra
from dmlc.files import explained, relative_to
from dmlc.frontend.onnx import wire
from dmlc.frontend.onnx.protos import BOOL, ELEMENT_TYPES, EXTERNAL, Message
from dmlc.tensor import DTYPE_NAMES, DType

MAX_FILE_BYTES = 2**31

_LFS_POINTER = b"version https://git-lfs"
# The fields that hold a tensor's elements one by one, where it has no raw bytes.
_LISTS = {"float": "float_data", "double": "double_data", "int64": "int64_data"}
_LISTS |= dict.fromkeys(["int32", "int16", "int8", "uint16", "uint8", "bool"], "int32_data")


def dtype_of(element_type: int) -> DType:
    if (name := _type_name(element_type)) not in DTYPE_NAMES:
        raise Unsupported(f"DirectML has no {name} tensors")
    return DTYPE_NAMES[name]


def element_type_of(dtype: DType) -> int:
    return next(code for code, name in ELEMENT_TYPES.items() if DTYPE_NAMES.get(name) is dtype)


def _type_name(element_type: int) -> str:
    if element_type not in ELEMENT_TYPES:
        raise Error(f"{element_type} is not an ONNX element type")
    return ELEMENT_TYPES[element_type]


def parse_model(path: Path, content: bytes | None) -> tuple[Message, dict[int, np.ndarray]]:
    """The model, and apart from it the bytes of its initializers, by index."""
    with explained("read", path), path.open("rb") if content is None else BytesIO(content) as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise Error(f"{path} is a Git LFS pointer, not the model", hint="fetch the model with: git lfs pull")
        if (size := file.seek(0, SEEK_END)) >= MAX_FILE_BYTES:
            raise Error(f"{path} is larger than an ONNX file can be, 2 GiB")
        file.seek(0)
        try:
            model, raw = wire.parse(file, size)
            # A file that is cut between two fields still parses.
            if not model.graph.output or not model.opset_import:
                raise wire.DecodeError(f"it has no {'opset' if model.graph.output else 'graph with outputs'}")
        except wire.DecodeError as error:
            raise Error(f"{path} is truncated, corrupt or not an ONNX model: {error}") from error
    return model, raw


class TensorReader:
    def __init__(self, path: Path | None) -> None:
        """`path` is the model's file, beside which its external data must lie."""
        self.path = path
        self.files: dict[Path, None] = {}

    def read(self, tensor: Message, raw: np.ndarray | None = None) -> tuple[np.ndarray, DType]:
        """`raw` holds the tensor's bytes, if they were read apart from it."""
        name = _type_name(tensor.data_type)
        # Constants in the small float formats that DirectML lacks are widened, which is exact.
        dtype = DType.FLOAT32 if name.startswith(("bfloat", "float8", "float4")) else dtype_of(tensor.data_type)
        try:
            if any(size < 0 for size in tensor.dims):
                raise ValueError("a size is negative")
            if tensor.data_location == EXTERNAL:
                raw = self._read_external(tensor)
            elif tensor.raw_data:
                raw = np.frombuffer(tensor.raw_data, np.uint8)
            array = _elements(tensor, raw).reshape(tensor.dims)
        except (ValueError, TypeError, OverflowError) as error:
            raise Error(f"the tensor {tensor.name!r}, {name}{list(tensor.dims)}, is corrupt: {error}") from error
        return array.astype(bool if tensor.data_type == BOOL else dtype.numpy, copy=False), dtype

    def read_sparse(self, tensor: Message) -> tuple[np.ndarray, DType]:
        (values, dtype), (indices, _) = self.read(tensor.values), self.read(tensor.indices)
        try:
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        except (ValueError, IndexError, TypeError) as error:
            raise Error(f"the sparse tensor {tensor.values.name!r} is corrupt: {error}") from error
        return dense, dtype

    def _read_external(self, tensor: Message) -> np.ndarray:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = self._confined(tensor.name, entries.get("location", ""))
        offset, needed = int(entries.get("offset", 0)), _byte_count(tensor)
        if offset < 0 or int(entries.get("length", needed)) < needed:
            raise ValueError(f"its offset and length do not describe {needed} bytes")
        self.files[file] = None
        with explained("read the external data", file):
            if offset + needed > file.stat().st_size or not file.is_file():
                raise Error(f"{file} is truncated: the tensor {tensor.name!r} ends at byte {offset + needed:,}")
            return np.fromfile(file, np.uint8, needed, offset=offset)

    def _confined(self, name: str, location: str) -> Path:
        if self.path is None:
            raise Error(f"the tensor {name!r} has external data, so the model must be given by its path")
        written, file = PureWindowsPath(location), relative_to(self.path, location)
        # The model may itself be a link into a cache, and its data with it, so the folder of either counts.
        folders = self.path.parent.resolve(), self.path.resolve().parent
        if written.anchor or ".." in written.parts or not any(map(file.resolve().is_relative_to, folders)):
            raise Error(f"the tensor {name!r} has its data at {location!r}, outside the model's folder")
        return file


def _byte_count(tensor: Message) -> int:
    bits = {"float": 32, "double": 64, "bool": 8}.get(name := _type_name(tensor.data_type))
    return (prod(tensor.dims) * (bits or int(re.findall(r"\d+", name)[0])) + 7) // 8


def _elements(tensor: Message, raw: np.ndarray | None) -> np.ndarray:
    name = _type_name(tensor.data_type)
    if raw is None and name in _LISTS:
        return np.array(getattr(tensor, _LISTS[name]), DTYPE_NAMES[name].numpy)
    if raw is not None and raw.size != _byte_count(tensor):
        raise ValueError(f"it has {raw.size:,} bytes, and needs {_byte_count(tensor):,}")
    if raw is not None and name in DTYPE_NAMES and DTYPE_NAMES[name].bits >= 8:
        return raw.view(DTYPE_NAMES[name].numpy)
    onnx = import_extra("onnx", "onnx")
    whole = onnx.TensorProto.FromString(tensor.SerializeToString())
    if raw is not None:
        whole.raw_data, whole.data_location = raw.tobytes(), whole.DEFAULT
    return onnx.numpy_helper.to_array(whole)
