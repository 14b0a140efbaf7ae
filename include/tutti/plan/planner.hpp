// Turns a call's shape into a program, and remembers the recent ones.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "tutti/core/lists.hpp"
#include "tutti/core/options.hpp"
#include "tutti/plan/choose.hpp"
#include "tutti/plan/plan_cache.hpp"
#include "tutti/plan/program.hpp"
#include "tutti/plan/resolve.hpp"

namespace tutti::detail {

/// Proving takes time that grows with the square of the ranks.
inline constexpr int most_ranks_proved = 256;

inline std::size_t longest_block(const call_shape& call, const block_counts& counts) {
    std::size_t longest = call.block_bytes;
    for (const std::size_t bytes : counts.input) longest = std::max(longest, bytes);
    for (const std::size_t bytes : counts.output) longest = std::max(longest, bytes);
    return longest;
}

inline std::shared_ptr<const program> program_for(const choice& chosen, const call_shape& call,
                                                  const block_counts& counts, int rank) {
    const schedule_generator& design = *chosen.design;
    const std::size_t each = chosen.how.delegated ? 0 : call.block_bytes;
    return std::make_shared<const program>(resolve(design, rank, call.root, {call.in_place, chosen.cut.blocks_adjoin}),
                                           rank, buffer_extents_of(design.kind(), rank, design.size(), call.root),
                                           block_layout{each, counts.input}, block_layout{each, counts.output},
                                           chosen.cut);
}

/// For a send or a receive: one action, which needs no algorithm. Its peer may be the rank itself.
inline plan pair_plan(const group_shape& group, const call_shape& call) {
    const buffer_extents buffers = buffer_extents_of(call.kind, group.rank, group.size, 0);
    action only{{call.kind == call_kind::send, 0, buffers.whole, {call.root}}};
    only.reads = only.sends ? space::input : space::nowhere;
    only.writes = only.sends ? space::nowhere : space::output;
    only.zero_copy = only.sends && !call.in_place;
    const block_layout layout{call.block_bytes};
    return {.steps = std::make_shared<const program>(action_list{1, {only}}, group.rank, buffers, layout, layout,
                                                     slicing{group.pair_piece[static_cast<std::size_t>(call.root)]})};
}

/// For host memory. That for GPU memory derives from it.
class planner {
public:
    planner(group_shape group, const options& settings)
        : planner(std::move(group), settings,
                  [](const group_shape& own) { return std::make_unique<host_cost_model>(own); }) {}

    planner(const planner&) = delete;
    planner& operator=(const planner&) = delete;
    virtual ~planner() = default;

    /// As `plan_cache::get`. Only a call that is `counted` reads `counts`.
    const plan& plan_for(const call_shape& call, const block_counts* counts = nullptr, prover prove = nullptr) {
        if (!call.counted) counts = nullptr;
        return cache_.get(call, counts, [&] { return make_plan(call, counts, prove); });
    }

    [[nodiscard]] const group_shape& shape() const { return group_; }
    [[nodiscard]] const cost_model& costs() const { return *costs_; }
    chooser& choices() { return choices_; }

protected:
    template <class MakeModel>
    planner(group_shape group, const options& settings, MakeModel make_model)
        : group_(std::move(group)),
          costs_(make_model(group_)),
          choices_(group_, *costs_, settings),
          log_(settings.log) {}

    virtual plan plan_collective(const call_shape& call, const block_counts& counts) {
        return plan_of(choices_.choose(call, longest_block(call, counts)), call, counts);
    }

    [[nodiscard]] plan plan_of(const choice& chosen, const call_shape& call, const block_counts& counts) const {
        return {chosen.how.id(), call.counted ? counts.digest() : 0, chosen.how.delegated,
                program_for(chosen, call, counts, group_.rank)};
    }

private:
    struct proof {
        const method* how;
        call_kind kind;
        int root;

        friend bool operator==(const proof&, const proof&) = default;
    };

    [[gnu::noinline]] plan make_plan(const call_shape& call, const block_counts* counts, prover prove) {
        if (is_pair(call.kind)) return weighed_against_cache(pair_plan(group_, call), call.kind);
        if (const proof wanted{call.algorithm, call.kind, call.root}; prove != nullptr && !contains(proved_, wanted)) {
            if (group_.size <= most_ranks_proved) {
                prove(choices_.design_of(*call.algorithm, call.kind), call.root);
            } else if (group_.rank == call.root) {
                log(log_, log_level::warn,
                    concat("the ", name_of(call.kind), " of ", call.algorithm->name(), " runs unproved on ",
                           group_.size, " ranks, since tutti proves an algorithm on up to ", most_ranks_proved));
            }
            proved_.push_back(wanted);
        }
        return weighed_against_cache(plan_collective(call, counts != nullptr ? *counts : block_counts{}), call.kind);
    }

    /// The other ranks on the cache are taken to have as much output, unless only a root has any.
    [[nodiscard]] plan weighed_against_cache(plan made, call_kind kind) const {
        if (!made.steps || group_.shared_cache == 0) return made;
        const bool is_alone = kind == call_kind::gather || kind == call_kind::reduce;
        made.outgrows_cache =
            made.steps->output_bytes() >= group_.shared_cache / (is_alone ? 1 : group_.ranks_on_cache());
        return made;
    }

    group_shape group_;
    std::unique_ptr<const cost_model> costs_;
    chooser choices_;
    log_level log_;
    std::vector<proof> proved_;
    plan_cache cache_;
};

}  // namespace tutti::detail
