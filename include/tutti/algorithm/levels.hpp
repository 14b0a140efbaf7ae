// The levels of a hierarchy, and which rank carries which data through each.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "tutti/algorithm/method.hpp"
#include "tutti/algorithm/rank_layout.hpp"
#include "tutti/core/lists.hpp"

namespace tutti::detail {

/// Joins units into groups, which are the units of the next level. The units of the first are the ranks.
struct level {
    /// The first algorithm of a method serves for caches, NUMA nodes and sockets alike.
    static constexpr std::size_t most = method::most_levels + 2;

    const algorithm_entry* algorithm = nullptr;
    std::string_view into;    ///< what a group is, as "host"; empty at the top
    std::vector<int> starts;  ///< each group's first unit, and then the number of units
    std::vector<int> sizes;   ///< the distinct sizes of its groups

    [[nodiscard]] int first_of(int group) const { return starts[static_cast<std::size_t>(group)]; }
    [[nodiscard]] int size_of(int group) const { return first_of(group + 1) - first_of(group); }

    [[nodiscard]] int largest() const { return *std::max_element(sizes.begin(), sizes.end()); }

    [[nodiscard]] int group_of(int unit) const {
        return static_cast<int>(std::upper_bound(starts.begin(), starts.end(), unit) - starts.begin()) - 1;
    }
};

/// Leaves out every level that would join nothing.
inline std::vector<level> levels_of(const method& how, const rank_layout& ranks) {
    std::vector<level> levels;
    std::vector<int> units = counting(ranks.size() + 1);
    const auto add = [&](std::size_t named, std::string_view into, const std::vector<int>& groups) {
        if (groups.size() == units.size()) return;
        level& made = levels.emplace_back(level{how.levels[named], into, {}, {}});
        for (int unit = 0; unit < std::ssize(units); ++unit) {
            if (units[static_cast<std::size_t>(unit)] == groups[made.starts.size()]) made.starts.push_back(unit);
        }
        for (int group = 0; group + 1 < std::ssize(made.starts); ++group) {
            if (!contains(made.sizes, made.size_of(group))) made.sizes.push_back(made.size_of(group));
        }
        units = groups;
    };
    const bool at_islands = how.depth == 3 || (how.depth == 2 && ranks.hosts() == 1 && ranks.islands() < ranks.size());
    if (at_islands) {
        for (const rank_layout::division& each : ranks.by_processor) add(0, each.name, each.starts);
        add(0, "island", ranks.island_starts);
    }
    if (how.depth == 3 || (how.depth == 2 && !at_islands)) add(how.depth - 2, "host", ranks.host_starts);
    add(how.depth - 1, "", {0, ranks.size()});
    return levels;
}

/// A stretch of the data that one rank of each group carries. At each level its `owner`, a fraction of 2^32, picks the
/// unit that lies as far along the group. So groups of different sizes agree on who talks to whom, and all have work.
struct shard {
    extent data;
    std::array<std::uint32_t, level::most> owner{};

    [[nodiscard]] int unit_at(std::size_t level, int units) const {
        return static_cast<int>(owner[level] * static_cast<std::uint64_t>(units) >> 32);
    }
};

/// Cuts the data wherever some group would cut it into equal shares, at each level below the top.
inline std::vector<shard> equal_shares(const std::vector<level>& levels) {
    constexpr extent whole{0, block_units};
    std::vector<shard> shares{{whole}};
    for (std::size_t at = 0; at + 1 < levels.size(); ++at) {
        std::vector<std::uint64_t> edges{0};
        for (const int size : levels[at].sizes) {
            for (int unit = 0; unit < size; ++unit) edges.push_back(whole.part(unit, size).end);
        }
        std::sort(edges.begin(), edges.end());
        std::vector<shard> finer;
        for (const shard& share : shares) {
            const auto place = [&](std::uint64_t edge) {
                const auto [begin, end] = share.data;
                return edge == block_units ? end : begin + ((end - begin) * edge / block_units);
            };
            for (std::size_t i = 1; i < edges.size(); ++i) {
                if (place(edges[i - 1]) == place(edges[i])) continue;
                shard& cut = finer.emplace_back(shard{{place(edges[i - 1]), place(edges[i])}, share.owner});
                cut.owner[at] = static_cast<std::uint32_t>((edges[i - 1] + edges[i]) / 2);
            }
        }
        shares = std::move(finer);
    }
    return shares;
}

/// Each rank's block, owned by that rank, in the order of `owner`.
inline std::vector<shard> blocks_by_owner(const std::vector<level>& levels, const std::vector<int>& order) {
    std::vector<shard> blocks;
    for (int position = 0; position < std::ssize(order); ++position) {
        const auto rank = static_cast<std::uint64_t>(order[static_cast<std::size_t>(position)]);
        shard& block = blocks.emplace_back(shard{{rank * block_units, (rank + 1) * block_units}});
        int unit = position;
        for (std::size_t at = 0; at < levels.size(); ++at) {
            const int group = levels[at].group_of(unit);
            const auto halves = (2 * static_cast<std::uint64_t>(unit - levels[at].first_of(group))) + 1;
            block.owner[at] =
                static_cast<std::uint32_t>((halves << 31) / static_cast<std::uint64_t>(levels[at].size_of(group)));
            unit = group;
        }
    }
    for (std::size_t at = levels.size(); at-- > 0;) {
        sort_by(blocks, [at](const shard& block) { return block.owner[at]; });
    }
    return blocks;
}

}  // namespace tutti::detail
