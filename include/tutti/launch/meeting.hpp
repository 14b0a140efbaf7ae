#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/core/lean_vector.hpp"
#include "tutti/core/record.hpp"
#include "tutti/os/channel.hpp"

namespace tutti::detail {

/// The star of connections to rank 0 during start-up. It all-gathers records in rounds, and when start-up fails on
/// any rank it takes that one error to all of them.
class meeting {
public:
    meeting(int rank, int size, duration timeout, deadline limit)
        : rank_(rank), timeout_(timeout), limit_(limit), seats_(rank == 0 ? static_cast<std::size_t>(size) : 1) {}

    [[nodiscard]] bool seated(int rank) const { return static_cast<bool>(seat_of(rank).link); }

    /// Rank 0 seats every other rank; the others seat rank 0.
    void seat(int rank, channel link) {
        link.allow_messages_up_to(rank_ == 0 ? longest_record : longest_round);
        seats_[static_cast<std::size_t>(rank)].link = std::move(link);
    }

    [[gnu::cold]] void contribute(const std::string& record) {
        if (rank_ == 0) seats_[0].record = record;
        if (rank_ != 0) seats_[0].link.post(record_writer().put(news::record).put_text(record).bytes());
    }

    /// Whose records have not come.
    [[nodiscard]] std::vector<int> missing() const {
        std::vector<int> ranks;
        for (int rank = 0; rank < std::ssize(seats_); ++rank) {
            if (!seat_of(rank).record) ranks.push_back(rank);
        }
        return ranks;
    }

    /// Whether `finish_round` can be called.
    [[nodiscard]] bool round_complete() const { return missing().empty(); }

    /// Sleeps until there is news on the star or on `others`, or until `wake`. Throws if start-up has failed.
    [[gnu::cold]] void wait(lean_vector<pollfd> others, const deadline& wake) {
        const std::size_t first = others.size();
        for (const place& each : seats_) others.push_back(each.link.interest());
        await_sockets(others, std::min(wake, limit_));
        for (std::size_t rank = 0; rank < seats_.size(); ++rank) {
            if (others[first + rank].revents != 0) hear(static_cast<int>(rank));
        }
        if (!limit_.passed() || round_complete()) return;
        // Only rank 0 knows who is missing, so the others ask it and wait a moment longer.
        if (rank_ == 0 || std::exchange(asked_, true)) time_out();
        seats_[0].link.post(bytes_of(news::out_of_time));
        limit_ = deadline(grace);
    }

    /// Every rank's record.
    [[gnu::cold]] std::vector<std::string> finish_round() {
        record_writer round;
        if (rank_ == 0) round.put(static_cast<std::uint32_t>(seats_.size()));
        for (place& each : seats_) {
            if (rank_ == 0) round.put_text(std::exchange(each.record, {}).value_or(""));
        }
        const std::string bytes = rank_ == 0 ? round.bytes() : std::exchange(seats_[0].record, {}).value_or("");
        if (rank_ == 0) tell_all(record_writer().put(news::record).put_text(bytes), limit_);
        record_reader all(bytes);
        std::vector<std::string> records;
        for (auto left = all.get<std::uint32_t>(); left > 0; --left) records.emplace_back(all.get_text());
        return records;
    }

    [[gnu::cold]] void tell_failure(const error& failure) { tell_all(encode(failure), deadline(grace)); }

    /// For a caller that gets no seat.
    [[gnu::cold]] static void turn_away(channel& link, const error& reason) { link.post(encode(reason).bytes()); }

private:
    enum class news : std::uint8_t { record, failure, out_of_time };

    static constexpr std::size_t longest_record = 1 << 20;
    static constexpr std::size_t longest_round = 1 << 30;
    static constexpr std::chrono::seconds grace{1};

    struct place {
        channel link;
        std::optional<std::string> record;
    };

    static record_writer encode(const error& failure) {
        record_writer message;
        put_error(message.put(news::failure), failure);
        return message;
    }

    [[nodiscard]] const place& seat_of(int rank) const { return seats_[static_cast<std::size_t>(rank)]; }

    void tell_all(const record_writer& message, const deadline& limit) {
        for (place& each : seats_) {
            if (!each.link) continue;
            each.link.post(message.bytes());
            each.link.flush(limit);
        }
    }

    /// One message at a time: after the last round's record comes the end of the connection, which is no failure.
    void hear(int rank) {
        place& from = seats_[static_cast<std::size_t>(rank)];
        from.link.flush();
        const auto message = from.link.try_receive();
        if (from.link.closed()) throw error(concat("rank ", rank, " went away during start-up"), {rank});
        if (!message) return;
        record_reader record(message->bytes);
        const auto kind = record.get<news>();
        if (kind == news::failure) throw get_error(record);
        if (kind == news::record) from.record = record.get_text();
        if (kind == news::out_of_time && !round_complete()) time_out();
    }

    [[noreturn]] void time_out() const {
        const std::vector<int> late = missing();
        const bool never_came = rank_ == 0 && late.back() != 0 && !seated(late.back());
        throw error(concat(name_ranks(late), never_came ? " did not arrive" : " did not finish starting", " within ",
                           name_duration(timeout_), "\nCheck that every rank has started, or raise TUTTI_TIMEOUT."),
                    late);
    }

    int rank_;
    duration timeout_;
    deadline limit_;
    lean_vector<place> seats_;
    bool asked_ = false;
};

}  // namespace tutti::detail
