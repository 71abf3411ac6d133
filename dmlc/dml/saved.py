"""A Program as one file: a fixed prefix, a table of records in JSON, and the arrays. It holds no code."""

import hashlib
import json
import os
import struct
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import IO

from dmlc.dims import hint, hints
from dmlc.dml import contract
from dmlc.dml.program import Program, Variant, specialize
from dmlc.dml.records import ARRAY_ALIGNMENT, decode, encode
from dmlc.errors import Error
from dmlc.files import explained, replacing
from dmlc.tensor import buffer_bytes

MAGIC = b"DMLCPROG"
FORMAT_VERSION = 1
MAX_TABLE_BYTES = 256 * 2**20

# The magic, the version, the sizes of the table and of the arrays, and the SHA-256 of both. It is 64 bytes long.
_PREFIX = struct.Struct("<8sI4xQQ32s")
# Room for any padding between the buffers of one resource.
_SLACK = 256


def save(program: Program, target: str | os.PathLike[str] | IO[bytes]) -> None:
    if isinstance(target, str | os.PathLike):
        with replacing(Path(target)) as temporary, temporary.open("wb") as file:
            return save(program, file)
    target.writelines(_chunks(program))
    return None


def load(source: str | os.PathLike[str] | bytes | IO[bytes]) -> Program:
    """A saved Program, from a path, bytes or a stream. It is checked against DirectML's rules again."""
    if isinstance(source, str | os.PathLike):
        with explained("read", Path(source)), Path(source).open("rb") as file:
            return _parse(file.read(_PREFIX.size), file, str(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return _parse(bytes(source[: _PREFIX.size]), memoryview(bytes(source))[_PREFIX.size :], "the data")
    return _parse(source.read(_PREFIX.size), source, str(getattr(source, "name", "the stream")))


def is_saved(path: Path) -> bool:
    with explained("read", path), path.open("rb") as file:
        return path.suffix.lower() == ".dmlc" or file.read(len(MAGIC)) == MAGIC


def _chunks(program: Program) -> list[bytes | memoryview]:
    records, arrays = encode(program)
    table = json.dumps(records, separators=(",", ":")).encode()
    table += b" " * (-len(table) % ARRAY_ALIGNMENT)
    digest = hashlib.sha256(table)
    for chunk in arrays:
        digest.update(chunk)
    return [_PREFIX.pack(MAGIC, FORMAT_VERSION, len(table), sum(map(len, arrays)), digest.digest()), table, *arrays]


def _parse(prefix: bytes, rest: memoryview | IO[bytes], name: str) -> Program:
    if len(prefix) < _PREFIX.size or prefix[: len(MAGIC)] != MAGIC:
        raise Error(f"{name} is not a saved Program", hint="dmlc.compile reads specs and ONNX models")
    _, version, table_size, array_size, digest = _PREFIX.unpack(prefix)
    if version != FORMAT_VERSION:
        raise Error(
            f"{name} is a Program of format version {version}, and this dmlc reads version {FORMAT_VERSION}",
            hint="upgrade dmlc, or compile the model again",
        )
    if table_size > MAX_TABLE_BYTES:
        raise Error(f"{name} claims a table of {table_size:,} bytes, and the limit is {MAX_TABLE_BYTES:,}")
    body = rest if isinstance(rest, memoryview) else memoryview(rest.read())
    if len(body) != table_size + array_size:
        raise Error(f"{name} is damaged: it should go on for {table_size + array_size:,} bytes, not {len(body):,}")
    if hashlib.sha256(body).digest() != digest:
        raise Error(f"{name} is damaged: its checksum does not match")
    try:
        program = decode(json.loads(bytes(body[:table_size])), body[table_size:])
        _check(program)
    except Exception as error:  # Whatever a made-up table breaks, the cause is the file.
        raise Error(f"{name} is not a valid Program: {getattr(error, 'message', repr(error))[:500]}") from error
    return program


def _check(program: Program) -> None:
    if not program.variants or program.broken_guard(program.dims):
        raise Error("it has no variant for its own default sizes")
    for pair in program.state:
        pair.check(program.inputs, program.outputs)
    for variant in specialize(program.variants, program.dims):
        for problem in _problems(program, variant):
            raise Error(problem)
        contract.check(variant)


def _problems(program: Program, variant: Variant) -> Iterator[str]:
    """What `contract` takes for granted in a compiler's output: above all, that no size is merely claimed."""
    for partition in variant.partitions:
        used = [i for x in (partition, *partition.operators) for i in x.inputs + x.outputs if i is not None]  # type: ignore[attr-defined]
        if not all(0 <= index < len(variant.buffers) for index in used):
            yield "an operator names a buffer that does not exist"
    ports = {("input", x.name): x for x in program.inputs} | {("output", x.name): x for x in program.outputs}
    for buffer in variant.buffers:
        tensor, elements = buffer.tensor, prod(hints(buffer.tensor.sizes))
        needed = {buffer_bytes(tensor.dtype, tensor.sizes, strides) for strides in (None, tensor.strides)}
        if needed != {tensor.total_bytes} or len(tensor.strides) != len(tensor.sizes) or min(hints(tensor.strides)) < 0:
            yield f"{buffer.name} claims {hint(tensor.total_bytes):,} bytes for {tensor.type}"
        if buffer.role == "weight" and (buffer.data is None or buffer.data.size != elements):
            yield f"the values of {buffer.name} are missing"
        port = ports.get((buffer.role, buffer.name))
        if buffer.role in ("input", "output") and (
            not port or (port.dtype, prod(hints(port.shape))) != (tensor.dtype, elements)
        ):
            yield f"{buffer.name} matches no {buffer.role}"
    for role, size in (("weight", variant.weight_bytes), ("shared", hint(variant.shared_bytes))):
        ranges = [(hint(x.offset), hint(x.tensor.total_bytes)) for x in variant.with_role(role)]
        inside = all(0 <= offset <= size - length for offset, length in ranges)
        if not inside or not 0 <= size <= sum(length + _SLACK for _, length in ranges):
            yield f"the {role} resource claims {size:,} bytes, which its buffers do not bear out"
    if not 0 <= variant.resident_weight_bytes <= variant.weight_bytes:
        yield "more weights are resident than there are"
