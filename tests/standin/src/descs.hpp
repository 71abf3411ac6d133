// Reads DirectML's descs into JSON for the Python half. The compiler, not Python, locates each field.
#pragma once

#include "object.hpp"

namespace standin {

template <class T, class = std::enable_if_t<std::is_arithmetic_v<T> || std::is_enum_v<T>>>
std::string json(T value) {
    if constexpr (std::is_floating_point_v<T>) {
        UINT bits;  // Exact, and fit for infinities.
        std::memcpy(&bits, &value, sizeof bits);
        return std::to_string(bits);
    } else {
        return std::to_string(INT64(value));
    }
}

std::string json(const DML_TENSOR_DESC& tensor);
std::string json(const DML_OPERATOR_DESC& desc);
std::string json(const DML_GRAPH_EDGE_DESC& edge);
inline std::string json(const std::string& already) { return already; }
inline std::string json(const DML_SCALAR_UNION& scalar) { return std::to_string(scalar.UInt64); }
inline std::string json(const DML_SIZE_2D& size) { return text("[", size.Width, ",", size.Height, "]"); }
inline std::string json(const DML_SCALE_BIAS& pair) { return text("[", json(pair.Scale), ",", json(pair.Bias), "]"); }

template <class T>
std::string json(const T* optional) {
    return optional ? json(*optional) : "null";
}

template <class T>
std::string json(const T* items, size_t count) {
    require(items || !count, "an array is null, and its count is not 0");
    std::string out = "[";
    for (size_t at = 0; at < count; ++at) out += (at ? "," : "") + json(items[at]);
    return out + "]";
}

inline std::string list(const std::vector<std::string>& items) { return json(items.data(), items.size()); }

inline std::string json(const DML_TENSOR_DESC& tensor) {
    require(tensor.Type == DML_TENSOR_TYPE_BUFFER && tensor.Desc, "a tensor is not a DML_TENSOR_TYPE_BUFFER");
    auto& d = *static_cast<const DML_BUFFER_TENSOR_DESC*>(tensor.Desc);
    require(d.DimensionCount <= DML_TENSOR_DIMENSION_COUNT_MAX1, "a tensor has more than 8 dimensions");
    return list({json(d.DataType), json(d.Flags), json(d.Sizes, d.DimensionCount),
                 d.Strides ? json(d.Strides, d.DimensionCount) : "null", json(d.TotalTensorSizeInBytes),
                 json(d.GuaranteedBaseOffsetAlignment)});
}

inline std::string json(const DML_OPERATOR_DESC& desc) {
    require(desc.Desc, "an operator's Desc is null");
    switch (desc.Type) {
#include "operators.inc"
    default: throw Violation{"the operator type is unknown"};
    }
}

// [from node, from slot, to node, to slot], where a node of null is the graph itself.
inline std::string json(const DML_GRAPH_EDGE_DESC& edge) {
    require(edge.Desc, "an edge's Desc is null");
    if (edge.Type == DML_GRAPH_EDGE_TYPE_INPUT) {
        auto& d = *static_cast<const DML_INPUT_GRAPH_EDGE_DESC*>(edge.Desc);
        return list({"null", json(d.GraphInputIndex), json(d.ToNodeIndex), json(d.ToNodeInputIndex)});
    }
    if (edge.Type == DML_GRAPH_EDGE_TYPE_OUTPUT) {
        auto& d = *static_cast<const DML_OUTPUT_GRAPH_EDGE_DESC*>(edge.Desc);
        return list({json(d.FromNodeIndex), json(d.FromNodeOutputIndex), "null", json(d.GraphOutputIndex)});
    }
    auto& d = *static_cast<const DML_INTERMEDIATE_GRAPH_EDGE_DESC*>(edge.Desc);
    return list({json(d.FromNodeIndex), json(d.FromNodeOutputIndex), json(d.ToNodeIndex), json(d.ToNodeInputIndex)});
}

inline std::string edges(const DML_GRAPH_EDGE_DESC* items, UINT count, DML_GRAPH_EDGE_TYPE type) {
    for (UINT at = 0; items && at < count; ++at) require(items[at].Type == type, "an edge is in the wrong list");
    return json(items, count);
}

// Calls a method of graphs.Host, which answers through standin_reply with numbers, or with "!" and a broken rule.
inline void (*host)(const char* method, const char* arguments);
inline std::string hostReply;

inline std::istringstream ask(const char* method, const std::vector<std::string>& arguments) {
    host(method, list(arguments).c_str());
    if (hostReply[0] == '!') throw Violation{hostReply.substr(1)};
    return std::istringstream(hostReply);
}

}  // namespace standin
