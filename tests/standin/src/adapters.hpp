// Adapters: through DXGI on Windows, and through DXCore on WSL.
#pragma once

#include "object.hpp"

namespace standin {

struct AdapterIdentity {
    static constexpr UINT64 driverVersion = 0x0001'0002'0003'0004;

    UINT index;
    const AdapterSettings& settings() const { return world->adapters[index]; }
    LUID luid() const { return {0x1000 + index, 1}; }
    UINT64 memory() const { return settings().hardware && !settings().integrated ? UINT64(8) << 30 : 0; }
};

inline std::vector<UINT> allAdapters() {
    std::vector<UINT> order;
    for (UINT index = 0; index < world->adapters.size(); ++index) order.push_back(index);
    return order;
}

inline void preferHardware(std::vector<UINT>& order, bool integrated) {
    auto rank = [&](UINT index) {
        return std::pair(!world->adapters[index].hardware, world->adapters[index].integrated != integrated);
    };
    std::stable_sort(order.begin(), order.end(), [&](UINT a, UINT b) { return rank(a) < rank(b); });
}

inline UINT adapterWith(LUID luid, HRESULT otherwise) {
    UINT index = luid.LowPart - 0x1000;
    if (luid.HighPart != 1 || index >= world->adapters.size()) throw Failure{otherwise};
    return index;
}

#ifdef _WIN32

struct Adapter : Com<IDXGIAdapter1>, AdapterIdentity {
    explicit Adapter(UINT index) : AdapterIdentity{index} {}

    template <class Desc>
    HRESULT describe(Desc* desc) {
        *desc = {};
        MultiByteToWideChar(CP_UTF8, 0, settings().description, -1, desc->Description, 128);
        desc->VendorId = settings().vendorId;
        desc->DedicatedVideoMemory = memory();
        desc->AdapterLuid = luid();
        return S_OK;
    }
    HRESULT OnCheckInterfaceSupport(REFGUID name, LARGE_INTEGER* version) override {
        if (name != __uuidof(IDXGIDevice)) return DXGI_ERROR_UNSUPPORTED;
        version->QuadPart = driverVersion;
        return S_OK;
    }
    HRESULT OnGetDesc(DXGI_ADAPTER_DESC* desc) override { return describe(desc); }
    HRESULT OnGetDesc1(DXGI_ADAPTER_DESC1* desc) override {
        describe(desc);
        desc->Flags = settings().hardware ? DXGI_ADAPTER_FLAG_NONE : DXGI_ADAPTER_FLAG_SOFTWARE;
        return S_OK;
    }
};

struct AdapterFactory : Com<IDXGIFactory6> {
    HRESULT OnEnumAdapterByGpuPreference(UINT at, DXGI_GPU_PREFERENCE preference, REFIID iid, void** out) override {
        auto order = allAdapters();
        if (preference) preferHardware(order, preference == DXGI_GPU_PREFERENCE_MINIMUM_POWER);
        return at < order.size() ? give(new Adapter(order[at]), this, iid, out) : DXGI_ERROR_NOT_FOUND;
    }
    HRESULT OnEnumAdapters1(UINT at, IDXGIAdapter1** out) override {
        return OnEnumAdapterByGpuPreference(at, DXGI_GPU_PREFERENCE_UNSPECIFIED, __uuidof(IDXGIAdapter1), (void**)out);
    }
    HRESULT OnEnumAdapterByLuid(LUID luid, REFIID iid, void** out) override {
        return give(new Adapter(adapterWith(luid, DXGI_ERROR_NOT_FOUND)), this, iid, out);
    }
    HRESULT OnEnumWarpAdapter(REFIID iid, void** out) override {
        for (UINT index : allAdapters())
            if (!world->adapters[index].hardware) return give(new Adapter(index), this, iid, out);
        return DXGI_ERROR_NOT_FOUND;
    }
};

#else

struct Adapter : Com<IDXCoreAdapter>, AdapterIdentity {
    explicit Adapter(UINT index) : AdapterIdentity{index} {}

    template <class T>
    static std::string bytes(const T& value) {
        return std::string(reinterpret_cast<const char*>(&value), sizeof value);
    }

