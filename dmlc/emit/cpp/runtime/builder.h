// ---- Builder: what generated code calls to describe its operators ----

namespace dmlc {

// The frames of a port that takes or gives pixels.
struct Pixels {
    DXGI_FORMAT format;  // UNKNOWN if no texture holds them.
    UINT width, height, pitch;
};

// An input, output or state at the current dims. Strides count elements.
struct TensorInfo {
    const char* name;
    DML_TENSOR_DATA_TYPE type;
    UINT rank;
    UINT sizes[8], strides[8];
    UINT64 bytes;  // 0 for an empty tensor, or an input that nothing reads: neither needs a buffer.
    Pixels pixels;
};

namespace detail {

using Size = int64_t;
using Sizes = std::initializer_list<Size>;
using BufferIds = std::initializer_list<UINT>;

inline constexpr float infinity = std::numeric_limits<float>::infinity();
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

// The resource that holds a buffer. An edge has none: it stays inside one DirectML graph.
enum class Home { edge, input, output, state_read, state_write, app_weights, dml_weights, shared };

struct Place {
    Home home = Home::edge;
    UINT64 offset = 0, bytes = 0;
    size_t port = 0;
};

struct Partition {
    Ref<IDMLCompiledOperator> compiled;
    std::vector<UINT> inputs, outputs;
};

// A variant, compiled at one set of dims.
struct Compiled {
    std::vector<TensorInfo> inputs, outputs, states;
    std::vector<Place> places;
    std::vector<Partition> partitions;
    UINT64 app_weight_bytes = 0, dml_weight_bytes = 0, state_bytes = 0, shared_bytes = 0;
};

// The first failure is kept, and no call reaches DirectML after it.
class Builder {
public:
    Builder(IDMLDevice1* dml, UINT buffer_count) : dml_(dml), sources_(buffer_count) {
        result.places.resize(buffer_count);
    }

    Compiled result;
    Status status;

    // Buffers, each declared before its first use.

    DMLC_NOINLINE void input(UINT id, const char* name, DML_TENSOR_DATA_TYPE type, Size bytes, Sizes sizes,
                             Sizes strides = {}) {
        result.places[id] = {Home::input, 0, static_cast<UINT64>(bytes), result.inputs.size()};
        result.inputs.push_back(port(name, type, bytes, sizes, strides));
    }

    DMLC_NOINLINE void output(UINT id, const char* name, DML_TENSOR_DATA_TYPE type, Size bytes, Sizes sizes,
                              Sizes strides = {}) {
        result.places[id] = {Home::output, 0, static_cast<UINT64>(bytes), result.outputs.size()};
        result.outputs.push_back(port(name, type, bytes, sizes, strides));
    }

    DMLC_NOINLINE void pixels(UINT id, DXGI_FORMAT format, Size width, Size height, Size pitch) {
        const Place& place = result.places[id];
        TensorInfo& info = (place.home == Home::input ? result.inputs : result.outputs)[place.port];
        info.pixels = {format, narrowed<UINT>(width), narrowed<UINT>(height), narrowed<UINT>(pitch)};
    }

    // What one dispatch writes to `next_id`, the following one reads from `id`.
    DMLC_NOINLINE void state(UINT id, UINT next_id, const char* name, DML_TENSOR_DATA_TYPE type, Size bytes,
                             Sizes sizes, Sizes strides = {}) {
        const UINT64 offset = (result.state_bytes + 63) / 64 * 64;
        place(id, Home::state_read, static_cast<Size>(offset), bytes, result.state_bytes);
        place(next_id, Home::state_write, static_cast<Size>(offset), bytes, result.state_bytes);
        result.places[id].port = result.states.size();
        result.states.push_back(port(name, type, bytes, sizes, strides));
    }

    DMLC_NOINLINE void app_weight(UINT id, Size offset, Size bytes) {
        place(id, Home::app_weights, offset, bytes, result.app_weight_bytes);
    }

    DMLC_NOINLINE void dml_weight(UINT id, Size offset, Size bytes) {
        place(id, Home::dml_weights, offset, bytes, result.dml_weight_bytes);
    }

