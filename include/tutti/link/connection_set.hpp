// Numbered, acknowledged messages between two ranks, over whatever connections they have at the moment.
//
// A connection that breaks, or brings a damaged frame, is dropped. Both ends then send again all that is
// unacknowledged, on the connections that are left or on the next one. It takes no lock, and never waits.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <list>
#include <utility>
#include <vector>

#include "tutti/control/rank_report.hpp"
#include "tutti/link/receive_queue.hpp"
#include "tutti/link/tcp_connection.hpp"
#include "tutti/os/doorbell.hpp"

namespace tutti::detail {

class connection_set {
public:
    /// What has happened so far, for the network thread to act on.
    struct history {
        std::uint64_t bytes_written = 0;  ///< on connections that are gone; likewise read
        std::uint64_t bytes_read = 0;
        std::uint64_t frames_read = 0;
        std::uint64_t closed_by_peer = 0;
        bool had_large_message = false;         ///< either way
        std::vector<std::size_t> damaged_on{};  ///< a path for each bad frame, until it is taken
    };

    send_queue outgoing;
    receive_queue incoming;
    std::list<tcp_connection> connections;  // after the messages, which they point to
    history past;
    link_counters counters;

    /// `bell` is rung when data has moved, and `on_change` is called when other connections may be needed.
    connection_set(doorbell& bell, duration round_trip, std::function<void()> on_change)
        : bell_(&bell), round_trip_(round_trip), on_change_(std::move(on_change)) {}

    /// Once anything has been lost, its first frame tells the peer that it has reached this rank, and what this one
    /// lacks.
    void add(descriptor socket, tls_key key, tcp_connection::origin made) {
        tcp_connection& added = connections.emplace_back(std::move(socket), std::move(key), made);
        if (usual_ == nullptr) usual_ = &added;
        if (losses_ > 0 || connections.size() > 1) send_empty_frame(added);
        send();
        bell_->ring();
    }

    /// Writes as much as the connections take.
    void send() {
        do write_all();
        while (drop_failed());
    }

    /// Takes a step in reading on each connection. Returns whether any had something.
    bool receive() {
        bool moved = false;
        for (tcp_connection& each : connections) moved = read_from(each) || moved;
        if (moved) bell_->ring();
        if (drop_failed() || std::exchange(must_resend_, false)) send();
        return moved;
    }

    /// Acknowledges what has come, if no frame has since that many messages.
    void acknowledge(std::uint64_t least) {
        if (incoming.received() - told_ < least) return;
        must_speak_ = true;
        send();
    }

    void send_empty_frame(tcp_connection& on) {
        if (!on.is_free()) return;
        on.start_frame(next_header(), nullptr);
        on.flush();
    }

    /// Drops those that are not open. Returns whether there were any.
    bool drop_failed() {
        bool dropped = false;
        for (auto each = connections.begin(); each != connections.end();) {
            // What the peer sent before it went is all that there will be, if it has died.
            while (each->write_failed() && read_from(*each)) {}
            if (each->is == tcp_connection::state::open && !each->write_failed()) {
                ++each;
                continue;
            }
            note_loss(*each);
            each = connections.erase(each);
            dropped = true;
        }
        if (!dropped) return false;
        usual_ = connections.empty() ? nullptr : &connections.back();
        outgoing.rewind();
        on_change_();
        bell_->ring();
        return true;
    }

    /// For good.
    void close() {
        while (receive()) {}
        connections.clear();
        usual_ = nullptr;
        free_spare_memory();
    }

    void free_spare_memory() {
        outgoing.free_spare_memory();
        incoming.free_spare_memory();
    }

    /// On all connections that there have been.
    [[nodiscard]] std::uint64_t total(std::uint64_t tcp_connection::* bytes, std::uint64_t before) const {
        for (const tcp_connection& each : connections) before += each.*bytes;
        return before;
    }

