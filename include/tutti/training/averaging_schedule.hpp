// When parameters are averaged, over which ranks, and with what weights. It moves no data, so C++ and PyTorch share it.
//
// Which level is due follows from the number of the step. A rank that has run out goes on counting steps, with no
// samples, and so meets the others in each of their rounds. No call is made between rounds.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "tutti/training/averaging_state.hpp"
#include "tutti/training/sample_count.hpp"
#include "tutti/training/settings.hpp"

namespace tutti::detail {

/// The calls of a round, each over this rank's group at a level: 0 for the island, 1 the host and 2 the world.
class averaging_calls {
public:
    virtual ~averaging_calls() = default;
    virtual std::vector<std::uint64_t> all_gather(std::size_t level, std::uint64_t report, std::string_view label) = 0;
    /// This rank's parameters stand for `own` of the samples.
    virtual void average(std::size_t level, std::uint64_t own, const sample_count& all) = 0;
};

class averaging_schedule {
public:
    /// An island of several hosts is wider than a host.
    averaging_schedule(const averaging_periods& periods, bool island_is_wider, const averaging_state& saved)
        : state(saved), when_out_(periods.when_out) {
        if (periods.island != 0) tiers_.push_back({periods.island, 0, 0, island_is_wider ? 2U : 1U});
        if (periods.host != 0) tiers_.push_back({periods.host, 1, island_is_wider ? 1U : 0U, 2});
        if (tiers_.size() == 2 && island_is_wider) std::swap(tiers_[0], tiers_[1]);
        tiers_.push_back({periods.world, 2, 0, 3});
    }

    [[nodiscard]] std::size_t narrowest_level() const { return tiers_.front().level; }

    /// Whether another rank has ended the epoch, so that only `finish_epoch` is left.
    [[nodiscard]] bool has_ended() const { return ended_; }

    void step(std::uint64_t samples, averaging_calls& calls) {
        for (averaging_state::progress& each : state.levels) {
            each.samples += samples;
            ++each.steps;
        }
        ++state.steps;
        if (const std::size_t due = widest_due(0); due < tiers_.size()) run_round(due, false, calls);
    }

    void finish_epoch(averaging_calls& calls) {
        // A tier is closed once all its ranks are known to be here, and with it those inside it.
        for (std::size_t first_open = 0; !ended_;) {
            const std::size_t due = skip_to_next_round(first_open);
            if (run_round(due, true, calls)) first_open = due + 1;
        }
        state.steps = 0;
        ended_ = false;
    }

    averaging_state state;

private:
    struct tier {
        std::uint64_t period;
        std::size_t level;
        // The levels that are no wider.
        std::size_t first_covered;
        std::size_t end_covered;
    };

    /// The number of tiers if none is.
    [[nodiscard]] std::size_t widest_due(std::size_t narrowest) const {
        for (std::size_t each = tiers_.size(); each-- > narrowest;) {
            if (tiers_[each].period != 0 && state.steps % tiers_[each].period == 0) return each;
        }
        return tiers_.size();
    }

    /// With no round left to come, it is the world's last.
    std::size_t skip_to_next_round(std::size_t narrowest) {
        std::uint64_t next = UINT64_MAX;
        for (std::size_t each = narrowest; each < tiers_.size(); ++each) {
            if (const std::uint64_t period = tiers_[each].period)
                next = std::min(next, ((state.steps / period) + 1) * period);
        }
        if (next == UINT64_MAX) return tiers_.size() - 1;
        state.steps = next;
        return widest_due(narrowest);
    }

    /// Returns whether all the tier's ranks have run out.
    bool run_round(std::size_t due, bool is_out, averaging_calls& calls) {
        const tier& at = tiers_[due];
        std::uint64_t own = state.levels[at.level].samples;
        sample_count count =
            sample_count::of(calls.all_gather(at.level, sample_count::report(own, is_out), "round of parameters"));
        if (count.total == 0) {  // momentum moves parameters even in a step with no samples
            own = state.levels[at.level].steps;
            count = sample_count::of(
                calls.all_gather(at.level, sample_count::report(own, is_out), "round with no samples"));
        }
        if (count.total > 0 && count.ranks > 1) calls.average(at.level, own, count);
        for (std::size_t level = at.first_covered; level < at.end_covered; ++level) state.levels[level] = {};
        const int enough = when_out_ == out_of_data::end_epoch ? 1 : count.ranks;
        ended_ = due + 1 == tiers_.size() && count.ranks_out >= enough;
        return count.ranks_out == count.ranks;
    }

    out_of_data when_out_;
    std::vector<tier> tiers_;  // from the narrowest to the world
    bool ended_ = false;
};

}  // namespace tutti::detail
