"""d3d12.h and d3d12sdklayers.h"""

from ctypes import POINTER, Structure, c_char_p, c_int32, c_size_t, c_uint16, c_uint32, c_uint64, c_void_p

from dmlc.runtime.directml.abi.com import HRESULT, LUID, Creates, IUnknown, Method, fields, guid

D3D_FEATURE_LEVEL_1_0_GENERIC = 0x100
D3D_FEATURE_LEVEL_1_0_CORE = 0x1000
D3D_FEATURE_LEVEL_11_0 = 0xB000
D3D12_COMMAND_LIST_TYPE_DIRECT = 0
D3D12_COMMAND_LIST_TYPE_COMPUTE = 2
D3D12_DESCRIPTOR_HEAP_TYPE_CBV_SRV_UAV = 0
D3D12_DESCRIPTOR_HEAP_FLAG_SHADER_VISIBLE = 1
D3D12_HEAP_TYPE_DEFAULT = 1
D3D12_HEAP_TYPE_UPLOAD = 2
D3D12_HEAP_TYPE_READBACK = 3
D3D12_MESSAGE_SEVERITY_ERROR = 1
D3D12_MESSAGE_SEVERITY_WARNING = 2
D3D12_RESOURCE_BARRIER_TYPE_TRANSITION = 0
D3D12_RESOURCE_BARRIER_TYPE_UAV = 2
D3D12_RESOURCE_BARRIER_ALL_SUBRESOURCES = 0xFFFF_FFFF
D3D12_RESOURCE_DIMENSION_BUFFER = 1
D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS = 4
D3D12_RESOURCE_STATE_COMMON = 0
D3D12_RESOURCE_STATE_UNORDERED_ACCESS = 0x8
D3D12_RESOURCE_STATE_COPY_DEST = 0x400
D3D12_RESOURCE_STATE_COPY_SOURCE = 0x800
D3D12_RESOURCE_STATE_GENERIC_READ = 0xAC3
D3D12_TEXTURE_LAYOUT_ROW_MAJOR = 1


class D3D12_COMMAND_QUEUE_DESC(Structure):
    _fields_ = fields(Type=c_uint32, Priority=c_int32, Flags=c_uint32, NodeMask=c_uint32)


class D3D12_DESCRIPTOR_HEAP_DESC(Structure):
    _fields_ = fields(Type=c_uint32, NumDescriptors=c_uint32, Flags=c_uint32, NodeMask=c_uint32)


class D3D12_CPU_DESCRIPTOR_HANDLE(Structure):
    _fields_ = fields(ptr=c_size_t)


class D3D12_GPU_DESCRIPTOR_HANDLE(Structure):
    _fields_ = fields(ptr=c_uint64)


class D3D12_HEAP_PROPERTIES(Structure):
    _fields_ = fields(
        Type=c_uint32,
        CPUPageProperty=c_uint32,
        MemoryPoolPreference=c_uint32,
        CreationNodeMask=c_uint32,
        VisibleNodeMask=c_uint32,
    )


class DXGI_SAMPLE_DESC(Structure):
    _fields_ = fields(Count=c_uint32, Quality=c_uint32)


class D3D12_RESOURCE_DESC(Structure):
    _fields_ = fields(
        Dimension=c_uint32,
        Alignment=c_uint64,
        Width=c_uint64,
        Height=c_uint32,
        DepthOrArraySize=c_uint16,
        MipLevels=c_uint16,
        Format=c_uint32,
        SampleDesc=DXGI_SAMPLE_DESC,
        Layout=c_uint32,
        Flags=c_uint32,
    )


class D3D12_RANGE(Structure):
    _fields_ = fields(Begin=c_size_t, End=c_size_t)


class D3D12_RESOURCE_TRANSITION_BARRIER(Structure):
    _fields_ = fields(pResource=c_void_p, Subresource=c_uint32, StateBefore=c_uint32, StateAfter=c_uint32)


class D3D12_RESOURCE_BARRIER(Structure):
    # Transition is the largest member of a union. Left zero, it is a UAV barrier on every resource.
    _fields_ = fields(Type=c_uint32, Flags=c_uint32, Transition=D3D12_RESOURCE_TRANSITION_BARRIER)


