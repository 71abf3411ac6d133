"""A run's state in one safetensors file, which is replaced whole or not at all."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from dmlc.errors import Error
from dmlc.files import write_files
from dmlc.frontend.weight_files import read_arrays

_VERSION = 1
_HEADER = "checkpoint.header"


def write_checkpoint(path: Path, fingerprint: int, arrays: Mapping[str, np.ndarray]) -> None:
    write_files({path: save({_HEADER: np.array([_VERSION, fingerprint], np.int64), **arrays})})


def read_checkpoint(path: Path, fingerprint: int) -> dict[str, np.ndarray]:
    """Copies, since Windows cannot replace a file that is still mapped."""
    arrays = {name: array.copy() for name, array in read_arrays(path).items()}
    header = arrays.pop(_HEADER, np.zeros(0)).tolist()
    if header != [_VERSION, fingerprint]:
        is_ours = np.shape(header) == (2,) and header[0] == _VERSION
        reason = "is from a run with another model, data or settings" if is_ours else "is no checkpoint of this dmlc"
        raise Error(f"{path} {reason}", hint="delete it to start afresh, or name another checkpoint")
    return arrays
