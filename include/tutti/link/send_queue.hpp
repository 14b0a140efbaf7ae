#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <list>
#include <span>
#include <utility>
#include <vector>

#include "tutti/core/copy.hpp"
#include "tutti/link/frame.hpp"
#include "tutti/link/link.hpp"

namespace tutti::detail {

struct sent_message {
    std::vector<std::byte> storage{};
    std::uint64_t number = 0;
    message_header header{};
    std::span<const std::byte> data{};
    bool is_borrowed = true;  ///< `data` is the caller's, and not in `storage`
    std::int64_t position = no_position;
    std::size_t next_part = 0;  ///< the first that no connection has taken
    int writers = 0;            ///< connections that are in the middle of a frame of it

    void make_own_copy() {
        if (!std::exchange(is_borrowed, false)) return;
        const std::span<std::byte> copy = fit(storage, data.size());
        copy_bytes(copy.data(), data.data(), data.size());
        data = copy;
    }
};

/// The messages to one peer, from when they are sent until they are acknowledged. Each stays where it lies until its
/// owner needs the buffer, and is copied only if it is still unacknowledged then. So nobody waits for a round trip.
class send_queue {
public:
    send_queue() = default;
    send_queue(const send_queue&) = delete;
    send_queue& operator=(const send_queue&) = delete;

    sent_message& add(const message_header& header, std::span<const std::byte> data, std::int64_t position) {
        const auto added = pool_.take(kept_, kept_.end());
        added->number = ++last_number_;
        added->header = header;
        added->data = data;
        added->position = position;
        bytes_ += data.size();
        if (unsent_ == kept_.end()) unsent_ = added;
        return *added;
    }

    /// The first that has parts which no connection has taken, or null.
    sent_message* next_to_send() {
        while (unsent_ != kept_.end() &&
               (unsent_->next_part == unsent_->header.parts() || unsent_->number <= acknowledged_)) {
            unsent_->next_part = unsent_->header.parts();
            ++unsent_;
        }
        return unsent_ == kept_.end() ? nullptr : &*unsent_;
    }

    /// Null once it has been dropped.
    sent_message* find(std::uint64_t number) {
        auto later = kept_.end();
        while (later != kept_.begin() && std::prev(later)->number > number) --later;
        return later == kept_.begin() ? nullptr : &*--later;
    }

    /// Drops the messages up to that one, as far as no connection is still writing them.
    void acknowledge(std::uint64_t number) {
        acknowledged_ = std::clamp(number, acknowledged_, last_number_);
        next_to_send();
        while (!kept_.empty() && kept_.front().number <= acknowledged_ && kept_.front().writers == 0) {
            bytes_ -= kept_.front().data.size();
            pool_.give_back_first(kept_);
        }
    }

    /// Has all that is unacknowledged sent again.
    void rewind() {
        for (sent_message& each : kept_) each.next_part = 0;
        unsent_ = kept_.begin();
    }

    /// Stops using a stream's buffers whose positions are before that one. Returns the first that it still uses.
    std::int64_t return_buffers(std::uint64_t stream, std::int64_t position) {
        for (sent_message& each : kept_) {
            if (!each.is_borrowed || each.header.stream != stream) continue;
            if (each.position >= position && position != no_position) return each.position;
            each.make_own_copy();
        }
        return no_position;
    }

    [[nodiscard]] std::uint64_t last_number() const { return last_number_; }
    [[nodiscard]] std::uint64_t unacknowledged() const { return last_number_ - acknowledged_; }
    [[nodiscard]] std::size_t bytes() const { return bytes_; }
    void free_spare_memory() { pool_.free(); }

private:
    std::list<sent_message> kept_;
    std::list<sent_message>::iterator unsent_ = kept_.end();
    message_pool<sent_message> pool_;
    std::uint64_t last_number_ = 0;
    std::uint64_t acknowledged_ = 0;
    std::size_t bytes_ = 0;
};

}  // namespace tutti::detail
