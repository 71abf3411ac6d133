// ---- Graph: the resources of a compiled graph, and the commands that run it ----

namespace dmlc {

enum class Layout { automatic, nchw, nhwc };
enum class Precision { automatic, fp16, fp32 };

struct Options {
    // How many dispatches may be recorded and not yet finished on the GPU.
    UINT frames_in_flight = 3;
    // Overrides. Creation fails if the graph was compiled without such a variant.
    Layout layout = Layout::automatic;
    Precision precision = Precision::automatic;
    // The app's own DirectML device, made on the same D3D12 device. If null, the graph makes one with `dml_flags`.
    IDMLDevice* dml_device = nullptr;
    DML_CREATE_DEVICE_FLAGS dml_flags = DML_CREATE_DEVICE_FLAG_NONE;
    // The app supplies these through `use_descriptors` and `use_temporary`, and the graph allocates none.
    bool app_descriptors = false;
    bool app_temporary = false;
};

// The graph as lowered for one kind of adapter.
struct Variant {
    UINT vendor_id;  // 0 for all vendors.
    Layout layout;
    Precision precision;
    UINT feature_level;  // A DML_FEATURE_LEVEL.
};

// What DirectML asks for at the current dims.
struct Requirements {
    UINT descriptors = 0;  // For initialization and all frames in flight.
    UINT64 temporary_bytes = 0;
    UINT64 persistent_bytes = 0;
};

namespace detail {

struct NamedType {
    DML_TENSOR_DATA_TYPE type;
    const char* name;
};

struct VariantCode {
    Variant variant;
    const NamedType* types;  // Those of its tensors, up to one without a name.
    UINT buffer_count;
    void (*build)(Builder&, const Size* dims);
    const WeightCopy* copies;
    size_t copy_count;
};

// All that is generated for one graph.
struct Definition {
    const char* name;
    WeightsHeader weights;
    const char* const* dim_names;
    // Gives the reason why the graph cannot be built at `dims`, or null.
    const char* (*broken_guard)(const Size* dims);
    // In order of preference.
    const VariantCode* variants;
    size_t variant_count;

    const VariantCode* begin() const { return variants; }
    const VariantCode* end() const { return variants + variant_count; }
};

inline const char* missing_type(IDMLDevice* dml, const NamedType* types) {
    for (; types->name; ++types) {
        const DML_FEATURE_QUERY_TENSOR_DATA_TYPE_SUPPORT asked{types->type};
        DML_FEATURE_DATA_TENSOR_DATA_TYPE_SUPPORT answer{};
        dml->CheckFeatureSupport(DML_FEATURE_TENSOR_DATA_TYPE_SUPPORT, sizeof asked, &asked, sizeof answer, &answer);
        if (!answer.IsSupported) return types->name;
    }
    return nullptr;
}

inline Status select_variant(const Definition& definition, ID3D12Device* device, IDMLDevice* dml,
                             const Options& options, const VariantCode*& chosen) {
    std::vector<DML_FEATURE_LEVEL> levels{DML_FEATURE_LEVEL_2_1};
    for (const auto& code : definition) levels.push_back(DML_FEATURE_LEVEL(code.variant.feature_level));
    const DML_FEATURE_QUERY_FEATURE_LEVELS asked{Builder::count(levels), levels.data()};
    DML_FEATURE_DATA_FEATURE_LEVELS level{};
    DMLC_TRY(check(dml->CheckFeatureSupport(DML_FEATURE_FEATURE_LEVELS, sizeof asked, &asked, sizeof level, &level),
                   "query the feature level"));

    const UINT vendor = vendor_id(device);
    const auto suits = [&](const VariantCode* code) {
        return !code->variant.vendor_id || code->variant.vendor_id == vendor;
    };
    std::string why = "it was compiled without a variant of that layout and precision";
    chosen = nullptr;
    for (const auto& code : definition) {
        const Variant& variant = code.variant;
        if (options.layout != Layout::automatic && options.layout != variant.layout) continue;
        if (options.precision != Precision::automatic && options.precision != variant.precision) continue;
        if (variant.feature_level > static_cast<UINT>(level.MaxSupportedFeatureLevel)) {
            why = "it needs DirectML feature level " + std::to_string(variant.feature_level >> 12) + "." +
                  std::to_string((variant.feature_level >> 8) & 15) + redistributable_hint;
        } else if (const char* type = missing_type(dml, code.types)) {
            why = std::string("the device has no ") + type;
        } else if (!chosen || (!suits(chosen) && suits(&code))) {
            chosen = &code;
        }
    }
    return chosen ? Status{} : Status{DXGI_ERROR_UNSUPPORTED, why};
}

// Graphs do not run in place, so state alternates between two buffers.
struct StateBuffers {
    Ref<ID3D12Resource> initial, pair[2];
    size_t current = 0;
    bool filled = false;
};

// All that depends on the dims.
struct Instance : Compiled {
    struct Needs {
        DML_BINDING_PROPERTIES properties;
        Ref<ID3D12Resource> persistent;
    };

