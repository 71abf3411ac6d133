"""What the device believes about the ABI, as C++ expressions with the values that they should have.

Run as a script, it prints them as JSON, so that Windows Python can give its own.
"""

import ctypes
import json
from enum import IntEnum

from dmlc.dml import schema
from dmlc.options import FEATURE_LEVELS
from dmlc.runtime.directml.abi import com, d3d12, dml, dxcore, dxgi
from dmlc.runtime.directml.descs import operator_struct
from dmlc.runtime.directml.libraries import ENTRY_POINTS

ADAPTER_MODULE, ABSENT_ENTRY = (dxgi, "DXCoreCreateAdapterFactory") if com.WINDOWS else (dxcore, "CreateDXGIFactory1")


def kind(c_type):
    """As abi.hpp's `kind`: 100 for a pointer, 200 + size for a float, 300 + size for a struct, else the size."""
    if c_type is None or c_type is com.HRESULT:
        return 4 if c_type else 0
    if issubclass(c_type, ctypes._Pointer | ctypes.c_void_p | ctypes.c_char_p):
        return 100
    if issubclass(c_type, ctypes.Structure | ctypes.Union | ctypes.Array):
        return 300 + ctypes.sizeof(c_type)
    return 200 * (c_type is ctypes.c_float) + ctypes.sizeof(c_type)


def struct_facts(name, struct):
    yield f"sizeof({name})", ctypes.sizeof(struct)
    yield f"alignof({name})", ctypes.alignment(struct)
    for field, c_type in struct._fields_:
        yield f"offsetof({name}, {field})", getattr(struct, field).offset
        yield f"kind<decltype({name}::{field})>()", kind(c_type)


def signature_facts(function, result, parameters):
    yield f"arity({function})", len(parameters)
    for index, c_type in enumerate([result, *parameters]):
        yield f"kinds({function})[{index}]", kind(c_type)


def guid_facts(expression, guid):
    for half in (0, 1):
        yield f"half({expression}, {half})", int.from_bytes(bytes(guid)[8 * half :][:8], "little")


def interface_facts(name, interface):
    yield from guid_facts(f"IID({name})", interface.iid)
    for method in (member for member in vars(interface).values() if isinstance(member, com.Method)):
        function, result, parameters = f"METHOD({name}, {method.name})", method.result, method.parameters
        if method.returns_struct and com.WINDOWS:
            result, parameters = ctypes.POINTER(result), [ctypes.POINTER(result)]
        yield f"slot({function})", method.slot
        yield from signature_facts(function, result, parameters)


def module_facts(module):
    for name, value in vars(module).items():
        if isinstance(value, com.GUID):
            yield from guid_facts(name, value)
        elif type(value) is int:
            yield name, value
        elif not isinstance(value, type) or value.__module__ != module.__name__ or name == "Tagged":
            continue
        elif issubclass(value, IntEnum):
            yield from ((f"UINT({'' if value is com.Result else f'{name}::'}{m.name})", m.value) for m in value)
        elif issubclass(value, com.IUnknown):
            yield from interface_facts(name, value)
        elif issubclass(value, ctypes.Structure | ctypes.Union):
            yield from struct_facts(name, value)


def table_facts():
    for enum, members in schema.ENUMS.items():
        yield from ((f"{enum}_{member.upper()}", value) for member, value in members.items())
    for operator_type in schema.OPERATOR_TYPES:
        struct = schema.struct(operator_type)
        yield struct.enum, struct.value
        yield from struct_facts(struct.c_name, operator_struct(operator_type))
        for field in struct.fields:
            c_type = f"const {field.c_type}" if field.c_type.endswith("*") else field.c_type
            yield f"(std::is_same_v<decltype({struct.c_name}::{field.name}), {c_type}>)", 1
    yield from ((f"DML_FEATURE_LEVEL_{level.replace('.', '_')}", dml.feature_level(level)) for level in FEATURE_LEVELS)


def all_facts():
    facts = dict(table_facts())
    for module in (com, d3d12, dml, ADAPTER_MODULE):
        facts.update(module_facts(module))
    for name, (_, parameters) in ENTRY_POINTS.items():
        if name != ABSENT_ENTRY:
            facts.update(signature_facts(f"ENTRY({name})", com.HRESULT, [*parameters, *[ctypes.c_void_p] * 2]))
    facts["offsetof(D3D12_RESOURCE_BARRIER, UAV.pResource)"] = d3d12.D3D12_RESOURCE_BARRIER.Transition.offset
    return facts


if __name__ == "__main__":
    print(json.dumps(all_facts()))
