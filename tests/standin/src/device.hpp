// The D3D12 device and its debug layer.
#pragma once

#include "adapters.hpp"
#include "queue.hpp"

namespace standin {

struct InfoQueue : Com<ID3D12InfoQueue> {
    std::vector<std::string>& messages;

    explicit InfoQueue(std::vector<std::string>& messages) : messages(messages) {}

    UINT64 OnGetNumStoredMessages() override { return messages.size(); }
    UINT64 OnGetNumStoredMessagesAllowedByRetrievalFilter() override { return messages.size(); }
    void OnClearStoredMessages() override { messages.clear(); }
    HRESULT OnGetMessage(UINT64 index, D3D12_MESSAGE* message, SIZE_T* size) override {
        require(index < messages.size(), "there is no such message");
        SIZE_T length = messages[index].size() + 1;
        require(!message || *size >= sizeof *message + length, "the buffer is too small");
        *size = sizeof *message + length;
        if (!message) return S_FALSE;
        auto description = static_cast<char*>(std::memcpy(message + 1, messages[index].c_str(), length));
        *message = {D3D12_MESSAGE_CATEGORY_EXECUTION, D3D12_MESSAGE_SEVERITY_ERROR, D3D12_MESSAGE_ID_UNKNOWN, description, length};
        return S_OK;
    }
};

struct Device : Com<ID3D12Device>, AdapterIdentity {
    HRESULT reason = S_OK;
    bool debugLayer = home->debugLayerEnabled;
    std::vector<std::string> messages;

    explicit Device(UINT adapter) : AdapterIdentity{adapter} {}

    // Devices are singletons for each adapter, so a removed one blocks a new one until it is let go.
    static HRESULT create(IUnknown* adapter, D3D_FEATURE_LEVEL level, REFIID iid, void** out) {
        UINT index = adapter ? find<Adapter>(adapter, "the adapter")->index : 0;
        if (index >= world->adapters.size()) return DXGI_ERROR_UNSUPPORTED;
        if (world->adapters[index].computeOnly && level >= D3D_FEATURE_LEVEL_11_0) return DXGI_ERROR_UNSUPPORTED;
        for (Device* device : live<Device>(*world))
            if (device->index == index && out)
                return FAILED(device->reason) ? DXGI_ERROR_DEVICE_REMOVED : device->OnQueryInterface(iid, out);
        return give(new Device(index), nullptr, iid, out);
    }

    HRESULT removedReason() override { return reason; }
    void log(const std::string& message) override { messages.push_back(message); }
    void remove(HRESULT why) override {
        if (SUCCEEDED(reason)) reason = why;
        for (Fence* fence : live<Fence>(*home)) fence->setEvents();
    }

    void checkListType(D3D12_COMMAND_LIST_TYPE type) {
        requireNotRemoved();
        require(type != D3D12_COMMAND_LIST_TYPE_DIRECT || !settings().computeOnly, "the adapter has no DIRECT queue");
    }

    HRESULT OnQueryInterface(REFIID iid, void** out) override {
        if (debugLayer && iid == Shim<ID3D12InfoQueue>::iid) return give(new InfoQueue(messages), this, iid, out);
        return Com::OnQueryInterface(iid, out);
    }
    HRESULT OnSetName(LPCWSTR) override { return S_OK; }
    UINT OnGetNodeCount() override { return 1; }
    LUID OnGetAdapterLuid() override { return luid(); }
    HRESULT OnGetDeviceRemovedReason() override { return reason; }
    UINT OnGetDescriptorHandleIncrementSize(D3D12_DESCRIPTOR_HEAP_TYPE) override { return DescriptorHeap::increment; }

    HRESULT OnCheckFeatureSupport(D3D12_FEATURE feature, void* data, UINT size) override {
        if (feature != D3D12_FEATURE_D3D12_OPTIONS4) unimplemented();
        auto options = static_cast<D3D12_FEATURE_DATA_D3D12_OPTIONS4*>(data);
        require(size == sizeof *options, "the size is not that of the feature's struct");
        *options = {};
        options->Native16BitShaderOpsSupported = settings().fp16;
        return S_OK;
    }

    HRESULT OnCreateCommandQueue(const D3D12_COMMAND_QUEUE_DESC* desc, REFIID iid, void** out) override {
        checkListType(desc->Type);
        return give(new CommandQueue(*desc), this, iid, out);
    }

    HRESULT OnCreateCommandAllocator(D3D12_COMMAND_LIST_TYPE type, REFIID iid, void** out) override {
        checkListType(type);
        return give(new CommandAllocator(type), this, iid, out);
    }

    HRESULT OnCreateCommandList(UINT, D3D12_COMMAND_LIST_TYPE type, ID3D12CommandAllocator* pointer, ID3D12PipelineState*,
                                REFIID iid, void** out) override {
        checkListType(type);
        auto allocator = argument<CommandAllocator>(pointer, "the allocator");
        CommandList::checkAllocator(allocator, type);
        auto list = new CommandList(type);
        list->begin(allocator);
        return give(list, this, iid, out);
    }

    HRESULT OnCreateDescriptorHeap(const D3D12_DESCRIPTOR_HEAP_DESC* desc, REFIID iid, void** out) override {
        requireNotRemoved();
        require(desc->NumDescriptors && desc->NumDescriptors <= 1'000'000,
                "a heap holds from 1 to 1,000,000 descriptors");
        return give(new DescriptorHeap(*desc), this, iid, out);
    }

    HRESULT OnCreateFence(UINT64 initial, D3D12_FENCE_FLAGS, REFIID iid, void** out) override {
        requireNotRemoved();
        return give(new Fence(initial), this, iid, out);
    }

    HRESULT OnCreateCommittedResource(const D3D12_HEAP_PROPERTIES* heap, D3D12_HEAP_FLAGS, const D3D12_RESOURCE_DESC* desc,
                                      D3D12_RESOURCE_STATES state, const D3D12_CLEAR_VALUE*, REFIID iid, void** out) override {
        requireNotRemoved();
        Resource::check(*desc, *heap, state);
        if (home->memoryInUse + Resource::bytesFor(*desc) > home->memoryLimit) return E_OUTOFMEMORY;
        return give(new Resource(*desc, *heap, state), this, iid, out);
    }

    void OnGetCopyableFootprints(const D3D12_RESOURCE_DESC* desc, UINT first, UINT count, UINT64 offset,
                                 D3D12_PLACED_SUBRESOURCE_FOOTPRINT* layout, UINT* rows, UINT64* rowBytes, UINT64* total) override {
        require(!first && count == 1, "a resource has one subresource");
        UINT64 row = Resource::bytesFor(*desc) / desc->Height, pitch = alignUp(row, D3D12_TEXTURE_DATA_PITCH_ALIGNMENT);
        if (layout) *layout = {offset, {desc->Format, UINT(desc->Width), desc->Height, 1, UINT(pitch)}};
        if (rows) *rows = desc->Height;
        if (rowBytes) *rowBytes = row;
        if (total) *total = (desc->Height - 1) * pitch + row;
    }
};

struct Debug : Com<ID3D12Debug> {
    void OnEnableDebugLayer() override {
        for (Device* device : live<Device>(*home))
            if (!device->debugLayer) device->remove(DXGI_ERROR_DEVICE_RESET);
        home->debugLayerEnabled = true;
    }
};

}  // namespace standin
