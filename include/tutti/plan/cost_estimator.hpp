// The cost model: prices the very schedules that would run.
//
// A slice passes through the rounds one after the other, and a round lasts as long as its busiest processor or link.
// Later slices follow at the pace of whatever is busiest over all rounds, or of the window if that is slower.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tutti/core/lists.hpp"
#include "tutti/plan/cost_model.hpp"
#include "tutti/plan/program.hpp"
#include "tutti/plan/resolve.hpp"

namespace tutti::detail {

/// Some six days of picoseconds, so that sums of a few cannot wrap.
inline constexpr std::uint64_t longest_time = std::uint64_t{1} << 59;

constexpr std::uint64_t scaled(std::uint64_t value, std::uint64_t times, std::uint64_t over) {
    __extension__ using wide = unsigned __int128;
    const wide exact = wide{value} * times / over;
    return exact < longest_time ? static_cast<std::uint64_t>(exact) : longest_time;
}

/// Time, as a function of the length of a slice.
struct load {
    /// Amounts of data are reckoned in this many parts of a block, so that products do not overflow.
    static constexpr std::uint64_t block_parts = std::uint64_t{1} << 20;

    picoseconds fixed = 0;
    picoseconds fixed_by_blocks = 0;  ///< where each block is a message of its own
    std::uint64_t growing = 0;        ///< time a kibibyte, times parts of a block

    static std::uint64_t parts_in(extent data) { return (data.end - data.begin) / (block_units / block_parts); }

    void add(const load& more, std::uint64_t times = 1, std::uint64_t over = 1) {
        fixed += scaled(more.fixed, times, over);
        fixed_by_blocks += scaled(more.fixed_by_blocks, times, over);
        growing += scaled(more.growing, times, over);
    }

    void raise_to(const load& other) {
        *this = {std::max(fixed, other.fixed), std::max(fixed_by_blocks, other.fixed_by_blocks),
                 std::max(growing, other.growing)};
    }

    [[nodiscard]] picoseconds at(std::size_t slice_bytes, bool blocks_adjoin) const {
        return (blocks_adjoin ? fixed : fixed_by_blocks) + scaled(growing, slice_bytes, block_parts * kibibyte);
    }
};

/// All that the model needs of a schedule, for any size.
struct profile {
    load path;
    load processor;
    load link;
    std::uint64_t off_host = 0;  ///< the most that leaves one host, in parts of a block
    std::uint64_t off_node = 0;  ///< and one NUMA node

    // On a stream, where launches come one after another and overlap nothing.
    picoseconds per_launch = 0;
    std::uint64_t rounds = 0;
    load kernels;  ///< for each slice

    /// Ranks go on before a rooted call or a scan has ended everywhere, so half of its way through is taken to overlap
    /// what follows.
    bool rooted = false;

    /// Of whatever has the most to do for each slice.
    [[nodiscard]] picoseconds bottleneck(std::size_t slice_bytes) const {
        return std::max(processor.at(slice_bytes, false), link.at(slice_bytes, false));
    }

    [[nodiscard]] picoseconds time(std::size_t block_bytes, const slicing& cut) const {
        return moving_time(block_bytes, cut) + launch_time(block_bytes, cut);
    }

private:
    /// Rounds that work on different slices of the window share a launch.
    [[nodiscard]] picoseconds launch_time(std::size_t block_bytes, const slicing& cut) const {
        if (rounds == 0) return 0;
        const std::uint64_t slices = block_bytes <= cut.slice_bytes ? 1 : ((block_bytes - 1) / cut.slice_bytes) + 1;
        const auto window = static_cast<std::uint64_t>(cut.window);
        const std::uint64_t turns = slices + ((rounds - 1) * window / rounds);
        const std::uint64_t launches = std::min(slices * rounds, turns * ((rounds + window - 1) / window));
        return scaled(per_launch, launches, 1) + scaled(kernels.at(0, cut.blocks_adjoin), slices, 1);
    }

