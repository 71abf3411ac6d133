"""Writes a Program as C++, as a pydirectml module or as ONNX.

Each target is a package here with `emit(program, *, name, ...)`, which gives its files' contents by name. One that
needs the model compiled in a certain way also has `compile_settings(settings)`.
"""

from dmlc.dml.program import Program
from dmlc.errors import Unsupported

TARGETS = ("cpp", "pydirectml", "onnx", "program")

type Files = dict[str, str | bytes]


def refuse_host_partitions(program: Program, target: str) -> None:
    for partition in program.variants[0].partitions:
        if partition.on_host:
            operator = partition.operators[0]
            hint = "write the operator as a block, or run the model in a Session"
            raise Unsupported(
                f"{operator.name} is a Python function, which {target} cannot call", operator.origin, hint
            )
