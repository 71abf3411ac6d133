// An app's calls on generated graphs, exported one by one so that scenarios can be written in Python (app.py).
#include <cstdlib>

#include "dmlc_console.h"
#include "graphs.inc"  // Includes each graph's header, and defines FOR_EACH_GRAPH.

static size_t allocations;

void* operator new(size_t bytes) {
    ++allocations;
    return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace {

using dmlc::Buffer;
using dmlc::Status;

// Dims, Inputs and Outputs are structs of like members.
template <class Struct, class Member>
Struct from_array(const Member* members) {
    Struct filled;
    if (!std::is_empty_v<Struct>) std::memcpy(static_cast<void*>(&filled), members, sizeof filled);
    return filled;
}

struct AnyGraph {
    virtual ~AnyGraph() = default;
    virtual dmlc::Graph& base() = 0;
    virtual Status create(ID3D12Device*, const UINT* dims, const dmlc::Options&, const char* weights) = 0;
    virtual Status resize(const UINT* dims) = 0;
    virtual Status dispatch(ID3D12GraphicsCommandList*, const Buffer* in, const Buffer* out, UINT frame, int part) = 0;
};

template <class G>
struct Typed : AnyGraph {
    dmlc::Graph& base() override { return graph; }
    Status create(ID3D12Device* device, const UINT* dims, const dmlc::Options& options, const char* weights) override {
        const auto source = weights ? dmlc::Weights::file(weights) : G::default_weights();
        return graph.create(device, from_array<typename G::Dims>(dims), options, source);
    }
    Status resize(const UINT* dims) override { return graph.resize(from_array<typename G::Dims>(dims)); }
    Status dispatch(ID3D12GraphicsCommandList* list, const Buffer* in, const Buffer* out, UINT frame,
                    int part) override {
        const auto inputs = from_array<typename G::Inputs>(in);
        const auto outputs = from_array<typename G::Outputs>(out);
        if (part < 0) return graph.record_dispatch(list, inputs, outputs, frame);
        return graph.record_partition(list, inputs, outputs, frame, static_cast<size_t>(part));
    }

    G graph;
};

struct App {
    dmlc::Console console;
    std::vector<std::unique_ptr<AnyGraph>> graphs;
    dmlc::detail::Ref<ID3D12DescriptorHeap> heap;
    dmlc::detail::Ref<IDMLDevice1> dml;
};

std::unique_ptr<App> app;

const char* said(Status status) {
    static std::string message;
    message = std::move(status.message);
    return status ? nullptr : message.c_str();
}

}  // namespace

// Those that give text give null on success.
extern "C" {

size_t allocation_count() { return allocations; }
void app_close() { app.reset(); }
const char* app_open() { return said((app = std::make_unique<App>())->console.open()); }
const char* app_finish() { return said(app->console.finish()); }
const char* app_allocate(UINT bytes, Buffer* buffer) { return said(app->console.allocate(bytes, *buffer)); }
const char* app_write(Buffer* buffer, void* data, UINT bytes) { return said(app->console.write(*buffer, data, bytes)); }
const char* app_read(Buffer* buffer, void* data, UINT bytes) { return said(app->console.read(*buffer, data, bytes)); }

const char* app_make_dml() {
    return said(dmlc::detail::create_dml_device(app->console.device(), DML_CREATE_DEVICE_FLAG_NONE, app->dml));
}

void app_make_heap(UINT descriptors) {
    const D3D12_DESCRIPTOR_HEAP_DESC desc{D3D12_DESCRIPTOR_HEAP_TYPE_CBV_SRV_UAV, descriptors,
                                          D3D12_DESCRIPTOR_HEAP_FLAG_SHADER_VISIBLE, 0};
    app->console.device()->CreateDescriptorHeap(&desc, DMLC_OUT(app->heap));
    ID3D12DescriptorHeap* heap = app->heap.get();
    app->console.list()->SetDescriptorHeaps(1, &heap);
}

AnyGraph* graph_new(const char* stem) {
#define ADD(name, Class) \
    if (std::strcmp(stem, name) == 0) app->graphs.push_back(std::make_unique<Typed<Class>>());
    FOR_EACH_GRAPH(ADD)
    return app->graphs.back().get();
}

const char* graph_create(AnyGraph* g, const UINT* dims, const char* weights, UINT frames, int layout, int precision,
                         int lent) {
    const dmlc::Options options{frames,         dmlc::Layout(layout),        dmlc::Precision(precision),
                                app->dml.get(), DML_CREATE_DEVICE_FLAG_NONE, lent != 0,
                                lent != 0};
    return said(g->create(app->console.device(), dims, options, weights));
}

const char* graph_dispatch(AnyGraph* g, const Buffer* inputs, const Buffer* outputs, UINT frame, int partition) {
    return said(g->dispatch(app->console.list(), inputs, outputs, frame, partition));
}

const char* graph_resize(AnyGraph* g, const UINT* dims) { return said(g->resize(dims)); }
const char* graph_initialize(AnyGraph* g) { return said(g->base().record_initialize(app->console.list())); }
const char* graph_reset_state(AnyGraph* g) { return said(g->base().record_reset_state(app->console.list())); }
const char* graph_use_descriptors(AnyGraph* g, UINT first) {
    return said(g->base().use_descriptors(app->heap.get(), first));
}
const char* graph_use_temporary(AnyGraph* g, Buffer* buffer) { return said(g->base().use_temporary(*buffer)); }
const char* graph_release_upload(AnyGraph* g) { return g->base().release_upload(), nullptr; }
void graph_state_buffer(AnyGraph* g, UINT index, Buffer* buffer) { *buffer = g->base().state_buffer(index); }

// As JSON.
const char* graph_describe(AnyGraph* g) {
    using std::to_string;
    const dmlc::Graph& graph = g->base();
    const auto ports = [](const std::vector<dmlc::TensorInfo>& all) {
        std::string text;
        for (const auto& port : all) {
            std::string axes;
            for (UINT i = 0; i < port.rank; ++i)
                axes += (i ? ",[" : "[") + to_string(port.sizes[i]) + "," + to_string(port.strides[i]) + "]";
            text +=
                (text.empty() ? "[" : ",[") + to_string(port.type) + "," + to_string(port.bytes) + ",[" + axes + "]]";
        }
        return "[" + text + "]";
    };
    return said({E_FAIL, "[" + ports(graph.inputs()) + "," + ports(graph.outputs()) + "," + ports(graph.states()) +
                             "," + to_string(int(graph.variant().layout)) + "," +
                             to_string(int(graph.variant().precision)) + "," + to_string(graph.partition_count()) +
                             "," + to_string(graph.requirements().descriptors) + "," +
                             to_string(graph.requirements().temporary_bytes) + "]"});
}

void narrow_all(const uint32_t* singles, uint16_t* halves, UINT count) {
    std::transform(singles, singles + count, halves, dmlc::detail::narrow);
}
void widen_all(const uint16_t* halves, float* singles, UINT count) {
    std::transform(halves, halves + count, singles, dmlc::detail::widen);
}
}
