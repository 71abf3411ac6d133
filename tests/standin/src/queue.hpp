// Queues and fences. Work runs as late as it can: only when the host waits for it, and no further.
#pragma once

#ifndef _WIN32
#include <sys/eventfd.h>
#include <unistd.h>
#endif

#include "command_list.hpp"

namespace standin {

// Like the kernel, it holds a reference of its own, so the caller may close its handle at any time.
struct Event {
    Event(const Event&) = delete;
#ifdef _WIN32
    HANDLE handle = nullptr;
    explicit Event(HANDLE given) {
        DuplicateHandle(GetCurrentProcess(), given, GetCurrentProcess(), &handle, 0, FALSE, DUPLICATE_SAME_ACCESS);
    }
    ~Event() { CloseHandle(handle); }
    void set() { SetEvent(handle); }
#else
    int descriptor;
    explicit Event(HANDLE given) : descriptor(dup(int(intptr_t(given)))) {}
    ~Event() { close(descriptor); }
    void set() { eventfd_write(descriptor, 1); }
#endif
};

struct Fence;
inline void runUntil(Fence* fence, UINT64 value);

struct Fence : Child<ID3D12Fence> {
    // A look or two at a fence gets the GPU nowhere; a loop of them counts as waiting.
    static constexpr int pollsThatWait = 4;

    UINT64 value;
    std::multimap<UINT64, Event> events;

    explicit Fence(UINT64 initial) : value(initial) {}

    void destroy() override { events.clear(); }

    UINT64 completed() { return FAILED(removedReason()) ? UINT64_MAX : value; }

    void setEvents() {
        for (; !events.empty() && events.begin()->first <= completed(); events.erase(events.begin()))
            events.begin()->second.set();
    }

    UINT64 OnGetCompletedValue() override {
        if (++home->pollsInARow >= pollsThatWait) runUntil(this, value + 1);
        return completed();
    }

    HRESULT OnSetEventOnCompletion(UINT64 awaited, HANDLE event) override {
        if (event) events.emplace(awaited, event);
        runUntil(this, awaited);
        setEvents();
        require(event || completed() >= awaited, "this wait would never end");
        return S_OK;
    }

    HRESULT OnSignal(UINT64 reached) override {
        value = reached;
        setEvents();
        return S_OK;
    }
};

struct CommandQueue : Child<ID3D12CommandQueue> {
    struct Step {
        Submission submission;
        std::vector<std::shared_ptr<int>> recordings;
        Fence* signals = nullptr;
        Fence* awaits = nullptr;
        UINT64 value = 0;
    };

    D3D12_COMMAND_QUEUE_DESC desc;
    std::deque<Step> steps;
    bool hung = false, running = false;

    explicit CommandQueue(const D3D12_COMMAND_QUEUE_DESC& desc) : desc(desc) {}

    void hang(bool hangs) override { hung = hangs; }

    void push(Step step) {
        step.submission.use(this);
        for (int* counter : step.submission.counters) ++*counter;
        steps.push_back(std::move(step));
    }

    bool willSignal(Fence* fence, UINT64 value) {
        return std::any_of(steps.begin(), steps.end(), [&](Step& s) { return s.signals == fence && s.value >= value; });
    }

    // False if the queue is blocked.
    bool runStep() {
        if (hung || running || steps.empty() || FAILED(removedReason())) return false;
        running = true;
        Step& step = steps.front();
        if (step.awaits) runUntil(step.awaits, step.value);
        bool ready = !step.awaits || step.awaits->value >= step.value;
        try {
            for (auto& work : step.submission.work)
                if (SUCCEEDED(removedReason())) work();
        } catch (const Violation& violation) {
            report("on the GPU: " + violation.rule);
            remove(DXGI_ERROR_DEVICE_HUNG);
        }
        if (ready) {
            for (int* counter : step.submission.counters) --*counter;
            if (step.signals) step.signals->OnSignal(step.value);
            steps.pop_front();
        }
        running = false;
        return ready;
    }

    void OnExecuteCommandLists(UINT count, ID3D12CommandList* const* lists) override {
        requireNotRemoved();
        Step step;
        for (UINT at = 0; at < count; ++at) {
            auto list = argument<CommandList>(lists[at], "the command list");
            require(!list->open, "the command list is not closed");
            require(list->type == desc.Type, "the command list is of another type than the queue");
            require(list->allocator->resets == list->allocatorResets, "the list's allocator was reset after recording");
            require(!*list->executions, "the command list's previous execution has not finished");
            step.recordings.push_back(list->executions);
            step.submission.counters.push_back(list->executions.get());
            step.submission.use(list->allocator);
            for (auto& command : list->commands) command(step.submission);
        }
        for (Resource* resource : step.submission.resources) resource->decay();
        push(std::move(step));
    }

    HRESULT pushFenceStep(Fence* Step::*role, ID3D12Fence* pointer, UINT64 value) {
        requireNotRemoved();
        Step step;
        step.submission.use(step.*role = argument<Fence>(pointer, "the fence"));
        step.value = value;
        push(std::move(step));
        return S_OK;
    }

    HRESULT OnSignal(ID3D12Fence* fence, UINT64 value) override { return pushFenceStep(&Step::signals, fence, value); }
    HRESULT OnWait(ID3D12Fence* fence, UINT64 value) override { return pushFenceStep(&Step::awaits, fence, value); }
    D3D12_COMMAND_QUEUE_DESC OnGetDesc() override { return desc; }
};

template <class T>
std::vector<T*> live(World& scene) {
    std::vector<T*> found;
    for (Object* object : scene.objects)
        if (auto typed = object->references ? dynamic_cast<T*>(object) : nullptr) found.push_back(typed);
    return found;
}

inline void runUntil(Fence* fence, UINT64 value) {
    for (CommandQueue* queue : live<CommandQueue>(*fence->home))
        while (fence->completed() < value && queue->willSignal(fence, value) && queue->runStep()) {}
}

}  // namespace standin