    std::vector<Needs> needs;  // Of each partition.
    Requirements requirements;
    UINT initializer_descriptors = 0, frame_descriptors = 0;
    Ref<IDMLBindingTable> table;
    Ref<ID3D12DescriptorHeap> heap;
    D3D12_CPU_DESCRIPTOR_HANDLE cpu_start{};
    D3D12_GPU_DESCRIPTOR_HANDLE gpu_start{};
    Ref<ID3D12Resource> temporary, app_weights, shared;
    UINT64 temporary_offset = 0;
    std::shared_ptr<StateBuffers> state;
    // Released by `release_upload`. The upload holds the app's weights, DirectML's and the initial state.
    Ref<IDMLOperatorInitializer> initializer;
    Ref<ID3D12Resource> upload, dml_weights;
    bool initialized = false;
    // Room for the longest binding table, so that a dispatch allocates nothing.
    std::vector<DML_BUFFER_BINDING> ranges;
    std::vector<DML_BINDING_DESC> bindings;
};

}  // namespace detail

// The base of each generated class. It is not thread-safe. The GPU must be done with it before it is destroyed.
class Graph {
public:
    // Records the upload of the weights and DirectML's initialization: once after `create` and each `resize`.
    Status record_initialize(ID3D12GraphicsCommandList* list) { return reported(initialize(list)); }

    // Frees what only initialization needs, and all that `resize` replaced.
    // Call it once the GPU has finished the list of `record_initialize`, and the dispatches before that.
    void release_upload() {
        if (!now_ || !now_->initialized) return;
        retired_.clear();
        now_->table->Reset(nullptr);  // It holds a reference to the initializer.
        now_->initializer.reset();
        now_->upload.reset();
        now_->dml_weights.reset();
    }

    // Lends `requirements().descriptors` descriptors of a shader-visible heap, from index `first` on.
    // The app sets that heap on its lists. Call this before `record_initialize`.
    Status use_descriptors(ID3D12DescriptorHeap* heap, UINT first = 0) {
        if (!now_ || !options_.app_descriptors || !heap) {
            return reported(detail::refuse("use_descriptors needs a heap, and a graph created with app_descriptors"));
        }
        const auto desc = detail::returned(heap, &ID3D12DescriptorHeap::GetDesc);
        if (desc.Type != descriptor_type || !(desc.Flags & D3D12_DESCRIPTOR_HEAP_FLAG_SHADER_VISIBLE) ||
            UINT64{first} + now_->requirements.descriptors > desc.NumDescriptors) {
            return reported(detail::refuse("the heap must be shader-visible CBV_SRV_UAV, with room for " +
                                           std::to_string(now_->requirements.descriptors) + " descriptors"));
        }
        now_->heap = detail::retain(heap);
        locate_descriptors(*now_, first);
        return {};
    }

    // Lends `requirements().temporary_bytes` at a multiple of 256. Graphs on one queue can share them.
    Status use_temporary(Buffer buffer) {
        if (!now_ || !options_.app_temporary) {
            return reported(detail::refuse("use_temporary needs a graph created with app_temporary"));
        }
        const UINT64 bytes = now_->requirements.temporary_bytes;
        if (bytes == 0) return {};
        if (const char* why = detail::unfit(buffer, bytes, DML_TEMPORARY_BUFFER_ALIGNMENT)) {
            return reported(cannot_hold("the temporary data", bytes, why));
        }
        now_->temporary = detail::retain(buffer.resource);
        now_->temporary_offset = buffer.offset;
        return {};
    }

