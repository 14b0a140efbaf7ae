#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tutti/core/call.hpp"
#include "tutti/core/raw_buffer.hpp"
#include "tutti/plan/program.hpp"
#include "tutti/reduce/job.hpp"
#include "tutti/reduce/mean.hpp"

namespace tutti::detail {

/// What a call reduces with.
struct reducer {
    reduce_kernel kernel;
    void* function;
    std::size_t element_bytes;
};

inline reducer reducer_of(const call& what) { return {what.kernel, what.function, what.element_bytes}; }

/// The memory that running a program takes, kept from call to call. It is sized by pieces, never by the message.
struct workspace {
    enum class source_state : std::uint8_t { awaited, borrowed, ready };

    // One entry for each source of the current receive. A borrowed source is still the transport's.
    std::vector<source_state> states;
    std::vector<const std::byte*> sources;
    std::vector<std::uint32_t> source_weights;
    std::vector<double> scales;

    std::vector<std::uint32_t> result_weights;  ///< for each task: how many ranks its result stands for
    raw_buffer recv_buffer;
    raw_buffer scratch;

    void fit(const program& steps, bool needs_recv_buffer) {
        if (steps.most_sources() > states.size() || steps.task_count() > result_weights.size()) grow(steps);
        if (needs_recv_buffer) recv_buffer.reserve(steps.recv_buffer_bytes());
        scratch.reserve(steps.scratch_bytes());
    }

    /// Combines the first `count` sources, in a group of so many ranks.
    void reduce(const reducer& with, const fingerprint& call, int ranks, std::byte* target, std::size_t count,
                std::size_t bytes, partial_copy* copy = nullptr) {
        if (bytes == 0) return;
        reduce_job job{target, {sources.data(), count}, bytes, scales.data(), 1, with.function, with.element_bytes};
        job.copy = copy;
        if (call.op == operation::avg)
            job.divisor =
                weigh_mean(call.type, {source_weights.data(), count}, static_cast<std::uint32_t>(ranks), scales);
        with.kernel(job);
    }

private:
    [[gnu::noinline]] void grow(const program& steps) {
        const std::size_t most = std::max(steps.most_sources(), states.size());
        sources.resize(most);
        source_weights.resize(most);
        scales.resize(most);
        states.resize(most);
        result_weights.resize(std::max(steps.task_count(), result_weights.size()));
    }
};

}  // namespace tutti::detail
