// Contexts, and the checks that every handle passes on its way in.
#pragma once

#include <array>
#include <map>
#include <set>

#include "gpu/doubles/ordering.hpp"

struct CUctx_st {
    int device = 0;
    CUstream_st* default_stream = nullptr;
    bool kernels_loaded = false;
    std::set<int> peers{};  ///< the other GPUs whose memory its kernels may use
};

namespace test::gpu::doubles {

inline constexpr int invalid_handle = 400;

inline thread_local context_handle context_of_thread = nullptr;

inline std::map<int, CUctx_st>& open_contexts() { return lasting<std::map<int, CUctx_st>>(); }

inline CUctx_st& open_context(int device) {
    const auto [entry, fresh] = open_contexts().try_emplace(device);
    if (fresh) {
        entry->second = {device, &new_stream(device)};
        entry->second.default_stream->is_default = true;
        process().has_context = true;
    }
    return entry->second;
}

inline CUctx_st& current_context(const char* call) {
    require(context_of_thread != nullptr, call, " with no current context would make one on GPU 0");
    return *context_of_thread;
}

inline CUstream_st& stream_of(stream_handle stream, const char* call) {
    if (stream == nullptr) return *current_context(call).default_stream;
    if (tutti::detail::is_per_thread(stream)) {
        thread_local std::array<CUstream_st*, 64> of_device{};
        const int device = current_context(call).device;
        CUstream_st*& own = of_device.at(static_cast<std::size_t>(device));
        return *(own = own != nullptr ? own : &new_stream(device));
    }
    require(!stream->destroyed, call, " on a destroyed stream");
    return *stream;
}

inline CUstream_st& unreserved_stream(stream_handle stream, const char* call) {
    CUstream_st& found = stream_of(stream, call);
    require(found.launches_to_come == 0, call, " on a stream whose NCCL launch is still in progress");
    return found;
}

/// Waits while its queue is full.
inline CUstream_st& stream_to_enqueue_on(stream_handle stream, const char* call) {
    CUstream_st& found = unreserved_stream(stream, call);
    if (found.captured_in == nullptr) wait_for_space(found);
    return found;
}

/// Holds the mutex for a call that acts on the current context.
class call_in_context {
public:
    explicit call_in_context(const char* name) : name_(name), context_(&current_context(name)) {}

    [[nodiscard]] const char* name() const { return name_; }
    [[nodiscard]] CUctx_st& context() const { return *context_; }
    [[nodiscard]] CUstream_st& stream(stream_handle handle) const { return stream_of(handle, name_); }
    [[nodiscard]] CUstream_st& target(stream_handle handle) const { return stream_to_enqueue_on(handle, name_); }

    [[nodiscard]] CUevent_st& event(event_handle handle) const {
        require(handle != nullptr && !handle->destroyed, name_, " with a null or destroyed event");
        return *handle;
    }

private:
    locked lock_;
    const char* name_;
    CUctx_st* context_;
};

}  // namespace test::gpu::doubles