    [[nodiscard]] std::uint64_t bytes_read() const { return total(&tcp_connection::bytes_read, past.bytes_read); }
    [[nodiscard]] std::uint64_t bytes_written() const {
        return total(&tcp_connection::bytes_written, past.bytes_written);
    }

    [[nodiscard]] bool has_unwritten() {
        return outgoing.next_to_send() != nullptr || must_speak_ ||
               std::any_of(connections.begin(), connections.end(),
                           [](const tcp_connection& each) { return !each.is_free(); });
    }

private:
    void write_all() {
        bool moved = false;
        for (tcp_connection& each : connections) moved = each.flush() || moved;
        bool sampled = false;
        while (sent_message* next = outgoing.next_to_send()) {
            const bool stripes = note_if_large(next->header) && connections.size() > 1;
            if (stripes && !std::exchange(sampled, true)) sample_rates();
            tcp_connection* chosen = stripes ? first_to_finish() : usual_or_free();
            if (chosen == nullptr) break;
            send_parts(*chosen, *next, stripes ? parts_a_frame(*chosen) : next->header.parts());
            moved = moved || chosen->is_free();
        }
        if (tcp_connection* free = must_speak_ ? usual_or_free() : nullptr) send_empty_frame(*free);
        if (moved) bell_->ring();
    }

    /// Returns whether it is worth spreading over connections.
    bool note_if_large(const message_header& message) {
        if (message.data_bytes() <= message_header::part_bytes / 2) return false;
        if (!std::exchange(past.had_large_message, true)) on_change_();
        return true;
    }

    frame_header next_header() {
        must_speak_ = false;
        return {.acknowledged = told_ = incoming.received(), .losses = losses_};
    }

    void send_parts(tcp_connection& on, sent_message& message, std::size_t most) {
        frame_header header = next_header();
        header.number = message.number;
        header.message = message.header;
        header.first_part = static_cast<std::uint16_t>(message.next_part);
        header.parts = static_cast<std::uint16_t>(std::min(most, message.header.parts() - message.next_part));
        message.next_part += header.parts;
        on.start_frame(header, &message);
        on.flush();
    }

    tcp_connection* usual_or_free() {
        if (usual_ != nullptr && usual_->is_free()) return usual_;
        const auto found = std::find_if(connections.begin(), connections.end(),
                                        [](const tcp_connection& each) { return each.is_free(); });
        return found == connections.end() ? nullptr : &*found;
    }

    void sample_rates() {
        const instant now = clock::now();
        duration least_delay = duration::max();
        for (const tcp_connection& each : connections) least_delay = std::min(least_delay, each.speed.delay());
        fastest_ = 0;
        for (tcp_connection& each : connections) {
            if (each.is_shaking_hands()) continue;
            each.speed.sample(each.socket(), round_trip_, least_delay, now);
            if (!each.speed.is_measured()) each.speed.assume(least_rate_on(each.from.path));
            fastest_ = std::max(fastest_, each.speed.rate());
            if (each.speed.is_measured() && each.speed.rate() > 2 * usual_->speed.rate()) usual_ = &each;
        }
    }

    /// A new connection starts slowly, so it is taken for the slowest that is known on its path.
    [[nodiscard]] double least_rate_on(std::size_t path) const {
        double least = rate_estimate::highest;
        for (const tcp_connection& each : connections) {
            if (each.from.path == path && each.speed.is_measured()) least = std::min(least, each.speed.rate());
        }
        return least;
    }

    /// Rates that differ by no more than their noise count as equal. Null if it is better to wait for a busy one.
    tcp_connection* first_to_finish() {
        const auto time_on = [&](const tcp_connection& each) {
            const double rate = each.speed.rate() > 0.7 * fastest_ ? fastest_ : each.speed.rate();
            return static_cast<double>(each.speed.queued() + message_header::part_bytes) / rate;
        };
        tcp_connection* best = nullptr;
        double least = std::numeric_limits<double>::max();
        for (tcp_connection& each : connections) {
            if (each.is_shaking_hands()) continue;
            least = std::min(least, time_on(each));
            if (each.is_free() && (best == nullptr || time_on(each) < time_on(*best))) best = &each;
        }
        return best != nullptr && time_on(*best) <= 1.25 * least ? best : nullptr;
    }

