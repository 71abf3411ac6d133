// The DirectML device.
#pragma once

#include "binding.hpp"
#include "device.hpp"

namespace standin {

struct Operator : Child<IDMLOperator> {
    std::string desc;

    explicit Operator(std::string desc) : desc(std::move(desc)) {}
    void destroy() override { desc = std::string(); }
};

struct DmlDevice : Com<IDMLDevice1> {
    AdapterSettings adapter;
    bool debugLayer;
    HRESULT reason = S_OK;

    DmlDevice(const AdapterSettings& adapter, bool debugLayer) : adapter(adapter), debugLayer(debugLayer) {}

    static HRESULT create(ID3D12Device* pointer, DML_CREATE_DEVICE_FLAGS flags, DML_FEATURE_LEVEL least, REFIID iid, void** out) {
        auto device = find<Device>(pointer, "the D3D12 device");
        bool debug = flags & DML_CREATE_DEVICE_FLAG_DEBUG;
        device->requireNotRemoved();
        if (debug && !world->debugLayersInstalled) return DXGI_ERROR_SDK_COMPONENT_MISSING;
        if (UINT(least) > device->settings().featureLevel) return DXGI_ERROR_UNSUPPORTED;
        return give(new DmlDevice(device->settings(), debug), device, iid, out);
    }

    // Removal of the D3D12 device reaches this one, and not the reverse.
    HRESULT removedReason() override { return FAILED(reason) ? reason : parent->removedReason(); }
    void remove(HRESULT why) override { reason = FAILED(reason) ? reason : why; }
    void log(const std::string& message) override {
        if (debugLayer) parent->log(message);
    }

    HRESULT OnSetName(PCWSTR) override { return S_OK; }
    HRESULT OnGetDeviceRemovedReason() override { return removedReason(); }
    HRESULT OnGetParentDevice(REFIID iid, void** out) override { return dynamic_cast<Device*>(parent)->OnQueryInterface(iid, out); }

    HRESULT OnCheckFeatureSupport(DML_FEATURE feature, UINT querySize, const void* query, UINT dataSize, void* data) override {
        if (feature == DML_FEATURE_TENSOR_DATA_TYPE_SUPPORT) {
            auto asked = static_cast<const DML_FEATURE_QUERY_TENSOR_DATA_TYPE_SUPPORT*>(query);
            auto answer = static_cast<DML_FEATURE_DATA_TENSOR_DATA_TYPE_SUPPORT*>(data);
            require(querySize == sizeof *asked && dataSize == sizeof *answer, "the sizes are not those of the feature's structs");
            if (asked->DataType >= DML_TENSOR_DATA_TYPE_UINT4 && adapter.featureLevel < DML_FEATURE_LEVEL_6_3) return E_INVALIDARG;
            answer->IsSupported = adapter.fp16 || asked->DataType != DML_TENSOR_DATA_TYPE_FLOAT16;
            return S_OK;
        }
        auto asked = static_cast<const DML_FEATURE_QUERY_FEATURE_LEVELS*>(query);
        auto answer = static_cast<DML_FEATURE_DATA_FEATURE_LEVELS*>(data);
        require(feature == DML_FEATURE_FEATURE_LEVELS, "the feature is unknown");
        require(querySize == sizeof *asked && dataSize == sizeof *answer, "the sizes are not those of the feature's structs");
        UINT best = 0;
        for (UINT at = 0; at < asked->RequestedFeatureLevelCount; ++at)
            if (UINT level = asked->RequestedFeatureLevels[at]; level <= adapter.featureLevel) best = std::max(best, level);
        answer->MaxSupportedFeatureLevel = DML_FEATURE_LEVEL(best);
        return best ? S_OK : DXGI_ERROR_UNSUPPORTED;
    }

    HRESULT OnCreateOperator(const DML_OPERATOR_DESC* desc, REFIID iid, void** out) override {
        requireNotRemoved();
        require(desc, "the desc is null");
        std::string described = json(*desc);
        ask("check_operator", {described, json(adapter.featureLevel), json(adapter.fp16)});
        return give(new Operator(described), this, iid, out);
    }

    HRESULT OnCompileGraph(const DML_GRAPH_DESC* graph, DML_EXECUTION_FLAGS flags, REFIID iid, void** out) override {
        requireNotRemoved();
        require(graph && graph->NodeCount && graph->OutputCount, "a graph needs a node and an output");
        std::vector<std::string> nodes;
        for (auto node = graph->Nodes; node != graph->Nodes + graph->NodeCount; ++node) {
            if (node->Type != DML_GRAPH_NODE_TYPE_OPERATOR) unimplemented();
            auto pointer = static_cast<const DML_OPERATOR_GRAPH_NODE_DESC*>(node->Desc)->Operator;
            nodes.push_back(argument<Operator>(pointer, "a node's operator")->desc);
        }
        auto description = ask("compile", {list(nodes), json(graph->InputCount), json(graph->OutputCount),
                                           edges(graph->InputEdges, graph->InputEdgeCount, DML_GRAPH_EDGE_TYPE_INPUT),
                                           edges(graph->IntermediateEdges, graph->IntermediateEdgeCount, DML_GRAPH_EDGE_TYPE_INTERMEDIATE),
                                           edges(graph->OutputEdges, graph->OutputEdgeCount, DML_GRAPH_EDGE_TYPE_OUTPUT)});
        return give(new CompiledGraph(std::move(description), *graph, flags), this, iid, out);
    }

    HRESULT OnCreateOperatorInitializer(UINT count, IDMLCompiledOperator* const* operators, REFIID iid, void** out) override {
        requireNotRemoved();
        auto graphs = Initializer::arguments(this, count, operators);
        auto initializer = new Initializer;
        initializer->target(graphs);
        return give(initializer, this, iid, out);
    }

    HRESULT OnCreateCommandRecorder(REFIID iid, void** out) override {
        requireNotRemoved();
        return give(new CommandRecorder, this, iid, out);
    }

    HRESULT OnCreateBindingTable(const DML_BINDING_TABLE_DESC* desc, REFIID iid, void** out) override {
        auto table = new BindingTable;
        adopt(table);
        try {
            table->OnReset(desc);
        } catch (...) {
            table->release();
            throw;
        }
        return give(table, nullptr, iid, out);
    }
};

}  // namespace standin
