// Turns a call's shape into a program, and remembers the recent ones.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "tutti/core/lean_vector.hpp"
#include "tutti/core/options.hpp"
#include "tutti/core/share.hpp"
#include "tutti/plan/choose.hpp"
#include "tutti/plan/program.hpp"
#include "tutti/plan/resolve.hpp"

namespace tutti::detail {

/// Block lengths in bytes, rank by rank. Empty where all blocks are equal.
struct block_counts {
    lean_vector<std::size_t> input;
    lean_vector<std::size_t> output;

    friend bool operator==(const block_counts&, const block_counts&) = default;
};

struct plan {
    call_shape shape;
    block_counts counts;
    std::uint8_t algorithm = 0;
    std::shared_ptr<const program> steps;  ///< shared with a call in the background, which may outlast the cache
};

class planner {
public:
    static constexpr std::size_t capacity = 128;

    planner(group_shape group, const options& settings)
        : group_(std::move(group)),
          members_(static_cast<std::size_t>(group_.size)),
          forced_(find_algorithm(settings.algorithm)),
          reproducible_(settings.reproducible) {
        std::iota(members_.begin(), members_.end(), 0);
    }

    /// Valid until the next call. Finding a recent shape allocates nothing.
    const plan& plan_for(const call_shape& call, const block_counts& counts) {
        const auto matches = [&](const plan& known) {
            return known.shape == call && (!call.counted || known.counts == counts);
        };
        // Programs repeat their calls in cycles, so the search starts at the last hit and runs forwards.
        for (std::size_t tried = 0; tried < recent_.size(); ++tried) {
            if (matches(recent_[cursor_])) return recent_[cursor_];
            if (++cursor_ == recent_.size()) cursor_ = 0;
        }
        return remember(call, counts);
    }

    [[nodiscard]] const algorithm_entry& algorithm_for(const call_shape& call) const {
        if (reproducible_ && reduces(call.kind)) return choose_direct(call, group_);
        if (call.algorithm != nullptr) return *call.algorithm;
        // A variable must not change what a program computes, as it would with an operator that does not commute.
        return forced_ != nullptr && call.order != arithmetic::rank_order ? *forced_ : choose_algorithm(call, group_);
    }

    [[nodiscard]] const group_shape& shape() const { return group_; }

private:
    [[gnu::noinline]] const plan& remember(const call_shape& call, const block_counts& counts) {
        plan fresh{call, call.counted ? counts : block_counts{}, 0, nullptr};
        if (is_pair(call.kind)) {
            fresh.steps = pair_program(call);
        } else {
            const algorithm_entry& algorithm = algorithm_for(call);
            fresh.algorithm = algorithm.id;
            fresh.steps = collective_program(call, algorithm, fresh.counts);
        }
        if (recent_.size() < capacity) recent_.push_back({});
        cursor_ = made_++ % capacity;
        return recent_[cursor_] = std::move(fresh);
    }

    [[nodiscard]] std::shared_ptr<const program> collective_program(const call_shape& call,
                                                                    const algorithm_entry& algorithm,
                                                                    const block_counts& counts) const {
        std::size_t longest = call.block_bytes;
        for (const std::size_t bytes : counts.input) longest = std::max(longest, bytes);
        for (const std::size_t bytes : counts.output) longest = std::max(longest, bytes);
        const slicing cut = choose_slicing(call, algorithm, group_, longest);
        const bool adjoin = !call.counted && cut.window == 1 && longest * members_.size() <= group_.largest_message;
        return share<const program>(resolve(algorithm.form_for(call.kind), call.kind, group(members_, group_.rank),
                                            call.root, {call.in_place, adjoin}),
                                    group_.rank, holdings_of(call.kind, group_.rank, group_.size, call.root),
                                    block_layout{call.block_bytes, counts.input},
                                    block_layout{call.block_bytes, counts.output}, cut);
    }

    /// One action, which needs no algorithm. Its peer may be the rank itself.
    [[nodiscard]] std::shared_ptr<const program> pair_program(const call_shape& call) const {
        const holdings held = holdings_of(call.kind, group_.rank, group_.size, 0);
        action only{{call.kind == call_kind::send, 0, held.whole, {call.root}}};
        only.reads = only.sends ? space::input : space::nowhere;
        only.writes = only.sends ? space::nowhere : space::output;
        only.lendable = only.sends && !call.in_place;
        const block_layout layout{call.block_bytes};
        return share<const program>(action_list{1, {only}}, group_.rank, held, layout, layout,
                                    slicing{group_.pair_piece[static_cast<std::size_t>(call.root)]});
    }

    group_shape group_;
    std::vector<int> members_;
    const algorithm_entry* forced_;
    bool reproducible_;
    lean_vector<plan> recent_;
    std::size_t cursor_ = 0;
    std::size_t made_ = 0;
};

}  // namespace tutti::detail
