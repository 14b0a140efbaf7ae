// How the survivors of a failure agree on who goes on. Like the failure detector, it is polled with the time.
//
// Each tells all what it holds of every rank: alive, suspect or dead. A rank never comes back, and whoever learns of
// more that are out says so again. They agree once all who are alive have said the same, and are done once all have
// made their part of the new group. A group and all that shrink from it keep one agreement, so ranks that a second
// failure caught at different stages still meet there.
//
// Two groups never go on, at once or later. A group needs more ranks than it leaves out, and the dead do not count. So
// a rank that is left out must not take the others for dead when they have merely finished. Before a rank is ready,
// it therefore says whom it leaves out, both in its proposals and to whoever could be the witness of its death.
//
// It also settles a `grow` that a failure has cut short, as in a three-phase commit. A rank enters the larger world
// only once all know that all have made it. So the survivors follow if any of them knows that, and else nobody has
// gone.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tutti/control/status_query.hpp"
#include "tutti/core/lists.hpp"
#include "tutti/core/mix_bits.hpp"

namespace tutti::detail {

/// The group that an agreement has each rank make. The ranks are those of the agreement.
class proposed_group {
public:
    virtual ~proposed_group() = default;

    /// Drops what has been made so far, and from now on keeps the control messages of the group `id` of `ranks`.
    virtual void reset(std::uint64_t id, const std::vector<int>& ranks) = 0;

    /// Once all of them have done that. It is repeated until it returns that this rank's part is made.
    virtual bool try_connect() = 0;
};

/// It numbers ranks as the first group of its line did.
class membership_agreement {
public:
    enum class outcome : std::uint8_t { open, agreed, left_out, no_quorum };

    explicit membership_agreement(group_members first)
        : members_(std::move(first)),
          own_{0, std::vector(index(members_.size()), member_state::alive)},
          voters_(own_.ranks) {}

    [[nodiscard]] const group_members& members() const { return members_; }

    /// The ranks in `blamed` have been waited for already, and get only a moment more to come.
    void begin(std::vector<int> blamed, duration timeout, shrink_options how, instant now) {
        how_ = how;
        pauses_ = {};
        first_round_ = ++own_.round;
        blamed_ = std::move(blamed);
        timeout_ = timeout;
        for_blamed_ = deadline(std::min<duration>(timeout, grace::blamed_rank), now);
        for_all_ = deadline(timeout, now);
        for_those_who_came_ = for_the_accused_ = {};
        probe_.emplace(now);
        has_proposed_ = false;
    }

    /// Call it whenever a message has come, and at least once a second, until the outcome is not open. If it is not
    /// `agreed` then, call `withdraw`.
    outcome poll(proposed_group& next, instant now) {
        const clock::duration pause = pauses_.pause_before(now);
        for (deadline* each : {&for_blamed_, &for_all_, &for_those_who_came_, &for_the_accused_}) each->postpone(pause);
        // One that has withdrawn is sent no more proposals, so it must not pass on what else it learns.
        if (state_of(members_.self()) != member_state::alive) return outcome::left_out;
        const bool changed = read_messages(now);
        if (state_of(members_.self()) != member_state::alive) return outcome::left_out;
        if (own_.growth == growth_stage::entered) return outcome::agreed;
        if (changed || !has_proposed_) {
            has_proposed_ = true;
            next.reset(
                mix_bits(members_.id() +
                         digest(proposal{.round = own_.round, .ranks = own_.ranks, .growth = own_.growth}.encode())),
                ranks_that_are(member_state::alive));
            propose(false, now);
        }
        if (!own_.ready && all_agree(false)) {
            if (!has_quorum(own_.ranks)) return outcome::no_quorum;
            if (next.try_connect()) {
                for (const int rank : ranks_that_are(member_state::suspect)) add_in_order(own_.left_out, rank);
                members_.announce_left_out(own_.left_out);
                propose(true, now);
            }
        }
        if (!own_.ready || !all_agree(true)) return outcome::open;
        evicted_ = ranks_that_are(member_state::suspect);
        voters_ = own_.ranks;  // those who are out now have no vote in the next shrink
        return outcome::agreed;
    }

