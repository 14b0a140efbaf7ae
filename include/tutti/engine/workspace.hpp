#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <vector>

#include "tutti/plan/program.hpp"

namespace tutti::detail {

/// Bytes that grow and never shrink. They are not cleared, so what a transport does not use is never paged in.
class raw_buffer {
public:
    void reserve(std::size_t bytes) {
        if (bytes <= capacity_) return;
        start_.reset(static_cast<std::byte*>(::operator new(bytes, alignment)));
        capacity_ = bytes;
    }

    [[nodiscard]] std::byte* data() const { return start_.get(); }

private:
    static constexpr std::align_val_t alignment{64};

    struct release {
        void operator()(std::byte* start) const { ::operator delete(start, alignment); }
    };

    std::unique_ptr<std::byte, release> start_;
    std::size_t capacity_ = 0;
};

/// The memory that running a program takes, kept from call to call. It is sized by pieces, never by the message.
struct workspace {
    enum class source_state : std::uint8_t { awaited, held, ready };

    // One entry for each source of the current receipt. A held source is still the transport's.
    std::vector<source_state> states;
    std::vector<const std::byte*> sources;
    std::vector<std::uint32_t> source_weights;
    std::vector<double> scales;

    std::vector<std::uint32_t> result_weights;  ///< for each task: how many ranks its result stands for
    raw_buffer landing;
    raw_buffer scratch;

    void fit(const program& steps, bool lands) {
        if (steps.most_sources() > states.size() || steps.task_count() > result_weights.size()) grow(steps);
        if (lands) landing.reserve(steps.landing_bytes());
        scratch.reserve(steps.scratch_bytes());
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
