// Binding tables and the command recorder.
#pragma once

#include "dispatchables.hpp"

namespace standin {

struct BindingTable : Child<IDMLBindingTable> {
    Dispatchable* target = nullptr;
    DescriptorHeap* heap = nullptr;
    size_t first = 0, count = 0;
    std::shared_ptr<const Bindings> bindings;

    // A table holds a reference to its dispatchable, and to nothing else.
    void destroy() override {
        if (target) dynamic_cast<Object*>(target)->release();
        target = nullptr;
    }

    HRESULT OnReset(const DML_BINDING_TABLE_DESC* desc) override {
        requireNotRemoved();
        destroy();
        if (!desc) return S_OK;
        auto dispatchable = dynamic_cast<Dispatchable*>(argument<Object>(desc->Dispatchable, "the dispatchable"));
        require(dispatchable, "the dispatchable is not of the right interface");
        count = dispatchable->properties.RequiredDescriptorCount;
        require(desc->SizeInDescriptors >= count, "the table has ", desc->SizeInDescriptors, " descriptors, and needs ", count);
        heap = DescriptorHeap::holding(desc->CPUDescriptorHandle);
        require(heap->isShaderVisible() && heap->desc.Type == D3D12_DESCRIPTOR_HEAP_TYPE_CBV_SRV_UAV,
                "the heap must be a shader-visible CBV_SRV_UAV heap");
        UINT64 offset = desc->CPUDescriptorHandle.ptr - heap->start;
        first = offset / heap->increment;
        require(offset % heap->increment == 0, "the CPU handle lies between two descriptors");
        require(desc->GPUDescriptorHandle.ptr == desc->CPUDescriptorHandle.ptr + heap->gpuOffset,
                "the CPU and GPU handles name different descriptors");
        require(first + desc->SizeInDescriptors <= heap->descriptors.size(), "the table runs past its heap");
        target = dispatchable;
        ++dynamic_cast<Object*>(target)->references;
        bindings = std::make_shared<Bindings>(
            Bindings{std::vector<Range>(target->inputSlots.size()), std::vector<Range>(target->outputSlots.size()), {}, {}});
        return S_OK;
    }

    template <class Change>
    void rebind(Change change) {
        requireNotRemoved();
        require(target, "the table has no dispatchable");
        require(heap->references, "the table's heap is used after its release");
        auto changed = std::make_shared<Bindings>(*bindings);
        change(*changed);
        bindings = changed;
        for (size_t at = first; at < first + count; ++at) {
            require(!heap->descriptors[at].inFlight, "descriptors are rewritten while the GPU may still use them");
            heap->descriptors[at].writtenFor = bindings;
        }
    }

    Range range(const DML_BUFFER_BINDING* binding, const Slot& slot, const std::string& name, bool mayBeUpload = false) {
        bool bound = binding && binding->Buffer;
        require(bound || !slot.size, name, " must be bound");
        require(!bound || slot.size, name, " ", slot.whyUnbound);
        if (!bound) return {};
        auto resource = argument<Resource>(binding->Buffer, name.c_str());
        require(resource->isBuffer(), name, " is not a buffer");
        if (!mayBeUpload || resource->heap.Type != D3D12_HEAP_TYPE_UPLOAD) {
            require(!resource->isHostVisible(), name, " is not in a DEFAULT heap");
            require(resource->desc.Flags & D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS, name, " does not allow unordered access");
        }
        require(binding->Offset % slot.alignment == 0, name, " is not aligned to ", slot.alignment, " bytes");
        require(resource->holds(binding->Offset, binding->SizeInBytes), name, " runs past its buffer");
        require(binding->SizeInBytes >= slot.size, name, " has ", binding->SizeInBytes, " bytes, and needs ", slot.size);
        return {resource, binding->Offset, binding->SizeInBytes};
    }

    Range range(const DML_BINDING_DESC* desc, const Slot& slot, const std::string& name) {
        if (!desc || desc->Type == DML_BINDING_TYPE_NONE) return range((DML_BUFFER_BINDING*)nullptr, slot, name);
        require(desc->Type == DML_BINDING_TYPE_BUFFER && desc->Desc, name, " must be a DML_BINDING_TYPE_BUFFER");
        return range(static_cast<const DML_BUFFER_BINDING*>(desc->Desc), slot, name);
    }

    std::vector<Range> ranges(UINT given, const DML_BINDING_DESC* descs, const std::vector<Slot>& slots, const char* side) {
        require(given == slots.size(), "there are ", given, " bindings for ", slots.size(), " ", side, "s");
        std::vector<Range> found;
        for (UINT at = 0; at < given; ++at) found.push_back(range(descs + at, slots[at], text(side, " ", at)));
        return found;
    }

    std::vector<Range> initializerInputs(UINT given, const DML_BINDING_DESC* descs) {
        auto& lengths = target->arrayLengths;
        require(!given || given == lengths.size(), "there are ", given, " bindings for ", lengths.size(), " operators");
        std::vector<Range> found;
        for (size_t graph = 0; graph < lengths.size(); ++graph) {
            bool none = !given || descs[graph].Type == DML_BINDING_TYPE_NONE;
            require(none || descs[graph].Type == DML_BINDING_TYPE_BUFFER_ARRAY, "an initializer takes DML_BINDING_TYPE_BUFFER_ARRAY");
            auto array = none ? DML_BUFFER_ARRAY_BINDING{} : *static_cast<const DML_BUFFER_ARRAY_BINDING*>(descs[graph].Desc);
            require(!array.BindingCount || array.BindingCount == lengths[graph],
                    "there are ", array.BindingCount, " bindings for ", lengths[graph], " inputs");
            for (size_t at = 0; at < lengths[graph]; ++at) {
                auto binding = array.BindingCount ? array.Bindings + at : nullptr;
                found.push_back(range(binding, target->inputSlots[found.size()], text("input ", at), true));
            }
        }
        return found;
    }

