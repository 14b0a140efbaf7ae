// The words in pinned memory through which a group's streams and its threads on the host see each other. The threads
// so need no CUDA call, and no lock or queue of CUDA's can hold them up.
#pragma once

#include <atomic>
#include <cstdint>

#include "tutti/cuda/peer_job.hpp"

namespace tutti::detail {

/// The counts wrap around.
struct stream_counters {
    // The stream writes these.
    alignas(128) std::uint32_t signals = 0;  ///< that staged data is ready
    std::uint32_t batch_edges = 0;           ///< the starts and ends of batches that it has passed, outside graphs
    std::uint32_t replayed = 0;              ///< the last start or end of a batch that it has passed in a graph

    std::uint32_t differing_rank = UINT32_MAX;  ///< one whose value a kernel has found to be unlike the others'

    // The stream waits for these.
    alignas(128) std::uint32_t ops_done = 0;  ///< by the proxy
    std::uint32_t captures_done =
        0;  ///< the captured batches among those, for graphs, which outlast a wrap of the former

    peer_signals peers;

    static std::uint32_t read(std::uint32_t& counter) {
        return std::atomic_ref(counter).load(std::memory_order_acquire);
    }

    static bool has_reached(std::uint32_t& counter, std::uint32_t value) {
        return static_cast<std::int32_t>(read(counter) - value) >= 0;
    }

    static void advance(std::uint32_t& counter, std::uint32_t value) {
        std::atomic_ref(counter).store(value, std::memory_order_release);
    }
};

}  // namespace tutti::detail
