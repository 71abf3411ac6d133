"""The contract check catches each planted breach of DirectML's rules."""

from dataclasses import replace

import pytest

import dmlc
from dmlc.dml import contract
from dmlc.dml.desc import OperatorDesc
from dmlc.errors import ContractError
from dmlc.tensor import DType
from tests.support import ROOT, SUPERRES, shared
from tools import generate_tables


@pytest.fixture(scope="module")
def variant():
    return dmlc.compile(SUPERRES, vendor="amd", dims={"height": 8, "width": 8}).variants[0]


def with_first_operator(variant, change):
    (partition,) = variant.partitions
    first, *rest = partition.operators
    return replace(variant, partitions=(replace(partition, operators=(change(first), *rest)),))


def tensor(side, slot, **changes):
    def change(operator):
        tensors = list(getattr(operator.desc, side))
        tensors[slot] = replace(tensors[slot], **changes) if changes else None
        return replace(operator, desc=replace(operator.desc, **{side: tuple(tensors)}))

    return change


def attribute(**changes):
    return lambda operator: replace(
        operator, desc=replace(operator.desc, attributes=operator.desc.attributes | changes)
    )


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (tensor("inputs", 1), "needs its FilterTensor"),
        (tensor("inputs", 0, total_bytes=4), "at least 768"),
        (tensor("inputs", 0, total_bytes=1024), "differ across an edge"),
        (tensor("inputs", 0, dtype=DType.FLOAT16), "same dtype"),
        (tensor("inputs", 0, sizes=(1, 3, 0, 8)), "no empty tensors"),
        (tensor("inputs", 1, owned=False), "agree on OWNED_BY_DML"),
        (tensor("outputs", 0, owned=True), "cannot be OWNED_BY_DML"),
        (tensor("outputs", 0, strides=(2048, 64, 4, 1)), "one address"),
        (attribute(Strides=(1, 1, 1)), "entries"),
        (attribute(StartPadding=(-1, 0)), "not a valid UINT"),
        (attribute(Mode="sideways"), "not a valid DML_CONVOLUTION_MODE"),
        (attribute(FusedActivation=OperatorDesc("ACTIVATION_SWISH", (), (), {})), "does not fuse"),
        (attribute(FusedActivation=OperatorDesc("ACTIVATION_GELU", (), (), {})), "needs feature level 5.1"),
        (lambda operator: replace(operator, outputs=operator.inputs[:1]), "in place"),
    ],
)
def test_a_breach_is_reported_with_its_rule_and_line(variant, change, rule):
    with pytest.raises(dmlc.Error, match=rule) as caught:
        contract.check(with_first_operator(variant, change))
    assert "superres.yaml:" in str(caught.value)


def test_a_tensor_past_the_element_limit_is_refused():
    with pytest.raises((ContractError, dmlc.errors.Errors), match="at most 4,294,967,295"):
        dmlc.compile(SUPERRES, dims={"height": 9000, "width": 9000})


def test_the_tables_are_current():
    assert generate_tables.generate(shared("dml-contract")) == (ROOT / "dmlc/dml/tables.json").read_text("utf-8")
