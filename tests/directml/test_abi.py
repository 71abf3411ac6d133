"""The WSL ABI. tests/windows has the same check for Windows."""

import re

from dmlc.dml import schema
from tests.directml.abi_check import build_probe, disagreements
from tests.directml.abi_facts import all_facts
from tests.standin.build import DIRECTX, compiler, run


def test_every_size_offset_value_iid_and_slot_is_the_compilers(tmp_path):
    facts = all_facts()
    printed = run([build_probe(facts, tmp_path, windows=False)])
    assert disagreements(facts, printed) == []
    assert len(facts) > 4000

    facts["slot(METHOD(ID3D12Device, CreateFence))"] += 1
    assert disagreements(facts, printed) == ["slot(METHOD(ID3D12Device, CreateFence)) is 36, not 37"]


def test_the_tables_have_every_operator_field_and_enum_member_of_the_header():
    compiler()
    header = re.sub(r"//.*|#.*", "", (DIRECTX / "directx" / "DirectML.h").read_text())
    enums = {name: re.findall(r"DML_\w+", body) for name, body in re.findall(r"enum (\w+)\s*\{(.*?)\}", header, re.S)}
    structs = dict(re.findall(r"struct (\w+_OPERATOR_DESC)\s*\{(.*?)\}", header, re.S))
    ours = list(map(schema.struct, schema.OPERATOR_TYPES))

    # SCATTER is another name for SCATTER_ELEMENTS.
    assert {struct.enum for struct in ours} ^ set(enums["DML_OPERATOR_TYPE"]) == {
        "DML_OPERATOR_INVALID",
        "DML_OPERATOR_SCATTER",
    }
    for name, members in schema.ENUMS.items():
        assert [f"{name}_{member.upper()}" for member in members] == enums[name]
    for struct in ours:
        declared = re.findall(r"(?:_Field_size_(?:opt_)?\((\w+)\))?[^;(]*?(\w+);", structs[struct.c_name])
        assert [field.name for field in struct.fields] == [name for _, name in declared]
        for field, (count, _) in zip(struct.fields, declared):
            assert not count or field.count_field == count, f"{struct.c_name}::{field.name}"
