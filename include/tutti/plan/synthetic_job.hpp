#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tutti/plan/shape.hpp"
#include "tutti/topology/probe.hpp"

namespace tutti::detail {

/// Where `tutti run` would bind a rank: beside its GPU, or else with the ranks dealt over the NUMA nodes in runs.
inline processor_place synthetic_place(const machine& host, int gpu, std::size_t local_rank, std::size_t ranks) {
    const std::vector<int> nodes = ranks_where(static_cast<int>(host.parts.size()),
                                               [&](int at) { return host.at(at).kind == part_kind::numa_node; });
    processor_place place;
    if (gpu == no_part && !nodes.empty()) gpu = nodes[local_rank * nodes.size() / ranks];
    for (int at = gpu; at != no_part; at = host.at(at).parent) {
        if (host.at(at).kind == part_kind::numa_node) place.node = host.at(at).index;
        if (host.at(at).kind == part_kind::socket) place.socket = host.at(at).index;
    }
    return place;
}

/// The world of a job that has not started, as its rank 0 would find it: hosts like `host`, with these many ranks,
/// each on a core of its own.
inline group_shape synthetic_job(const machine& host, std::span<const int> ranks_on_host, bool shares_memory = true,
                                 const tuning_table& tuning = {}) {
    job_facts job{{}, tuning};
    std::vector<rank_locality> localities;
    occupied_machine occupied;
    for (const int count : ranks_on_host) {
        const auto index = static_cast<int>(job.hosts.size());
        std::vector<int> ranks = counting(count);
        for (int& rank : ranks) {
            rank = static_cast<int>(localities.size());
            localities.push_back({index, no_part, rank, shares_memory ? index : rank});
        }
        if (occupied.gpu_of_rank.size() != ranks.size()) occupied = occupy(host, count);
        assign_gpus(localities, ranks, occupied);
        const bool beside_gpus = std::ssize(gpus_of(occupied.host)) >= count;
        for (std::size_t i = 0; i < ranks.size(); ++i) {
            rank_locality& place = localities[static_cast<std::size_t>(ranks[i])];
            place.processor =
                synthetic_place(beside_gpus ? occupied.host : host, beside_gpus ? place.gpu : no_part, i, ranks.size());
        }
        for (part& each : job.hosts.emplace_back(occupied.host).parts) {
            if (each.kind == part_kind::nvswitch)
                each.id = spans_hosts | static_cast<std::uint64_t>(index / host.nvlink_hosts);
        }
    }
    join_islands(localities, job.hosts);
    return {0, std::move(localities), std::make_shared<const job_facts>(std::move(job)), "tcp"};
}

}  // namespace tutti::detail
