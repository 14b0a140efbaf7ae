// What the planner knows of a group: where each rank sits in the graph of the job. But for `rank`, `local_ranks`,
// `pair_piece` and `shared_cache`, it is the same on every rank.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/algorithm/rank_layout.hpp"
#include "tutti/core/lists.hpp"
#include "tutti/core/piece_sizes.hpp"
#include "tutti/core/processor_place.hpp"
#include "tutti/plan/tuning.hpp"
#include "tutti/topology/machine.hpp"

namespace tutti::detail {

/// Oversubscription is in ranks for every 100 cores.
inline constexpr int a_core_each = 100;

/// Islands and shared-memory domains have arbitrary numbers, which are only compared.
struct rank_locality {
    int host = 0;
    int gpu = no_part;
    int island = 0;
    int shm_domain = 0;  ///< the ranks that it shares memory with
    int oversubscription = a_core_each;
    int local_rank = 0;  ///< in the job, whatever the group
    processor_place processor{};
};

/// What all groups of a job have in common.
struct job_facts {
    std::vector<machine> hosts;
    tuning_table tuning;
    // Of the paths that tutti's own TCP connections take between hosts.
    std::vector<bandwidth> path_speeds{};  ///< for each host, or none; 0 where its cards do not say
    std::uint32_t round_trip = 0;  ///< the longest, in microseconds. It is measured, and so must choose no method.
    bool encrypts = false;
};

struct group_shape {
    /// `members` has an entry for each rank.
    group_shape(int own_rank, std::vector<rank_locality> members, std::shared_ptr<const job_facts> facts,
                std::string_view between_domains)
        : rank(own_rank),
          size(static_cast<int>(members.size())),
          localities(std::move(members)),
          job(std::move(facts)),
          network(between_domains),
          pair_piece(localities.size(), network_piece) {
        std::vector<int> in_domain;
        for (int each = 0; each < size; ++each) {
            const rank_locality& place = locality_of(each);
            if (place.host == locality_of(rank).host) local_ranks.push_back(each);
            while (std::ssize(in_domain) <= place.shm_domain) in_domain.push_back(0);
            largest_shm_domain = std::max(largest_shm_domain, ++in_domain[static_cast<std::size_t>(place.shm_domain)]);
            oversubscription = std::max(oversubscription, place.oversubscription);
        }
    }

    [[nodiscard]] const rank_locality& locality_of(int member) const {
        return localities[static_cast<std::size_t>(member)];
    }
    [[nodiscard]] const machine& host(int index) const { return job->hosts[static_cast<std::size_t>(index)]; }
    [[nodiscard]] bool all_share_memory() const { return largest_shm_domain == size; }

    /// This rank's place in `local_ranks`.
    [[nodiscard]] int local_rank() const {
        return static_cast<int>(std::find(local_ranks.begin(), local_ranks.end(), rank) - local_ranks.begin());
    }

    /// Whether this rank's island has other hosts in it.
    [[nodiscard]] bool island_spans_hosts() const {
        return std::any_of(localities.begin(), localities.end(), [own = locality_of(rank)](const rank_locality& other) {
            return other.island == own.island && other.host != own.host;
        });
    }

    /// How many ranks are known to use this rank's last-level cache, itself included.
    [[nodiscard]] std::size_t ranks_on_cache() const {
        const int own = locality_of(rank).processor.cache;
        const auto shares = [&](int other) { return locality_of(other).processor.cache == own; };
        if (own == processor_place::none) return 1;
        return static_cast<std::size_t>(std::count_if(local_ranks.begin(), local_ranks.end(), shares));
    }

    /// Whether somewhere ranks outnumber their cores.
    [[nodiscard]] bool oversubscribed() const { return oversubscription > a_core_each; }

    /// "shm", "tcp" or "shm+tcp"
    [[nodiscard]] std::string transports() const {
        return all_share_memory() ? "shm" : concat(largest_shm_domain > 1 ? "shm+" : "", network);
    }

