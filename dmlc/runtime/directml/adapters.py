"""Lists adapters, through DXGI on Windows and DXCore on WSL, and chooses among them."""

import re
from collections.abc import Iterator
from ctypes import byref, c_bool, c_size_t, c_uint32, c_uint64, create_string_buffer, sizeof
from itertools import count
from typing import Any, NamedTuple

from dmlc.errors import DeviceError, Error, did_you_mean
from dmlc.options import parse_vendor
from dmlc.runtime.directml.abi import dxcore, dxgi
from dmlc.runtime.directml.abi.com import LUID, WINDOWS, CallError, Family, IUnknown, Result
from dmlc.runtime.directml.abi.dxcore import DXCoreAdapterPreference as Preference
from dmlc.runtime.directml.abi.dxcore import DXCoreAdapterProperty as Property
from dmlc.runtime.directml.libraries import Libraries

# Each order as DXGI and as DXCore know it.
_ORDERS = {
    "default": (dxgi.DXGI_GPU_PREFERENCE_UNSPECIFIED, Preference.Hardware),
    "high-performance": (dxgi.DXGI_GPU_PREFERENCE_HIGH_PERFORMANCE, Preference.HighPerformance),
    "low-power": (dxgi.DXGI_GPU_PREFERENCE_MINIMUM_POWER, Preference.MinimumPower),
}
# The vendor and device ids of WARP. On a machine without a GPU, it can lack DXGI's software flag.
_BASIC_RENDER_DRIVER = (0x1414, 0x8C)


class Adapter(NamedTuple):
    description: str
    vendor_id: int
    luid: int
    dedicated_bytes: int
    hardware: bool
    # False for a compute-only adapter, such as an NPU.
    graphics: bool
    handle: IUnknown | None

    @property
    def vendor(self) -> str:
        return parse_vendor(self.vendor_id)


def list_adapters(libraries: Libraries, order: str = "default") -> list[Adapter]:
    found = _from_dxgi(libraries, _ORDERS[order][0]) if WINDOWS else _from_dxcore(libraries, _ORDERS[order][1])
    return list({adapter.luid: adapter for adapter in found}.values())


def choose_adapters(libraries: Libraries, wanted: str | int) -> list[Adapter]:
    """The adapters that fit, best first. An order takes only hardware."""
    text = str(wanted).lower()
    if text not in (*_ORDERS, "warp") and not re.fullmatch(r"[0-9]{1,9}|luid:(0x)?[0-9a-f]{1,16}", text):
        hint = did_you_mean(text, [*_ORDERS, "warp", "an index", "luid:HEX"])
        raise Error(f"unknown adapter {wanted!r}", hint=hint)
    adapters = list_adapters(libraries, text if text in _ORDERS else "default")
    if text.isdecimal():
        chosen = adapters[int(text) :][:1]
    elif text.startswith("luid:"):
        chosen = [adapter for adapter in adapters if adapter.luid == int(text.removeprefix("luid:"), 16)]
    else:
        chosen = [adapter for adapter in adapters if adapter.hardware == (text != "warp")]
    if not chosen and text in _ORDERS:
        raise DeviceError("there is no hardware adapter", hint="--adapter warp runs DirectML in software")
    if not chosen:
        raise DeviceError(f"there is no adapter {wanted}", hint="`dmlc devices` lists them")
    return chosen


def _from_dxgi(libraries: Libraries, preference: int) -> Iterator[Adapter]:
    factory = libraries.create("CreateDXGIFactory1", Family(), dxgi.IDXGIFactory6)
    for index in count():
        try:
            handle = factory.EnumAdapterByGpuPreference(dxgi.IDXGIAdapter1, index, preference)
        except CallError as error:
            if error.code == Result.DXGI_ERROR_NOT_FOUND:
                return
            raise
        handle.GetDesc1(desc := dxgi.DXGI_ADAPTER_DESC1())
        handle.CheckInterfaceSupport(dxgi.IDXGIDevice.iid, driver := c_uint64())  # It stays 0 if this fails.
        is_warp = (desc.VendorId, desc.DeviceId) == _BASIC_RENDER_DRIVER
        yield Adapter(
            description=_with_driver(desc.Description, driver.value),
            vendor_id=desc.VendorId,
            luid=int(desc.AdapterLuid),
            dedicated_bytes=desc.DedicatedVideoMemory,
            hardware=not (is_warp or desc.Flags & dxgi.DXGI_ADAPTER_FLAG_SOFTWARE),
            graphics=True,
            handle=handle,
        )


def _from_dxcore(libraries: Libraries, preference: int) -> Iterator[Adapter]:
    factory = libraries.create("DXCoreCreateAdapterFactory", Family(), dxcore.IDXCoreAdapterFactory)
    for kind in (dxcore.DXCORE_ADAPTER_ATTRIBUTE_D3D12_CORE_COMPUTE, dxcore.DXCORE_ADAPTER_ATTRIBUTE_D3D12_GENERIC_ML):
        listed = factory.CreateAdapterList(dxcore.IDXCoreAdapterList, 1, kind)
        listed.Sort(1, c_uint32(preference))
        for index in range(listed.GetAdapterCount()):
            yield _describe(listed.GetAdapter(dxcore.IDXCoreAdapter, index))


def _describe(handle: dxcore.IDXCoreAdapter) -> Adapter:
    def read(which: Property, into: Any) -> Any:
        handle.GetProperty(which, sizeof(into), byref(into))
        return into

    handle.GetPropertySize(Property.DriverDescription, length := c_size_t())
    name = read(Property.DriverDescription, create_string_buffer(length.value)).value.decode(errors="replace")
    return Adapter(
        description=_with_driver(name, read(Property.DriverVersion, c_uint64()).value),
        vendor_id=read(Property.HardwareID, dxcore.DXCoreHardwareID()).vendorID,
        luid=int(read(Property.InstanceLuid, LUID())),
        dedicated_bytes=read(Property.DedicatedAdapterMemory, c_uint64()).value,
        hardware=read(Property.IsHardware, c_bool()).value,
        graphics=handle.IsAttributeSupported(dxcore.DXCORE_ADAPTER_ATTRIBUTE_D3D12_GRAPHICS),
        handle=handle,
    )


def _with_driver(name: str, version: int) -> str:
    parts = (str(version >> shift & 0xFFFF) for shift in (48, 32, 16, 0))
    return f"{name}, driver {'.'.join(parts)}" if version else name
