"""Runs or builds a single node."""

from dmlc.builder import Builder
from dmlc.graph import Value
from dmlc.op import OPS
from dmlc.tensor import DType, TensorType
from tests.support import run_nodes


def run_node(op, inputs, fields, count=1, **settings):
    """The first `count` outputs of a compiled spec. An input may be None."""
    names = [None if array is None else f"x{i}" for i, array in enumerate(inputs)]
    outputs = [f"y{i}" for i in range(count)]
    given = {name: array for name, array in zip(names, inputs) if name}
    return run_nodes(given, {"node": {"op": op, "in": names, "out": outputs, **fields}}, outputs, **settings)


def build(case):
    """A builder that holds the case's nodes, with their inputs and outputs."""
    b, readers = Builder(), {"dtype": DType, "fused_activation": lambda name: OPS[name]()}
    inputs = [Value(f"x{i}", TensorType(DType.of(array.dtype), array.shape)) for i, array in enumerate(case.inputs)]
    fields = {name: readers[name](value) if name in readers else value for name, value in case.fields.items()}
    return b, inputs, b.ops(case.op, *inputs, **fields)
