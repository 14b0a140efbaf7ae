// Buffers in shared memory that go with their messages: whoever reads one keeps it, and fills it next.
//
// A line of staging space crosses between two cores twice for each message, once to be read and once to be taken back
// for the next. A buffer that a rank has just read is in its cache already, so in an exchange a line crosses once.
#pragma once

#include <cstddef>
#include <cstring>
#include <span>

namespace tutti::detail {

/// Up to this size staging space is fetched ahead on both sides, which is as fast as a pool. More lines would hold up
/// the reads of the call itself.
inline constexpr std::size_t most_prefetched_staging = 256;

/// The buffers that one rank holds. Nobody ever waits for one: a rank that sends more than it receives runs out, and
/// uses its staging space.
class shm_buffer_pool {
public:
    shm_buffer_pool() = default;

    /// It starts with those that `own` has room for, whose pages stay untouched until they are needed.
    shm_buffer_pool(std::span<std::byte> own, std::size_t buffer_bytes) : unused_(own), buffer_bytes_(buffer_bytes) {}

    /// The one that came last. Null if there is none, or they are not for a message of that size.
    std::byte* take(std::size_t bytes) {
        if (bytes <= most_prefetched_staging || bytes > buffer_bytes_) return nullptr;
        if (std::byte* const last = last_kept_) {
            std::memcpy(static_cast<void*>(&last_kept_), last, sizeof last_kept_);
            return last;
        }
        if (unused_.size() < buffer_bytes_) return nullptr;
        std::byte* const first = unused_.data();
        unused_ = unused_.subspan(buffer_bytes_);
        return first;
    }

    /// Overwrites its start.
    void keep(std::byte* buffer) {
        std::memcpy(buffer, static_cast<const void*>(&last_kept_), sizeof last_kept_);
        last_kept_ = buffer;
    }

private:
    std::span<std::byte> unused_;
    std::size_t buffer_bytes_ = 0;
    std::byte* last_kept_ = nullptr;  // each starts with the address of the one before
};

}  // namespace tutti::detail
