// What the engine runs: actions with byte offsets, in the order that pipelines them.
//
// The data is cut into slices, and the whole schedule runs on each slice. Slice k of round r takes its turn at
// k + r * window / rounds, so `window` slices are under way at once. Every rank sorts its work by that same clock,
// which is why messages between two ranks need no tags, and why pipelining cannot add a deadlock.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "tutti/core/copy.hpp"
#include "tutti/core/lists.hpp"
#include "tutti/plan/action.hpp"
#include "tutti/plan/buffer_extents.hpp"

namespace tutti::detail {

/// The lengths of a buffer's blocks, in bytes.
struct block_layout {
    std::size_t each = 0;
    std::span<const std::size_t> by_rank{};  ///< overrides `each` where given

    [[nodiscard]] std::size_t bytes(std::size_t block) const { return by_rank.empty() ? each : by_rank[block]; }
};

struct slicing {
    std::size_t slice_bytes = 0;  ///< of each block; a multiple of `unit`
    std::size_t unit = 1;         ///< what is never cut in two
    int window = 1;               ///< a power of two
    bool blocks_adjoin = false;   ///< as in `arrangement`
};

struct piece {
    std::size_t offset = 0;
    std::size_t bytes = 0;
};

inline constexpr std::int64_t no_wait = std::numeric_limits<std::int64_t>::min() / 2;

struct task {
    std::int64_t delay = 0;  ///< it handles slice k in turn k + delay
    std::int64_t slices = 1;
    piece full;  ///< within each slice but the last
    piece last;
    std::array<std::size_t, 3> origin{};  ///< where its block starts, in each space
    std::size_t block_bytes = 0;
    /// For slice k, the other queue must have passed k turns and this many tasks more.
    std::int64_t needs = no_wait;
    std::int64_t needs_returned = no_wait;  ///< likewise, for sends that are zero-copy
    std::span<const int> ranks;
    int own = -1;  ///< which of `ranks` stands for this rank's values
    int id = 0;
    int producer = no_action;
    space reads = space::nowhere;
    space writes = space::nowhere;
    bool zero_copy = false;
    bool is_only_written = false;  ///< for a receive: no other task reads its target, before or after

    [[nodiscard]] piece piece_in(std::int64_t slice) const { return slice + 1 == slices ? last : full; }
};

struct task_queue {
    std::vector<task> tasks;
    std::int64_t turns = 0;
};

/// Depends on a call's shape alone, never on its pointers, so that a repeated call reuses it.
class program {
public:
    program(action_list resolved, int self, buffer_extents buffers, block_layout input, block_layout output,
            slicing cut)
        : actions_(std::move(resolved.actions)), cut_(cut), rounds_(resolved.rounds) {
        const std::vector<std::size_t> input_starts = block_starts(input, buffers.input);
        const std::vector<std::size_t> output_starts = block_starts(output, buffers.output);
        const std::vector<std::size_t> order = pipeline_order();
        const std::vector<std::int64_t> done_at = positions(order);
        const std::int64_t scratch_free_at = scratch_reusable(done_at);
        const auto at = [&](int index) {
            return index == no_action ? no_wait : done_at[static_cast<std::size_t>(index)];
        };
        output_bytes_ = output_starts.back();
        const std::vector<bool> is_read = results_read();
        for (const std::size_t index : order) {
            const action& act = actions_[index];
            const std::size_t block = act.data.begin / block_units;
            task next = sized(act, (act.sends ? input : output).bytes(block));
            next.id = static_cast<int>(index);
            next.origin = {act.reads == space::input ? input_starts[block] : 0,
                           act.reads == space::output || act.writes == space::output ? output_starts[block] : 0,
                           block * cut.slice_bytes};
            next.needs = std::max(at(act.after), act.writes == space::scratch ? scratch_free_at : no_wait);
            next.needs_returned = at(act.after_loan);
            next.is_only_written = act.after == no_action && !is_read[index];
            const auto own = std::find(act.ranks.begin(), act.ranks.end(), self);
            if (!act.sends && act.reads != space::nowhere) next.own = static_cast<int>(own - act.ranks.begin());
            if (act.writes == space::scratch) scratch_stride_ = buffers.whole.end / block_units * cut.slice_bytes;
            task_queue& queue = act.sends ? sends_ : receives_;
            queue.tasks.push_back(next);
            queue.turns = std::max(queue.turns, next.delay + next.slices);
        }
        for (const task& receive : receives_.tasks) {
            most_sources_ = std::max(most_sources_, receive.ranks.size());
            recv_buffer_bytes_ = std::max(recv_buffer_bytes_, receive.ranks.size() * recv_buffer_stride(receive));
        }
        const auto needs_only_input = [](const action& act) {
            return act.producer == no_action && (!act.sends || act.after == no_action);
        };
        is_single_round_ = sends_.turns <= 1 && receives_.turns <= 1 && scratch_stride_ == 0 &&
                           std::all_of(actions_.begin(), actions_.end(), needs_only_input);
    }

    program(const program&) = delete;
    program& operator=(const program&) = delete;

    [[nodiscard]] const task_queue& sends() const { return sends_; }
    [[nodiscard]] const task_queue& receives() const { return receives_; }
    /// As written; a task's `id` is its place.
    [[nodiscard]] const std::vector<action>& actions() const { return actions_; }
    [[nodiscard]] std::size_t task_count() const { return actions_.size(); }
    [[nodiscard]] std::size_t output_bytes() const { return output_bytes_; }
    [[nodiscard]] std::size_t most_sources() const { return most_sources_; }
    [[nodiscard]] std::size_t recv_buffer_bytes() const { return recv_buffer_bytes_; }
    [[nodiscard]] std::size_t scratch_bytes() const { return scratch_stride_ * static_cast<std::size_t>(cut_.window); }
    /// Whether there is one slice, and no task uses what another has received.
    [[nodiscard]] bool is_single_round() const { return is_single_round_; }
    [[nodiscard]] int window() const { return cut_.window; }

