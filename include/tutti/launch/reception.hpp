// Rank 0's answer to those who call to join.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>
#include <utility>

#include "tutti/core/options.hpp"
#include "tutti/launch/doorman.hpp"
#include "tutti/launch/meeting.hpp"
#include "tutti/launch/placement.hpp"

namespace tutti::detail {

/// What goes with a hello to join.
[[gnu::cold]] inline std::string join_note(const credentials& own, duration timeout) {
    const duration bounded = std::min<duration>(timeout, std::chrono::hours(1));
    return record_writer().put(static_cast<std::uint32_t>(bounded.count() * 1000)).put_text(own.whereabouts).bytes();
}

[[gnu::cold]] inline error rank_twice(const placement& self, int rank, std::string_view one, std::string_view other) {
    return error(concat("two processes are rank ", rank, ": one", one, " and another (", other, "). Give each its own ",
                        launchers[static_cast<std::size_t>(self.source)].rank, "."),
                 {rank});
}

class reception {
public:
    reception(const placement& self, const credentials& own, log_level log, meeting& star)
        : self_(&self), own_(&own), log_(log), star_(&star) {}

    /// Seats the caller, or throws if it knows the secret and yet does not fit the job.
    [[gnu::cold]] void receive(challenge guest) {
        const hello& says = guest.says;
        if (guest.reached() == challenge::stage::wrong_secret) return note_wrong_secret(says.from);
        if (guest.reached() != challenge::stage::passed) throw version_clash(says.from, says.version, own_->version);
        if (says.attempt != own_->name || says.from < 0 || says.from >= says.world_size) return;
        record_reader note(guest.note);
        star_->roll().suit(std::chrono::milliseconds(note.get<std::uint32_t>()));
        const std::string_view whereabouts = note.get_text();
        if (says.world_size == self_->size && is_free(says.from)) {
            return star_->seat(says.from, std::move(guest.link), whereabouts);
        }
        const error clash = clash_with(says, whereabouts);
        meeting::turn_away(guest.link, clash);
        throw error(clash);
    }

    /// Stays a moment for ranks that are still on their way, which would else find nobody and blame rank 0.
    [[gnu::cold]] void see_off(doorman& door, const error& failure) {
        const std::vector<int>& blamed = failure.ranks();
        for (const deadline limit(meeting::parting); !limit.passed();) {
            tell_latecomers(door, failure);
            lean_vector<pollfd> sockets;
            bool all_left = true;
            for (int rank = 1; rank < self_->size; ++rank) {
                const bool excused = std::find(blamed.begin(), blamed.end(), rank) != blamed.end();
                all_left = (star_->has_left(rank, sockets) || excused) && all_left;
            }
            if (all_left) return;
            door.add_interest(sockets);
            await_sockets(sockets, limit);
        }
    }

private:
    [[nodiscard]] bool is_free(int rank) const {
        return rank > 0 && rank < self_->size && star_->whereabouts(rank).empty();
    }

    [[nodiscard]] error clash_with(const hello& says, std::string_view whereabouts) const {
        if (says.world_size == self_->size) {
            return rank_twice(*self_, says.from,
                              says.from == 0 ? concat(" (", own_->whereabouts, ")") : star_->whereabouts(says.from),
                              whereabouts);
        }
        return error(concat("the world's size is ", says.world_size, " on rank ", says.from, " and ", self_->size,
                            " on rank 0. Give every rank the same ",
                            launchers[static_cast<std::size_t>(self_->source)].size, "."),
                     {says.from});
    }

    /// Once, so that a stranger cannot fill the log.
    void note_wrong_secret(int claimed) {
        if (!star_->hint.empty()) return;
        const std::string text = concat("a caller that claimed to be rank ", claimed,
                                        " was turned away, as its TUTTI_SECRET is not rank 0's");
        log(log_, log_level::warn, text);
        star_->hint = concat("\n  ", text);
    }

    void tell_latecomers(doorman& door, const error& failure) {
        try {
            for (challenge& guest : door.visitors()) {
                if (guest.reached() != challenge::stage::passed || guest.says.wants != purpose::join) continue;
                meeting::turn_away(guest.link, failure);
                if (is_free(guest.says.from)) star_->seat(guest.says.from, std::move(guest.link), "");
            }
        } catch (const error&) {  // NOLINT(bugprone-empty-catch): descriptors come free as ranks hang up
        }
    }

    const placement* self_;
    const credentials* own_;
    log_level log_;
    meeting* star_;
};

}  // namespace tutti::detail