    Range scratch(const DML_BINDING_DESC* desc, UINT64 size, const char* name) {
        return range(desc, {size, DML_TEMPORARY_BUFFER_ALIGNMENT, "has a size of 0"}, name);
    }

    void OnBindInputs(UINT given, const DML_BINDING_DESC* descs) override {
        rebind([&](Bindings& b) {
            b.inputs = target->isInitializer ? initializerInputs(given, descs) : ranges(given, descs, target->inputSlots, "input");
        });
    }
    void OnBindOutputs(UINT given, const DML_BINDING_DESC* descs) override {
        rebind([&](Bindings& b) { b.outputs = ranges(given, descs, target->outputSlots, "output"); });
    }
    void OnBindTemporaryResource(const DML_BINDING_DESC* desc) override {
        rebind([&](Bindings& b) { b.temporary = scratch(desc, target->properties.TemporaryResourceSize, "the temporary resource"); });
    }
    void OnBindPersistentResource(const DML_BINDING_DESC* desc) override {
        rebind([&](Bindings& b) { b.persistent = scratch(desc, target->properties.PersistentResourceSize, "the persistent resource"); });
    }
};

struct CommandRecorder : Child<IDMLCommandRecorder> {
    struct Use {
        Range range;
        bool writes;
    };

    // Every range that a dispatch touches, once they are known to be complete and apart.
    static std::vector<Use> usesOf(const Dispatchable& target, const Bindings& bindings) {
        std::vector<Use> uses;
        auto add = [&](const Range& range, UINT64 needed, bool writes, const char* name) {
            require(range.resource || !needed, name, " is not bound");
            if (range.resource) uses.push_back({range, writes});
        };
        for (size_t at = 0; at < bindings.outputs.size(); ++at) add(bindings.outputs[at], target.outputSlots[at].size, true, "an output");
        add(bindings.temporary, target.properties.TemporaryResourceSize, true, "the temporary resource");
        size_t written = uses.size();
        for (size_t at = 0; at < bindings.inputs.size(); ++at) add(bindings.inputs[at], target.inputSlots[at].size, false, "an input");
        add(bindings.persistent, target.properties.PersistentResourceSize, false, "the persistent resource");
        for (size_t at = 0; at < written; ++at)
            for (size_t other = at + 1; other < uses.size(); ++other)
                require(!uses[at].range.overlaps(uses[other].range), "a range that the dispatch writes overlaps another binding");
        if (target.isInitializer)
            for (const Range& output : bindings.outputs)
                for (const Range& input : bindings.inputs)
                    require(!input.resource || input.resource != output.resource, "an initializer's input and output share a resource");
        return uses;
    }

    static void access(Submission& submission, const std::vector<Use>& uses) {
        for (auto& [range, writes] : uses) {
            Resource* resource = range.resource;
            submission.use(resource, resource->isHostVisible() ? D3D12_RESOURCE_STATE_GENERIC_READ : D3D12_RESOURCE_STATE_UNORDERED_ACCESS);
            for (auto& earlier : resource->sinceBarrier)
                require(!(writes || earlier.writes) || !range.overlaps({resource, earlier.begin, earlier.end - earlier.begin}),
                        "a UAV barrier is missing between dependent dispatches");
        }
        for (auto& [range, writes] : uses) range.resource->sinceBarrier.push_back({range.offset, range.offset + range.size, writes});
    }

    void OnRecordDispatch(ID3D12CommandList* listPointer, IDMLDispatchable* dispatchable, IDMLBindingTable* tablePointer) override {
        requireNotRemoved();
        auto list = argument<CommandList>(listPointer, "the command list");
        auto owner = argument<Object>(dispatchable, "the dispatchable");
        auto table = argument<BindingTable>(tablePointer, "the binding table");
        auto target = dynamic_cast<Dispatchable*>(owner);
        require(owner->parent == parent && table->parent == parent, "the arguments belong to another DirectML device");
        require(target && table->target == target, "the binding table is for another dispatchable");
        require(list->type == D3D12_COMMAND_LIST_TYPE_DIRECT || list->type == D3D12_COMMAND_LIST_TYPE_COMPUTE,
                "the command list must be DIRECT or COMPUTE");
        require(list->descriptorHeap == table->heap, "SetDescriptorHeaps has not set the table's heap");
        if (!target->volatileDescriptors) usesOf(*target, *table->bindings);

        list->record([owner, target, heap = table->heap, first = table->first, count = table->count,
                      recorded = table->bindings](Submission& submission) {
            submission.use(owner);
            auto bindings = target->volatileDescriptors ? heap->descriptors[first].writtenFor : recorded;
            for (size_t at = first; at < first + count; ++at) {
                require(bindings && heap->descriptors[at].writtenFor == bindings, "descriptors were rewritten after recording");
                submission.counters.push_back(&heap->descriptors[at].inFlight);
            }
            access(submission, usesOf(*target, *bindings));
            target->submit(submission, *bindings);
            if (Range scratch = bindings->temporary; scratch.resource)
                submission.work.push_back([scratch] { std::memset(scratch.data(), poison, scratch.size); });
        });
    }
};

}  // namespace standin
