// Command allocators and lists. Recording checks arguments; states are checked at submission.
#pragma once

#include "resources.hpp"

namespace standin {

// One call of ExecuteCommandLists.
struct Submission {
    std::vector<std::function<void()>> work;
    // The `inFlight` of each thing that it uses.
    std::vector<int*> counters;
    std::vector<Resource*> resources;

    void use(Object* object) {
        require(object->references, object->kind, " is used after its release");
        counters.push_back(&object->inFlight);
    }
    void use(Resource* resource, D3D12_RESOURCE_STATES state) {
        touch(resource);
        resource->use(state);
    }
    void touch(Resource* resource) {
        use(resource);
        resources.push_back(resource);
    }
};

struct CommandAllocator : Child<ID3D12CommandAllocator> {
    D3D12_COMMAND_LIST_TYPE type;
    bool recording = false;
    int resets = 0;

    explicit CommandAllocator(D3D12_COMMAND_LIST_TYPE type) : type(type) {}

    HRESULT OnReset() override {
        requireNotRemoved();
        require(!recording, "a command list is still recording into the allocator");
        require(!inFlight, "the allocator is reset while the GPU may still use it");
        ++resets;
        return S_OK;
    }
};

struct CommandList : Child<ID3D12GraphicsCommandList> {
    D3D12_COMMAND_LIST_TYPE type;
    CommandAllocator* allocator = nullptr;
    int allocatorResets = 0;
    bool open = false;
    // Submissions of the present recording that have yet to run.
    std::shared_ptr<int> executions;
    DescriptorHeap* descriptorHeap = nullptr;
    std::vector<std::function<void(Submission&)>> commands;

    explicit CommandList(D3D12_COMMAND_LIST_TYPE type) : type(type) {}

    void destroy() override {
        if (open) allocator->recording = false;
    }

    void begin(CommandAllocator* from) {
        allocator = from;
        allocatorResets = from->resets;
        open = from->recording = true;
        executions = std::make_shared<int>();
        descriptorHeap = nullptr;
        commands.clear();
    }

    static void checkAllocator(CommandAllocator* from, D3D12_COMMAND_LIST_TYPE type) {
        require(from->type == type, "the allocator is of another type");
        require(!from->recording, "another command list is recording into the allocator");
    }

    void record(std::function<void(Submission&)> command) {
        require(open, "the command list is closed");
        commands.push_back(std::move(command));
    }

    D3D12_COMMAND_LIST_TYPE OnGetType() override { return type; }

    HRESULT OnClose() override {
        require(open, "the command list is already closed");
        open = allocator->recording = false;
        requireNotRemoved();
        return S_OK;
    }

    HRESULT OnReset(ID3D12CommandAllocator* pointer, ID3D12PipelineState*) override {
        requireNotRemoved();
        require(!open, "the command list is not closed");
        auto from = argument<CommandAllocator>(pointer, "the allocator");
        checkAllocator(from, type);
        begin(from);
        return S_OK;
    }

    void OnSetDescriptorHeaps(UINT count, ID3D12DescriptorHeap* const* heaps) override {
        require(open, "the command list is closed");
        descriptorHeap = nullptr;
        for (UINT at = 0; at < count; ++at) {
            auto heap = argument<DescriptorHeap>(heaps[at], "the heap");
            require(heap->isShaderVisible(), "the heap is not shader-visible");
            if (heap->desc.Type == D3D12_DESCRIPTOR_HEAP_TYPE_CBV_SRV_UAV) descriptorHeap = heap;
            record([heap](Submission& submission) { submission.use(heap); });
        }
    }

    void OnResourceBarrier(UINT count, const D3D12_RESOURCE_BARRIER* barriers) override {
        require(count, "there are no barriers");
        for (auto barrier = barriers; barrier != barriers + count; ++barrier) {
            if (barrier->Flags || barrier->Type == D3D12_RESOURCE_BARRIER_TYPE_ALIASING) unimplemented();
            if (barrier->Type == D3D12_RESOURCE_BARRIER_TYPE_UAV) recordUavBarrier(barrier->UAV.pResource);
            else recordTransition(barrier->Transition);
        }
    }

    void recordUavBarrier(ID3D12Resource* pointer) {
        auto only = pointer ? argument<Resource>(pointer, "the resource") : nullptr;
        record([only](Submission& submission) {
            if (only) submission.touch(only);
            for (Resource* resource : submission.resources)
                if (!only || resource == only) resource->sinceBarrier.clear();
        });
    }

    void recordTransition(D3D12_RESOURCE_TRANSITION_BARRIER change) {
        auto resource = argument<Resource>(change.pResource, "the resource");
        require(!resource->isHostVisible(), "UPLOAD and READBACK buffers cannot change state");
        require(change.StateBefore != change.StateAfter, "the states before and after are the same");
        require(!change.Subresource || change.Subresource == D3D12_RESOURCE_BARRIER_ALL_SUBRESOURCES, "no such subresource");
        for (UINT state : {change.StateBefore, change.StateAfter}) {
            require(Resource::isReadOnly(D3D12_RESOURCE_STATES(state)) || !(state & (state - 1)),
                    "a write state cannot be combined with another");
            require(state != D3D12_RESOURCE_STATE_UNORDERED_ACCESS ||
                        (resource->desc.Flags & D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS),
                    "the resource does not allow unordered access");
            require(type == D3D12_COMMAND_LIST_TYPE_DIRECT ||
                        !(state & (D3D12_RESOURCE_STATE_PIXEL_SHADER_RESOURCE | D3D12_RESOURCE_STATE_RENDER_TARGET)),
                    "only a DIRECT list can name a graphics state");
        }
        record([=](Submission& submission) {
            submission.touch(resource);
            resource->transition(change.StateBefore, change.StateAfter);
        });
    }

