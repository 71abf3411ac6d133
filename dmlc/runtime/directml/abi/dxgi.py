"""dxgi1_6.h, for Windows."""

from ctypes import POINTER, Structure, c_size_t, c_uint32, c_uint64, c_wchar

from dmlc.runtime.directml.abi.com import GUID, HRESULT, LUID, Creates, IUnknown, Method, fields, guid

DXGI_ADAPTER_FLAG_SOFTWARE = 2
DXGI_GPU_PREFERENCE_UNSPECIFIED = 0
DXGI_GPU_PREFERENCE_MINIMUM_POWER = 1
DXGI_GPU_PREFERENCE_HIGH_PERFORMANCE = 2


class DXGI_ADAPTER_DESC1(Structure):
    _fields_ = fields(
        Description=c_wchar * 128,
        VendorId=c_uint32,
        DeviceId=c_uint32,
        SubSysId=c_uint32,
        Revision=c_uint32,
        DedicatedVideoMemory=c_size_t,
        DedicatedSystemMemory=c_size_t,
        SharedSystemMemory=c_size_t,
        AdapterLuid=LUID,
        Flags=c_uint32,
    )


class IDXGIFactory6(IUnknown):
    iid = guid("c1b6694f-ff09-44a9-b03c-77900a0a1d17")
    EnumAdapterByGpuPreference = Creates(29, c_uint32, c_uint32)


class IDXGIDevice(IUnknown):
    iid = guid("54ec77fa-1377-44e6-8c32-88fd5f44c84c")


class IDXGIAdapter1(IUnknown):
    iid = guid("29038f61-3839-4626-91fd-086879011a05")
    CheckInterfaceSupport = Method(9, c_uint32, POINTER(GUID), POINTER(c_uint64))
    GetDesc1 = Method(10, HRESULT, POINTER(DXGI_ADAPTER_DESC1))
