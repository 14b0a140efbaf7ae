#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tutti/link/rate_estimate.hpp"
#include "tutti/link/send_queue.hpp"
#include "tutti/link/tcp_stream.hpp"
#include "tutti/os/fork.hpp"
#include "tutti/os/tcp_state.hpp"
#include "tutti/os/tls.hpp"

namespace tutti::detail {

/// One socket of a session, with or without TLS, and the frame that is on its way in each direction. It never waits.
class tcp_connection {
public:
    enum class state : std::uint8_t { open, closed_by_peer, broken, damaged };

    /// What the network thread keeps with it.
    struct origin {
        std::size_t path = 0;
        bool dialled_here = false;
    };

    origin from;
    rate_estimate speed;
    state is = state::open;
    bool goes_unanswered = false;   ///< as `check` last found, like the next three
    bool is_full = false;           ///< the path, and not the peer, holds data back
    bool is_saturated = false;      ///< and more has been written
    int quiet_checks = 0;           ///< how many in a row have found that no byte has moved
    std::uint64_t timed_bytes = 0;  ///< these two as in `link_counters`, since the check before the last
    std::uint64_t timed_microseconds = 0;
    std::uint64_t bytes_written = 0;
    std::uint64_t bytes_read = 0;

    frame_header incoming;
    received_message* filling = nullptr;  ///< null while the data of `incoming` is dropped

    tcp_connection(descriptor socket, tls_key key, origin made) : from(made), socket_(std::move(socket)) {
        if (!key.bytes.empty()) tls_.emplace(std::move(key));
    }

    tcp_connection(const tcp_connection&) = delete;
    tcp_connection& operator=(const tcp_connection&) = delete;
    ~tcp_connection() { end_frame(); }

    [[nodiscard]] const descriptor& socket() const { return socket_; }
    [[nodiscard]] bool is_free() const {
        return left_to_write_ == 0 && !(tls_ && tls_->has_output()) && !write_failed_ && is == state::open;
    }
    [[nodiscard]] bool is_shaking_hands() const { return tls_ && !tls_->established(); }
    [[nodiscard]] bool wants_to_write() const { return is_shaking_hands() ? tls_->has_output() : !is_free(); }
    [[nodiscard]] bool write_failed() const { return write_failed_; }

    /// Asks the kernel, unless the connection has had nothing to send since the last time.
    void check() {
        const bool has_written = std::exchange(written_at_check_, bytes_written) != bytes_written;
        const bool has_read = std::exchange(read_at_check_, bytes_read) != bytes_read;
        quiet_checks = has_written || has_read ? 0 : quiet_checks + 1;
        timed_bytes = timed_microseconds = 0;
        if (is_shaking_hands()) {
            goes_unanswered = quiet_checks >= 12;
            return;
        }
        if (!has_written && !had_queue_ && !goes_unanswered && is_free()) return;
        const tcp_state kernel(socket_);
        had_queue_ = bytes_queued(socket_).value_or(0) > 0;
        goes_unanswered = kernel.goes_unanswered();
        const tcp_state before = std::exchange(kernel_at_check_, kernel);
        const std::uint64_t wait_for_peer = kernel.time_at_closed_window - before.time_at_closed_window;
        is_full = kernel.bytes_not_sent > 0 && wait_for_peer == 0;
        is_saturated = is_full && has_written;
        // The time of small packets is that of a round trip, and says nothing of the path's speed.
        const std::uint64_t delivered = kernel.bytes_acknowledged - before.bytes_acknowledged;
        if (delivered / least_timed_packet <= kernel.packets_sent - before.packets_sent) return;
        timed_bytes = delivered;
        timed_microseconds = kernel.time_with_data - before.time_with_data - wait_for_peer;
    }

    /// `message` is null for a frame with no data.
    void start_frame(const frame_header& header, sent_message* message) {
        outgoing_ = header;
        sending_ = message;
        if (message != nullptr) {
            ++message->writers;
            outgoing_.data_checksum = checksum(data_to_write());
        }
        outgoing_.own_checksum = outgoing_.checksum_of_rest();
        left_to_write_ = sizeof outgoing_ + outgoing_.length();
    }

    /// Returns whether that has made it free.
    bool flush() {
        if (is_free() || write_failed_ || is != state::open) return false;
        for (bool goes_on = true; goes_on;) {
            const std::size_t data_left = std::min(left_to_write_, outgoing_.length());
            const transfer put = write(std::as_bytes(std::span(&outgoing_, 1)).last(left_to_write_ - data_left),
                                       data_to_write().last(data_left));
            write_failed_ = put.closed;
            left_to_write_ -= put.bytes;
            bytes_written += put.bytes;
            speed.note_written(put.bytes);
            goes_on = tls_ && put.bytes > 0 && left_to_write_ > 0;
        }
        if (is_free()) end_frame();
        return is_free();
    }

