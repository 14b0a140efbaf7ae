// For tests of calls through the kernel over peer memory.
#pragma once

#include "gpu/failures.hpp"

namespace test::gpu {

/// For data that `where` reduces by the kernel, which is an error to fall back from.
inline layout over_peers(const layout& where, const std::string& algorithm) {
    return where.with("TUTTI_ALGORITHM", algorithm).with("TUTTI_FALLBACK", "0");
}

inline bool uses_peer_memory(gpu_communicator& gpu) { return gpu.plan(4096).algorithm.starts_with("peer<"); }

/// One island alone in one step or two, or two with the kernel as the inner level of a hierarchy.
struct peer_layout {
    int island_size;
    std::string algorithm;

    [[nodiscard]] bool is_alone() const { return algorithm.find('+') == std::string::npos; }
    [[nodiscard]] int size() const { return island_size + (is_alone() ? 0 : 2); }

    /// The body gets data on which one call has been made.
    void run(const std::function<void(gpu_communicator&, device_span<float>, stream_handle)>& body) const {
        std::vector<int> islands(static_cast<std::size_t>(size()), 1);
        std::fill_n(islands.begin(), island_size, 0);
        const islands_file file(islands);
        on_gpus(over_peers(file.of(processes(size())), algorithm), [&](gpu_communicator& gpu, stream_handle stream) {
            const buffer<float> data(gpu.device(), std::vector<float>(20'000), stream);
            gpu.all_reduce(data.span(), tutti::sum, stream);
            gpu.synchronize(stream);
            EXPECT(uses_peer_memory(gpu));
            gpu.barrier();
            body(gpu, data.span(), stream);
        });
    }
};

inline std::vector<peer_layout> peer_layouts() {
    return {{2, "one_step"},      {3, "two_step"},      {4, "one_step"},          {8, "two_step"},
            {2, "one_step+ring"}, {3, "two_step+tree"}, {4, "one_step+one_step"}, {8, "one_step+ring"}};
}

}  // namespace test::gpu
