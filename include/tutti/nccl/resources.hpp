#pragma once

#include <memory>

#include "tutti/cuda/device.hpp"
#include "tutti/nccl/arena.hpp"
#include "tutti/nccl/handle.hpp"
#include "tutti/nccl/peer_memory.hpp"
#include "tutti/nccl/stream_counters.hpp"

namespace tutti::detail {

/// All that one rank holds of CUDA's and NCCL's. Destroying it waits for the GPU, so that is the reaper's job.
struct device_resources {
    device_resources(const device& on, int ranks)
        : gpu(on),
          scratch(allocator_of<device_memory>(on)),
          staging(allocator_of<pinned_memory>(on)),
          for_each_rank(on, static_cast<std::size_t>(ranks) * (sizeof(float) + 1)),
          counter_memory(on, sizeof(stream_counters)),
          last_call(on),
          last_captured_call(on),
          ordering(on),
          own_stream(on) {
        std::construct_at(counter_memory.as<stream_counters>());
    }

    [[nodiscard]] stream_counters& counters() const { return *counter_memory.as<stream_counters>(); }

    device gpu;
    std::unique_ptr<peer_memory> peers;  ///< it goes last, once freeing the rest has waited for the GPU
    arena scratch;
    arena staging;
    /// A float for each, and then a byte for each. Freeing it waits for the GPU, which `scratch`'s allocator may not.
    device_memory for_each_rank;
    pinned_memory counter_memory;
    device_event last_call;
    device_event last_captured_call;
    device_event ordering;     ///< for a wait that follows its record at once
    device_stream own_stream;  ///< stands in for a per-thread one
    std::shared_ptr<void> first_test;
    std::shared_ptr<void> peer_test;

    std::shared_ptr<nccl_handle> comm;  ///< null where NCCL reaches no other rank
};

}  // namespace tutti::detail
