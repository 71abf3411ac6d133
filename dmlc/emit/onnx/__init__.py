"""Writes a Program as an ONNX model."""

from collections.abc import Mapping
from typing import Any

from dmlc.dml.program import Program
from dmlc.emit import Files, refuse_host_partitions
from dmlc.emit.text import words
from dmlc.errors import import_extra


def compile_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """ONNX has no strides and no feature levels. What it has no operator for is decomposed.

    ONNX runtimes pad channels to their vector width, so widening a thin output costs them nothing.
    """
    import_extra("onnx", "onnx")
    from dmlc.emit.onnx.model import OPERATORS

    return {"feature_level": "6.4", "bets": ["thin_outputs"], **settings, "layout": "nchw", "operators": OPERATORS}


def emit(program: Program, *, name: str | None = None) -> Files:
    from dmlc.emit.onnx.model import build_model

    refuse_host_partitions(program, "an ONNX model")
    return {f"{words(name or program.name, 'model')}.onnx": build_model(program).SerializeToString()}
