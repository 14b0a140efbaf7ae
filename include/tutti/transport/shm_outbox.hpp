// The writer's side of shared memory: its routes, and the account of what their readers have not finished with.
#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tutti/core/lean_vector.hpp"
#include "tutti/os/doorbell.hpp"
#include "tutti/transport/shm_segment.hpp"

namespace tutti::detail {

class shm_outbox;

struct shm_writer {
    shm_slot* slots = nullptr;
    const std::atomic<std::uint32_t>* read_count = nullptr;
    doorbell* bell = nullptr;
    shm_outbox* outbox = nullptr;
    int peer = 0;
    std::uint32_t written = 0;
    std::uint32_t known_read = 0;

    /// Whether at most `most` messages are unread. Asks the reader, at the cost of a cache miss, only if in doubt.
    bool unread_at_most(std::uint32_t most) {
        if (written - known_read > most) known_read = read_count->load(std::memory_order_acquire);
        return written - known_read <= most;
    }
};

/// Messages in the order sent, each holding on to something until it has been read.
class claim_queue {
public:
    struct claim {
        shm_writer* writer;
        std::uint32_t message;
        std::int64_t mark;
    };

    explicit claim_queue(std::size_t capacity) : capacity_(std::bit_ceil(capacity)) {}

    /// Whether `count` more fit.
    bool has_room(std::size_t count) {
        if (claims_.empty()) claims_ = lean_vector<claim>(capacity_);  // most routes are never used
        while (end_ - begin_ + count > capacity_) {
            if (!drop_oldest_if_read()) return false;
        }
        return true;
    }

    /// For the message that `writer` sent last.
    void add(shm_writer& writer, std::int64_t mark) {
        claims_[end_++ & (capacity_ - 1)] = {&writer, writer.written, mark};
    }

    [[nodiscard]] const claim* oldest() const { return begin_ == end_ ? nullptr : &claims_[begin_ & (capacity_ - 1)]; }

    bool drop_oldest_if_read() {
        const claim* first = oldest();
        if (first == nullptr || !first->writer->unread_at_most(first->writer->written - first->message)) return false;
        ++begin_;
        return true;
    }

private:
    std::size_t capacity_;
    lean_vector<claim> claims_;
    std::size_t begin_ = 0;
    std::size_t end_ = 0;
};

/// Staging space, handed out in a ring, and the loans of the routes that use it.
class shm_outbox {
public:
    shm_outbox(std::span<std::byte> staging, std::size_t most_unread)
        : staging_(staging), staged_(most_unread), loans_(most_unread) {}

    /// Space for a message to `readers` ranks, or null until more has been read. Each reader is then `held`.
    std::byte* try_reserve(std::size_t bytes, std::size_t readers) {
        constexpr std::int64_t alignment = 128;  // processors fetch cache lines in pairs
        const std::int64_t size = std::ssize(staging_);
        const std::int64_t length = (static_cast<std::int64_t>(bytes) + alignment - 1) / alignment * alignment;
        if (length > size) fail("a message of ", bytes, " bytes is too large for shared memory");
        if (!staged_.has_room(readers)) return nullptr;
        const bool wraps = head_ - lap_ + length > size;
        const std::int64_t start = wraps ? lap_ + size : head_;
        while (staged_.oldest() != nullptr && start + length - staged_.oldest()->mark > size) {
            if (!staged_.drop_oldest_if_read()) return nullptr;
        }
        if (wraps) lap_ = start;
        reserved_ = start;
        head_ = start + length;
        return staging_.data() + (start - lap_);
    }

    [[nodiscard]] std::size_t reserved_offset() const { return static_cast<std::size_t>(reserved_ - lap_); }
    void held(shm_writer& reader) { staged_.add(reader, reserved_); }

    claim_queue& loans() { return loans_; }

    std::int64_t oldest_loan() {
        while (loans_.drop_oldest_if_read()) {}
        return loans_.oldest() == nullptr ? no_loan : loans_.oldest()->mark;
    }

    /// The reader of the oldest message that is in the way, or null.
    shm_writer* slowest_reader() {
        while (staged_.drop_oldest_if_read()) {}
        if (oldest_loan() != no_loan) return loans_.oldest()->writer;
        return staged_.oldest() == nullptr ? nullptr : staged_.oldest()->writer;
    }

private:
    std::span<std::byte> staging_;
    claim_queue staged_;  // marks are positions, which count bytes since the start and never wrap
    claim_queue loans_;   // marks are the engine's numbers
    std::int64_t lap_ = 0;
    std::int64_t head_ = 0;
    std::int64_t reserved_ = 0;
};

}  // namespace tutti::detail
