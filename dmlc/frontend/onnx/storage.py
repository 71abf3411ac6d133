"""Reads an ONNX file and its tensors, trusting neither."""

from __future__ import annotations

from collections.abc import Iterator
from io import SEEK_END, BytesIO
from math import prod
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from dmlc.errors import Error, Unsupported
from dmlc.files import explained, relative_to
from dmlc.frontend.onnx import wire
from dmlc.tensor import DType

MAX_FILE_BYTES = 2**31

_LFS_POINTER = b"version https://git-lfs"
_PACKED = ("int4", "uint4", "float4e2m1")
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


def parse_model(path: Path, content: bytes | None) -> tuple[onnx.ModelProto, dict[int, np.ndarray]]:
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
                raise DecodeError(f"it has no {'opset' if model.graph.output else 'graph with outputs'}")
            if any(isinstance(text, bytes) for text in _names(model)):
                raise DecodeError("a name in it is not UTF-8")
        except DecodeError as error:
            raise Error(f"{path} is truncated, corrupt or not an ONNX model: {error}") from error
    return model, raw


def _names(model: onnx.ModelProto) -> Iterator[str | bytes]:
    """Protobuf gives text that it cannot decode as bytes."""
    graph = model.graph
    yield from (part.name for part in (*graph.input, *graph.output, *graph.initializer))
    yield from (dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim)
    for nodes in (graph.node, *(function.node for function in model.functions)):
        yield from (name for node in nodes for name in (node.op_type, node.domain, node.name, *node.output))


class TensorReader:
    def __init__(self, path: Path | None) -> None:
        """`path` is the model's file, beside which its external data must lie."""
        self.path = path
        self.files: dict[Path, None] = {}

    def read(
        self, tensor: TensorProto | onnx.SparseTensorProto, raw: np.ndarray | None = None
    ) -> tuple[np.ndarray, DType]:
        """`raw` holds the tensor's bytes, if they were read apart from it."""
        if isinstance(tensor, onnx.SparseTensorProto):
            return self._read_sparse(tensor)
        name = _type_name(tensor.data_type)
        # Constants in the small float formats that DirectML lacks are widened, which is exact.
        dtype = DType.FLOAT32 if name.startswith(("bfloat", "float8", "float4")) else dtype_of(tensor.data_type)
        try:
            if any(size < 0 for size in tensor.dims):
                raise ValueError("a size is negative")
            if tensor.data_location == TensorProto.EXTERNAL:
                raw = self._read_external(tensor)
            array = onnx.numpy_helper.to_array(tensor) if raw is None else _from_bytes(tensor, raw)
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


def _byte_count(tensor: TensorProto) -> int:
    if _type_name(tensor.data_type) in _PACKED:
        return (prod(tensor.dims) + 1) // 2
    return prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def _from_bytes(tensor: TensorProto, data: np.ndarray) -> np.ndarray:
    if data.size != _byte_count(tensor):
        raise ValueError(f"it has {data.size:,} bytes, and needs {_byte_count(tensor):,}")
    if _type_name(tensor.data_type) in _PACKED:
        packed = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
        return onnx.numpy_helper.to_array(packed)
    return data.view(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)).reshape(tensor.dims)
