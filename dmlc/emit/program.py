"""Writes a Program as the one file that `dmlc.load` and `dmlc run` read."""

import io
import re

from dmlc.dml.program import Program
from dmlc.emit import Files


def emit(program: Program, *, name: str | None = None) -> Files:
    stream = io.BytesIO()
    program.save(stream)
    return {re.sub(r"[^\w-]", "_", name or program.name) + ".dmlc": stream.getvalue()}