    // Records a return of all state to its initial values.
    Status record_reset_state(ID3D12GraphicsCommandList* list) {
        DMLC_TRY(reported(ready(list)));
        if (now_->state_bytes) reset_state(list);
        return {};
    }

    // All of these are empty until `create` succeeds.
    Variant variant() const { return now_ ? code_->variant : Variant{}; }
    const Requirements& requirements() const { return described().requirements; }
    const std::vector<TensorInfo>& inputs() const { return described().inputs; }
    const std::vector<TensorInfo>& outputs() const { return described().outputs; }
    const std::vector<TensorInfo>& states() const { return described().states; }
    size_t partition_count() const { return described().partitions.size(); }

    // Where the next dispatch reads `states()[index]`, which is where the last one recorded left it.
    Buffer state_buffer(size_t index) const {
        for (const detail::Place& place : described().places) {
            if (place.home == Home::state_read && place.port == index) return locate(place, nullptr, nullptr);
        }
        return {};
    }

protected:
    using Sizes = detail::Sizes;

    explicit Graph(const detail::Definition& definition) : definition_(&definition) {}
    Graph(Graph&&) = default;
    Graph& operator=(Graph&&) = default;
    ~Graph() = default;

    Status create_at(ID3D12Device* device, const Weights& weights, Sizes dims, const Options& options) {
        if (now_) return reported(detail::refuse("it has been created already"));
        DMLC_TRY(reported(open(device, weights, options)));
        return reported(instantiate(dims));
    }

    Status resize_to(Sizes dims) { return reported(now_ ? instantiate(dims) : detail::refuse(not_created)); }

    Status record(ID3D12GraphicsCommandList* list, std::initializer_list<Buffer> inputs,
                  std::initializer_list<Buffer> outputs, UINT64 frame, size_t partition) {
        return reported(dispatch(list, inputs.begin(), outputs.begin(), frame, partition));
    }

    static constexpr size_t all_partitions = ~size_t{0};

private:
    using Home = detail::Home;
    using Instance = detail::Instance;
    static constexpr auto descriptor_type = D3D12_DESCRIPTOR_HEAP_TYPE_CBV_SRV_UAV;
    static constexpr UINT max_descriptors = 1000000;  // In a shader-visible heap, on all hardware.
    static constexpr char not_created[] = "create has not succeeded";

    const Instance& described() const {
        static const Instance none{};
        return now_ ? *now_ : none;
    }

    Status reported(Status status) const {
        if (status) return status;
        status.message = definition_->name + (": " + status.message);
        if (status.code == DXGI_ERROR_DEVICE_REMOVED && device_) {
            const HRESULT reason = dml_ ? dml_->GetDeviceRemovedReason() : device_->GetDeviceRemovedReason();
            status.message += " (reason: " + detail::describe(reason) + "); make a new device and a new graph";
        }
        return status;
    }

    static Status cannot_hold(const std::string& what, UINT64 bytes, const char* why) {
        return detail::refuse("the buffer for " + what + " (" + std::to_string(bytes) + " bytes) is unfit: " + why);
    }

    Status open(ID3D12Device* device, const Weights& weights, const Options& options) {
        if (!device) return detail::refuse("the device is null");
        if (options.frames_in_flight < 1) return detail::refuse("frames_in_flight must be at least 1");
        device_ = detail::retain(device);
        weights_ = weights;
        options_ = options;
        descriptor_bytes_ = device->GetDescriptorHandleIncrementSize(descriptor_type);
        if (!options.dml_device) {
            DMLC_TRY(detail::create_dml_device(device, options.dml_flags, dml_));
        } else if (FAILED(options.dml_device->QueryInterface(DMLC_OUT(dml_)))) {
            return {E_NOINTERFACE, std::string("this DirectML cannot compile graphs") + detail::redistributable_hint};
        }
        DMLC_TRY(detail::check(dml_->CreateCommandRecorder(DMLC_OUT(recorder_)), "create a command recorder"));
        return detail::select_variant(*definition_, device, dml_.get(), options, code_);
    }

