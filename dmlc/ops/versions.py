"""Picks the DirectML operator that stands for a node."""

from collections.abc import Collection, Container
from typing import NamedTuple

from dmlc.dml import schema
from dmlc.dml.desc import OperatorDesc, TensorDesc
from dmlc.dml.support import required_level
from dmlc.errors import Unsupported
from dmlc.graph import Node, Value


class Choice(NamedTuple):
    # With packed tensors.
    desc: OperatorDesc
    level: str


def choose_version(node: Node, used: Container[Value], level: str, allowed: Collection[str] | None = None) -> Choice:
    """The oldest version that expresses the node at `level`, or else the one that needs the lowest level."""
    refusal = Unsupported(f"no DirectML operator expresses {node.op}")
    above = []
    for version in node.op.dml:
        if allowed is not None and version not in allowed:
            refusal = Unsupported(f"this target has no {version}")
        elif desc := _describe(node, version, used):
            try:
                choice = Choice(desc, max(required_level(desc), node.op.least_level(version, node)))
            except Unsupported as reason:
                refusal = reason
                continue
            if choice.level <= level:
                return choice
            above.append(choice)
    if not above:
        raise refusal
    return min(above, key=lambda choice: choice.level)


def _describe(node: Node, version: str, used: Container[Value]) -> OperatorDesc | None:
    struct = schema.struct(version)
    input_fields = schema.slot_fields(struct.inputs, len(node.inputs))
    output_fields = schema.slot_fields(struct.outputs, len(node.outputs))
    if any(node.inputs[len(input_fields) :]) or any(value in used for value in node.outputs[len(output_fields) :]):
        return None
    attributes = node.op.describe(version, node)
    if attributes is None:
        return None
    inputs = tuple(TensorDesc.packed(value.type) if value else None for value in node.inputs[: len(input_fields)])
    outputs = tuple(
        TensorDesc.packed(value.type) if value in used or not field.optional else None
        for value, field in zip(node.outputs, output_fields)
    )
    return OperatorDesc(version, inputs, outputs + (None,) * (len(output_fields) - len(outputs)), attributes)