    /// How far into a space a task's block lies, for one slice. Scratch space holds one window of slices, and is then
    /// used again.
    [[nodiscard]] std::size_t start_of(const task& work, space place, std::int64_t slice) const {
        const std::size_t origin = work.origin[index_of(place)];
        if (place != space::scratch) return origin + (static_cast<std::size_t>(slice) * cut_.slice_bytes);
        return origin + (static_cast<std::size_t>(slice & (cut_.window - 1)) * scratch_stride_);
    }

    /// The earliest round that has the same delay as this one.
    [[nodiscard]] std::int64_t first_round_like(const action& act) const {
        return ((delay(act) * rounds_) + cut_.window - 1) / cut_.window;
    }

    /// The space for each of a receive's sources, if it must be buffered before it is used.
    static std::size_t recv_buffer_stride(const task& receive) {
        return (std::max(receive.full.bytes, receive.last.bytes) + cache_line - 1) / cache_line * cache_line;
    }

private:
    static std::vector<std::size_t> block_starts(block_layout layout, extent buffers) {
        std::vector<std::size_t> starts((buffers.end / block_units) + 1);
        for (std::size_t block = buffers.begin / block_units; block + 1 < starts.size(); ++block) {
            starts[block + 1] = starts[block] + layout.bytes(block);
        }
        return starts;
    }

    /// For each action, whether another uses what it has received.
    [[nodiscard]] std::vector<bool> results_read() const {
        std::vector<bool> is_read(actions_.size());
        for (const action& act : actions_) {
            if (act.producer != no_action) is_read[static_cast<std::size_t>(act.producer)] = true;
        }
        return is_read;
    }

    [[nodiscard]] std::int64_t delay(const action& act) const {
        return std::int64_t{act.round} * cut_.window / rounds_;
    }

    /// Within a turn: by the clock, then the older slice first, then as written.
    [[nodiscard]] std::vector<std::size_t> pipeline_order() const {
        std::vector<std::size_t> order(actions_.size());
        std::iota(order.begin(), order.end(), 0);
        sort_by(order, [&](std::size_t index) { return -delay(actions_[index]); });
        sort_by(order, [&](std::size_t index) { return std::int64_t{actions_[index].round} * cut_.window % rounds_; });
        return order;
    }

    /// For each action, how many tasks its queue has passed once the action is done with slice 0.
    [[nodiscard]] std::vector<std::int64_t> positions(const std::vector<std::size_t>& order) const {
        const std::int64_t send_count = count_sends();
        const std::int64_t receive_count = std::ssize(actions_) - send_count;
        std::vector<std::int64_t> done_at(actions_.size());
        std::int64_t sends = 0;
        std::int64_t receives = 0;
        for (const std::size_t index : order) {
            const action& act = actions_[index];
            done_at[index] =
                act.sends ? (delay(act) * send_count) + ++sends : (delay(act) * receive_count) + ++receives;
        }
        return done_at;
    }

    [[nodiscard]] std::int64_t count_sends() const {
        return std::count_if(actions_.begin(), actions_.end(), [](const action& act) { return act.sends; });
    }

    /// Scratch space is free once the slice one window back has been sent from it.
    [[nodiscard]] std::int64_t scratch_reusable(const std::vector<std::int64_t>& done_at) const {
        std::int64_t last_read = no_wait;
        for (std::size_t i = 0; i < actions_.size(); ++i) {
            if (actions_[i].sends && actions_[i].reads == space::scratch) last_read = std::max(last_read, done_at[i]);
        }
        return last_read - (cut_.window * count_sends());
    }

    /// The bytes that an extent stands for in a slice of `length` bytes a block. Cuts fall on cache lines where
    /// elements allow, so that two ranks seldom write the same line.
    [[nodiscard]] piece piece_of(extent data, std::size_t length) const {
        const std::size_t grain = cache_line % cut_.unit == 0 ? cache_line : cut_.unit;
        const auto byte_at = [&](std::uint64_t units) {
            const std::size_t nearest = ((units % block_units * length / block_units) + (grain / 2)) / grain * grain;
            return (units / block_units * length) + std::min(nearest, length);
        };
        const std::uint64_t block_start = data.begin / block_units * block_units;
        const std::size_t offset = byte_at(data.begin - block_start);
        return {offset, byte_at(data.end - block_start) - offset};
    }

    /// Even an empty block has one slice, which carries the call's fingerprint.
    [[nodiscard]] task sized(const action& act, std::size_t block_bytes) const {
        const std::size_t full_slices = block_bytes == 0 ? 0 : (block_bytes - 1) / cut_.slice_bytes;
        task next;
        next.delay = delay(act);
        next.slices = static_cast<std::int64_t>(full_slices) + 1;
        if (full_slices > 0) next.full = piece_of(act.data, cut_.slice_bytes);
        next.last = piece_of(act.data, block_bytes - (full_slices * cut_.slice_bytes));
        next.block_bytes = block_bytes;
        next.ranks = act.ranks;
        next.producer = act.producer;
        next.reads = act.reads;
        next.writes = act.writes;
        next.zero_copy = act.zero_copy;
        return next;
    }

    std::vector<action> actions_;  // tasks point into their lists of ranks
    slicing cut_;
    int rounds_;
    task_queue sends_;
    task_queue receives_;
    std::size_t output_bytes_ = 0;
    std::size_t most_sources_ = 0;
    std::size_t recv_buffer_bytes_ = 0;
    std::size_t scratch_stride_ = 0;
    bool is_single_round_ = false;
};

}  // namespace tutti::detail
