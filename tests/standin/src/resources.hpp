// Resources and descriptor heaps.
#pragma once

#include "object.hpp"

namespace standin {

template <class Interface>
struct Child : Com<Interface> {
    HRESULT OnSetName(LPCWSTR) override { return S_OK; }
    HRESULT OnGetDevice(REFIID iid, void** out) override {
        return dynamic_cast<IUnknown*>(this->parent)->QueryInterface(iid, out);
    }
};

inline UINT pixelBytes(DXGI_FORMAT format) {
    switch (format) {
    case DXGI_FORMAT_R32G32B32A32_FLOAT: return 16;
    case DXGI_FORMAT_R16G16B16A16_FLOAT: return 8;
    case DXGI_FORMAT_R8G8B8A8_UNORM:
    case DXGI_FORMAT_R8G8B8A8_UNORM_SRGB:
    case DXGI_FORMAT_B8G8R8A8_UNORM:
    case DXGI_FORMAT_B8G8R8A8_UNORM_SRGB:
    case DXGI_FORMAT_R32_FLOAT: return 4;
    case DXGI_FORMAT_R16_FLOAT: return 2;
    case DXGI_FORMAT_R8_UNORM: return 1;
    default: unimplemented();
    }
}

struct Resource : Child<ID3D12Resource> {
    struct Access {
        UINT64 begin, end;
        bool writes;
    };

    D3D12_RESOURCE_DESC desc;
    D3D12_HEAP_PROPERTIES heap;
    // A texture's rows lie here without padding.
    std::vector<BYTE> data;
    int mapCount = 0;

    // As the work submitted so far leaves it.
    D3D12_RESOURCE_STATES state;
    bool promoted = false;
    std::vector<Access> sinceBarrier;

    Resource(const D3D12_RESOURCE_DESC& desc, const D3D12_HEAP_PROPERTIES& heap, D3D12_RESOURCE_STATES initial)
        : desc(desc), heap(heap), data(bytesFor(desc), poison), state(initial) {
        home->memoryInUse += data.size();
        if (isBuffer() && !isHostVisible()) state = D3D12_RESOURCE_STATE_COMMON;  // Whatever was asked for.
    }

    void destroy() override {
        home->memoryInUse -= data.size();
        data = std::vector<BYTE>();
    }

    static UINT64 bytesFor(const D3D12_RESOURCE_DESC& desc) {
        bool buffer = desc.Dimension == D3D12_RESOURCE_DIMENSION_BUFFER;
        return buffer ? desc.Width : desc.Width * desc.Height * pixelBytes(desc.Format);
    }

    static void check(const D3D12_RESOURCE_DESC& desc, const D3D12_HEAP_PROPERTIES& heap, D3D12_RESOURCE_STATES state) {
        require(desc.Width && desc.Height, "a resource cannot be empty");
        require(desc.DepthOrArraySize == 1 && desc.MipLevels == 1 && desc.SampleDesc.Count == 1 && !desc.SampleDesc.Quality,
                "DepthOrArraySize, MipLevels and SampleDesc.Count must be 1");
        require(!desc.Alignment || desc.Alignment == D3D12_DEFAULT_RESOURCE_PLACEMENT_ALIGNMENT, "bad Alignment");
        if (desc.Dimension == D3D12_RESOURCE_DIMENSION_BUFFER)
            require(desc.Height == 1 && desc.Format == DXGI_FORMAT_UNKNOWN && desc.Layout == D3D12_TEXTURE_LAYOUT_ROW_MAJOR,
                    "a buffer has Height 1, DXGI_FORMAT_UNKNOWN and D3D12_TEXTURE_LAYOUT_ROW_MAJOR");
        else
            require(desc.Dimension == D3D12_RESOURCE_DIMENSION_TEXTURE2D && heap.Type == D3D12_HEAP_TYPE_DEFAULT,
                    "a texture must be 2D and in a DEFAULT heap");
        require(heap.Type >= D3D12_HEAP_TYPE_DEFAULT && heap.Type <= D3D12_HEAP_TYPE_READBACK && !heap.CPUPageProperty &&
                    !heap.MemoryPoolPreference && heap.CreationNodeMask <= 1 && heap.VisibleNodeMask <= 1,
                "the heap must be DEFAULT, UPLOAD or READBACK, on node 0, with its other properties UNKNOWN");
        require(heap.Type == D3D12_HEAP_TYPE_DEFAULT || !(desc.Flags & D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS),
                "UPLOAD and READBACK heaps do not allow unordered access");
        require(heap.Type != D3D12_HEAP_TYPE_UPLOAD || state == D3D12_RESOURCE_STATE_GENERIC_READ,
                "an UPLOAD buffer starts in GENERIC_READ");
        require(heap.Type != D3D12_HEAP_TYPE_READBACK || state == D3D12_RESOURCE_STATE_COPY_DEST,
                "a READBACK buffer starts in COPY_DEST");
    }