    // Empty for a property that it does not have.
    std::string property(DXCoreAdapterProperty which) {
        switch (which) {
        case DXCoreAdapterProperty::InstanceLuid: return bytes(luid());
        case DXCoreAdapterProperty::DriverVersion: return bytes(driverVersion);
        case DXCoreAdapterProperty::DriverDescription: return std::string(settings().description) + '\0';
        case DXCoreAdapterProperty::HardwareID: return bytes(DXCoreHardwareID{settings().vendorId, 0, 0, 0});
        case DXCoreAdapterProperty::HardwareIDParts: return bytes(DXCoreHardwareIDParts{settings().vendorId, 0, 0, 0, 0});
        case DXCoreAdapterProperty::DedicatedAdapterMemory: return bytes(memory());
        case DXCoreAdapterProperty::IsHardware: return bytes(settings().hardware);
        case DXCoreAdapterProperty::IsIntegrated: return bytes(settings().integrated);
        default: return {};
        }
    }

    static bool has(const AdapterSettings& adapter, REFGUID attribute) {
        return attribute == DXCORE_ADAPTER_ATTRIBUTE_D3D12_CORE_COMPUTE ||
               (attribute == DXCORE_ADAPTER_ATTRIBUTE_D3D12_GENERIC_ML && adapter.computeOnly) ||
               (attribute == DXCORE_ADAPTER_ATTRIBUTE_D3D12_GRAPHICS && !adapter.computeOnly);
    }

    bool OnIsValid() override { return true; }
    bool OnIsAttributeSupported(REFGUID attribute) override { return has(settings(), attribute); }
    bool OnIsPropertySupported(DXCoreAdapterProperty which) override { return !property(which).empty(); }
    HRESULT OnGetPropertySize(DXCoreAdapterProperty which, size_t* size) override {
        *size = property(which).size();
        return *size ? S_OK : DXGI_ERROR_UNSUPPORTED;
    }
    HRESULT OnGetProperty(DXCoreAdapterProperty which, size_t size, void* data) override {
        std::string value = property(which);
        if (value.empty()) return DXGI_ERROR_UNSUPPORTED;
        require(size >= value.size(), "the buffer has ", size, " bytes, and the property ", value.size());
        std::memcpy(data, value.data(), value.size());
        return S_OK;
    }
};

struct AdapterList : Com<IDXCoreAdapterList> {
    std::vector<UINT> order;

    uint32_t OnGetAdapterCount() override { return order.size(); }
    bool OnIsStale() override { return false; }
    bool OnIsAdapterPreferenceSupported(DXCoreAdapterPreference) override { return true; }
    HRESULT OnGetAdapter(uint32_t at, REFIID iid, void** out) override {
        return at < order.size() ? give(new Adapter(order[at]), nullptr, iid, out) : E_INVALIDARG;
    }
    HRESULT OnSort(uint32_t count, const DXCoreAdapterPreference* preferences) override {
        require(count && preferences, "there are no preferences");
        while (count--) {
            if (preferences[count] == DXCoreAdapterPreference::Hardware)
                std::stable_partition(order.begin(), order.end(), [](UINT at) { return world->adapters[at].hardware; });
            else
                preferHardware(order, preferences[count] == DXCoreAdapterPreference::MinimumPower);
        }
        return S_OK;
    }
};

struct AdapterFactory : Com<IDXCoreAdapterFactory> {
    HRESULT OnCreateAdapterList(uint32_t count, const GUID* attributes, REFIID iid, void** out) override {
        require(count && attributes, "there are no attributes");
        auto list = new AdapterList;
        for (UINT index : allAdapters()) {
            auto has = [&](REFGUID attribute) { return Adapter::has(world->adapters[index], attribute); };
            if (std::all_of(attributes, attributes + count, has)) list->order.push_back(index);
        }
        return give(list, this, iid, out);
    }
    HRESULT OnGetAdapterByLuid(const LUID& luid, REFIID iid, void** out) override {
        return give(new Adapter(adapterWith(luid, E_INVALIDARG)), this, iid, out);
    }
};

#endif

}  // namespace standin
