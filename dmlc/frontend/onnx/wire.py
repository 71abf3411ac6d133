"""Parses an ONNX file with its weights read straight into arrays.

Protobuf would hold the file, its own copy and the arrays at once, and copying takes longer than compiling.
"""

from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from dmlc.errors import import_extra
from dmlc.frontend.onnx.protos import CLASSES, Message

DecodeError = import_extra("google.protobuf.message", "onnx").DecodeError

_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def parse(file: BinaryIO, size: int) -> tuple[Message, dict[int, np.ndarray]]:
    """The model without its initializers' `raw_data`, and those bytes by the initializer's index."""
    model, raw = CLASSES["Model"](), {}

    def read_raw_data(end: int) -> None:
        data = raw[len(model.graph.initializer) - 1] = np.empty(end - file.tell(), np.uint8)
        file.readinto(data)  # type: ignore[attr-defined]

    def read_initializer(end: int) -> None:
        _merge(file, end, model.graph.initializer.add(), "raw_data", read_raw_data)

    _merge(file, size, model, "graph", lambda end: _merge(file, end, model.graph, "initializer", read_initializer))
    return model, raw


def _merge(file: BinaryIO, end: int, message: Message, field: str, read_field: Callable[[int], None]) -> None:
    """Read up to `end` into `message`, but for `field`, which `read_field` takes given where that ends."""
    wanted = message.DESCRIPTOR.fields_by_name[field].number << 3 | _SIZED
    unread = file.tell()

    def merge_until(position: int) -> None:
        file.seek(unread)
        message.MergeFromString(file.read(position - unread))

    while (start := file.tell()) < end:
        tag = _varint(file)
        length = _FIXED_BYTES.get(tag & 7) or _varint(file)
        body = file.tell()
        stop = body if tag & 7 == _VARINT else body + length
        if tag < 8 or stop > end:
            raise DecodeError(f"the field at byte {start:,} " + ("has no number" if tag < 8 else "runs past the end"))
        if tag == wanted:
            merge_until(start)
            file.seek(body)
            read_field(stop)
            unread = stop
        file.seek(stop)
    merge_until(end)


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise DecodeError(f"a number is cut off at byte {file.tell():,}")
