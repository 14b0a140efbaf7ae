// What lies behind a choice: the traffic that it causes, and what it was chosen over.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/plan/planner.hpp"

namespace tutti::detail {

struct traffic {
    std::uint64_t in_all = 0;      ///< bytes, with each message counted once
    std::uint64_t on_busiest = 0;  ///< one way
};

inline constexpr std::array link_names{"shared memory",  "loopback",      "NVLink",          "PCIe",
                                       "between caches", "between nodes", "between sockets", "network"};

struct explanation {
    call_shape call;
    choice chosen;
    std::array<traffic, link_names.size()> by_link{};
    std::vector<choice> ranked{};  ///< all that the model weighs, fastest first
};

/// A call on `bytes` in all, as nccl-tests counts them: where each rank has a block, all blocks together.
inline call_shape call_on(std::string_view collective, std::size_t bytes, std::size_t element_bytes, int ranks) {
    const call_kind kind = find_collective(collective);
    if (kind == call_kind::send) {
        std::string listed;
        for (std::size_t each = 0; each < collective_kinds; ++each)
            listed += concat(each == 0 ? "" : ", ", name_of(static_cast<call_kind>(each)));
        fail_usage("the collective is \"", collective, "\", but must be one of: ", listed);
    }
    const std::size_t block = kind == call_kind::barrier ? 0 : bytes / block_count(kind, ranks);
    return {.block_bytes = block / element_bytes * element_bytes,
            .unit = reduces(kind) ? static_cast<std::uint32_t>(element_bytes) : 1,
            .kind = kind};
}

inline std::size_t whole_bytes(const call_shape& call, int ranks) {
    return call.block_bytes * block_count(call.kind, ranks);
}

/// Adds a message to the sums. `carried` has an entry for each link.
inline void count_message(explanation& into, const cost_model& costs, const std::vector<int>& path, std::uint64_t bytes,
                          std::vector<std::uint64_t>& carried) {
    std::array<bool, link_names.size()> seen{};
    for (const int index : path) {
        const physical_link& taken = costs.links[static_cast<std::size_t>(index)];
        const auto kind = static_cast<std::size_t>(taken.kind);
        const bool has_speed = taken.per_kibibyte > 0;
        if (!has_speed && taken.kind > link_kind::loopback) continue;
        traffic& on_kind = into.by_link[kind];
        if (!std::exchange(seen[kind], true)) on_kind.in_all += bytes;
        if (has_speed)
            on_kind.on_busiest = std::max(on_kind.on_busiest, carried[static_cast<std::size_t>(index)] += bytes);
    }
}

/// Follows the messages of every rank, where the model takes a sample. Schedules with very many are those in which all
/// ranks do alike, so there the first hosts stand for the rest.
inline void count_traffic(explanation& into, const cost_model& costs) {
    constexpr std::size_t most_messages = std::size_t{1} << 20;
    std::vector<std::uint64_t> carried(costs.links.size());
    std::vector<int> path;
    std::size_t messages = 0;
    std::uint64_t ranks = 0;
    for (int host = 0; host < costs.layout.hosts() && messages < most_messages; ++host) {
        for (const int rank : costs.layout.on_host(host)) {
            ++ranks;
            for (const step& each : into.chosen.design->steps_of(rank, 0).steps) {
                const std::uint64_t doubled =
                    scaled(each.data.end - each.data.begin, 2 * into.call.block_bytes, block_units);
                for (std::size_t i = 0; each.sends && i < each.ranks.size(); ++i, ++messages) {
                    path.clear();
                    costs.route(rank, each.ranks[i], path);
                    count_message(into, costs, path, (doubled + 1) / 2, carried);
                }
            }
        }
    }
    for (traffic& each : into.by_link)
        each.in_all =
            scaled(each.in_all, static_cast<std::uint64_t>(costs.layout.size()), std::max<std::uint64_t>(ranks, 1));
}

inline explanation explain(chooser& choices, const cost_model& costs, const call_shape& call) {
    explanation made{call, {}};
    made.chosen = choices.choose(call, call.block_bytes);
    if (!made.chosen.how.delegated && made.chosen.design != nullptr) count_traffic(made, costs);
    for (const method& how : choices.candidates(call))
        made.ranked.push_back(choices.priced(how, call, call.block_bytes));
    sort_by(made.ranked,
            [](const choice& each) { return static_cast<std::int64_t>(std::min<picoseconds>(each.time, INT64_MAX)); });
    return made;
}

}  // namespace tutti::detail