class D3D12_MESSAGE(Structure):
    _fields_ = fields(
        Category=c_uint32, Severity=c_uint32, ID=c_uint32, pDescription=c_char_p, DescriptionByteLength=c_size_t
    )


class ID3D12Device(IUnknown):
    iid = guid("189819f1-1db6-4b57-be54-1821339b85f7")
    CreateCommandQueue = Creates(8, POINTER(D3D12_COMMAND_QUEUE_DESC))
    CreateCommandAllocator = Creates(9, c_uint32)
    CreateCommandList = Creates(12, c_uint32, c_uint32, c_void_p, c_void_p)
    CreateDescriptorHeap = Creates(14, POINTER(D3D12_DESCRIPTOR_HEAP_DESC))
    GetDescriptorHandleIncrementSize = Method(15, c_uint32, c_uint32)
    CreateCommittedResource = Creates(
        27, POINTER(D3D12_HEAP_PROPERTIES), c_uint32, POINTER(D3D12_RESOURCE_DESC), c_uint32, c_void_p
    )
    CreateFence = Creates(36, c_uint64, c_uint32)
    GetDeviceRemovedReason = Method(37, c_uint32)
    GetAdapterLuid = Method(43, LUID)


class ID3D12DeviceChild(IUnknown):
    iid = guid("905db94b-a00c-4140-9df5-2b64ca9ea357")
    GetDevice = Creates(7)


class ID3D12Resource(ID3D12DeviceChild):
    iid = guid("696442be-a72e-4059-bc79-5b5c98040fad")
    Map = Method(8, HRESULT, c_uint32, POINTER(D3D12_RANGE), POINTER(c_void_p))
    Unmap = Method(9, None, c_uint32, POINTER(D3D12_RANGE))
    GetDesc = Method(10, D3D12_RESOURCE_DESC)
    GetHeapProperties = Method(14, HRESULT, POINTER(D3D12_HEAP_PROPERTIES), c_void_p)


class ID3D12CommandAllocator(ID3D12DeviceChild):
    iid = guid("6102dee4-af59-4b09-b999-b44d73f09b24")
    Reset = Method(8, HRESULT)


class ID3D12Fence(ID3D12DeviceChild):
    iid = guid("0a753dcf-c4d8-4b91-adf6-be5a60d95a76")
    GetCompletedValue = Method(8, c_uint64)
    SetEventOnCompletion = Method(9, HRESULT, c_uint64, c_void_p)


class ID3D12DescriptorHeap(ID3D12DeviceChild):
    iid = guid("8efb471d-616c-4f49-90f7-127bb763fa51")
    GetCPUDescriptorHandleForHeapStart = Method(9, D3D12_CPU_DESCRIPTOR_HANDLE)
    GetGPUDescriptorHandleForHeapStart = Method(10, D3D12_GPU_DESCRIPTOR_HANDLE)


class ID3D12GraphicsCommandList(ID3D12DeviceChild):
    iid = guid("5b160d0f-ac1b-4185-8ba8-b3ae42a5a455")
    Close = Method(9, HRESULT)
    Reset = Method(10, HRESULT, c_void_p, c_void_p)
    CopyBufferRegion = Method(15, None, c_void_p, c_uint64, c_void_p, c_uint64, c_uint64)
    ResourceBarrier = Method(26, None, c_uint32, POINTER(D3D12_RESOURCE_BARRIER))
    SetDescriptorHeaps = Method(28, None, c_uint32, POINTER(c_void_p))


class ID3D12CommandQueue(ID3D12DeviceChild):
    iid = guid("0ec870a6-5d7e-4c22-8cfc-5baae07616ed")
    ExecuteCommandLists = Method(10, None, c_uint32, POINTER(c_void_p))
    Signal = Method(14, HRESULT, c_void_p, c_uint64)
    GetDesc = Method(18, D3D12_COMMAND_QUEUE_DESC)


class ID3D12Debug(IUnknown):
    iid = guid("344488b7-6846-474b-b989-f027448245e0")
    EnableDebugLayer = Method(3, None)


class ID3D12InfoQueue(IUnknown):
    iid = guid("0742a90b-c387-483f-b946-30a7e4e61458")
    ClearStoredMessages = Method(4, None)
    GetMessage = Method(5, HRESULT, c_uint64, c_void_p, POINTER(c_size_t))
    GetNumStoredMessagesAllowedByRetrievalFilter = Method(9, c_uint64)
