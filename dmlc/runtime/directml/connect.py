"""Opens the D3D12 device and queue, and asks DirectML what it can do on them."""

from contextlib import suppress
from ctypes import byref, c_uint32, sizeof
from typing import Any

from dmlc.dml import schema
from dmlc.dml.support import GRAPH_LEVEL
from dmlc.errors import DeviceError, Error
from dmlc.options import FEATURE_LEVELS
from dmlc.runtime.directml.abi import d3d12, dml
from dmlc.runtime.directml.abi.com import CallError, Family, Result
from dmlc.runtime.directml.adapters import Adapter, choose_adapters, list_adapters
from dmlc.runtime.directml.libraries import REDISTRIBUTABLE, Libraries
from dmlc.runtime.directml.queue import Queue
from dmlc.tensor import DType

_HINTS: dict[int, str] = {
    Result.DXGI_ERROR_SDK_COMPONENT_MISSING: (
        'the debug layers come with the optional Windows feature "Graphics Tools"; '
        "the redistributable needs DirectML.Debug.dll beside it"
    ),
    Result.DXGI_ERROR_DEVICE_REMOVED: "a removed device is replaced only once every session on it is closed",
}


def open_queue(libraries: Libraries, wanted: str | int, timeout: float, debug_layer: bool) -> tuple[Adapter, Queue]:
    """A new queue on the first adapter that fits `wanted` and has a D3D12 driver."""
    family = Family()
    adapters = choose_adapters(libraries, wanted)
    try:
        if debug_layer:
            debug = libraries.create("D3D12GetDebugInterface", family, d3d12.ID3D12Debug)
            debug.EnableDebugLayer()
        adapter, device = _create_device(libraries, family, adapters)
        kind = d3d12.D3D12_COMMAND_LIST_TYPE_DIRECT if adapter.graphics else d3d12.D3D12_COMMAND_LIST_TYPE_COMPUTE
        handle = device.CreateCommandQueue(d3d12.ID3D12CommandQueue, d3d12.D3D12_COMMAND_QUEUE_DESC(kind))
        return adapter, Queue(device, handle, timeout)
    except CallError as error:
        family.release()  # The error's traceback would keep them.
        error.hint = _HINTS.get(error.code, "")
        raise


def _create_device(libraries: Libraries, family: Family, adapters: list[Adapter]) -> tuple[Adapter, d3d12.ID3D12Device]:
    compute_levels = d3d12.D3D_FEATURE_LEVEL_1_0_CORE, d3d12.D3D_FEATURE_LEVEL_1_0_GENERIC
    for adapter in adapters:
        for level in (d3d12.D3D_FEATURE_LEVEL_11_0,) if adapter.graphics else compute_levels:
            try:
                return adapter, libraries.create("D3D12CreateDevice", family, d3d12.ID3D12Device, adapter.handle, level)
            except CallError as error:
                if error.code != Result.DXGI_ERROR_UNSUPPORTED:
                    raise
    raise DeviceError(f"{adapters[0].description} has no D3D12 driver")


def adopt_queue(libraries: Libraries, pointer: Any, timeout: float) -> tuple[Adapter, Queue]:
    handle = d3d12.ID3D12CommandQueue.shared_with(pointer, Family())
    if handle.GetDesc().Type not in (d3d12.D3D12_COMMAND_LIST_TYPE_DIRECT, d3d12.D3D12_COMMAND_LIST_TYPE_COMPUTE):
        raise Error("DirectML needs a DIRECT or COMPUTE queue")
    device = handle.GetDevice(d3d12.ID3D12Device)
    luid = int(device.GetAdapterLuid())
    # DXGI does not list an NPU.
    unlisted = Adapter("the caller's adapter", 0, luid, 0, hardware=True, graphics=False, handle=None)
    adapter = next((listed for listed in list_adapters(libraries) if listed.luid == luid), unlisted)
    return adapter, Queue(device, handle, timeout)


def open_directml(libraries: Libraries, queue: Queue, debug_layer: bool) -> dml.IDMLDevice1:
    flags = dml.DML_CREATE_DEVICE_FLAG_DEBUG if debug_layer else 0
    if debug_layer:
        with suppress(CallError):  # The caller's device may be without D3D12's layer.
            queue.debug_messages = queue.device.QueryInterface(d3d12.ID3D12InfoQueue)
    try:
        device = libraries.create(
            "DMLCreateDevice1",
            queue.device.family,
            dml.IDMLDevice1,
            queue.device,
            flags,
            dml.feature_level(GRAPH_LEVEL),
        )
    except CallError as error:
        too_old = error.code in (Result.DXGI_ERROR_UNSUPPORTED, Result.E_NOINTERFACE)
        error.hint = f"this DirectML predates graphs; {REDISTRIBUTABLE}" if too_old else _HINTS.get(error.code, "")
        raise
    queue.watched.append(device)
    return device


def query_feature_level(device: dml.IDMLDevice1) -> str:
    levels = {dml.feature_level(level): level for level in FEATURE_LEVELS}
    query = dml.DML_FEATURE_QUERY_FEATURE_LEVELS(len(levels), (c_uint32 * len(levels))(*levels))
    answer = _query(device, dml.DML_FEATURE_FEATURE_LEVELS, query, dml.DML_FEATURE_DATA_FEATURE_LEVELS())
    return levels[answer.MaxSupportedFeatureLevel]


def query_dtypes(device: dml.IDMLDevice1, level: str) -> frozenset[DType]:
    def supported(dtype: DType) -> bool:
        query = dml.DML_FEATURE_QUERY_TENSOR_DATA_TYPE_SUPPORT(schema.ENUMS["DML_TENSOR_DATA_TYPE"][str(dtype)])
        answer = dml.DML_FEATURE_DATA_TENSOR_DATA_TYPE_SUPPORT()
        return bool(_query(device, dml.DML_FEATURE_TENSOR_DATA_TYPE_SUPPORT, query, answer).IsSupported)

    # A type that the library predates is an invalid argument, not an unsupported one.
    return frozenset(dtype for dtype in DType if (dtype.bits != 4 or level >= "6.3") and supported(dtype))


def _query(device: dml.IDMLDevice1, feature: int, query: Any, answer: Any) -> Any:
    device.CheckFeatureSupport(feature, sizeof(query), byref(query), sizeof(answer), byref(answer))
    return answer
