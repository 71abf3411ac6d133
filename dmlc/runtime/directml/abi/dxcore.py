"""dxcore_interface.h, for WSL."""

from ctypes import POINTER, Structure, c_bool, c_size_t, c_uint32, c_void_p
from enum import IntEnum

from dmlc.runtime.directml.abi.com import GUID, HRESULT, Creates, IUnknown, Method, fields, guid

DXCORE_ADAPTER_ATTRIBUTE_D3D12_GRAPHICS = guid("0c9ece4d-2f6e-4f01-8c96-e89e331b47b1")
DXCORE_ADAPTER_ATTRIBUTE_D3D12_CORE_COMPUTE = guid("248e2800-a793-4724-abaa-23a6de1be090")
DXCORE_ADAPTER_ATTRIBUTE_D3D12_GENERIC_ML = guid("b71b0d41-1088-422f-a27c-0250b7d3a988")


class DXCoreAdapterProperty(IntEnum):
    InstanceLuid = 0
    DriverVersion = 1
    DriverDescription = 2
    HardwareID = 3
    DedicatedAdapterMemory = 7
    IsHardware = 11


class DXCoreAdapterPreference(IntEnum):
    Hardware = 0
    MinimumPower = 1
    HighPerformance = 2


class DXCoreHardwareID(Structure):
    _fields_ = fields(vendorID=c_uint32, deviceID=c_uint32, subSysID=c_uint32, revision=c_uint32)


class IDXCoreAdapterFactory(IUnknown):
    iid = guid("78ee5945-c36e-4b13-a669-005dd11c0f06")
    CreateAdapterList = Creates(3, c_uint32, POINTER(GUID))


class IDXCoreAdapterList(IUnknown):
    iid = guid("526c7776-40e9-459b-b711-f32ad76dfc28")
    GetAdapter = Creates(3, c_uint32)
    GetAdapterCount = Method(4, c_uint32)
    Sort = Method(7, HRESULT, c_uint32, POINTER(c_uint32))


class IDXCoreAdapter(IUnknown):
    iid = guid("f0db4c7f-fe5a-42a2-bd62-f2a6cf6fc83e")
    IsAttributeSupported = Method(4, c_bool, POINTER(GUID))
    GetProperty = Method(6, HRESULT, c_uint32, c_size_t, c_void_p)
    GetPropertySize = Method(7, HRESULT, c_uint32, POINTER(c_size_t))