    // Nothing changes unless all of it succeeds.
    Status instantiate(Sizes dims) {
        const bool empty = std::count(dims.begin(), dims.end(), 0) > 0;
        if (const char* why = empty ? "dims must be at least 1" : definition_->broken_guard(dims.begin())) {
            std::string message = why;
            for (size_t i = 0; i < dims.size(); ++i) {
                message +=
                    (i ? ", " : "; got ") + (definition_->dim_names[i] + ("=" + std::to_string(dims.begin()[i])));
            }
            return detail::refuse(message);
        }
        detail::LoadedWeights weights;
        DMLC_TRY(weights.load(weights_, definition_->weights));
        detail::Builder builder(dml_.get(), code_->buffer_count);
        code_->build(builder, dims.begin());
        DMLC_TRY(builder.status);

        auto next = std::make_unique<Instance>();
        static_cast<detail::Compiled&>(*next) = std::move(builder.result);
        DMLC_TRY(measure(*next));
        DMLC_TRY(allocate(*next));
        DMLC_TRY(fill_upload(*next, weights));
        if (now_) retired_.push_back(std::move(now_));
        now_ = std::move(next);
        return {};
    }

    Status measure(Instance& next) const {
        std::vector<IDMLCompiledOperator*> all;
        for (const auto& partition : next.partitions) all.push_back(partition.compiled.get());
        DMLC_TRY(detail::check(
            dml_->CreateOperatorInitializer(detail::Builder::count(all), all.data(), DMLC_OUT(next.initializer)),
            "create the initializer"));
        const auto initializer = detail::binding_properties(next.initializer.get());
        Requirements& total = next.requirements;
        total.temporary_bytes = initializer.TemporaryResourceSize;
        next.initializer_descriptors = (std::max)(initializer.RequiredDescriptorCount, 1u);
        size_t slots = 0;
        for (const auto& partition : next.partitions) {
            auto properties = detail::binding_properties(partition.compiled.get());
            properties.RequiredDescriptorCount = (std::max)(properties.RequiredDescriptorCount, 1u);
            next.needs.push_back({properties, nullptr});
            next.frame_descriptors += properties.RequiredDescriptorCount;
            total.temporary_bytes = (std::max)(total.temporary_bytes, properties.TemporaryResourceSize);
            total.persistent_bytes += properties.PersistentResourceSize;
            slots = (std::max)({slots, partition.inputs.size(), partition.outputs.size()});
        }
        const UINT64 descriptors =
            next.initializer_descriptors + UINT64{options_.frames_in_flight} * next.frame_descriptors;
        if (descriptors > max_descriptors) {
            return detail::refuse(std::to_string(descriptors) +
                                  " descriptors do not fit a heap; lower frames_in_flight");
        }
        total.descriptors = static_cast<UINT>(descriptors);
        next.ranges.resize(slots);
        next.bindings.resize(slots);
        return {};
    }

    Status allocate(Instance& next) const {
        const auto buffer = [&](UINT64 bytes, detail::Ref<ID3D12Resource>& made) {
            return detail::create_buffer(device_.get(), D3D12_HEAP_TYPE_DEFAULT, bytes, made);
        };
        for (auto& needs : next.needs) DMLC_TRY(buffer(needs.properties.PersistentResourceSize, needs.persistent));
        if (!options_.app_temporary) DMLC_TRY(buffer(next.requirements.temporary_bytes, next.temporary));
        DMLC_TRY(buffer(next.app_weight_bytes, next.app_weights));
        DMLC_TRY(buffer(next.dml_weight_bytes, next.dml_weights));
        DMLC_TRY(buffer(next.shared_bytes, next.shared));

        const auto same_sizes = [](const TensorInfo& a, const TensorInfo& b) {
            return std::equal(a.sizes, a.sizes + 8, b.sizes);
        };
        if (now_ && std::equal(next.states.begin(), next.states.end(), now_->states.begin(), same_sizes)) {
            next.state = now_->state;
        } else {
            next.state = std::make_shared<detail::StateBuffers>();
            DMLC_TRY(buffer(next.state_bytes, next.state->initial));
            for (auto& half : next.state->pair) DMLC_TRY(buffer(next.state_bytes, half));
        }

        if (!options_.app_descriptors) {
            const D3D12_DESCRIPTOR_HEAP_DESC desc{descriptor_type, next.requirements.descriptors,
                                                  D3D12_DESCRIPTOR_HEAP_FLAG_SHADER_VISIBLE, 0};
            DMLC_TRY(
                detail::check(device_->CreateDescriptorHeap(&desc, DMLC_OUT(next.heap)), "create a descriptor heap"));
            locate_descriptors(next, 0);
        }
        return detail::check(dml_->CreateBindingTable(nullptr, DMLC_OUT(next.table)), "create a binding table");
    }

