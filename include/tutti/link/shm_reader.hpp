// The reader's side of one route in shared memory, and its guess at where the next message will lie.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tutti/core/copy.hpp"
#include "tutti/link/shm_buffer_pool.hpp"
#include "tutti/link/shm_segment.hpp"
#include "tutti/os/doorbell.hpp"

namespace tutti::detail {

struct shm_reader {
    std::span<const shm_slot> slots;  ///< a power of two
    std::atomic<std::uint32_t>* read_count = nullptr;
    doorbell* bell = nullptr;
    std::span<const std::byte> staging;
    std::uint32_t read = 0;
    std::uint32_t sent_at_release = 0;               ///< what its rank had sent by then, to anyone
    shm_slot::elsewhere reading{};                   ///< until it is released
    std::size_t next_offset = 0;                     ///< in staging
    std::array<const std::byte*, 3> last_buffers{};  ///< from a pool, latest first

    [[nodiscard]] const shm_slot& slot() const { return slots[read & (slots.size() - 1)]; }

    /// Null until it has been written.
    [[nodiscard]] const shm_slot* next_slot() const {
        return slot().stamp.load(std::memory_order_acquire) == read + 1 ? &slot() : nullptr;
    }

    void prefetch_slot() const { prefetch_now(&slot()); }

    /// Two ranks that exchange messages take turns with two buffers. Otherwise each message follows the last.
    void prefetch_data(std::size_t bytes) const {
        constexpr std::size_t most = 1024;  // more would take lines from the writer while it fills them
        if (bytes <= sizeof(shm_slot::content) || bytes > most) return;
        const bool takes_turns = last_buffers[0] != nullptr && last_buffers[0] == last_buffers[2];
        const std::span next = takes_turns && bytes > most_prefetched_staging ? std::span(last_buffers[1], bytes)
                                                                              : staging.subspan(next_offset);
        for (std::size_t at = 0; at < std::min(bytes, next.size()); at += cache_line) prefetch_now(&next[at]);
    }

    void note_buffer(const std::byte* buffer) { last_buffers = {buffer, last_buffers[0], last_buffers[1]}; }
};

}  // namespace tutti::detail
