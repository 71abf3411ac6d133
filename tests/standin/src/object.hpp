// What every object shares: reference counts, the call log, injected faults and violations.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

#include "sdk.hpp"

namespace standin {

// As floats, these bytes are NaN.
constexpr int poison = 0xFF;

struct Object;

struct AdapterSettings {
    const char* description;
    UINT vendorId, featureLevel;
    bool fp16, hardware, integrated, computeOnly;
};

struct Fault {
    std::string method;
    int skip;
    HRESULT result;
    bool removes, hangs;
};

// One test's settings and findings.
struct World {
    std::vector<AdapterSettings> adapters;
    bool debugLayersInstalled = true, debugLayerEnabled = false, needsTemporary = true;
    UINT64 memoryLimit = UINT64_MAX;
    std::vector<Fault> faults;

    std::vector<Object*> objects;
    std::map<std::string, UINT64> calls;
    std::vector<std::string> violations;
    UINT64 memoryInUse = 0;
    int pollsInARow = 0;
};

inline std::recursive_mutex apiLock;
inline std::shared_ptr<World> world = std::make_shared<World>();

// The caller broke a documented rule.
struct Violation {
    std::string rule;
};

// The call fails, through no fault of the caller's.
struct Failure {
    HRESULT result;
};

template <class... Parts>
std::string text(const Parts&... parts) {
    std::ostringstream out;
    (out << ... << parts);
    return out.str();
}

template <class... Parts>
void require(bool holds, const Parts&... rule) {
    if (!holds) throw Violation{text(rule...)};
}

[[noreturn]] inline void unimplemented() { throw Violation{"the stand-in does not implement this"}; }

inline UINT64 alignUp(UINT64 value, UINT64 multiple) { return (value + multiple - 1) / multiple * multiple; }

// An object's shell is never freed, so that a use after release is reported and does not crash.
struct Object {
    std::shared_ptr<World> home = world;
    const char* kind;
    Object* parent = nullptr;
    ULONG references = 1;
    // How many submissions that use it the queue has yet to run.
    int inFlight = 0;

    static inline std::map<const void*, Object*> byPointer;

    Object(const char* kind, const void* pointer) : kind(kind) {
        home->objects.push_back(this);
        byPointer[pointer] = this;
    }

    virtual void destroy() {}
    virtual HRESULT removedReason() { return parent ? parent->removedReason() : S_OK; }
    virtual void remove(HRESULT reason) {
        if (parent) parent->remove(reason);
    }
    virtual void log(const std::string& message) {
        if (parent) parent->log(message);
    }
    virtual void hang(bool) {}

    Object* root() { return parent ? parent->root() : this; }

    void adopt(Object* child) {
        child->parent = this;
        ++references;
    }

    ULONG release() {
        if (--references) return references;
        if (inFlight && SUCCEEDED(removedReason())) {
            report(text(kind, " was released while the GPU may still use it"));
            root()->remove(DXGI_ERROR_DEVICE_HUNG);
        }
        destroy();
        if (parent) parent->release();
        return 0;
    }

    void report(const std::string& violation) {
        home->violations.push_back(violation);
        log(violation);
    }

    void requireNotRemoved() {
        if (FAILED(removedReason())) throw Failure{DXGI_ERROR_DEVICE_REMOVED};
    }

    // The implementation behind an argument.
    template <class T>
    T* argument(const void* pointer, const char* name) {
        T* found = find<T>(pointer, name);
        require(found->root() == root(), name, " belongs to another device");
        return found;
    }

    template <class T>
    static T* find(const void* pointer, const char* name) {
        auto entry = byPointer.find(pointer);
        T* found = entry == byPointer.end() ? nullptr : dynamic_cast<T*>(entry->second);
        require(found, name, pointer ? " is not of the right interface" : " is null");
        require(found->references, name, " is used after its release");
        return found;
    }
};

inline void applyFaults(Object* self, const std::string& method) {
    auto& faults = world->faults;
    for (auto at = faults.begin(); at != faults.end(); ++at) {
        if (at->method != method || at->skip--) continue;
        Fault fault = *at;
        faults.erase(at);
        if (fault.hangs)
            for (Object* object : world->objects) object->hang(true);
        if (fault.removes && self) self->root()->remove(fault.result);
        if (!fault.hangs && !fault.removes) throw Failure{fault.result};
        return;
    }
}

// Runs one API call. Misuse gives E_INVALIDARG or, in a method without an HRESULT, removes the device.
template <class Body>
auto call(Object* self, const std::string& method, Body body) -> decltype(body()) {
    using Result = decltype(body());
    constexpr bool hasHresult = std::is_same_v<Result, HRESULT>;
    std::lock_guard held(apiLock);
    World& scene = self ? *self->home : *world;
    ++scene.calls[method];
    if (method.find("GetCompletedValue") == method.npos && method.find("RemovedReason") == method.npos)
        scene.pollsInARow = 0;
    [[maybe_unused]] HRESULT result = E_INVALIDARG;
    try {
        require(!self || self->references, "the object is used after its release");
        applyFaults(self, method);
        return body();
    } catch (const Failure& failure) {
        result = failure.result;
    } catch (const Violation& violation) {
        std::string message = method + ": " + violation.rule;
        self ? self->report(message) : scene.violations.push_back(message);
        if (self && !hasHresult) self->remove(DXGI_ERROR_INVALID_CALL);
    }
    if constexpr (hasHresult) return result;
    else return Result();
}

// For each interface, interfaces.inc defines a Shim that sends method M through call() to a virtual OnM.
template <class Interface>
struct Shim;

template <class Interface>
struct Com : Shim<Interface> {
    HRESULT OnQueryInterface(REFIID iid, void** out) override {
        *out = nullptr;
        if (!Shim<Interface>::implements(iid)) return E_NOINTERFACE;
        ++this->references;
        *out = static_cast<Interface*>(this);
        return S_OK;
    }
    ULONG OnAddRef() override { return ++this->references; }
    ULONG OnRelease() override { return this->release(); }
};

// Hands a new object to the caller.
template <class T>
HRESULT give(T* created, Object* parent, REFIID iid, void** out) {
    if (parent) parent->adopt(created);
    HRESULT result = out ? created->OnQueryInterface(iid, out) : S_FALSE;
    created->release();
    return result;
}

#include "interfaces.inc"

}  // namespace standin