    void locate_descriptors(Instance& instance, UINT first) const {
        ID3D12DescriptorHeap* heap = instance.heap.get();
        instance.cpu_start = detail::returned(heap, &ID3D12DescriptorHeap::GetCPUDescriptorHandleForHeapStart);
        instance.gpu_start = detail::returned(heap, &ID3D12DescriptorHeap::GetGPUDescriptorHandleForHeapStart);
        instance.cpu_start.ptr += SIZE_T{first} * descriptor_bytes_;
        instance.gpu_start.ptr += UINT64{first} * descriptor_bytes_;
    }

    static UINT64 upload_offset(const Instance& instance, Home home) {
        if (home == Home::app_weights) return 0;
        return instance.app_weight_bytes + (home == Home::dml_weights ? 0 : instance.dml_weight_bytes);
    }

    Status fill_upload(Instance& next, const detail::LoadedWeights& weights) const {
        const UINT64 bytes = upload_offset(next, Home::state_read) + next.state_bytes;
        if (bytes == 0) return {};
        DMLC_TRY(detail::create_buffer(device_.get(), D3D12_HEAP_TYPE_UPLOAD, bytes, next.upload));
        void* mapped = nullptr;
        const D3D12_RANGE nothing_read{0, 0};
        DMLC_TRY(detail::check(next.upload->Map(0, &nothing_read, &mapped), "map the upload buffer"));
        auto* start = static_cast<uint8_t*>(mapped);
        std::memset(start + upload_offset(next, Home::state_read), 0, static_cast<size_t>(next.state_bytes));
        for (size_t i = 0; i < code_->copy_count; ++i) {
            const detail::Place& place = next.places[code_->copies[i].buffer];
            detail::unpack(code_->copies[i], weights.payload(), start + upload_offset(next, place.home) + place.offset,
                           place.bytes);
        }
        next.upload->Unmap(0, nullptr);
        return {};
    }

    Status usable(ID3D12GraphicsCommandList* list) const {
        if (!now_) return detail::refuse(not_created);
        if (!list) return detail::refuse("the command list is null");
        if (!now_->heap) return detail::refuse("call use_descriptors first");
        if (!now_->temporary && now_->requirements.temporary_bytes) return detail::refuse("call use_temporary first");
        return alive();
    }

    Status ready(ID3D12GraphicsCommandList* list) const {
        DMLC_TRY(usable(list));
        return now_->initialized ? Status{} : detail::refuse("call record_initialize first");
    }

    // DirectML reports a bad binding only by removing its device.
    Status alive() const {
        if (SUCCEEDED(dml_->GetDeviceRemovedReason())) return {};
        return {DXGI_ERROR_DEVICE_REMOVED, "the device has been removed"};
    }

