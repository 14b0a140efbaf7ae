// A program, laid out for a stream.
//
// A stream does one thing after another, so work goes on it in steps: a group of transfers that run side by side, and
// then the kernels that use them. The rounds of one turn that have different delays work on different slices, so step n
// of a turn takes the n-th round of every delay. That keeps all levels of a hierarchy busy at once, and puts both ends
// of a message in the same step.
#pragma once

#include <algorithm>
#include <array>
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

/// A task within its step.
struct stream_op {
    const task* work = nullptr;
    bool sends = false;
    bool receives_in_place = false;
    std::size_t recv_buffer = 0;  ///< else, the offset at which the first source is received
    std::vector<double> scales{};
    double divisor = 1;
};

struct step_place {
    std::int64_t round = 0;  ///< among those of one delay
    int substep = 0;         ///< from `for_transfers` on, a send of what has just arrived starts a new one

    static constexpr int for_first_copies = 0, for_peer_memory = 1, for_transfers = 2;

    auto operator<=>(const step_place&) const = default;
};

/// The rounds in which a rank's island runs a reduce-scatter or an all-gather over peer memory.
struct peer_rounds {
    std::vector<int> island;
    std::vector<int> rounds{};
};

/// One launch for such a round: the n-th task of it for each rank of the island, by their places, or null. Every rank
/// has a task for each share, and so knows how many launches there are, and their lengths.
struct peer_exchange {
    bool reduces = false;
    std::array<const task*, most_peer_ranks> sends{};
    std::array<const task*, most_peer_ranks> receives{};
};

struct stream_step {
    std::vector<stream_op> ops;
    std::map<std::pair<int, int>, peer_exchange> exchanges;  ///< by round and n
    step_place place;
};

class stream_plan {
public:
    /// Lets a receive buffer start as far from a multiple of this as its target does, which suits the kernels' wide
    /// loads.
    static constexpr std::size_t alignment = 16;

    explicit stream_plan(std::shared_ptr<const program> steps, const peer_rounds& peers = {})
        : steps_(std::move(steps)) {
        std::vector<const task*> tasks(steps_->task_count());
        for (const task_queue* queue : {&steps_->sends(), &steps_->receives()}) {
            for (const task& each : queue->tasks) tasks[static_cast<std::size_t>(each.id)] = &each;
            turns_ = std::max(turns_, queue->turns);
        }
        std::map<step_place, stream_step> found;
        std::vector<step_place> places;
        std::map<std::int64_t, int> last_substep;
        for (const task* each : tasks) {
            const action& act = action_of(*each);
            const std::int64_t round = act.round - steps_->first_round_like(act);
            if (contains(peers.rounds, act.round) && !is_copy(*each)) {
                places.push_back({round, step_place::for_peer_memory});
                add_to_exchange(found[places.back()], *each, peers.island);
                continue;
            }
            int& substep = last_substep.try_emplace(round, step_place::for_transfers).first->second;
            if (act.sends && in_round_of(act, act.after) &&
                places[static_cast<std::size_t>(act.after)].substep == substep)
                ++substep;
            places.push_back({round, comes_first(*each) ? step_place::for_first_copies : substep});
            std::vector<stream_op>& ops = found[places.back()].ops;
            ops.push_back({each, act.sends, !act.sends && may_receive_in_place(*each, ops)});
        }
        for (auto& [place, step] : found) {
            recv_buffer_bytes_ = std::max(recv_buffer_bytes_, assign_recv_buffers(step.ops));
            stream_steps_.emplace_back(std::move(step)).place = place;
        }
    }

    /// For a mean over `ranks`.
    void weigh(element type, weight_tracer& tracer, int ranks) {
        for (stream_step& each : stream_steps_) {
            for (stream_op& receive : each.ops) {
                if (receive.sends || receive.work->ranks.size() == 1) continue;
                const std::vector<std::uint32_t> weights =
                    tracer.sources_of(static_cast<std::size_t>(receive.work->id));
                std::vector<double>& scales = receive.scales;
                scales.resize(weights.size());
                receive.divisor = weigh_mean(type, weights, static_cast<std::uint32_t>(ranks), scales);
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
    [[nodiscard]] const std::vector<stream_step>& stream_steps() const { return stream_steps_; }  ///< of every turn
    [[nodiscard]] std::int64_t turns() const { return turns_; }
    [[nodiscard]] std::size_t recv_buffer_bytes() const { return recv_buffer_bytes_; }

private:
    [[nodiscard]] const action& action_of(const task& work) const {
        return steps_->actions()[static_cast<std::size_t>(work.id)];
    }

    [[nodiscard]] bool in_round_of(const action& act, int other) const {
        return other != no_action && steps_->actions()[static_cast<std::size_t>(other)].round == act.round;
    }

    static bool is_copy(const task& work) { return work.own == 0 && work.ranks.size() == 1; }

    /// A reduction stands at this rank's own place, both as what it sends itself and as what it receives.
    void add_to_exchange(stream_step& step, const task& work, const std::vector<int>& island) const {
        const action& act = action_of(work);
        const int peer = work.ranks[static_cast<std::size_t>(std::max(work.own, 0))];
        const auto place_of = [&](int rank) {
            return static_cast<std::size_t>(std::ranges::find(island, rank) - island.begin());
        };
        const auto side = act.sends ? &peer_exchange::sends : &peer_exchange::receives;
        int layer = 0;
        while ((step.exchanges[{act.round, layer}].*side)[place_of(peer)] != nullptr) ++layer;
        peer_exchange& exchange = step.exchanges[{act.round, layer}];
        (exchange.*side)[place_of(peer)] = &work;
        for (std::size_t i = 1; act.sends && i < work.ranks.size(); ++i)
            exchange.sends[place_of(work.ranks[i])] = &work;
        if (work.own < 0) return;
        exchange.sends[place_of(peer)] = &work;
        exchange.reduces = true;
    }

    /// Were such a copy to cut its round in two, a send could be left waiting for a receive of the second half.
    [[nodiscard]] bool comes_first(const task& work) const {
        const action& act = action_of(work);
        return is_copy(work) && !in_round_of(act, act.producer) && !in_round_of(act, act.after);
    }

    /// Only if nothing before it in its step uses that memory.
    [[nodiscard]] bool may_receive_in_place(const task& receive, const std::vector<stream_op>& before) const {
        const action& act = action_of(receive);
        if (receive.ranks.size() > 1 || is_copy(receive) || in_round_of(act, act.after)) return false;
        return std::none_of(before.begin(), before.end(), [&](const stream_op& earlier) {
            const action& other = action_of(*earlier.work);
            return !earlier.sends && other.round == act.round && other.data.begin < act.data.end &&
                   act.data.begin < other.data.end;
        });
    }

    /// The rank's own values need no space, so where they come first their place may lie over an earlier receive
    /// buffer.
    static std::size_t assign_recv_buffers(std::vector<stream_op>& ops) {
        std::size_t used = 0;
        for (stream_op& each : ops) {
            if (each.sends || each.receives_in_place || is_copy(*each.work)) continue;
            const std::size_t stride = program::recv_buffer_stride(*each.work);
            each.recv_buffer = each.work->own == 0 ? used - std::min(used, stride) : used;
            used = each.recv_buffer + (each.work->ranks.size() * stride) + alignment;
        }
        return used;
    }

    std::shared_ptr<const program> steps_;
    std::vector<stream_step> stream_steps_;
    std::int64_t turns_ = 0;
    std::size_t recv_buffer_bytes_ = 0;
};

}  // namespace tutti::detail