    /// Short enough for the connections to finish together, and long enough to be worth a system call.
    static std::size_t parts_a_frame(const tcp_connection& on) {
        constexpr double seconds = 250e-6;
        const double bytes = on.speed.is_measured() ? on.speed.rate() * seconds : 0;
        return std::clamp<std::size_t>(static_cast<std::size_t>(bytes) / message_header::part_bytes, 1, 4);
    }

    bool read_from(tcp_connection& source) {
        const tcp_connection::event step = source.read();
        if (step == tcp_connection::event::header) begin_frame(source);
        if (step == tcp_connection::event::end_of_frame) end_frame(source);
        return step != tcp_connection::event::none;
    }

    void begin_frame(tcp_connection& source) {
        const frame_header& frame = source.incoming;
        if (!frame.is_intact() || !incoming.is_possible(frame)) {
            source.is = tcp_connection::state::damaged;
            return;
        }
        ++past.frames_read;
        note_if_large(frame.message);
        outgoing.acknowledge(frame.acknowledged);
        if (frame.losses > peer_losses_) follow_peers_loss(source);
        received_message* message = incoming.message_for(frame);
        if (message != nullptr) take_over_parts(*message, frame.part_mask());
        source.expect_data(message);
    }

    /// The connection that the peer has dropped may still look open here. A frame on each finds that out.
    void follow_peers_loss(tcp_connection& source) {
        peer_losses_ = source.incoming.losses;
        usual_ = &source;
        for (tcp_connection& each : connections) send_empty_frame(each);
        outgoing.rewind();
        must_resend_ = true;
        on_change_();
    }

    /// Only one connection at a time writes to a part, which counts as missing until it has been checked.
    void take_over_parts(received_message& message, std::uint64_t parts) {
        message.missing |= parts;
        for (tcp_connection& other : connections) {
            if (other.filling != &message || (other.incoming.part_mask() & parts) == 0) continue;
            other.filling = nullptr;
            if ((other.incoming.part_mask() & ~parts) == 0) continue;
            ++losses_;
            must_speak_ = must_resend_ = true;
        }
    }

    void end_frame(tcp_connection& source) {
        if (source.filling == nullptr) return;
        if (checksum(source.target()) != source.incoming.data_checksum) source.is = tcp_connection::state::damaged;
        received_message& message = *std::exchange(source.filling, nullptr);
        if (source.is == tcp_connection::state::damaged) return;
        message.missing &= ~source.incoming.part_mask();
        if (message.missing == 0) incoming.pass_on_whole_messages();
    }

    /// A reset tells the peer at once, and leaves an orderly close to mean that this rank has ended.
    void note_loss(const tcp_connection& lost) {
        reset_on_close(lost.socket());
        past.bytes_written += lost.bytes_written;
        past.bytes_read += lost.bytes_read;
        if (lost.is == tcp_connection::state::closed_by_peer) ++past.closed_by_peer;
        if (lost.is == tcp_connection::state::damaged) past.damaged_on.push_back(lost.from.path);
        ++(lost.is == tcp_connection::state::damaged ? counters.damaged_frames : counters.lost_connections);
        ++losses_;
        must_speak_ = true;
    }

    doorbell* bell_;
    duration round_trip_;
    std::function<void()> on_change_;
    tcp_connection* usual_ = nullptr;  // for small messages
    double fastest_ = 0;
    std::uint64_t told_ = 0;
    std::uint32_t losses_ = 0;
    std::uint32_t peer_losses_ = 0;
    bool must_speak_ = false;
    bool must_resend_ = false;
};

}  // namespace tutti::detail