    Status initialize(ID3D12GraphicsCommandList* list) {
        DMLC_TRY(usable(list));
        Instance& now = *now_;
        if (now.initialized) return detail::refuse("record_initialize has been called already");
        DMLC_TRY(open_table(now.initializer.get(), 0, now.initializer_descriptors));

        // Each partition's inputs are one array, with only DirectML's weights in it; its output is its persistent data.
        const size_t count = now.partitions.size();
        std::vector<std::vector<DML_BUFFER_BINDING>> ranges(count);
        std::vector<DML_BUFFER_ARRAY_BINDING> arrays(count);
        std::vector<DML_BUFFER_BINDING> persistent(count);
        std::vector<DML_BINDING_DESC> inputs(count), outputs(count);
        for (size_t i = 0; i < count; ++i) {
            for (UINT id : now.partitions[i].inputs) {
                const detail::Place& place = now.places[id];
                const DML_BUFFER_BINDING range{now.dml_weights.get(), place.offset, place.bytes};
                ranges[i].push_back(place.home == Home::dml_weights ? range : DML_BUFFER_BINDING{});
            }
            arrays[i] = {detail::Builder::count(ranges[i]), ranges[i].data()};
            inputs[i] = {DML_BINDING_TYPE_BUFFER_ARRAY, &arrays[i]};
            persistent[i] = {now.needs[i].persistent.get(), 0, now.needs[i].properties.PersistentResourceSize};
            outputs[i] = binding(persistent[i]);
        }
        now.table->BindInputs(detail::Builder::count(inputs), inputs.data());
        now.table->BindOutputs(detail::Builder::count(outputs), outputs.data());
        bind_temporary(detail::binding_properties(now.initializer.get()).TemporaryResourceSize);

        upload(list, Home::app_weights, now.app_weights.get(), now.app_weight_bytes);
        upload(list, Home::dml_weights, now.dml_weights.get(), now.dml_weight_bytes);
        if (now.state_bytes && !std::exchange(now.state->filled, true)) {
            upload(list, Home::state_read, now.state->initial.get(), now.state_bytes);
            reset_state(list);
        }
        set_heap(list);
        record_table(list, now.initializer.get());
        now.initialized = true;
        return alive();
    }

    void upload(ID3D12GraphicsCommandList* list, Home home, ID3D12Resource* fresh, UINT64 bytes) const {
        if (bytes == 0) return;
        const detail::InState written(list, fresh, D3D12_RESOURCE_STATE_COMMON, D3D12_RESOURCE_STATE_COPY_DEST,
                                      D3D12_RESOURCE_STATE_UNORDERED_ACCESS);
        list->CopyBufferRegion(fresh, 0, now_->upload.get(), upload_offset(*now_, home), bytes);
    }

    void reset_state(ID3D12GraphicsCommandList* list) const {
        const detail::StateBuffers& state = *now_->state;
        const detail::InState read(list, state.initial.get(), D3D12_RESOURCE_STATE_COPY_SOURCE);
        const detail::InState written(list, state.pair[state.current].get(), D3D12_RESOURCE_STATE_COPY_DEST);
        list->CopyBufferRegion(state.pair[state.current].get(), 0, state.initial.get(), 0, now_->state_bytes);
    }

    Status dispatch(ID3D12GraphicsCommandList* list, const Buffer* inputs, const Buffer* outputs, UINT64 frame,
                    size_t only) {
        DMLC_TRY(ready(list));
        Instance& now = *now_;
        const size_t count = now.partitions.size();
        const size_t first = only == all_partitions ? 0 : only, last = only == all_partitions ? count : only + 1;
        if (last > count) return detail::refuse("it has " + std::to_string(count) + " partitions");
        DMLC_TRY(check_ports(inputs, outputs));

        set_heap(list);
        UINT descriptor =
            now.initializer_descriptors + static_cast<UINT>(frame % options_.frames_in_flight) * now.frame_descriptors;
        for (size_t i = 0; i < last; descriptor += now.needs[i++].properties.RequiredDescriptorCount) {
            if (i < first) continue;
            const detail::Partition& partition = now.partitions[i];
            const DML_BINDING_PROPERTIES& needs = now.needs[i].properties;
            DMLC_TRY(open_table(partition.compiled.get(), descriptor, needs.RequiredDescriptorCount));
            now.table->BindInputs(detail::Builder::count(partition.inputs),
                                  bindings(partition.inputs, inputs, outputs));
            now.table->BindOutputs(detail::Builder::count(partition.outputs),
                                   bindings(partition.outputs, inputs, outputs));
            bind_temporary(needs.TemporaryResourceSize);
            if (needs.PersistentResourceSize) {
                const DML_BUFFER_BINDING range{now.needs[i].persistent.get(), 0, needs.PersistentResourceSize};
                const DML_BINDING_DESC desc = binding(range);
                now.table->BindPersistentResource(&desc);
            }
            record_table(list, partition.compiled.get());
        }
        if (last == count) now.state->current ^= 1;
        return alive();
    }