    /// For a rank that cannot go on, so that the others need not wait for it. It will be in no group, and has no vote.
    void withdraw(instant now) {
        lower(members_.self(), member_state::dead);
        propose(false, now);
    }

    /// Anything but `none` after an agreement means that the rank goes on in the larger world.
    [[nodiscard]] growth_stage growth() const { return own_.growth; }

    /// Call it on learning that from a collective, and before the next.
    void note_growth_prepared() { own_.growth = growth_stage::prepared; }

    /// Once that next collective has ended, or after an agreement. It ends this line of groups.
    void enter_growth(instant now) {
        own_.growth = growth_stage::entered;
        propose(false, now);
    }

    /// Of those that have a vote.
    [[nodiscard]] std::vector<int> ranks_that_are(member_state wanted) const {
        return ranks_where(members_.size(), [&](int rank) { return state_of(rank) == wanted && has_vote(rank); });
    }

    /// The other ranks that are alive, and not yet ready.
    [[nodiscard]] std::vector<int> awaited() const {
        std::vector<int> ranks = ranks_that_are(member_state::alive);
        std::erase_if(ranks, [&](int rank) { return rank == members_.self() || is_ready(rank); });
        return ranks;
    }

    /// The ranks that the last agreement has left out, though they may be alive.
    [[nodiscard]] const std::vector<int>& evicted() const { return evicted_; }

private:
    static std::size_t index(int rank) { return static_cast<std::size_t>(rank); }

    [[nodiscard]] member_state state_of(int rank) const { return own_.ranks[index(rank)]; }
    [[nodiscard]] bool has_vote(int rank) const { return voters_[index(rank)] == member_state::alive; }
    [[nodiscard]] bool is_ready(int rank) const {
        return heard_[index(rank)].matches(own_) && heard_[index(rank)].ready;
    }

    void lower(int rank, member_state to) {
        own_.ranks[index(rank)] = std::max(state_of(rank), std::min(to, member_state::dead));
    }

    /// Returns whether this rank's proposal has changed.
    bool read_messages(instant now) {
        const proposal before = own_;
        // First, so that what a rank said before it went is read below.
        const std::vector<int> dead = ranks_where(members_.size(), [&](int rank) { return is_dead(rank); });
        const std::vector<int> lost = ranks_where(members_.size(), [&](int rank) { return members_.has_ended(rank); });
        heard_.assign(own_.ranks.size(), {});
        for (int rank = 0; rank < members_.size(); ++rank) read_proposal(rank, now);
        const std::vector<int> waited_for = awaited();
        for (const int rank : probe_->silent_among(members_, waited_for, 0, members_.longest_silence(timeout_), now))
            lower(rank, member_state::suspect);
        for (const int rank : waited_for) {
            if (deadline_for(rank).passed(now)) lower(rank, member_state::suspect);
        }
        for (const int rank : lost) {
            if (has_vote(rank) && !is_ready(rank)) lower(rank, member_state::suspect);
        }
        for (const int rank : dead) {
            // Others may have gone on with the group that this rank is ready for, which a suspect's death leaves as it
            // is.
            const bool matters = !own_.ready || before.ranks[index(rank)] == member_state::alive;
            if (matters && has_vote(rank) && !is_ready(rank)) lower(rank, member_state::dead);
        }
        return !own_.matches(before);
    }

    /// Whether it is known to take no further part: it has ended, or has destroyed its communicator.
    [[nodiscard]] bool is_dead(int rank) const {
        const rank_status said = members_.box().status_of(rank);
        const goodbye* last = members_.box().goodbye_of(rank);
        return (how_.trust_resets ? members_.has_ended(rank) : members_.is_proved_ended(rank)) ||
               (said.serial != 0 && !said.has_group) || (last != nullptr && !last->failed);
    }