    [[nodiscard]] picoseconds moving_time(std::size_t block_bytes, const slicing& cut) const {
        constexpr picoseconds overlap = 16;  // all but one such part of the other work hides behind the bottleneck
        const picoseconds first = path.at(cut.slice_bytes, cut.blocks_adjoin);
        const picoseconds opening = rooted ? (first + std::min(first, bottleneck(cut.slice_bytes))) / 2 : first;
        if (block_bytes <= cut.slice_bytes) return opening;
        const picoseconds least = std::max(bottleneck(cut.slice_bytes), first / static_cast<picoseconds>(cut.window));
        const picoseconds pace = least + ((std::max(first, least) - least) / overlap);
        return opening + scaled(pace, block_bytes - cut.slice_bytes, cut.slice_bytes);
    }
};

/// Prices the schedules of all ranks of a small group. In a large one it takes a few hosts to stand for the rest, and
/// where a host's ranks share all their links, a few of its ranks.
class cost_estimator {
public:
    cost_estimator(const schedule_generator& design, const group_shape& group, const cost_model& costs)
        : design_(&design),
          group_(&group),
          costs_(&costs),
          host_taken_(group.job->hosts.size()),
          sent_off_host_(host_taken_.size()),
          sent_off_node_(static_cast<std::size_t>(costs.nodes)),
          link_round_(costs.links.size()),
          link_total_(costs.links.size()) {
        constexpr int small_group = 32;
        const rank_layout& ranks = costs.layout;
        const int middle = ranks.hosts() / 2;
        // The first host holds the root, and is unlike the rest in a tree.
        std::size_t fewest = ranks.on_host(middle).size();
        std::size_t most = fewest;
        take_host(ranks.on_host(middle));
        for (int host = 0; host < ranks.hosts(); ++host) {
            const std::span<const int> members = ranks.on_host(host);
            const bool usual = members.size() >= fewest && members.size() <= most;
            const bool wanted = host == 0 && (has_root(design.kind()) || sampled_.size() < 4);
            if (host == middle || (group.size > small_group && usual && !wanted)) continue;
            fewest = std::min(fewest, members.size());
            most = std::max(most, members.size());
            take_host(members);
        }
    }

    profile run() {
        profile found;
        found.rooted = has_root(design_->kind()) || is_scan(design_->kind());
        load path;
        std::uint64_t busy_rounds = 0;
        for (int round = 0; round < design_->rounds(); ++round) {
            const load time = price_round(round);
            path.add(time);
            busy_rounds += time.fixed > 0 ? 1 : 0;
        }
        // A round in which no sampled rank has work keeps other ranks as busy.
        if (busy_rounds > 0) found.path.add(path, static_cast<std::uint64_t>(design_->rounds()), busy_rounds);
        found.path.add({costs_->per_call, costs_->per_call, 0});
        found.per_launch = costs_->per_launch;
        found.rounds = static_cast<std::uint64_t>(design_->rounds());
        for (const sampled_rank& each : sampled_) found.kernels.raise_to(each.kernels);
        found.processor = slowest(&sampled_rank::total);
        found.processor.fixed_by_blocks /= 2;  // in a stream, one wake-up or system call serves several messages
        for (const std::uint64_t carried : link_total_) found.link.raise_to({0, 0, carried});
        for (const std::uint64_t sent : sent_off_host_) found.off_host = std::max(found.off_host, sent);
        for (const std::uint64_t sent : sent_off_node_) found.off_node = std::max(found.off_node, sent);
        return found;
    }

private:
    struct sampled_rank {
        step_list written;
        std::uint64_t stands_for = 1;
        std::size_t next = 0;
        load in_round{};
        load total{};
        load kernels{};
    };

    /// The first and the last rank of a host stand for themselves, as a ring leaves the host through them alone.
    void take_host(std::span<const int> ranks) {
        const std::size_t most_between = costs_->on_gpus || !costs_->layout.by_processor.empty() ? ranks.size() + 2 : 6;
        for (const int rank : ranks) host_taken_[static_cast<std::size_t>(group_->locality_of(rank).host)] = true;
        const std::size_t stride = std::max<std::size_t>((ranks.size() + most_between - 3) / most_between, 1);
        for (std::size_t at = 0; at < ranks.size();) {
            const std::size_t run = at == 0 || at + 1 == ranks.size() ? 1 : std::min(stride, ranks.size() - 1 - at);
            check_ranks(sampled_.emplace_back(sampled_rank{design_->steps_of(ranks[at], 0), run}).written,
                        group_->size);
            at += run;
        }
    }