    // Catches here, with a name, what DirectML would answer by removing the device.
    Status check_ports(const Buffer* inputs, const Buffer* outputs) const {
        const auto& written = now_->outputs;
        for (const auto* ports : {&std::as_const(now_->inputs), &written}) {
            for (size_t i = 0; i < ports->size(); ++i) {
                const TensorInfo& port = (*ports)[i];
                const Buffer buffer = (ports == &written ? outputs : inputs)[i];
                const char* why = port.bytes ? detail::unfit(buffer, port.bytes) : nullptr;
                for (size_t j = 0; j < (ports == &written ? i : written.size()) && port.bytes && !why; ++j) {
                    if (buffer.resource == outputs[j].resource &&
                        buffer.offset < outputs[j].offset + written[j].bytes &&
                        outputs[j].offset < buffer.offset + port.bytes) {
                        why = "it overlaps an output";
                    }
                }
                if (why) return cannot_hold(port.name, port.bytes, why);
            }
        }
        return {};
    }

    Buffer locate(const detail::Place& place, const Buffer* inputs, const Buffer* outputs) const {
        const detail::StateBuffers& state = *now_->state;
        switch (place.home) {
            case Home::input: return inputs[place.port];
            case Home::output: return outputs[place.port];
            case Home::state_read: return {state.pair[state.current].get(), place.offset};
            case Home::state_write: return {state.pair[state.current ^ 1].get(), place.offset};
            case Home::app_weights: return {now_->app_weights.get(), place.offset};
            case Home::shared: return {now_->shared.get(), place.offset};
            default: return {};  // DirectML took its weights at initialization.
        }
    }

    static DML_BINDING_DESC binding(const DML_BUFFER_BINDING& range) {
        return range.Buffer ? DML_BINDING_DESC{DML_BINDING_TYPE_BUFFER, &range}
                            : DML_BINDING_DESC{DML_BINDING_TYPE_NONE, nullptr};
    }

    const DML_BINDING_DESC* bindings(const std::vector<UINT>& ids, const Buffer* inputs, const Buffer* outputs) {
        for (size_t slot = 0; slot < ids.size(); ++slot) {
            const detail::Place& place = now_->places[ids[slot]];
            const Buffer buffer = locate(place, inputs, outputs);
            now_->ranges[slot] = {buffer.resource, buffer.offset, place.bytes};
            now_->bindings[slot] = binding(now_->ranges[slot]);
        }
        return ids.empty() ? nullptr : now_->bindings.data();
    }

    Status open_table(IDMLDispatchable* dispatchable, UINT first, UINT count) {
        DML_BINDING_TABLE_DESC desc{dispatchable, now_->cpu_start, now_->gpu_start, count};
        desc.CPUDescriptorHandle.ptr += SIZE_T{first} * descriptor_bytes_;
        desc.GPUDescriptorHandle.ptr += UINT64{first} * descriptor_bytes_;
        return detail::check(now_->table->Reset(&desc), "reset the binding table");
    }

    void bind_temporary(UINT64 bytes) {
        const DML_BUFFER_BINDING range{now_->temporary.get(), now_->temporary_offset, bytes};
        const DML_BINDING_DESC desc = binding(range);
        if (bytes) now_->table->BindTemporaryResource(&desc);
    }

    void set_heap(ID3D12GraphicsCommandList* list) const {
        ID3D12DescriptorHeap* heap = now_->heap.get();
        if (!options_.app_descriptors) list->SetDescriptorHeaps(1, &heap);
    }

    // The barrier orders this dispatch before all that reads its outputs or reuses its temporary data.
    void record_table(ID3D12GraphicsCommandList* list, IDMLDispatchable* dispatchable) {
        recorder_->RecordDispatch(list, dispatchable, now_->table.get());
        D3D12_RESOURCE_BARRIER barrier{};
        barrier.Type = D3D12_RESOURCE_BARRIER_TYPE_UAV;
        list->ResourceBarrier(1, &barrier);
    }

    const detail::Definition* definition_;
    const detail::VariantCode* code_ = nullptr;
    Options options_;
    Weights weights_;
    UINT descriptor_bytes_ = 0;
    detail::Ref<ID3D12Device> device_;
    detail::Ref<IDMLDevice1> dml_;
    detail::Ref<IDMLCommandRecorder> recorder_;
    std::unique_ptr<Instance> now_;
    std::vector<std::unique_ptr<Instance>> retired_;
};

}  // namespace dmlc