    bool isBuffer() const { return desc.Dimension == D3D12_RESOURCE_DIMENSION_BUFFER; }
    bool isHostVisible() const { return heap.Type != D3D12_HEAP_TYPE_DEFAULT; }
    bool holds(UINT64 offset, UINT64 size) const { return size <= data.size() && offset <= data.size() - size; }

    static bool isReadOnly(D3D12_RESOURCE_STATES states) { return !(states & ~D3D12_RESOURCE_STATE_GENERIC_READ); }

    // The three methods below follow "Using resource barriers to synchronize resource states".
    void use(D3D12_RESOURCE_STATES needed) {
        if (state & needed) return;
        bool promotable = isBuffer() || needed != D3D12_RESOURCE_STATE_UNORDERED_ACCESS;
        bool addsARead = promoted && isReadOnly(state | needed);
        require(promotable && !isHostVisible() && (state == D3D12_RESOURCE_STATE_COMMON || addsARead),
                "a transition barrier is missing: a resource in state 0x", std::hex, state, " is used as 0x", needed);
        state |= needed;
        promoted = true;
    }

    void transition(D3D12_RESOURCE_STATES before, D3D12_RESOURCE_STATES after) {
        require(state == before || (isBuffer() && state == D3D12_RESOURCE_STATE_COMMON),
                "a barrier's StateBefore is 0x", std::hex, before, ", and the resource is in 0x", state);
        state = after;
        promoted = false;
        sinceBarrier.clear();
    }

    void decay() {
        if (!isHostVisible() && (isBuffer() || (promoted && isReadOnly(state)))) state = D3D12_RESOURCE_STATE_COMMON;
        promoted = false;
        sinceBarrier.clear();
    }

    HRESULT OnMap(UINT subresource, const D3D12_RANGE* read, void** out) override {
        requireNotRemoved();
        require(isHostVisible() && !subresource, "only subresource 0 of an UPLOAD or READBACK buffer can be mapped");
        require(!read || read->End <= data.size(), "the range ends past the buffer");
        ++mapCount;
        if (out) *out = data.data();
        return S_OK;
    }
    void OnUnmap(UINT, const D3D12_RANGE*) override { require(mapCount-- > 0, "the resource is not mapped"); }
    D3D12_RESOURCE_DESC OnGetDesc() override { return desc; }
    HRESULT OnGetHeapProperties(D3D12_HEAP_PROPERTIES* properties, D3D12_HEAP_FLAGS* flags) override {
        if (properties) *properties = heap;
        if (flags) *flags = D3D12_HEAP_FLAG_NONE;
        return S_OK;
    }
};

struct Bindings;

struct DescriptorHeap : Child<ID3D12DescriptorHeap> {
    // Unlike any real device's, so that a hard-coded one shows.
    static constexpr UINT increment = 48;
    static constexpr UINT64 gpuOffset = UINT64(1) << 60;
    static inline UINT64 nextStart = UINT64(1) << 32;

    struct Descriptor {
        std::shared_ptr<const Bindings> writtenFor;
        int inFlight = 0;
    };

    D3D12_DESCRIPTOR_HEAP_DESC desc;
    std::vector<Descriptor> descriptors;
    UINT64 start = nextStart += UINT64(1) << 32;

    explicit DescriptorHeap(const D3D12_DESCRIPTOR_HEAP_DESC& desc) : desc(desc), descriptors(desc.NumDescriptors) {}

    bool isShaderVisible() const { return desc.Flags & D3D12_DESCRIPTOR_HEAP_FLAG_SHADER_VISIBLE; }

    static DescriptorHeap* holding(D3D12_CPU_DESCRIPTOR_HANDLE handle) {
        for (auto at = world->objects.rbegin(); at != world->objects.rend(); ++at) {
            auto heap = dynamic_cast<DescriptorHeap*>(*at);
            if (heap && heap->references && heap->start >> 32 == handle.ptr >> 32) return heap;
        }
        throw Violation{"the CPU descriptor handle is in no live heap"};
    }

    D3D12_DESCRIPTOR_HEAP_DESC OnGetDesc() override { return desc; }
    D3D12_CPU_DESCRIPTOR_HANDLE OnGetCPUDescriptorHandleForHeapStart() override { return {start}; }
    D3D12_GPU_DESCRIPTOR_HANDLE OnGetGPUDescriptorHandleForHeapStart() override {
        require(isShaderVisible(), "the heap is not shader-visible");
        return {start + gpuOffset};
    }
};

}  // namespace standin
