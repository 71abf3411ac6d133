// Compiled graphs and their initializers: what each needs bound, and what it does on the queue.
#pragma once

#include "command_list.hpp"
#include "descs.hpp"

namespace standin {

struct Range {
    Resource* resource = nullptr;
    UINT64 offset = 0, size = 0;

    BYTE* data() const { return resource->data.data() + offset; }
    bool overlaps(const Range& other) const {
        return resource && resource == other.resource && offset < other.offset + other.size && other.offset < offset + size;
    }
};

// An initializer's inputs are those of all its graphs, one after another.
struct Bindings {
    std::vector<Range> inputs, outputs;
    Range temporary, persistent;
};

// What may be bound in one place. A size of 0 means nothing.
struct Slot {
    UINT64 size = 0, alignment = DML_MINIMUM_BUFFER_TENSOR_ALIGNMENT;
    const char* whyUnbound = "is not used";
};

struct Dispatchable {
    DML_BINDING_PROPERTIES properties{};
    std::vector<Slot> inputSlots, outputSlots;
    // For an initializer, how many inputs each graph has.
    std::vector<size_t> arrayLengths;
    bool isInitializer = false, volatileDescriptors = false;

    virtual void submit(Submission& submission, const Bindings& bindings) = 0;
};

struct CompiledGraph : Child<IDMLCompiledOperator>, Dispatchable {
    int id;
    // Laid out in the persistent resource, after a stamp that shows who initialized it.
    std::vector<Slot> ownedSlots;
    bool initialized = false;
    Range initializedAt;

    CompiledGraph(std::istringstream description, const DML_GRAPH_DESC& graph, DML_EXECUTION_FLAGS flags) {
        description >> id;
        UINT64 ownedBytes = 0;
        for (UINT at = 0; at < graph.InputCount + graph.OutputCount; ++at) {
            Slot slot;
            bool owned;
            description >> slot.size >> slot.alignment >> owned;
            if (at >= graph.InputCount) {
                outputSlots.push_back(slot);
                continue;
            }
            inputSlots.push_back(owned ? Slot{0, 0, "is OWNED_BY_DML, so it is bound only to initialize"} : slot);
            ownedSlots.push_back(owned ? slot : Slot{0, 0, "is not OWNED_BY_DML, so it is bound only to execute"});
            ownedBytes += ownedSlots.back().size;
        }
        properties.RequiredDescriptorCount = graph.InputCount + graph.OutputCount + 2;
        properties.TemporaryResourceSize = home->needsTemporary ? 100 * (graph.NodeCount - 1) : 0;
        properties.PersistentResourceSize = ownedBytes ? sizeof id + ownedBytes : 0;
        volatileDescriptors = flags & DML_EXECUTION_FLAG_DESCRIPTORS_VOLATILE;
    }

    void destroy() override { ask("forget", {json(id)}); }

    DML_BINDING_PROPERTIES OnGetBindingProperties() override { return properties; }

    void initialize(const Range* inputs, const Range& persistent) {
        if (!persistent.resource) return;
        BYTE* next = static_cast<BYTE*>(std::memcpy(persistent.data(), &id, sizeof id)) + sizeof id;
        for (size_t at = 0; at < ownedSlots.size(); next += ownedSlots[at++].size)
            if (ownedSlots[at].size) std::memcpy(next, inputs[at].data(), ownedSlots[at].size);
    }

    void submit(Submission& submission, const Bindings& bindings) override {
        require(initialized, "the graph was never initialized");
        require(bindings.persistent.resource == initializedAt.resource && bindings.persistent.offset == initializedAt.offset,
                "the persistent resource is not the one that was initialized");
        submission.work.push_back([this, bindings] { execute(bindings); });
    }

    void execute(const Bindings& bindings) {
        BYTE* next = nullptr;
        if (bindings.persistent.resource) {
            require(!std::memcmp(bindings.persistent.data(), &id, sizeof id), "the persistent resource is not initialized");
            next = bindings.persistent.data() + sizeof id;
        }
        std::vector<std::string> inputs, outputs;
        for (size_t at = 0; at < ownedSlots.size(); next += ownedSlots[at++].size) {
            const Range& bound = bindings.inputs[at];
            inputs.push_back(json(UINT64(ownedSlots[at].size ? next : bound.resource ? bound.data() : nullptr)));
        }
        for (const Range& bound : bindings.outputs) outputs.push_back(json(UINT64(bound.data())));
        ask("execute", {json(id), list(inputs), list(outputs)});
    }
};

struct Initializer : Child<IDMLOperatorInitializer>, Dispatchable {
    std::vector<CompiledGraph*> graphs;

    Initializer() { isInitializer = true; }

    void target(const std::vector<CompiledGraph*>& targets) {
        graphs = targets;
        inputSlots.clear(), outputSlots.clear(), arrayLengths.clear();
        properties = {};
        for (CompiledGraph* graph : graphs) {
            UINT64 persistent = graph->properties.PersistentResourceSize;
            inputSlots.insert(inputSlots.end(), graph->ownedSlots.begin(), graph->ownedSlots.end());
            arrayLengths.push_back(graph->ownedSlots.size());
            outputSlots.push_back({persistent, DML_PERSISTENT_BUFFER_ALIGNMENT, "has a size of 0"});
            // Sometimes more than execution needs, and sometimes nothing at all.
            if (!persistent) continue;
            properties.RequiredDescriptorCount += 2 * graph->ownedSlots.size() + 5;
            properties.TemporaryResourceSize += home->needsTemporary ? 500 : 0;
        }
    }

    static std::vector<CompiledGraph*> arguments(Object* caller, UINT count, IDMLCompiledOperator* const* operators) {
        std::vector<CompiledGraph*> found;
        for (UINT at = 0; at < count; ++at) found.push_back(caller->argument<CompiledGraph>(operators[at], "the operator"));
        return found;
    }

    DML_BINDING_PROPERTIES OnGetBindingProperties() override { return properties; }

    HRESULT OnReset(UINT count, IDMLCompiledOperator* const* operators) override {
        requireNotRemoved();
        require(!inFlight, "the initializer is reset while the GPU may still use it");
        target(arguments(this, count, operators));
        return S_OK;
    }

    void submit(Submission& submission, const Bindings& bindings) override {
        size_t first = 0;
        for (size_t at = 0; at < graphs.size(); first += arrayLengths[at++]) {
            CompiledGraph* graph = graphs[at];
            submission.use(graph);
            require(!graph->initialized, "the graph is initialized twice");
            graph->initialized = true;
            graph->initializedAt = bindings.outputs[at];
            submission.work.push_back([=] { graph->initialize(bindings.inputs.data() + first, bindings.outputs[at]); });
        }
    }
};

}  // namespace standin
