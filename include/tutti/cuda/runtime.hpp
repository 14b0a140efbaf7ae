// The one table through which tutti calls CUDA. It needs none of CUDA's headers, so any compiler can include it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming): CUDA's own names
struct CUstream_st;
struct CUevent_st;
struct CUctx_st;
// NOLINTEND(readability-identifier-naming)

namespace tutti {

/// A `cudaStream_t`.
using stream_handle = CUstream_st*;

namespace detail {

using event_handle = CUevent_st*;
using context_handle = CUctx_st*;

/// Whether it is `cudaStreamPerThread`, which names another stream on each thread.
inline bool is_per_thread(stream_handle stream) { return reinterpret_cast<std::uintptr_t>(stream) == 2; }

struct memory_place {
    enum class kind : std::uint8_t { pageable, pinned, device, managed } is = kind::pageable;
    int device = 0;  ///< for device memory
};

/// A `cudaIpcMemHandle_t`.
using ipc_handle = std::array<char, 64>;

/// Each function returns a `cudaError_t`, and leaves none behind for `cudaGetLastError`.
struct cuda_table {
    static constexpr int success = 0;
    static constexpr int not_ready = 600;
    static constexpr int relaxed_capture = 2;

    // These make no context, and need none.
    const char* (*explain)(int code) = nullptr;
    int (*count_devices)(int* count) = nullptr;
    int (*bus_id)(char* text, int capacity, int device) = nullptr;
    int (*locate)(const void* pointer, memory_place* found) = nullptr;
    int (*current)(context_handle* context) = nullptr;  ///< of this thread; null if it has none
    int (*make_current)(context_handle context) = nullptr;
    int (*exchange_capture_mode)(int* mode) = nullptr;

    /// Makes the device's primary context, and keeps it for good. It does not make it current.
    int (*open_device)(context_handle* context, int device) = nullptr;

    // The rest act on the current context. With none, CUDA would make one on device 0.
    int (*allocate)(void** memory, std::size_t bytes) = nullptr;
    int (*release)(void* memory) = nullptr;  ///< waits for all work on the device
    int (*allocate_pinned)(void** memory, std::size_t bytes) = nullptr;
    int (*release_pinned)(void* memory) = nullptr;  ///< likewise

    /// Of a whole allocation, which may be released only once every import of it is closed.
    int (*export_memory)(ipc_handle* made, void* memory) = nullptr;
    int (*import_memory)(void** memory, const ipc_handle* handle) = nullptr;  ///< only another process's
    int (*close_import)(void* memory) = nullptr;
    /// Lets kernels use all memory of another GPU of this process. It may be called again.
    int (*enable_peer_access)(int device) = nullptr;

    int (*make_stream)(stream_handle* made) = nullptr;  ///< one that does not wait for the default stream
    int (*destroy_stream)(stream_handle stream) = nullptr;
    int (*query_stream)(stream_handle stream) = nullptr;
    int (*capture_of)(stream_handle stream, std::uint64_t* id) = nullptr;  ///< 0 if it is not being captured

    int (*make_event)(event_handle* made) = nullptr;
    int (*destroy_event)(event_handle event) = nullptr;
    int (*query_event)(event_handle event) = nullptr;

    // These only enqueue.
    int (*record)(event_handle event, stream_handle stream) = nullptr;
    int (*await_event)(stream_handle stream, event_handle event) = nullptr;
    /// In any direction, between ranges that do not overlap. With pageable memory it may wait for the stream.
    int (*copy)(void* to, const void* from, std::size_t bytes, stream_handle stream) = nullptr;
    /// `word` is pinned. The host sees what the stream wrote before it, once it sees the value.
    int (*write_word)(stream_handle stream, std::uint32_t* word, std::uint32_t value) = nullptr;
    /// Blocks the stream, with no kernel running, until `int32_t(*word - value) >= 0`.
    int (*await_word)(stream_handle stream, const std::uint32_t* word, std::uint32_t value) = nullptr;
};

}  // namespace detail
}  // namespace tutti
