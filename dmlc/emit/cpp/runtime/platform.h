// ---- Platform: headers, COM, errors and the system's libraries ----

#ifndef DML_TARGET_VERSION
#define DML_TARGET_VERSION 0x6400  // The default follows NTDDI_VERSION, and may leave graphs out.
#endif

#ifdef _WIN32
#include <d3d12.h>
#include <dxgi1_4.h>
#else
#include <wsl/winadapter.h>

#include <d3d12.h>
#include <dlfcn.h>
#include <dxcore.h>
#endif

#if defined(__MINGW32__) && !defined(_Maybenull_)
#define _Maybenull_
#endif
#include <DirectML.h>

#if DML_TARGET_VERSION < 0x2100
#error "DirectML.h was included without graphs: define DML_TARGET_VERSION as 0x6400 for the whole project."
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <limits>
#include <memory>
#include <new>
#include <string>
#include <utility>
#include <vector>

// Returns a failed Status from the calling function.
#define DMLC_TRY(expression)                                                             \
    do {                                                                                 \
        if (::dmlc::Status dmlc_status = (expression); !dmlc_status) return dmlc_status; \
    } while (false)

// Keeps a graph of thousands of operators quick to compile.
#ifdef _MSC_VER
#define DMLC_NOINLINE __declspec(noinline)
#else
#define DMLC_NOINLINE __attribute__((noinline))
#endif

namespace dmlc {

// True on success. A failure has an HRESULT and a message for people.
struct [[nodiscard]] Status {
    HRESULT code = S_OK;
    std::string message;

    explicit operator bool() const { return SUCCEEDED(code); }
};

// A buffer from `offset` on. The offset is a multiple of 16.
struct Buffer {
    Buffer(ID3D12Resource* buffer = nullptr, UINT64 start = 0) : resource(buffer), offset(start) {}