    int rank;
    int size;
    std::vector<rank_locality> localities;
    std::shared_ptr<const job_facts> job;
    std::string_view network;  ///< a literal: the name of what carries data between shared-memory domains
    int largest_shm_domain = 1;
    int oversubscription = 0;
    std::vector<int> local_ranks;         ///< those on this rank's host, itself included
    std::vector<std::size_t> pair_piece;  ///< for each peer: the size of the pieces of a send or a receive
    std::size_t shared_cache = 0;         ///< the bytes of this rank's last-level cache, if known
};

/// Gives the ranks of one host their GPUs and islands. A rank without a GPU keeps the island that it has.
inline void assign_gpus(std::vector<rank_locality>& localities, std::span<const int> ranks,
                        const occupied_machine& on) {
    const std::vector<int> island_of_part = islands_of(on.host);
    std::vector<int> first_rank(island_of_part.size(), -1);
    for (std::size_t i = 0; i < ranks.size(); ++i) {
        rank_locality& place = localities[static_cast<std::size_t>(ranks[i])];
        place.gpu = on.gpu_of_rank[i];
        if (place.gpu == no_part) continue;
        int& first = first_rank[static_cast<std::size_t>(island_of_part[static_cast<std::size_t>(place.gpu)])];
        place.island = first = first < 0 ? ranks[i] : first;
    }
}

/// Makes one island of the hosts that share an NVSwitch. Only a host whose ranks are one island joins, so an island
/// lies inside a host or is made of whole hosts.
inline void join_islands(std::vector<rank_locality>& localities, const std::vector<machine>& hosts) {
    constexpr int unseen = -1;
    constexpr int several = -2;
    std::vector<int> island_of_host(hosts.size(), unseen);
    for (const rank_locality& place : localities) {
        int& island = island_of_host[static_cast<std::size_t>(place.host)];
        island = island == unseen || island == place.island ? place.island : several;
    }
    std::map<std::uint64_t, int> island_of_switch;
    for (rank_locality& place : localities) {
        if (island_of_host[static_cast<std::size_t>(place.host)] == several) continue;
        const machine& host = hosts[static_cast<std::size_t>(place.host)];
        for (const nvlink& link : host.nvlinks) {
            const part& far = host.at(link.to);
            if (link.from == place.gpu && far.kind == part_kind::nvswitch && (far.id & spans_hosts) != 0)
                place.island = island_of_switch.try_emplace(far.id, place.island).first->second;
        }
    }
}

/// For a program's own transport. All that is known is which ranks have the same number in `hosts`, so each may share
/// its core.
inline group_shape shape_on_hosts(int rank, const std::vector<int>& hosts) {
    std::map<int, rank_locality> last_on_host;
    std::vector<rank_locality> localities;
    for (const int host : hosts) {
        const auto self = static_cast<int>(localities.size());
        const rank_locality first{static_cast<int>(last_on_host.size()), no_part, 0, 0, a_core_each + 1, -1};
        rank_locality& place = last_on_host.try_emplace(host, first).first->second;
        place.island = place.shm_domain = self;
        ++place.local_rank;
        localities.push_back(place);
    }
    const job_facts facts{std::vector<machine>(last_on_host.size()), {}};
    return {rank, localities, std::make_shared<const job_facts>(facts), "own"};
}

/// The group of `members`, in that order. They are ranks of `whole`, and this rank is among them.
inline group_shape part_of(const group_shape& whole, std::span<const int> members) {
    std::vector<rank_locality> localities;
    for (const int member : members) localities.push_back(whole.locality_of(member));
    const auto rank = static_cast<int>(std::find(members.begin(), members.end(), whole.rank) - members.begin());
    return {rank, std::move(localities), whole.job, whole.network};
}

/// Hosts, and the islands of a host, come in the order of their first ranks. An island of several hosts is cut into one
/// for each, or else, for data that goes `over_nvlink`, counts as one host.
inline rank_layout rank_layout_of(const group_shape& group, bool over_nvlink = false) {
    const auto first_with_same = [&](int rank_locality::* set) {
        std::map<int, int> first;
        std::vector<int> each = counting(group.size);
        for (int& rank : each) rank = first.try_emplace(group.locality_of(rank).*set, rank).first->second;
        return each;
    };
    const std::vector<int> islands = first_with_same(&rank_locality::island);
    const std::vector<int> hosts = first_with_same(&rank_locality::host);
    const auto island_of = [&](int rank) { return islands[static_cast<std::size_t>(rank)]; };
    const auto host_of = [&](int rank) {
        return hosts[static_cast<std::size_t>(over_nvlink ? island_of(rank) : rank)];
    };
    std::vector<int> ranks = counting(group.size);
    sort_by(ranks, island_of);
    sort_by(ranks, host_of);
    rank_layout made;
    for (const int rank : ranks) {
        const bool starts_host = made.order.empty() || host_of(made.order.back()) != host_of(rank);
        if (starts_host || island_of(made.order.back()) != island_of(rank)) made.island_starts.push_back(made.size());
        if (starts_host) made.host_starts.push_back(made.size());
        made.order.push_back(rank);
    }
    made.island_starts.push_back(made.size());
    made.host_starts.push_back(made.size());
    return made;
}

/// What a tuning table knows a group by.
inline std::string signature_of(const group_shape& group, std::string_view transports) {
    const rank_layout ranks = rank_layout_of(group);
    std::vector<host_run> hosts;
    hosts.reserve(static_cast<std::size_t>(ranks.hosts()));
    for (int host = 0; host < ranks.hosts(); ++host) hosts.push_back({1, static_cast<int>(ranks.on_host(host).size())});
    return layout_name(hosts, transports);
}

}  // namespace tutti::detail