    enum class event : std::uint8_t { none, some_bytes, header, end_of_frame };

    /// Takes one step in reading. After `header`, check `incoming`, and then call `expect_data`.
    event read() {
        if (is != state::open) return event::none;
        if (!in_frame_) {
            if (unparsed_.size() < sizeof incoming) return refill({}) ? event::some_bytes : event::none;
            std::memcpy(&incoming, unparsed_.data(), sizeof incoming);
            unparsed_ = unparsed_.subspan(sizeof incoming);
            return event::header;
        }
        if (left_to_read_ > 0 && unparsed_.empty() && !refill(rest_to_read())) return event::none;
        const std::size_t buffered = std::min(left_to_read_, unparsed_.size());
        if (filling != nullptr) std::copy_n(unparsed_.begin(), buffered, rest_to_read().begin());
        unparsed_ = unparsed_.subspan(buffered);
        left_to_read_ -= buffered;
        in_frame_ = left_to_read_ > 0;
        return in_frame_ ? event::some_bytes : event::end_of_frame;
    }

    void expect_data(received_message* message) {
        filling = message;
        left_to_read_ = incoming.length();
        in_frame_ = true;
    }

    /// Where the data of `incoming` goes.
    [[nodiscard]] std::span<std::byte> target() const {
        return filling->target.subspan(incoming.offset(), incoming.length());
    }

private:
    /// A small frame and its header come in one system call; a large one goes straight to where it is wanted.
    static constexpr std::size_t read_ahead = 20 << 10;
    static constexpr std::size_t least_timed_packet = 1000;

    void end_frame() {
        if (sending_ != nullptr) --std::exchange(sending_, nullptr)->writers;
    }

    /// Looked up each time, since the message may have been copied meanwhile.
    [[nodiscard]] std::span<const std::byte> data_to_write() const {
        return sending_ == nullptr ? std::span<const std::byte>()
                                   : sending_->data.subspan(outgoing_.offset(), outgoing_.length());
    }

    [[nodiscard]] std::span<std::byte> rest_to_read() const {
        return filling == nullptr ? std::span<std::byte>() : target().last(left_to_read_);
    }

    transfer write(std::span<const std::byte> header, std::span<const std::byte> data) {
        if (tls_) return tls_->write(socket_, header, data);
        std::array parts{iovec{const_cast<std::byte*>(header.data()), header.size()},
                         iovec{const_cast<std::byte*>(data.data()), data.size()}};
        msghdr message{};
        message.msg_iov = parts.data();
        message.msg_iovlen = parts.size();
        return transfer::of_write(sendmsg(socket_.get(), &message, MSG_NOSIGNAL));
    }

    /// Into `direct` first, and what follows into `ahead`.
    transfer receive(std::span<std::byte> direct, std::span<std::byte> ahead) {
        if (tls_) return tls_->read(socket_, direct.empty() ? ahead : direct);
        // NOLINTBEGIN(clang-analyzer-unix.BlockInCriticalSection): the socket never blocks
        if (direct.empty()) return transfer::of_read(recv(socket_.get(), ahead.data(), ahead.size(), 0));
        // NOLINTEND(clang-analyzer-unix.BlockInCriticalSection)
        std::array parts{iovec{direct.data(), direct.size()}, iovec{ahead.data(), sizeof incoming}};
        msghdr message{};
        message.msg_iov = parts.data();
        message.msg_iovlen = parts.size();
        return transfer::of_read(recvmsg(socket_.get(), &message, 0));
    }

    bool refill(std::span<std::byte> direct) {
        const std::span<std::byte> buffer = fit(buffer_, read_ahead);
        const std::size_t kept = unparsed_.size();
        if (kept > 0) std::memmove(buffer.data(), unparsed_.data(), kept);
        errno = 0;
        const transfer got = receive(direct, buffer.subspan(kept));
        const std::size_t placed = std::min(got.bytes, direct.size());
        unparsed_ = buffer.first(kept + got.bytes - placed);
        left_to_read_ -= placed;
        bytes_read += got.bytes;
        if (got.closed) is = errno == 0 && !write_failed_ ? state::closed_by_peer : state::broken;
        if (got.closed && tls_ && tls_->damaged()) is = state::damaged;
        return got.bytes > 0;
    }

    descriptor socket_;
    kept_from_children kept_from_children_{{socket_.get()}};
    std::optional<tls_stream> tls_;
    frame_header outgoing_;
    sent_message* sending_ = nullptr;
    std::size_t left_to_write_ = 0;
    std::vector<std::byte> buffer_;
    std::span<std::byte> unparsed_;
    std::size_t left_to_read_ = 0;
    std::uint64_t written_at_check_ = 0;
    std::uint64_t read_at_check_ = 0;
    tcp_state kernel_at_check_;
    bool write_failed_ = false;
    bool in_frame_ = false;
    bool had_queue_ = false;
};

}  // namespace tutti::detail
