// A D3D12 device with one queue and blocking transfers: enough for a test or a console app.
// An app with a renderer has its own, and does not need this header.
#ifndef DMLC_CONSOLE_H
#define DMLC_CONSOLE_H

#include <chrono>
#include <thread>

#include "dmlc_runtime.h"

namespace dmlc {
namespace detail {
DMLC_IID(ID3D12Device, 0x189819f1, 0x1db6, 0x4b57, 0xbe, 0x54, 0x18, 0x21, 0x33, 0x9b, 0x85, 0xf7);
DMLC_IID(ID3D12CommandQueue, 0x0ec870a6, 0x5d7e, 0x4c22, 0x8c, 0xfc, 0x5b, 0xaa, 0xe0, 0x76, 0x16, 0xed);
DMLC_IID(ID3D12CommandAllocator, 0x6102dee4, 0xaf59, 0x4b09, 0xb9, 0x99, 0xb4, 0x4d, 0x73, 0xf0, 0x9b, 0x24);
DMLC_IID(ID3D12GraphicsCommandList, 0x5b160d0f, 0xac1b, 0x4185, 0x8b, 0xa8, 0xb3, 0xae, 0x42, 0xa5, 0xa4, 0x55);
DMLC_IID(ID3D12Fence, 0x0a753dcf, 0xc4d8, 0x4b91, 0xad, 0xf6, 0xbe, 0x5a, 0x60, 0xd9, 0x5a, 0x76);
}  // namespace detail

class Console {
public:
    // Opens the default adapter, or on Windows, WARP if `warp` is set.
    Status open([[maybe_unused]] bool warp = false) {
        using detail::check;
        IUnknown* chosen = nullptr;
#ifdef _WIN32
        const char* library = "d3d12.dll";
        detail::Ref<IDXGIAdapter1> adapter;
        if (warp) {
            const auto factory = detail::adapter_factory();
            DMLC_TRY(check(factory ? factory->EnumWarpAdapter(DMLC_OUT(adapter)) : E_FAIL, "open WARP"));
            chosen = adapter.get();
        }
#else
        const char* library = "libd3d12.so";
#endif
        const auto create = detail::system_function<decltype(D3D12CreateDevice)>(library, "D3D12CreateDevice");
        if (!create) return {DXGI_ERROR_UNSUPPORTED, std::string("no Direct3D 12: ") + library + " is missing"};
        DMLC_TRY(check(create(chosen, D3D_FEATURE_LEVEL_11_0, DMLC_OUT(device_)), "create a D3D12 device"));
        const D3D12_COMMAND_QUEUE_DESC desc{};
        DMLC_TRY(check(device_->CreateCommandQueue(&desc, DMLC_OUT(queue_)), "create a queue"));
        DMLC_TRY(check(device_->CreateFence(0, D3D12_FENCE_FLAG_NONE, DMLC_OUT(fence_)), "create a fence"));
        DMLC_TRY(check(device_->CreateCommandAllocator(desc.Type, DMLC_OUT(allocator_)), "create an allocator"));
        return check(device_->CreateCommandList(0, desc.Type, allocator_.get(), nullptr, DMLC_OUT(list_)),
                     "create a list");
    }

    ID3D12Device* device() const { return device_.get(); }
    // Always open for recording.
    ID3D12GraphicsCommandList* list() const { return list_.get(); }

    // A buffer for a graph's input or output. It lasts as long as the console.
    Status allocate(UINT64 bytes, Buffer& buffer) {
        buffers_.emplace_back();
        DMLC_TRY(detail::create_buffer(device(), D3D12_HEAP_TYPE_DEFAULT, bytes, buffers_.back()));
        buffer = buffers_.back().get();
        return {};
    }

    // Records a copy of `data`, which is not needed afterwards.
    Status write(Buffer buffer, const void* data, size_t bytes) {
        if (bytes == 0) return {};
        auto& upload = transfers_.emplace_back();
        DMLC_TRY(detail::create_buffer(device(), D3D12_HEAP_TYPE_UPLOAD, bytes, upload));
        void* mapped = nullptr;
        DMLC_TRY(detail::check(upload->Map(0, nullptr, &mapped), "map an upload"));
        std::memcpy(mapped, data, bytes);
        upload->Unmap(0, nullptr);
        const detail::InState written(list(), buffer.resource, D3D12_RESOURCE_STATE_COPY_DEST);
        list_->CopyBufferRegion(buffer.resource, buffer.offset, upload.get(), 0, bytes);
        return {};
    }

    // Finishes all recorded work, and fills `data`.
    Status read(Buffer buffer, void* data, size_t bytes) {
        if (bytes == 0) return finish();
        ID3D12Resource* readback = nullptr;
        {
            auto& held = buffers_.emplace_back();
            DMLC_TRY(detail::create_buffer(device(), D3D12_HEAP_TYPE_READBACK, bytes, held));
            readback = held.get();
            const detail::InState copied(list(), buffer.resource, D3D12_RESOURCE_STATE_COPY_SOURCE);
            list_->CopyBufferRegion(readback, 0, buffer.resource, buffer.offset, bytes);
        }
        DMLC_TRY(finish());
        void* mapped = nullptr;
        DMLC_TRY(detail::check(readback->Map(0, nullptr, &mapped), "map a read-back"));
        std::memcpy(data, mapped, bytes);
        readback->Unmap(0, nullptr);
        buffers_.pop_back();
        return {};
    }

    // Runs the list, waits for it and opens it again.
    Status finish(std::chrono::seconds timeout = std::chrono::seconds(120)) {
        using detail::check;
        DMLC_TRY(check(list_->Close(), "close the command list"));
        ID3D12CommandList* lists[] = {list()};
        queue_->ExecuteCommandLists(1, lists);
        DMLC_TRY(check(queue_->Signal(fence_.get(), ++submitted_), "signal the fence"));
        const auto deadline = std::chrono::steady_clock::now() + timeout;
        while (fence_->GetCompletedValue() < submitted_) {
            if (std::chrono::steady_clock::now() > deadline) return check(DXGI_ERROR_DEVICE_HUNG, "finish in time");
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
        DMLC_TRY(check(device_->GetDeviceRemovedReason(), "finish on a removed device"));
        transfers_.clear();
        DMLC_TRY(check(allocator_->Reset(), "reset the allocator"));
        return check(list_->Reset(allocator_.get(), nullptr), "reset the command list");
    }

private:
    detail::Ref<ID3D12Device> device_;
    detail::Ref<ID3D12CommandQueue> queue_;
    detail::Ref<ID3D12Fence> fence_;
    detail::Ref<ID3D12CommandAllocator> allocator_;
    detail::Ref<ID3D12GraphicsCommandList> list_;
    std::vector<detail::Ref<ID3D12Resource>> buffers_, transfers_;
    UINT64 submitted_ = 0;
};

}  // namespace dmlc

#endif
