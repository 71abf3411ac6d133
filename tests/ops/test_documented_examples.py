"""The worked examples of DirectML's documentation, as raw descs: no lowering stands between them and the kernels."""

import json

import numpy as np

from dmlc.dml import memory, schema
from dmlc.dml.desc import OperatorDesc, TensorDesc
from dmlc.op import OP_BY_DML_TYPE
from dmlc.runtime.cpu.kernels import kernel_for
from dmlc.tensor import DType, TensorType
from tests.support import shared


def attribute(field, value):
    if field.c_type in schema.ENUMS:
        member = max((name for name in schema.ENUMS[field.c_type] if value.lower().endswith(f"_{name}")), key=len)
        return DType(member) if field.c_type == "DML_TENSOR_DATA_TYPE" else member
    return tuple(value) if isinstance(value, list) else value


def slots(fields, tensors):
    found = []
    for field in fields:
        listed = [tensor for name, tensor in tensors.items() if name.partition("[")[0] == field.name]
        found += listed or [None]
    return found


def described(tensor):
    return tensor and TensorDesc.packed(TensorType(DType[tensor["dtype"]], tuple(tensor["sizes"])))


def run_example(example):
    """Each output's values, with those that the documentation shows."""
    struct = schema.struct(example["operator"])
    given = dict.fromkeys(example["attributes_not_given"], 0) | example["attributes"]
    attributes = {field.name: attribute(field, given.get(field.name)) for field in struct.attributes}
    inputs, outputs = slots(struct.inputs, example["inputs"]), slots(struct.outputs, example["outputs"])
    desc = OperatorDesc(example["operator"], tuple(map(described, inputs)), tuple(map(described, outputs)), attributes)
    sources, targets = ([t and np.zeros(t.total_bytes, np.uint8) for t in side] for side in (desc.inputs, desc.outputs))
    for data, tensor, source in zip(sources, desc.inputs, inputs):
        if tensor:
            memory.store(data, tensor, np.array(source["values"]))
    kernel_for(desc)(sources, targets)
    for data, tensor, shown in zip(targets, desc.outputs, outputs):
        if tensor:
            defined = slice(shown.get("defined_values"))
            yield memory.load(data, tensor).ravel()[defined], shown["values"][defined]


def is_sound(example):
    # The one that scatters to an index twice shows a result that its own page calls invalid.
    return example["status"] != "contradictory" or (example["numpy_check"] == "match" and example["id"] != "scatter-1")


def test_every_sound_example(subtests):
    examples = list(filter(is_sound, json.loads(shared("dml-contract/examples.json").read_bytes())["examples"]))
    assert len(examples) >= 100
    for example in examples:
        with subtests.test(example["id"]):
            for actual, shown in run_example(example):
                np.testing.assert_allclose(actual, shown, rtol=1e-6, atol=1e-6)


def test_all_177_operators_have_a_definition():
    assert len(schema.OPERATOR_TYPES) == 177
    assert set(OP_BY_DML_TYPE) == set(schema.OPERATOR_TYPES)
