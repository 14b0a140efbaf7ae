// The writer's side of shared memory: its routes, and the account of what their readers have not finished with.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "tutti/link/shm_copier.hpp"
#include "tutti/link/shm_segment.hpp"
#include "tutti/link/zero_copy_choice.hpp"
#include "tutti/os/doorbell.hpp"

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
class in_flight_queue {
public:
    struct in_flight {
        shm_writer* writer;
        std::uint32_t message;
        std::int64_t mark;
    };

    explicit in_flight_queue(std::size_t capacity) : capacity_(std::bit_ceil(capacity)) {}

    void allocate() { in_flight_.resize(capacity_); }

    /// Whether `count` more fit, once it is allocated.
    bool has_space(std::size_t count) {
        while (end_ - begin_ + count > capacity_) {
            if (!drop_oldest_if_read()) return false;
        }
        return true;
    }

    /// For the message that `writer` sent last.
    void add(shm_writer& writer, std::int64_t mark) {
        in_flight_[end_++ & (capacity_ - 1)] = {&writer, writer.written, mark};
    }

    [[nodiscard]] const in_flight* oldest() const {
        return begin_ == end_ ? nullptr : &in_flight_[begin_ & (capacity_ - 1)];
    }

    bool drop_oldest_if_read() {
        const in_flight* first = oldest();
        if (first == nullptr || !first->writer->unread_at_most(first->writer->written - first->message)) return false;
        ++begin_;
        return true;
    }

    const in_flight* oldest_unread() {
        while (drop_oldest_if_read()) {}
        return oldest();
    }

private:
    std::size_t capacity_;
    std::vector<in_flight> in_flight_;
    std::size_t begin_ = 0;
    std::size_t end_ = 0;
};

/// A ring buffer: space is freed in the order that it was reserved.
class staging_ring {
public:
    staging_ring(std::span<std::byte> space, std::size_t most_unread) : space_(space), in_flight_(most_unread) {}

    /// What a message takes up. Processors fetch cache lines in pairs.
    static std::size_t padded(std::size_t bytes) { return (bytes + 127) / 128 * 128; }

    /// Space for a message to `readers` ranks, or null until more has been read. Then call `add_reader` for each
    /// reader.
    std::byte* try_reserve(std::size_t bytes, std::size_t readers) {
        const std::int64_t size = std::ssize(space_);
        const auto length = static_cast<std::int64_t>(padded(bytes));
        if (length > size || !in_flight_.has_space(readers)) return nullptr;
        const bool wraps = head_ - cycle_start_ + length > size;
        const std::int64_t start = wraps ? cycle_start_ + size : head_;
        while (in_flight_.oldest() != nullptr && start + length - in_flight_.oldest()->mark > size) {
            if (!in_flight_.drop_oldest_if_read()) return nullptr;
        }
        if (wraps) cycle_start_ = start;
        reserved_ = start;
        head_ = start + length;
        return space_.data() + (start - cycle_start_);
    }

    /// Takes the lines of a next message of that size back from their last readers, so that its stamp need not wait.
    void fetch_next(std::size_t bytes) const {
        const std::span rest = space_.subspan(static_cast<std::size_t>(head_ - cycle_start_));
        for (std::size_t at = 0; at < std::min(bytes, rest.size()); at += cache_line) prefetch_to_write(&rest[at]);
    }

    void add_reader(shm_writer& reader) { in_flight_.add(reader, reserved_); }
    in_flight_queue& queue() { return in_flight_; }
    [[nodiscard]] std::size_t size() const { return space_.size(); }

private:
    std::span<std::byte> space_;
    in_flight_queue in_flight_;  // marks are positions, which count bytes since the start and never wrap
    std::int64_t cycle_start_ = 0;
    std::int64_t head_ = 0;
    std::int64_t reserved_ = 0;
};

/// The staging space and the zero-copy sends of the routes that share them.
class shm_outbox {
public:
    /// Takes messages of up to half of `staging`, whatever the cache.
    shm_outbox(std::span<std::byte> staging, std::size_t most_unread, std::size_t private_cache)
        : start_(staging.data()),
          warm_(staging.first(warm_bytes(staging, private_cache)), most_unread),
          spare_(staging.subspan(warm_.size()), most_unread),
          zero_copy_(most_unread) {}

    /// Before a message that does not fit a slot. Most routes never carry one, so the constructor allocates nothing.
    /// Where a message goes depends on timing, so the first allocates for every way that a later one may take.
    void prepare() {
        if (std::exchange(is_prepared_, true)) return;
        for (in_flight_queue* queue : queues()) queue->allocate();
    }

    /// Copies `data` in and says where it is, or returns false until more has been read. Then call `add_reader` for
    /// each reader.
    bool try_stage(std::span<const std::byte> data, std::size_t readers, std::uint64_t& offset) {
        if (data.size() > std::max(warm_.size(), spare_.size()))
            fail("a message of ", data.size(), " bytes does not fit its staging space");
        std::byte* staged = warm_.try_reserve(data.size(), readers);
        spilled_ = staged == nullptr;
        if (spilled_) staged = spare_.try_reserve(data.size(), readers);
        if (staged == nullptr) return false;
        copier_.copy(staged, data.data(), data.size());
        if (data.size() <= most_prefetched_staging) (spilled_ ? spare_ : warm_).fetch_next(data.size());
        offset = static_cast<std::uint64_t>(staged - start_);
        return true;
    }

    void add_reader(shm_writer& reader) { (spilled_ ? spare_ : warm_).add_reader(reader); }

    zero_copy_choice& choice() { return choice_; }
    in_flight_queue& zero_copy() { return zero_copy_; }

    std::int64_t oldest_in_use() {
        const in_flight_queue::in_flight* oldest = zero_copy_.oldest_unread();
        return oldest == nullptr ? no_position : oldest->mark;
    }

    /// A reader whose unread message may be in the way, or null.
    shm_writer* slowest_reader() {
        for (in_flight_queue* queue : queues()) {
            if (const in_flight_queue::in_flight* oldest = queue->oldest_unread()) return oldest->writer;
        }
        return nullptr;
    }

private:
    std::array<in_flight_queue*, 3> queues() { return {&zero_copy_, &spare_.queue(), &warm_.queue()}; }

    /// While readers keep up, only this much is used; the rest is for when they lag, as they do on shared cores. With
    /// less, a line is still in its reader's private cache when it is written again, and must be taken back from there.
    /// With more, fewer lines stay in any cache, which can cost a large call a quarter of its time.
    static std::size_t warm_bytes(std::span<std::byte> staging, std::size_t private_cache) {
        constexpr std::size_t step = 512 << 10;
        return std::min(std::max<std::size_t>((private_cache + step - 1) / step, 1) * step, staging.size());
    }

    std::byte* start_;
    staging_ring warm_;
    staging_ring spare_;
    in_flight_queue zero_copy_;  // marks are the engine's positions
    staging_copier copier_;
    zero_copy_choice choice_;
    bool spilled_ = false;
    bool is_prepared_ = false;
};

}  // namespace tutti::detail
