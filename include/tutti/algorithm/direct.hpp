// Algorithms in which every rank talks to every other. They suit shared memory, and they alone reduce in rank order
// with one rounding.
#pragma once

#include <cstddef>
#include <vector>

#include "tutti/algorithm/group.hpp"
#include "tutti/algorithm/schedule.hpp"

namespace tutti {
namespace detail {

/// Starts at the next rank, so that the ranks do not all address the same one first.
inline std::vector<int> other_ranks(group ranks) {
    std::vector<int> others;
    for (int hop = 1; hop < ranks.size(); ++hop) others.push_back(ranks[ranks.self() + hop]);
    return others;
}

namespace no_adl {

/// Each block has one source and one destination, so passing it through other ranks saves no traffic.
/// Every built-in algorithm takes these forms.
struct direct_moves {
    static void gather(schedule& steps, group ranks, extent data, int root) {
        for (int from = 0; from < ranks.size(); ++from) {
            if (from == root) continue;
            if (ranks.self() == from) steps.send(ranks[root], data.part(from, ranks.size()));
            if (ranks.self() == root) steps.receive(ranks[from], data.part(from, ranks.size()));
        }
        steps.next();
    }

    static void scatter(schedule& steps, group ranks, extent data, int root) {
        for (int to = 0; to < ranks.size(); ++to) {
            if (to == root) continue;
            if (ranks.self() == root) steps.send(ranks[to], data.part(to, ranks.size()));
            if (ranks.self() == to) steps.receive(ranks[root], data.part(to, ranks.size()));
        }
        steps.next();
    }

    /// Ranks swap in pairs, so that in place a block has left by the time its replacement arrives.
    static void all_to_all(schedule& steps, group ranks, extent data) {
        for (int pairing = 0; pairing < ranks.size(); ++pairing) {
            const int partner = wrap(pairing - ranks.self(), ranks.size());
            if (partner == ranks.self()) continue;
            steps.send(ranks[partner], data.part(partner, ranks.size()));
            steps.receive(ranks[partner], data.part(partner, ranks.size()));
        }
        steps.next();
    }
};

}  // namespace no_adl
using no_adl::direct_moves;

}  // namespace detail

/// Least latency: one step, in which every rank reads all of everyone's data, (p - 1) n bytes.
struct one_step : detail::direct_moves {
    static void all_reduce(schedule& steps, group ranks, extent data) {
        steps.send(detail::other_ranks(ranks), data);
        steps.reduce(ranks.members(), data);
        steps.next();
    }

    static void reduce(schedule& steps, group ranks, extent data, int root) {
        if (ranks.self() == root) {
            steps.reduce(ranks.members(), data);
        } else {
            steps.send(ranks[root], data);
        }
        steps.next();
    }

    static void broadcast(schedule& steps, group ranks, extent data, int root) {
        if (ranks.self() == root) {
            steps.send(detail::other_ranks(ranks), data);
        } else {
            steps.receive(ranks[root], data);
        }
        steps.next();
    }

    static void reduce_scatter(schedule& steps, group ranks, extent data) {
        for (int hop = 1; hop < ranks.size(); ++hop) {
            steps.send(ranks[ranks.self() + hop], data.part(ranks.self() + hop, ranks.size()));
        }
        steps.reduce(ranks.members(), data.part(ranks.self(), ranks.size()));
        steps.next();
    }

    static void all_gather(schedule& steps, group ranks, extent data) {
        steps.send(detail::other_ranks(ranks), data.part(ranks.self(), ranks.size()));
        for (int hop = 1; hop < ranks.size(); ++hop) {
            steps.receive(ranks[ranks.self() - hop], data.part(ranks.self() - hop, ranks.size()));
        }
        steps.next();
    }

    static void scan(schedule& steps, group ranks, extent data) { prefix(steps, ranks, data, 1); }
    static void exclusive_scan(schedule& steps, group ranks, extent data) { prefix(steps, ranks, data, 0); }

private:
    static void prefix(schedule& steps, group ranks, extent data, std::size_t own_values) {
        const auto self = static_cast<std::size_t>(ranks.self());
        steps.send(ranks.members().subspan(self + 1), data);
        steps.reduce(ranks.members().first(self + own_values), data);
        steps.next();
    }
};

/// Least traffic in two steps: each rank takes one p-th of the work, and reads 2 (p - 1) n / p bytes.
struct two_step : one_step {
    static void all_reduce(schedule& steps, group ranks, extent data) {
        reduce_scatter(steps, ranks, data);
        all_gather(steps, ranks, data);
    }

    static void reduce(schedule& steps, group ranks, extent data, int root) {
        reduce_scatter(steps, ranks, data);
        gather(steps, ranks, data, root);
    }

    static void broadcast(schedule& steps, group ranks, extent data, int root) {
        scatter(steps, ranks, data, root);
        std::vector<int> lacking = detail::other_ranks(ranks);
        std::erase(lacking, ranks[root]);
        steps.send(lacking, data.part(ranks.self(), ranks.size()));
        for (int hop = 1; hop < ranks.size() && ranks.self() != root; ++hop) {
            steps.receive(ranks[ranks.self() - hop], data.part(ranks.self() - hop, ranks.size()));
        }
        steps.next();
    }
};

}  // namespace tutti
