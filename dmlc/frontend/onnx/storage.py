"""Reads an ONNX file and its tensors, trusting neither."""

from __future__ import annotations

from math import prod
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from dmlc.errors import Error, Unsupported
from dmlc.files import explained, relative_to
from dmlc.tensor import DType

MAX_FILE_BYTES = 2**31

_DTYPES = {getattr(TensorProto, dtype.name, None): dtype for dtype in DType} | {
    TensorProto.FLOAT: DType.FLOAT32,
    TensorProto.DOUBLE: DType.FLOAT64,
    TensorProto.BOOL: DType.UINT8,
}


def dtype_of(element_type: int) -> DType:
    if element_type not in _DTYPES:
        raise Unsupported(f"DirectML has no {_type_name(element_type)} tensors")
    return _DTYPES[element_type]


def element_type_of(dtype: DType) -> int:
    return next(code for code, known in _DTYPES.items() if code and known is dtype)


def _type_name(element_type: int) -> str:
    if not element_type or element_type not in TensorProto.DataType.values():
        raise Error(f"{element_type} is not an ONNX element type")
    return TensorProto.DataType.Name(element_type).lower()


def parse_model(path: Path, content: bytes | None) -> onnx.ModelProto:
    if content is None:
        with explained("read", path):
            if path.stat().st_size >= MAX_FILE_BYTES:
                raise Error(f"{path} is larger than an ONNX file can be, 2 GiB")
            content = path.read_bytes()
    if content.startswith(b"version https://git-lfs"):
        raise Error(f"{path} is a Git LFS pointer, not the model", hint="fetch the model with: git lfs pull")
    try:
        model = onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeError) as error:
        raise Error(f"{path} is truncated, corrupt or not an ONNX model: {error}") from error
    # A file that is cut between two fields still parses.
    for part, present in {"graph": model.graph.output, "opset": model.opset_import}.items():
        if not present:
            raise Error(f"{path} is truncated, corrupt or not an ONNX model: it has no {part}")
    return model


class TensorReader:
    def __init__(self, path: Path | None) -> None:
        """`path` is the model's file, beside which its external data must lie."""
        self.path = path
        self.files: dict[Path, None] = {}

    def read(self, tensor: TensorProto | onnx.SparseTensorProto) -> tuple[np.ndarray, DType]:
        if isinstance(tensor, onnx.SparseTensorProto):
            return self._read_sparse(tensor)
        name = _type_name(tensor.data_type)
        # Constants in the small float formats that DirectML lacks are widened, which is exact.
        dtype = DType.FLOAT32 if name.startswith(("bfloat", "float8", "float4")) else dtype_of(tensor.data_type)
        try:
            if any(size < 0 for size in tensor.dims):
                raise ValueError("a size is negative")
            is_external = tensor.data_location == TensorProto.EXTERNAL
            array = self._read_external(tensor) if is_external else onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, OverflowError) as error:
            raise Error(f"the tensor {tensor.name!r}, {name}{list(tensor.dims)}, is corrupt: {error}") from error
        return array if array.dtype == bool else array.astype(dtype.numpy, copy=False), dtype

    def _read_sparse(self, tensor: onnx.SparseTensorProto) -> tuple[np.ndarray, DType]:
        (values, dtype), (indices, _) = self.read(tensor.values), self.read(tensor.indices)
        try:
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        except (ValueError, IndexError, TypeError) as error:
            raise Error(f"the sparse tensor {tensor.values.name!r} is corrupt: {error}") from error
        return dense, dtype

    def _read_external(self, tensor: TensorProto) -> np.ndarray:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = self._confined(tensor.name, entries.get("location", ""))
        stored = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        is_packed = "4" in _type_name(tensor.data_type).removesuffix("64").replace("e4m3", "")
        needed = (prod(tensor.dims) + 1) // 2 if is_packed else prod(tensor.dims) * stored.itemsize
        offset = int(entries.get("offset", 0))
        if offset < 0 or int(entries.get("length", needed)) < needed:
            raise ValueError(f"its offset and length do not describe {needed} bytes")
        with explained("read the external data", file):
            if not file.is_file() and file.stat():
                raise Error(f"the external data {file} is not a regular file")
            if offset + needed > file.stat().st_size:
                raise Error(f"{file} is truncated: the tensor {tensor.name!r} ends at byte {offset + needed:,}")
            data = np.fromfile(file, np.uint8, needed, offset=offset)
        self.files[file] = None
        if is_packed:
            inline = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
            return onnx.numpy_helper.to_array(inline)
        return data.view(stored).reshape(tensor.dims)

    def _confined(self, name: str, location: str) -> Path:
        if self.path is None:
            raise Error(f"the tensor {name!r} has external data, so the model must be given by its path")
        written, file = PureWindowsPath(location), relative_to(self.path, location)
        # The model may itself be a link into a cache, and its data with it, so the folder of either counts.
        folders = self.path.parent.resolve(), self.path.resolve().parent
        if written.anchor or ".." in written.parts or not any(map(file.resolve().is_relative_to, folders)):
            raise Error(f"the tensor {name!r} has its data at {location!r}, outside the model's folder")
        return file
