"""Golden files. All of a model's cases are in one .npz, so one rename replaces them or nothing does."""

import io
import json
from collections.abc import Mapping
from operator import index
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dmlc.errors import Error
from dmlc.frontend.weight_files import read_arrays

FORMAT_VERSION = 1
SKETCH_SIZE = 4


class Record(NamedTuple):
    """What the graph as written gave for one case."""

    dims: Mapping[str, int]
    outputs: Mapping[str, np.ndarray]
    # A checksum of each weight, and a sketch of each value on the way to the outputs.
    weights: Mapping[str, int]
    sketches: Mapping[str, list[float]]


def golden_path(model: Path) -> Path:
    return model.parent / "goldens" / f"{model.name.removesuffix('.yaml')}.npz"


def read_records(path: Path) -> dict[str, Record]:
    if not path.exists():
        return {}
    arrays = read_arrays(path)
    try:
        manifest = json.loads(arrays["manifest"].tobytes())
        if manifest["version"] != FORMAT_VERSION:
            raise Error(f"{path} has version {manifest['version']}, and this dmlc reads version {FORMAT_VERSION}")
        return {name: _record(arrays, **case) for name, case in manifest["cases"].items()}
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise Error(f"{path} is damaged, or is not a golden file", hint="delete it and record it again") from error


def _record(arrays: Mapping[str, np.ndarray], dims: Any, outputs: Any, weights: Any, sketches: Any) -> Record:
    record = Record(
        {name: index(size) for name, size in dims.items()},
        {name: arrays[key] for name, key in outputs.items()},
        {name: index(checksum) for name, checksum in weights.items()},
        {name: np.array(sketch, float).reshape(SKETCH_SIZE).tolist() for name, sketch in sketches.items()},
    )
    if min(record.dims.values(), default=1) < 1 or any(x.dtype.kind not in "fiub" for x in record.outputs.values()):
        raise ValueError("a size or an output is not a usable number")
    return record


def packed_records(records: Mapping[str, Record]) -> bytes:
    arrays, cases = {}, {}
    for number, (name, record) in enumerate(records.items()):
        keys = {output: f"case{number}_output{index}" for index, output in enumerate(record.outputs)}
        arrays.update({key: record.outputs[output] for output, key in keys.items()})
        cases[name] = record._asdict() | {"outputs": keys}
    manifest = json.dumps({"version": FORMAT_VERSION, "cases": cases}).encode()
    packed = io.BytesIO()
    np.savez_compressed(packed, manifest=np.frombuffer(manifest, np.uint8), **arrays)  # type: ignore[arg-type]
    return packed.getvalue()