    DMLC_NOINLINE void shared(UINT id, Size offset, Size bytes) {
        place(id, Home::shared, offset, bytes, result.shared_bytes);
    }

    DMLC_NOINLINE void edge(UINT id, Size bytes) { result.places[id].bytes = static_cast<UINT64>(bytes); }

    // Partitions: `begin`, then for each operator its fields in the struct's order and `add`, then `compile`.

    DMLC_NOINLINE void begin(BufferIds inputs, BufferIds outputs) {
        result.partitions.push_back({nullptr, inputs, outputs});
        UINT slot = 0;
        for (UINT id : inputs) sources_[id] = {graph_input, slot++};
    }

    DMLC_NOINLINE const DML_TENSOR_DESC* read(UINT id, DML_TENSOR_DATA_TYPE type, Sizes sizes, Sizes strides = {}) {
        const Source from = sources_[id];
        if (from.node == graph_input) input_edges_.push_back({from.slot, node(), reads_++, nullptr});
        else inner_edges_.push_back({from.node, from.slot, node(), reads_++, nullptr});
        return tensor(id, type, sizes, strides);
    }

    DMLC_NOINLINE const DML_TENSOR_DESC* write(UINT id, DML_TENSOR_DATA_TYPE type, Sizes sizes, Sizes strides = {}) {
        sources_[id] = {node(), writes_++};
        return tensor(id, type, sizes, strides);
    }

    // An absent tensor still takes a slot.
    const DML_TENSOR_DESC* no_input() { return ++reads_, nullptr; }
    const DML_TENSOR_DESC* no_output() { return ++writes_, nullptr; }

    // Copies that last until `add`.
    template <class T>
    DMLC_NOINLINE const T* keep(std::initializer_list<T> items) {
        T* copy = allocate<T>(items.size());
        std::copy(items.begin(), items.end(), copy);
        return copy;
    }

    template <class T>
    DMLC_NOINLINE T narrowed(Size value) {
        const auto result_value = static_cast<T>(value);
        if (result_value != value) overflow_ = true;
        return result_value;
    }

    template <class T>
    DMLC_NOINLINE const T* array(Sizes values) {
        T* copy = allocate<T>(values.size());
        std::transform(values.begin(), values.end(), copy, [this](Size value) { return narrowed<T>(value); });
        return copy;
    }

    DMLC_NOINLINE void add(const char* name, const char* origin, DML_OPERATOR_TYPE type, const void* fields) {
        const DML_OPERATOR_DESC desc{type, fields};
        Ref<IDMLOperator> created;
        if (status) {
            status = overflow_ ? refuse(too_large) : check(dml_->CreateOperator(&desc, DMLC_OUT(created)), "create it");
            if (!status) status.message = std::string(origin) + ": " + name + ": " + status.message;
        }
        nodes_.push_back({created.get(), name});
        operators_.push_back(std::move(created));
        kept_.clear();
        reads_ = writes_ = 0;
    }

    DMLC_NOINLINE void compile(DML_EXECUTION_FLAGS flags) {
        Partition& partition = result.partitions.back();
        std::vector<DML_OUTPUT_GRAPH_EDGE_DESC> output_edges;
        for (UINT id : partition.outputs) {
            output_edges.push_back({sources_[id].node, sources_[id].slot, count(output_edges), nullptr});
        }
        const auto nodes = tagged<DML_GRAPH_NODE_DESC>(DML_GRAPH_NODE_TYPE_OPERATOR, nodes_);
        const auto inputs = tagged<DML_GRAPH_EDGE_DESC>(DML_GRAPH_EDGE_TYPE_INPUT, input_edges_);
        const auto outputs = tagged<DML_GRAPH_EDGE_DESC>(DML_GRAPH_EDGE_TYPE_OUTPUT, output_edges);
        const auto inner = tagged<DML_GRAPH_EDGE_DESC>(DML_GRAPH_EDGE_TYPE_INTERMEDIATE, inner_edges_);
        const DML_GRAPH_DESC graph{
            count(partition.inputs), count(partition.outputs), count(nodes),   nodes.data(), count(inputs),
            inputs.data(),           count(outputs),           outputs.data(), count(inner), inner.data()};
        if (status)
            status = check(dml_->CompileGraph(&graph, flags, DMLC_OUT(partition.compiled)), "compile the graph");
        operators_.clear();
        nodes_.clear();
        input_edges_.clear();
        inner_edges_.clear();
    }

