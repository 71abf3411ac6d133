// The library's exports: the real entry points, then the controls that tests reach through StandIn.
#include "dml_device.hpp"

using namespace standin;

extern "C" {

HRESULT WINAPI D3D12CreateDevice(IUnknown* adapter, D3D_FEATURE_LEVEL level, REFIID iid, void** out) {
    return call(nullptr, __func__, [&] { return Device::create(adapter, level, iid, out); });
}

HRESULT WINAPI D3D12GetDebugInterface(REFIID iid, void** out) {
    return call(nullptr, __func__, [&] {
        return world->debugLayersInstalled ? give(new Debug, nullptr, iid, out) : DXGI_ERROR_SDK_COMPONENT_MISSING;
    });
}

HRESULT WINAPI DMLCreateDevice(ID3D12Device* device, DML_CREATE_DEVICE_FLAGS flags, REFIID iid, void** out) {
    return call(nullptr, __func__, [&] { return DmlDevice::create(device, flags, DML_FEATURE_LEVEL_1_0, iid, out); });
}

HRESULT WINAPI DMLCreateDevice1(ID3D12Device* device, DML_CREATE_DEVICE_FLAGS flags, DML_FEATURE_LEVEL least, REFIID iid, void** out) {
    return call(nullptr, __func__, [&] { return DmlDevice::create(device, flags, least, iid, out); });
}

#ifdef _WIN32
HRESULT WINAPI CreateDXGIFactory1(REFIID iid, void** out) {
    return call(nullptr, __func__, [&] { return give(new AdapterFactory, nullptr, iid, out); });
}

HRESULT WINAPI CreateDXGIFactory2(UINT, REFIID iid, void** out) { return CreateDXGIFactory1(iid, out); }
#else
HRESULT DXCoreCreateAdapterFactory(REFIID iid, void** out) {
    return call(nullptr, __func__, [&] { return give(new AdapterFactory, nullptr, iid, out); });
}
#endif

void standin_reset(decltype(host) callback, const AdapterSettings* adapters, int count, bool debugLayers, bool temporary) {
    std::lock_guard held(apiLock);
    host = callback;
    world = std::make_shared<World>();
    world->adapters.assign(adapters, adapters + count);
    world->debugLayersInstalled = debugLayers;
    world->needsTemporary = temporary;
}

void standin_reply(const char* reply) { hostReply = reply; }

void standin_limit_memory(UINT64 bytes) { world->memoryLimit = bytes; }

void standin_inject(const char* method, int skip, HRESULT result, bool removes, bool hangs) {
    std::lock_guard held(apiLock);
    world->faults.push_back({method, skip, result, removes, hangs});
}

void standin_remove(HRESULT reason) {
    std::lock_guard held(apiLock);
    for (Device* device : live<Device>(*world)) device->remove(reason);
}

void standin_hang(bool hangs) {
    std::lock_guard held(apiLock);
    for (Object* object : world->objects) object->hang(hangs);
    if (!hangs)
        for (CommandQueue* queue : live<CommandQueue>(*world))
            while (queue->runStep()) {}
}

void standin_clear_violations() {
    std::lock_guard held(apiLock);
    world->violations.clear();
}

// Records of a kind, a name and a number, with the fields split by \x1f and the records by \x1e.
const char* standin_report() {
    std::lock_guard held(apiLock);
    static std::string report;
    report = text("memory\x1f\x1f", world->memoryInUse);
    auto add = [](const char* kind, const std::string& name, UINT64 number) { report += text('\x1e', kind, '\x1f', name, '\x1f', number); };
    for (auto& [method, count] : world->calls) add("call", method, count);
    for (Object* object : live<Object>(*world)) add("live", object->kind, 1);
    for (auto& violation : world->violations) add("violation", violation, 1);
    return report.c_str();
}

}
