// A program, laid out for a stream.
//
// A stream does one thing after another, so work goes on it in beats: a group of transfers that run side by side,
// and then the kernels that use them. The rounds of one turn that have different delays work on different slices,
// so beat n of a turn takes the n-th round of every delay. That keeps all levels of a hierarchy busy at once, and
// puts both ends of a message in the same beat.
#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "tutti/cuda/kernel_table.hpp"
#include "tutti/nccl/weights.hpp"
#include "tutti/plan/program.hpp"
#include "tutti/reduce/mean.hpp"

namespace tutti::detail {

/// A task within its beat.
struct leg {
    const task* work = nullptr;
    bool sends = false;
    bool lands_in_target = false;
    std::size_t landing = 0;  ///< else, where the first source does
    std::vector<double> scales{};
    double divisor = 1;
};

struct beat_place {
    std::int64_t round = 0;  ///< among those of one delay
    int wave = 0;            ///< 0 for copies that come first; a send of what has just arrived starts a new one

    auto operator<=>(const beat_place&) const = default;
};

struct beat {
    beat_place place;
    std::vector<leg> legs;
};

class itinerary {
public:
    /// Lets a landing start as far from a multiple of this as its target does, which suits the kernels' wide loads.
    static constexpr std::size_t alignment = 16;

    [[gnu::cold]] explicit itinerary(std::shared_ptr<const program> steps) : steps_(std::move(steps)) {
        std::vector<const task*> tasks(steps_->task_count());
        for (const task_queue* queue : {&steps_->sends(), &steps_->receipts()}) {
            for (const task& each : queue->tasks) tasks[static_cast<std::size_t>(each.id)] = &each;
            turns_ = std::max(turns_, queue->turns);
        }
        std::map<beat_place, std::vector<leg>> found;
        std::vector<beat_place> places;
        std::map<std::int64_t, int> last_wave;
        for (const task* each : tasks) {
            const action& act = action_of(*each);
            const std::int64_t round = act.round - steps_->first_round_like(act);
            int& wave = last_wave.try_emplace(round, 1).first->second;
            if (act.sends && in_round_of(act, act.after) && places[static_cast<std::size_t>(act.after)].wave == wave)
                ++wave;
            places.push_back({round, comes_first(*each) ? 0 : wave});
            std::vector<leg>& legs = found[places.back()];
            legs.push_back({each, act.sends, !act.sends && may_land_in_target(*each, legs)});
        }
        for (auto& [place, legs] : found) {
            landing_bytes_ = std::max(landing_bytes_, share_out_landing(legs));
            beats_.push_back({place, std::move(legs)});
        }
    }

    /// For a mean over `ranks`.
    [[gnu::cold]] void weigh(element type, weight_tracer& tracer, int ranks) {
        for (beat& each : beats_) {
            for (leg& receipt : each.legs) {
                if (receipt.sends || receipt.work->ranks.size() == 1) continue;
                const std::vector<std::uint32_t> weights =
                    tracer.sources_of(static_cast<std::size_t>(receipt.work->id));
                std::vector<double>& scales = receipt.scales;
                scales.resize(weights.size());
                receipt.divisor = weigh_mean(type, weights, static_cast<std::uint32_t>(ranks), scales);
                const auto last =
                    scales.begin() + std::min<std::ptrdiff_t>(std::ssize(scales), device_job::most_scales) - 1;
                if (std::count(last, scales.end(), *last) != scales.end() - last) {
                    fail("one step takes the mean of more than ", device_job::most_scales,
                         " groups of unequal size, which a GPU cannot; use ring or tree between them");
                }
            }
        }
    }

    [[nodiscard]] const program& steps() const { return *steps_; }
    [[nodiscard]] const std::vector<beat>& beats() const { return beats_; }  ///< of every turn
    [[nodiscard]] std::int64_t turns() const { return turns_; }
    [[nodiscard]] std::size_t landing_bytes() const { return landing_bytes_; }

private:
    [[nodiscard]] const action& action_of(const task& work) const {
        return steps_->actions()[static_cast<std::size_t>(work.id)];
    }

    [[nodiscard]] bool in_round_of(const action& act, int other) const {
        return other != no_action && steps_->actions()[static_cast<std::size_t>(other)].round == act.round;
    }

    static bool is_copy(const task& work) { return work.own == 0 && work.ranks.size() == 1; }

    /// Were such a copy to cut its round in two, a send could be left waiting for a receipt of the second half.
    [[nodiscard]] bool comes_first(const task& work) const {
        const action& act = action_of(work);
        return is_copy(work) && !in_round_of(act, act.producer) && !in_round_of(act, act.after);
    }

    /// Only if nothing before it in its beat uses that memory.
    [[nodiscard]] bool may_land_in_target(const task& receipt, const std::vector<leg>& before) const {
        const action& act = action_of(receipt);
        if (receipt.ranks.size() > 1 || is_copy(receipt) || in_round_of(act, act.after)) return false;
        return std::none_of(before.begin(), before.end(), [&](const leg& earlier) {
            const action& other = action_of(*earlier.work);
            return !earlier.sends && other.round == act.round && other.data.begin < act.data.end &&
                   act.data.begin < other.data.end;
        });
    }

    /// The rank's own values need no room, so where they come first their place may lie over an earlier landing.
    static std::size_t share_out_landing(std::vector<leg>& legs) {
        std::size_t used = 0;
        for (leg& each : legs) {
            if (each.sends || each.lands_in_target || is_copy(*each.work)) continue;
            const std::size_t stride = program::landing_stride(*each.work);
            each.landing = each.work->own == 0 ? used - std::min(used, stride) : used;
            used = each.landing + (each.work->ranks.size() * stride) + alignment;
        }
        return used;
    }

    std::shared_ptr<const program> steps_;
    std::vector<beat> beats_;
    std::int64_t turns_ = 0;
    std::size_t landing_bytes_ = 0;
};

}  // namespace tutti::detail