    // Rows of bytes within a resource.
    struct Rows {
        Resource* resource;
        UINT64 offset, pitch;
    };

    void recordCopy(Rows target, Rows source, UINT64 rowBytes, UINT rowCount) {
        require(target.resource != source.resource, "the source and the destination are one resource");
        for (const Rows& side : {target, source})
            require(side.resource->holds(side.offset, (rowCount - 1) * side.pitch + rowBytes), "the copy runs past a resource");
        record([=](Submission& submission) {
            submission.use(target.resource, D3D12_RESOURCE_STATE_COPY_DEST);
            submission.use(source.resource, D3D12_RESOURCE_STATE_COPY_SOURCE);
            submission.work.push_back([=] {
                for (UINT row = 0; row < rowCount; ++row)
                    std::memcpy(&target.resource->data[target.offset + row * target.pitch],
                                &source.resource->data[source.offset + row * source.pitch], rowBytes);
            });
        });
    }

    void OnCopyBufferRegion(ID3D12Resource* to, UINT64 toOffset, ID3D12Resource* from, UINT64 fromOffset, UINT64 size) override {
        auto target = argument<Resource>(to, "the destination"), source = argument<Resource>(from, "the source");
        require(target->isBuffer() && source->isBuffer(), "both resources must be buffers");
        require(size, "the copy is empty");
        recordCopy({target, toOffset, 0}, {source, fromOffset, 0}, size, 1);
    }

    void OnCopyResource(ID3D12Resource* to, ID3D12Resource* from) override {
        auto target = argument<Resource>(to, "the destination"), source = argument<Resource>(from, "the source");
        require(target->desc.Dimension == source->desc.Dimension && target->desc.Width == source->desc.Width &&
                    target->data.size() == source->data.size(),
                "the resources differ in type or size");
        recordCopy({target, 0, 0}, {source, 0, 0}, source->data.size(), 1);
    }

    D3D12_PLACED_SUBRESOURCE_FOOTPRINT footprintOf(Resource* resource, const D3D12_TEXTURE_COPY_LOCATION& location) {
        if (location.Type == D3D12_TEXTURE_COPY_TYPE_SUBRESOURCE_INDEX) {
            require(!resource->isBuffer() && !location.SubresourceIndex, "a subresource index must be 0, of a texture");
            auto& desc = resource->desc;
            return {0, {desc.Format, UINT(desc.Width), desc.Height, 1, UINT(desc.Width) * pixelBytes(desc.Format)}};
        }
        auto& [offset, shape] = location.PlacedFootprint;
        require(resource->isBuffer(), "a placed footprint must be in a buffer");
        require(offset % D3D12_TEXTURE_DATA_PLACEMENT_ALIGNMENT == 0, "a footprint's offset must be a multiple of 512");
        require(shape.RowPitch % D3D12_TEXTURE_DATA_PITCH_ALIGNMENT == 0, "a footprint's row pitch must be a multiple of 256");
        require(shape.Depth == 1 && shape.RowPitch >= shape.Width * pixelBytes(shape.Format), "a footprint's rows overlap");
        return location.PlacedFootprint;
    }

    void OnCopyTextureRegion(const D3D12_TEXTURE_COPY_LOCATION* to, UINT x, UINT y, UINT z,
                             const D3D12_TEXTURE_COPY_LOCATION* from, const D3D12_BOX* region) override {
        auto target = argument<Resource>(to->pResource, "the destination");
        auto source = argument<Resource>(from->pResource, "the source");
        require(!target->isBuffer() || !source->isBuffer(), "one of the resources must be a texture");
        auto [targetOffset, out] = footprintOf(target, *to);
        auto [sourceOffset, in] = footprintOf(source, *from);
        require(in.Format == out.Format, "the formats differ");
        D3D12_BOX box = region ? *region : D3D12_BOX{0, 0, 0, in.Width, in.Height, 1};
        UINT width = box.right - box.left, height = box.bottom - box.top, pixel = pixelBytes(in.Format);
        require(box.left < box.right && box.right <= in.Width && box.top < box.bottom && box.bottom <= in.Height &&
                    x + width <= out.Width && y + height <= out.Height && !z,
                "the region lies outside the source or the destination");
        recordCopy({target, targetOffset + UINT64(y) * out.RowPitch + x * pixel, out.RowPitch},
                   {source, sourceOffset + UINT64(box.top) * in.RowPitch + box.left * pixel, in.RowPitch}, width * pixel, height);
    }
};

}  // namespace standin