    template <class T>
    static UINT count(const std::vector<T>& items) {
        return static_cast<UINT>(items.size());
    }

private:
    struct Source {
        UINT node, slot;
    };
    static constexpr UINT graph_input = ~0u;
    static constexpr char too_large[] = "at these dims, a tensor is empty or exceeds DirectML's 32-bit sizes";

    UINT node() const { return count(nodes_); }

    template <class T>
    T* allocate(size_t items) {
        kept_.emplace_back(new uint64_t[items * sizeof(T) / 8 + 1]);
        T* first = reinterpret_cast<T*>(kept_.back().get());
        std::uninitialized_value_construct_n(first, items);
        return first;
    }

    template <class Tagged, class Type, class T>
    static std::vector<Tagged> tagged(Type type, const std::vector<T>& items) {
        std::vector<Tagged> all;
        for (const T& item : items) all.push_back({type, &item});
        return all;
    }

    void place(UINT id, Home home, Size offset, Size bytes, UINT64& end) {
        result.places[id] = {home, static_cast<UINT64>(offset), static_cast<UINT64>(bytes), 0};
        end = (std::max)(end, static_cast<UINT64>(offset + bytes));
    }

    TensorInfo port(const char* name, DML_TENSOR_DATA_TYPE type, Size bytes, Sizes sizes, Sizes strides) {
        TensorInfo info{name, type, static_cast<UINT>(sizes.size()), {}, {}, static_cast<UINT64>(bytes), {}};
        UINT packed = 1;
        for (size_t axis = sizes.size(); axis--; packed *= info.sizes[axis]) {
            info.sizes[axis] = narrowed<UINT>(sizes.begin()[axis]);
            info.strides[axis] = strides.size() ? narrowed<UINT>(strides.begin()[axis]) : packed;
        }
        return info;
    }

    const DML_TENSOR_DESC* tensor(UINT id, DML_TENSOR_DATA_TYPE type, Sizes sizes, Sizes strides) {
        double elements = 1;
        for (Size size : sizes) elements *= static_cast<double>(size);
        if (elements < 1 || elements > UINT32_MAX) overflow_ = true;
        const Place& place = result.places[id];
        DML_BUFFER_TENSOR_DESC desc{};
        desc.DataType = type;
        desc.Flags = place.home == Home::dml_weights ? DML_TENSOR_FLAG_OWNED_BY_DML : DML_TENSOR_FLAG_NONE;
        desc.DimensionCount = static_cast<UINT>(sizes.size());
        desc.Sizes = array<UINT>(sizes);
        desc.Strides = strides.size() ? array<UINT>(strides) : nullptr;
        desc.TotalTensorSizeInBytes = place.bytes;
        return keep({DML_TENSOR_DESC{DML_TENSOR_TYPE_BUFFER, keep({desc})}});
    }

    IDMLDevice1* dml_;
    std::vector<Source> sources_;
    std::vector<Ref<IDMLOperator>> operators_;
    std::vector<DML_OPERATOR_GRAPH_NODE_DESC> nodes_;
    std::vector<DML_INPUT_GRAPH_EDGE_DESC> input_edges_;
    std::vector<DML_INTERMEDIATE_GRAPH_EDGE_DESC> inner_edges_;
    std::vector<std::unique_ptr<uint64_t[]>> kept_;
    UINT reads_ = 0, writes_ = 0;
    bool overflow_ = false;
};

// Sizes are sums of at most 256 terms, so they cannot overflow 64 bits while each term stays under this.
inline constexpr double largest_term = 0x1p53;

}  // namespace detail
}  // namespace dmlc