    /// A rank that has lost its quorum is not believed on who is suspect, or one could put out all the rest.
    void read_proposal(int rank, instant now) {
        const proposal& said = heard_[index(rank)] = members_.box().proposal_of(rank);
        if (said.ranks.size() != own_.ranks.size()) return;
        for (const int other : said.left_out) {
            if (other < 0 || other >= members_.size()) continue;
            add_in_order(own_.left_out, other);
            lower(other, member_state::suspect);
        }
        if (said.growth == growth_stage::entered) own_.growth = said.growth;
        if (state_of(rank) != member_state::alive) return;
        own_.growth = std::max(own_.growth, said.growth);
        own_.round = std::max(own_.round, said.round);
        const bool believed = said.ranks[index(rank)] == member_state::alive && has_quorum(said.ranks);
        for (int other = 0; other < members_.size(); ++other) {
            const member_state state = said.ranks[index(other)];
            if (state <= state_of(other)) continue;
            if (state == member_state::dead || (believed && !may_yet_answer(other, rank, now))) lower(other, state);
        }
    }

    /// Two ranks that are cut off from each other alone accuse each other, and only one of them need go. So the word
    /// of the lower counts at once, and that of the higher after a while.
    bool may_yet_answer(int accused, int accuser, instant now) {
        if (accused > accuser || accused == members_.self()) return false;
        if (for_the_accused_.endless()) for_the_accused_ = deadline(grace::accused_rank, now);
        return !for_the_accused_.passed(now);
    }

    /// Those who have come may be waiting too, for the same absent rank, and so get longer.
    [[nodiscard]] const deadline& deadline_for(int rank) const {
        if (heard_[index(rank)].round >= first_round_) return for_those_who_came_;
        return contains(blamed_, rank) ? for_blamed_ : for_all_;
    }

    void propose(bool ready, instant now) {
        own_.ready = ready;
        for_those_who_came_ = deadline((2 * timeout_) + std::chrono::seconds(1), now);
        const std::string bytes = own_.encode();
        for (int rank = 0; rank < members_.size(); ++rank) {
            if (rank != members_.self() && state_of(rank) != member_state::dead)
                members_.send(rank, control_message::subject::proposal, bytes);
        }
    }

    [[nodiscard]] bool all_agree(bool and_are_ready) const {
        const std::vector<int> alive = ranks_that_are(member_state::alive);
        return std::all_of(alive.begin(), alive.end(), [&](int rank) {
            return rank == members_.self() || (and_are_ready ? is_ready(rank) : heard_[index(rank)].matches(own_));
        });
    }

    /// The suspects may be alive, and agreeing among themselves. So it takes more ranks than they are, or as many and
    /// the lowest.
    [[nodiscard]] bool has_quorum(const std::vector<member_state>& ranks) const {
        int lead = 0;
        int vote_of_lowest = 0;
        for (std::size_t rank = ranks.size(); rank-- > 0;) {
            if (voters_[rank] != member_state::alive || ranks[rank] == member_state::dead) continue;
            vote_of_lowest = ranks[rank] == member_state::alive ? 1 : -1;
            lead += vote_of_lowest;
        }
        return lead > 0 || (lead == 0 && vote_of_lowest > 0);
    }

    group_members members_;
    proposal own_;
    std::vector<member_state> voters_;
    std::vector<proposal> heard_;
    std::vector<int> blamed_;
    std::vector<int> evicted_;
    std::uint64_t first_round_ = 0;
    bool has_proposed_ = false;
    duration timeout_{};
    shrink_options how_;
    pause_detector pauses_;
    deadline for_blamed_;
    deadline for_all_;
    deadline for_those_who_came_;
    deadline for_the_accused_;
    std::optional<liveness_probe> probe_;
};

}  // namespace tutti::detail
