// The two ways of asking other ranks where they stand. Neither waits: each is polled with the time.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "tutti/control/members.hpp"
#include "tutti/core/timeouts.hpp"

namespace tutti::detail {

/// Asks every rank once. Before a rank blames anyone it does this, so that the fault comes from the whole group.
class status_query {
public:
    /// `members` must outlive it. `up_to` and `snapshot` are as in `status_request`.
    status_query(const group_members& members, std::uint64_t up_to, bool snapshot, duration time, instant now)
        : members_(&members),
          serial_(members.box().next_serial()),
          limit_(time, now),
          replies_(static_cast<std::size_t>(members.size())) {
        reply_of(members.self()) = members.box().own_status({serial_, up_to, 0, snapshot ? 1 : 0}, now);
        for (int peer = 0; peer < members.size(); ++peer) {
            if (peer != members.self()) members.request_status(peer, serial_, up_to, snapshot);
        }
    }

    /// Returns whether each rank has answered, left or ended, or has had its time. `waits_for_all` includes ranks that
    /// answer only inside a call.
    bool poll(instant now, bool waits_for_all = true) {
        for (; next_ < members_->size(); ++next_) {
            const bool may_answer = !members_->has_ended(next_) && members_->at(next_).control &&
                                    (waits_for_all || members_->always_answers(next_));
            if (reply_of(next_).serial == 0) reply_of(next_) = read(next_);
            if (reply_of(next_).serial == 0 && may_answer && !limit_.passed(now)) return false;
        }
        return true;
    }

    /// By rank, with a serial of 0 for one that gave none.
    [[nodiscard]] std::vector<rank_status>& replies() { return replies_; }

private:
    rank_status& reply_of(int rank) { return replies_[static_cast<std::size_t>(rank)]; }

    /// For a rank that has left, it is the status in its goodbye.
    [[nodiscard]] rank_status read(int peer) const {
        rank_status said = members_->box().status_of(peer);
        if (said.serial >= serial_ && said.has_group) return said;
        const goodbye* last = members_->box().goodbye_of(peer);
        return last != nullptr ? last->status : rank_status{};
    }

    const group_members* members_;
    std::uint64_t serial_;
    deadline limit_;
    std::vector<rank_status> replies_;
    int next_ = 0;
};

/// Tells a rank that is slow from one that is frozen or cut off. Only a rank that has been waiting for a while pings,
/// so a healthy job sends no heartbeats.
class liveness_probe {
public:
    explicit liveness_probe(instant now) : time_(now) {}

    /// Call it at least once a second while waiting for `peers`, and by `next_ping()`. Returns those that have not
    /// answered for `timeout`, which is a little longer for a lower rank, so that two who have lost each other do not
    /// each blame the other. `up_to` is as in `status_request`.
    std::vector<int> silent_among(const group_members& members, std::span<const int> peers, std::uint64_t up_to,
                                  duration timeout, instant now) {
        const duration passed = time_.step(longest_gap, now);
        const bool pings = next_ping_.passed(now);
        if (pings) {
            period_ = std::min<duration>({2 * period_, timeout / 4, std::chrono::seconds(5)});
            next_ping_ = deadline(period_, now);
        }
        std::vector<watched> still(static_cast<std::size_t>(members.size()));
        std::vector<int> silent;
        for (const int peer : peers) {
            if (peer == members.self() || !members.at(peer).control || members.has_ended(peer)) continue;
            watched& one = still[static_cast<std::size_t>(peer)];
            if (!watched_.empty()) one = watched_[static_cast<std::size_t>(peer)];
            one.quiet += passed;
            if (one.unanswered != 0 && members.box().status_of(peer).serial >= one.unanswered) one = {};
            const duration head_start =
                peer < members.self() ? std::min<duration>(timeout / 4, grace::accused_rank) : duration();
            if (one.unanswered != 0 && one.quiet >= timeout + head_start && members.always_answers(peer))
                silent.push_back(peer);
            if (pings && one.unanswered == 0)
                members.request_status(peer, one.unanswered = members.box().next_serial(), up_to, false);
        }
        watched_ = std::move(still);
        return silent;
    }

    [[nodiscard]] const deadline& next_ping() const { return next_ping_; }

private:
    struct watched {
        std::uint64_t unanswered = 0;  ///< the serial of the open request, or 0
        duration quiet{};
    };

    std::vector<watched> watched_;  // by rank
    running_time time_;
    duration period_ = grace::first_ping;
    deadline next_ping_ = deadline::at_once();
};

}  // namespace tutti::detail
