"""dmlc's description of the file format, against the onnx package's."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor
from onnx import TensorProto, helper

from dmlc.frontend.onnx import protos
from tests.onnx.support import model, run
from tests.support import random


def test_every_field_has_onnxs_number_and_type():
    pending, seen = [(protos.CLASSES["Model"].DESCRIPTOR, onnx.ModelProto.DESCRIPTOR)], set()
    while pending:
        ours, theirs = pending.pop()
        seen.add(ours.name)
        for field in ours.fields:
            other = theirs.fields_by_name[field.name]
            kind = FieldDescriptor.TYPE_INT32 if other.enum_type else other.type
            assert (field.number, field.type, field.is_repeated) == (other.number, kind, other.is_repeated)
            if field.message_type and field.message_type.name not in seen:
                pending.append((field.message_type, other.message_type))
    assert seen == protos.MESSAGES.keys()


def test_enumerations():
    assert all(TensorProto.DataType.Name(code).lower() == name for code, name in protos.ELEMENT_TYPES.items())
    assert (protos.BOOL, protos.EXTERNAL) == (TensorProto.BOOL, TensorProto.EXTERNAL)
    tensor = helper.make_tensor("t", TensorProto.FLOAT, [1], [1])
    values = [1.0, 1, "a", tensor, onnx.GraphProto(), [1.0], [1], ["a"], onnx.SparseTensorProto(), onnx.TypeProto()]
    for value, (code, field) in zip(values, protos.ATTRIBUTE_FIELDS.items(), strict=True):
        attribute = helper.make_attribute("a", value)
        assert attribute.type == code and field in [descriptor.name for descriptor, _ in attribute.ListFields()]


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", ["FLOAT", "FLOAT16", "DOUBLE", "BFLOAT16", "FLOAT8E4M3FN", "INT8", "UINT32", "INT64"])
def test_every_encoding_of_a_constant(name, raw):
    tensor = helper.make_tensor("w", getattr(TensorProto, name), [3], [1, 0, 6])
    graph = model("(float[3] x) => (float[3] y) { f = Cast<to = 1>(w) y = Add(x, f) }")
    graph.graph.initializer.append(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), "w") if raw else tensor
    )
    np.testing.assert_array_equal(run(graph, {"x": random(3)})[0], random(3) + np.float32([1, 0, 6]))


def test_sparse_initializers():
    graph = model("(float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    values, indices = (
        onnx.numpy_helper.from_array(np.float32([5]), "w"),
        onnx.numpy_helper.from_array(np.array([[1, 0]])),
    )
    graph.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
    np.testing.assert_array_equal(run(graph, {"x": np.ones((2, 2), np.float32)})[0], [[1, 1], [6, 1]])


def test_an_ordinary_model_compiles_without_importing_onnx(tmp_path):
    onnx.save(model("(float[3] x) => (bool[3] y) { y = Less(x, w) }", w=random(3)), tmp_path / "model.onnx")
    script = "import sys, dmlc; dmlc.compile(sys.argv[1]); assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.onnx"], check=True)