    ID3D12Resource* resource;
    UINT64 offset;
};

namespace detail {

struct Release {
    void operator()(IUnknown* object) const { object->Release(); }
};

template <class T>
using Ref = std::unique_ptr<T, Release>;

template <class T>
Ref<T> retain(T* object) {
    object->AddRef();
    return Ref<T>(object);
}

// Only MSVC's __uuidof knows the interfaces of DirectML.
template <class T>
inline constexpr GUID iid = T::has_no_known_iid;
#define DMLC_IID(Interface, a, b, c, ...) \
    template <>                           \
    inline constexpr GUID iid<Interface> = {a, b, c, {__VA_ARGS__}}
DMLC_IID(ID3D12Resource, 0x696442be, 0xa72e, 0x4059, 0xbc, 0x79, 0x5b, 0x5c, 0x98, 0x04, 0x0f, 0xad);
DMLC_IID(ID3D12DescriptorHeap, 0x8efb471d, 0x616c, 0x4f49, 0x90, 0xf7, 0x12, 0x7b, 0xb7, 0x63, 0xfa, 0x51);
DMLC_IID(IDMLDevice1, 0xa0884f9a, 0xd2be, 0x4355, 0xaa, 0x5d, 0x59, 0x01, 0x28, 0x1a, 0xd1, 0xd2);
DMLC_IID(IDMLOperator, 0x26caae7a, 0x3081, 0x4633, 0x95, 0x81, 0x22, 0x6f, 0xbe, 0x57, 0x69, 0x5d);
DMLC_IID(IDMLCompiledOperator, 0x6b15e56a, 0xbf5c, 0x4902, 0x92, 0xd8, 0xda, 0x3a, 0x65, 0x0a, 0xfe, 0xa4);
DMLC_IID(IDMLOperatorInitializer, 0x427c1113, 0x435c, 0x469c, 0x86, 0x76, 0x4d, 0x5d, 0xd0, 0x72, 0xf8, 0x13);
DMLC_IID(IDMLBindingTable, 0x29c687dc, 0xde74, 0x4e3b, 0xab, 0x00, 0x11, 0x68, 0xf2, 0xfc, 0x3c, 0xfc);
DMLC_IID(IDMLCommandRecorder, 0xe6857a76, 0x2e3e, 0x4fdd, 0xbf, 0xf4, 0x5d, 0x2b, 0xa1, 0x0f, 0xb4, 0x53);
#ifdef _WIN32
DMLC_IID(IDXGIFactory4, 0x1bc6ea02, 0xef36, 0x464f, 0xbf, 0x0c, 0x21, 0xca, 0x39, 0xe5, 0x16, 0x8a);
DMLC_IID(IDXGIAdapter1, 0x29038f61, 0x3839, 0x4626, 0x91, 0xfd, 0x08, 0x68, 0x79, 0x01, 0x1a, 0x05);
#else
DMLC_IID(IDXCoreAdapterFactory, 0x78ee5945, 0xc36e, 0x4b13, 0xa6, 0x69, 0x00, 0x5d, 0xd1, 0x1c, 0x0f, 0x06);
DMLC_IID(IDXCoreAdapter, 0xf0db4c7f, 0xfe5a, 0x42a2, 0xbd, 0x62, 0xf2, 0xa6, 0xcf, 0x6f, 0xc8, 0x3e);
#endif

// The last two arguments of a COM factory. `ref` holds the object once the full expression has ended.
#define DMLC_OUT(ref) \
    ::dmlc::detail::iid<typename std::remove_reference_t<decltype(ref)>::element_type>, ::dmlc::detail::Out(ref)

template <class T>
class Out {
public:
    explicit Out(Ref<T>& ref) : ref_(ref) {}
    ~Out() { ref_.reset(static_cast<T*>(object_)); }
    operator void**() { return &object_; }

private:
    Ref<T>& ref_;
    void* object_ = nullptr;
};

// Windows' libraries return a struct through a pointer that follows `this`. MinGW would put it first.
#if defined(_WIN32) && !defined(_MSC_VER)
template <class Result, class T>
Result returned(T* object, Result* (STDMETHODCALLTYPE T::*method)(Result*)) {
    Result result{};
    (object->*method)(&result);
    return result;
}

// DirectML.h, unlike d3d12.h, declares no such form, so the method is taken from its slot.
inline DML_BINDING_PROPERTIES binding_properties(IDMLDispatchable* dispatchable) {
    using Method = DML_BINDING_PROPERTIES*(STDMETHODCALLTYPE*)(IDMLDispatchable*, DML_BINDING_PROPERTIES*);
    const Method* methods;
    std::memcpy(&methods, static_cast<void*>(dispatchable), sizeof methods);
    DML_BINDING_PROPERTIES result{};
    methods[8](dispatchable, &result);
    return result;
}
#else
template <class T, class Method>
auto returned(T* object, Method method) {
    return (object->*method)();
}

inline DML_BINDING_PROPERTIES binding_properties(IDMLDispatchable* dispatchable) {
    return dispatchable->GetBindingProperties();
}
#endif

inline std::string describe(HRESULT code) {
    switch (code) {
        case E_INVALIDARG: return "E_INVALIDARG";
        case E_OUTOFMEMORY: return "E_OUTOFMEMORY";
        case E_NOINTERFACE: return "E_NOINTERFACE";
        case E_NOTIMPL: return "E_NOTIMPL";
        case E_FAIL: return "E_FAIL";
        case DXGI_ERROR_INVALID_CALL: return "DXGI_ERROR_INVALID_CALL";
        case DXGI_ERROR_UNSUPPORTED: return "DXGI_ERROR_UNSUPPORTED";
        case DXGI_ERROR_DEVICE_REMOVED: return "DXGI_ERROR_DEVICE_REMOVED";
        case DXGI_ERROR_DEVICE_HUNG: return "DXGI_ERROR_DEVICE_HUNG";
        case DXGI_ERROR_DEVICE_RESET: return "DXGI_ERROR_DEVICE_RESET";
        case DXGI_ERROR_DRIVER_INTERNAL_ERROR: return "DXGI_ERROR_DRIVER_INTERNAL_ERROR";
        case DXGI_ERROR_SDK_COMPONENT_MISSING: return "DXGI_ERROR_SDK_COMPONENT_MISSING";
    }
    char text[24];
    std::snprintf(text, sizeof text, "HRESULT 0x%08X", static_cast<unsigned>(code));
    return text;
}

inline Status check(HRESULT code, const char* action) {
    if (SUCCEEDED(code)) return {};
    return {code, std::string("cannot ") + action + ": " + describe(code)};
}

inline Status refuse(std::string why) { return {E_INVALIDARG, std::move(why)}; }

// A function of a system library, or null. On Windows, a copy beside the executable comes first.
// The library stays loaded, since its objects may outlive any graph.
template <class Function>
Function* system_function(const char* library, const char* name) {
#ifdef _WIN32
    const HMODULE module = LoadLibraryExA(library, nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    return module ? reinterpret_cast<Function*>(reinterpret_cast<void (*)()>(GetProcAddress(module, name))) : nullptr;
#else
    void* module = dlopen(library, RTLD_NOW);
    return module ? reinterpret_cast<Function*>(dlsym(module, name)) : nullptr;
#endif
}

inline std::filesystem::path executable_folder() {
#ifdef _WIN32
    std::wstring path(32768, L'\0');
    path.resize(GetModuleFileNameW(nullptr, path.data(), static_cast<DWORD>(path.size())));
    return std::filesystem::path(path).parent_path();
#else
    std::error_code ignored;
    return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
#endif
}

#ifdef _WIN32
using AdapterFactory = IDXGIFactory4;
inline constexpr const char* factory_function[] = {"dxgi.dll", "CreateDXGIFactory1"};
#else
using AdapterFactory = IDXCoreAdapterFactory;
inline constexpr const char* factory_function[] = {"libdxcore.so", "DXCoreCreateAdapterFactory"};
#endif

inline Ref<AdapterFactory> adapter_factory() {
    Ref<AdapterFactory> factory;
    const auto create = system_function<HRESULT WINAPI(REFIID, void**)>(factory_function[0], factory_function[1]);
    if (create) create(DMLC_OUT(factory));
    return factory;
}

// The PCI id of the adapter's vendor, or 0 for one that the system does not list, such as an NPU in DXGI.
inline UINT vendor_id(ID3D12Device* device) {
    const LUID luid = returned(device, &ID3D12Device::GetAdapterLuid);
    const auto factory = adapter_factory();
#ifdef _WIN32
    Ref<IDXGIAdapter1> adapter;
    DXGI_ADAPTER_DESC1 desc{};
    if (factory) factory->EnumAdapterByLuid(luid, DMLC_OUT(adapter));
    if (adapter) adapter->GetDesc1(&desc);
    return desc.VendorId;
#else
    Ref<IDXCoreAdapter> adapter;
    DXCoreHardwareID hardware{};
    if (factory) factory->GetAdapterByLuid(luid, DMLC_OUT(adapter));
    if (adapter) adapter->GetProperty(DXCoreAdapterProperty::HardwareID, sizeof hardware, &hardware);
    return hardware.vendorID;
#endif
}

inline constexpr char redistributable_hint[] =
    "; put DirectML's redistributable (the Microsoft.AI.DirectML package) beside the executable";

inline Status create_dml_device(ID3D12Device* device, DML_CREATE_DEVICE_FLAGS flags, Ref<IDMLDevice1>& dml) {
#ifdef _WIN32
    const char* library = "DirectML.dll";
#else
    const char* library = "libdirectml.so";
#endif
    const auto create = system_function<decltype(DMLCreateDevice1)>(library, "DMLCreateDevice1");
    if (!create) {
        return {DXGI_ERROR_UNSUPPORTED,
                std::string("no DirectML: ") + library + " is missing or too old" + redistributable_hint};
    }
    Status status = check(create(device, flags, DML_FEATURE_LEVEL_2_1, DMLC_OUT(dml)), "create a DirectML device");
    if (status.code == DXGI_ERROR_UNSUPPORTED || status.code == E_NOINTERFACE) status.message += redistributable_hint;
    return status;
}

// A committed buffer, which D3D12 fills with zeros. A size of 0 gives none.
inline Status create_buffer(ID3D12Device* device, D3D12_HEAP_TYPE type, UINT64 bytes, Ref<ID3D12Resource>& buffer) {
    if (bytes == 0) return {};
    D3D12_HEAP_PROPERTIES heap{};
    heap.Type = type;
    D3D12_RESOURCE_DESC desc{};
    desc.Dimension = D3D12_RESOURCE_DIMENSION_BUFFER;
    desc.Width = bytes;
    desc.Height = 1;
    desc.DepthOrArraySize = 1;
    desc.MipLevels = 1;
    desc.SampleDesc.Count = 1;
    desc.Layout = D3D12_TEXTURE_LAYOUT_ROW_MAJOR;
    if (type == D3D12_HEAP_TYPE_DEFAULT) desc.Flags = D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS;
    const auto state = type == D3D12_HEAP_TYPE_UPLOAD     ? D3D12_RESOURCE_STATE_GENERIC_READ
                       : type == D3D12_HEAP_TYPE_READBACK ? D3D12_RESOURCE_STATE_COPY_DEST
                                                          : D3D12_RESOURCE_STATE_COMMON;
    const std::string action = "allocate a buffer of " + std::to_string(bytes) + " bytes";
    return check(device->CreateCommittedResource(&heap, D3D12_HEAP_FLAG_NONE, &desc, state, nullptr, DMLC_OUT(buffer)),
                 action.c_str());
}

// Why `buffer` cannot hold `bytes` for DirectML, or null if it can.
inline const char* unfit(Buffer buffer, UINT64 bytes, UINT64 alignment = DML_MINIMUM_BUFFER_TENSOR_ALIGNMENT) {
    if (!buffer.resource) return "it is null";
    const D3D12_RESOURCE_DESC desc = returned(buffer.resource, &ID3D12Resource::GetDesc);
    if (desc.Dimension != D3D12_RESOURCE_DIMENSION_BUFFER) return "it is a texture";
    if (!(desc.Flags & D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS)) return "it lacks ALLOW_UNORDERED_ACCESS";
    if (buffer.offset % alignment) return "its offset is not aligned";
    if (buffer.offset > desc.Width || desc.Width - buffer.offset < bytes) return "it is too small";
    return nullptr;
}

// Holds a resource in one state until the end of the scope, and then leaves it in `after`.
class InState {
public:
    using State = D3D12_RESOURCE_STATES;

    InState(ID3D12GraphicsCommandList* list, ID3D12Resource* resource, State before, State during, State after)
        : list_(list), resource_(resource), during_(during), after_(after) {
        transition(before, during);
    }
    InState(ID3D12GraphicsCommandList* list, ID3D12Resource* resource, State during,
            State around = D3D12_RESOURCE_STATE_UNORDERED_ACCESS)
        : InState(list, resource, around, during, around) {}
    InState(const InState&) = delete;
    InState& operator=(const InState&) = delete;
    ~InState() { transition(during_, after_); }

private:
    void transition(State from, State to) const {
        if (from == to) return;
        D3D12_RESOURCE_BARRIER barrier{};
        barrier.Type = D3D12_RESOURCE_BARRIER_TYPE_TRANSITION;
        barrier.Transition = {resource_, D3D12_RESOURCE_BARRIER_ALL_SUBRESOURCES, from, to};
        list_->ResourceBarrier(1, &barrier);
    }

    ID3D12GraphicsCommandList* list_;
    ID3D12Resource* resource_;
    State during_, after_;
};

}  // namespace detail
}  // namespace dmlc
