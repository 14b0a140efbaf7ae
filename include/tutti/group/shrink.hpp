// Makes a group of the ranks that an agreement keeps. It needs no call of the failed group, only control messages.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/control/agreement.hpp"
#include "tutti/control/blame.hpp"
#include "tutti/group/group_parts.hpp"

namespace tutti::detail {

class shrink_operation final : proposed_group {
public:
    /// Both must outlive it.
    shrink_operation(membership_agreement& agreement, const group_parts& failed, duration timeout, log_level log)
        : agreement_(&agreement), failed_(&failed), timeout_(timeout), log_(log) {}

    /// Ends the old group, if that has not failed already. It gives up once `is_aborted()`. It returns nothing if the
    /// survivors go on in the world that `grow` has made.
    std::optional<group_parts> run(shrink_options how, const std::function<bool()>& is_aborted) {
        group_state& old = *failed_->state;
        if (const std::optional<fault> cause = old.related_failure(clock::now())) old.fail(*cause);
        const error failure = old.fail_here(error_kind::aborted, "called shrink()");
        agreement_->begin(agreement_->members().from_world(old.members().to_world(failure.ranks())), timeout_, how,
                          clock::now());
        try {
            agree(is_aborted);
        } catch (const error& thrown) {
            withdraw();
            throw reported_by(old.members().self(), thrown);
        } catch (...) {
            withdraw();
            throw;
        }
        for (const int rank : in_old_group(agreement_->evicted())) failed_->links.of(rank).evict(rank);
        return agreement_->growth() == growth_stage::none ? std::move(next_) : std::nullopt;
    }

private:
    using outcome = membership_agreement::outcome;

    [[nodiscard]] std::vector<int> in_old_group(const std::vector<int>& ranks) const {
        std::vector<int> found;
        for (const int rank : ranks) {
            for (const int old : failed_->members().from_world({agreement_->members().at(rank).world_rank}))
                found.push_back(old);
        }
        return found;
    }

    void agree(const std::function<bool()>& is_aborted) {
        const group_state& old = *failed_->state;
        const int self = old.members().self();
        for (warning_schedule warning(timeout_, clock::now());;) {
            const std::uint32_t ticket = old.bell().take_ticket();
            if (is_aborted()) throw error(error_kind::aborted, "shrink: called abort()", {self});
            const outcome reached = agreement_->poll(*this, clock::now());
            if (reached == outcome::agreed) return;
            if (reached == outcome::left_out) {
                throw error(error_kind::excluded,
                            "shrink: the other ranks have left this one out, because it was silent or came too late",
                            {self});
            }
            if (reached == outcome::no_quorum) fail_without_quorum();
            if (warning.next.passed()) {
                warning.advance(clock::now());
                old.warn(concat("shrink is still waiting for ", name_ranks(in_old_group(agreement_->awaited()))));
            }
            old.bell().sleep(ticket, std::chrono::milliseconds(10));
        }
    }

    [[noreturn]] void fail_without_quorum() const {
        const std::vector<int> suspects = in_old_group(agreement_->ranks_that_are(member_state::suspect));
        const auto alive = static_cast<int>(agreement_->ranks_that_are(member_state::alive).size());
        throw error(
            error_kind::excluded,
            concat("shrink: this side, of ", counted(alive, "rank"), ", cannot go on without ", name_ranks(suspects),
                   ", which may be alive\nOnly the larger side goes on, or on a tie that of the lowest rank. A program "
                   "that calls shrink({.trust_resets = true}) instead takes ranks whose host refuses connections for "
                   "dead."),
            suspects);
    }

    /// Another rank may have returned with the group that is dropped here. It learns of that as of any failure.
    void drop_next(std::string_view action) {
        if (std::exchange(is_ready_, false)) {
            group_state& dropped = *next_->state;
            const std::vector<int> dead = dropped.members().dead();
            dropped.fail(dead.empty() ? dropped.own_fault(error_kind::aborted, action)
                                      : blame(dropped, error_kind::died, dead, "the new group"));
        }
        next_.reset();
    }

    void withdraw() {
        drop_next("could not finish shrink()");
        agreement_->withdraw(clock::now());
    }

    void reset(std::uint64_t id, const std::vector<int>& ranks) override {
        drop_next("had to start its shrink() again");
        next_.emplace(failed_->subset(id, in_old_group(ranks), log_));
    }

    bool try_connect() override { return is_ready_ = !next_->try_connect(); }

    membership_agreement* agreement_;
    const group_parts* failed_;
    duration timeout_;
    log_level log_;
    std::optional<group_parts> next_;
    bool is_ready_ = false;
};

}  // namespace tutti::detail
