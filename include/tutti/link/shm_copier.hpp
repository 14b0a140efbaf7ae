// How a writer fills its staging space.
//
// Ordinary stores are best where the readers share a cache with it. Where they do not, as on another socket or chiplet,
// each store must first take its line back from them, and stores that go past the caches are over twice as fast. No
// table says which holds: a virtual machine's cores move. So the writer measures, which changes no result.
#pragma once

#include <cstddef>

#include "tutti/core/copy.hpp"
#include "tutti/core/time.hpp"

namespace tutti::detail {

/// Picks between the two kinds of store by measuring both. The choice changes only after two measurements in a row
/// favour the other.
class store_choice {
public:
    [[nodiscard]] bool streams() const { return streams_; }

    /// Counts a copy. A measurement takes as long as many small ones, so those count for less.
    bool is_measurement_due(std::size_t bytes) {
        uncounted_bytes_ += bytes;
        if (uncounted_bytes_ < least_counted) return false;
        uncounted_bytes_ = 0;
        return --copies_to_measurement_ == 0;
    }

    /// Of the same number of bytes. A reader pays for streaming too, so that must win by a margin.
    void record(clock::duration cached, clock::duration streamed) {
        const bool other_is_better = streams_ ? 4 * cached < 5 * streamed : 2 * cached > 3 * streamed;
        if (other_is_better && in_doubt_) streams_ = !streams_;
        in_doubt_ = other_is_better && !in_doubt_;
        copies_to_measurement_ = in_doubt_ ? soon : seldom;
    }

private:
    // Odd, so that the measurements do not all fall on the same step of an algorithm.
    static constexpr int soon = 3;
    static constexpr int seldom = 61;
    static constexpr std::size_t least_counted = 16 << 10;

    std::size_t uncounted_bytes_ = 0;
    int copies_to_measurement_ = soon;
    bool streams_ = false;
    bool in_doubt_ = false;
};

class staging_copier {
public:
    /// A release store that follows publishes the copy.
    void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
        if (!can_stream || bytes < least_streamed) return copy_bytes(to, from, bytes);
        if (choice_.is_measurement_due(bytes)) return try_both(to, from, bytes);
        choice_.streams() ? stream_bytes(to, from, bytes) : copy_bytes(to, from, bytes);
    }

private:
    /// Below this, waiting for memory takes longer than taking back a few lines.
    static constexpr std::size_t least_streamed = 1024;

    [[gnu::noinline]] void try_both(std::byte* to, const std::byte* from, std::size_t bytes) {
        const std::size_t half = bytes / 128 * 64;
        const clock::time_point start = clock::now();
        copy_bytes(to, from, half);
        finish_stores();
        const clock::time_point middle = clock::now();
        stream_bytes(to + half, from + half, bytes - half);
        finish_stores();
        choice_.record(middle - start, clock::now() - middle);
    }

    store_choice choice_;
};

}  // namespace tutti::detail