    /// Ranks that share cores take as long as all their work together, and work while others wait.
    [[nodiscard]] load slowest(load sampled_rank::* which, picoseconds wait = 0) const {
        load most;
        load all;
        std::uint64_t ranks = 0;
        for (const sampled_rank& each : sampled_) {
            most.raise_to(each.*which);
            all.add(each.*which, each.stands_for);
            ranks += each.stands_for;
        }
        most.add({wait, wait, 0});
        load shared;
        shared.add(all, static_cast<std::uint64_t>(group_->oversubscription),
                   std::max<std::uint64_t>(ranks, 1) * a_core_each);
        most.raise_to(shared);
        return most;
    }

    load price_round(int round) {
        latency_ = 0;
        std::size_t fan_in = 0;
        for (sampled_rank& each : sampled_) {
            each.in_round = {};
            source_hosts_.clear();
            const std::vector<step>& steps = each.written.steps;
            for (; each.next < steps.size() && steps[each.next].round <= round; ++each.next)
                price(each, steps[each.next]);
            each.total.add(each.in_round);
            fan_in = std::max(fan_in, source_hosts_.size());
        }
        load time = slowest(&sampled_rank::in_round, latency_);
        for (const int index : touched_) {
            const auto at = static_cast<std::size_t>(index);
            std::uint64_t busy = std::exchange(link_round_[at], 0);
            if (costs_->links[at].kind == link_kind::network) busy += costs_->lost_to_incast(busy, fan_in);
            time.raise_to({0, 0, busy});
            link_total_[at] += busy;
        }
        touched_.clear();
        if (latency_ > 0) time.raise_to({costs_->waiting_for_a_core, costs_->waiting_for_a_core, 0});
        return time;
    }

    void price(sampled_rank& rank, const step& one) {
        const int self = rank.written.self;
        const std::uint64_t amount = load::parts_in(one.data);
        const std::uint64_t blocks = (one.data.end - one.data.begin + block_units - 1) / block_units;
        bool written = false;
        if (!one.sends && one.ranks.size() > 1) {
            rank.total.growing += amount * costs_->reducing_a_kibibyte;
            rank.kernels.add({costs_->per_kernel, costs_->per_kernel * blocks, 0});
        }
        for (const int peer : one.ranks) {
            if (peer == self) continue;
            const int from = one.sends ? self : peer;
            const int to = one.sends ? peer : self;
            const message_cost& cost = costs_->between(from, to);
            const cpu_overhead& work = one.sends ? cost.sending : cost.receiving;
            const bool again = one.sends && cost.written_once && std::exchange(written, true);
            rank.in_round.fixed += work.per_message;
            rank.in_round.fixed_by_blocks += work.per_message * blocks;
            rank.in_round.growing += again ? 0 : amount * work.per_kibibyte;
            if (!one.sends && one.ranks.size() > 1) rank.in_round.growing += amount * cost.recv_copy_a_kibibyte;
            latency_ = std::max(latency_, cost.latency);

            load_links(from, to, one.sends, amount * rank.stands_for);
        }
    }

    /// A message is charged at its sender, or at its receiver if the sender's host is not in the sample.
    void load_links(int from, int to, bool sends, std::uint64_t amount) {
        const int source = group_->locality_of(from).host;
        if (source != group_->locality_of(to).host) {
            if (sends) sent_off_host_[static_cast<std::size_t>(source)] += amount;
            if (!sends) add_in_order(source_hosts_, source);
        }
        if (sends && costs_->nodes > 0 && costs_->node_of(from) != costs_->node_of(to))
            sent_off_node_[static_cast<std::size_t>(costs_->node_of(from))] += amount;
        if (!sends && host_taken_[static_cast<std::size_t>(source)]) return;
        const std::size_t known = touched_.size();
        costs_->route(from, to, touched_);
        for (const int index : std::span(touched_).subspan(known)) {
            const auto at = static_cast<std::size_t>(index);
            link_round_[at] += amount * costs_->links[at].per_kibibyte;
        }
    }

    const schedule_generator* design_;
    const group_shape* group_;
    const cost_model* costs_;
    std::vector<sampled_rank> sampled_;
    std::vector<bool> host_taken_;
    std::vector<std::uint64_t> sent_off_host_;
    std::vector<std::uint64_t> sent_off_node_;
    std::vector<std::uint64_t> link_round_;
    std::vector<std::uint64_t> link_total_;
    std::vector<int> touched_;
    std::vector<int> source_hosts_;  // of one rank in one round
    picoseconds latency_ = 0;
};

}  // namespace tutti::detail
