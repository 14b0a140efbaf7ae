// The levels inside a host that count for data in its memory.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/plan/shape.hpp"

namespace tutti::detail {

struct processor_level {
    std::string_view name;
    int processor_place::* part;
};

/// From the coarsest. Each is taken to divide the one before it, so a cache that two nodes share counts as two.
inline constexpr std::array processor_levels{processor_level{"socket", &processor_place::socket},
                                             processor_level{"NUMA node", &processor_place::node},
                                             processor_level{"cache", &processor_place::cache}};

/// The first of `processor_levels` at which two ranks of a host lie apart, or their number if there is none.
inline std::size_t level_between(const processor_place& a, const processor_place& b) {
    std::size_t level = 0;
    while (level < processor_levels.size() && a.*processor_levels[level].part == b.*processor_levels[level].part)
        ++level;
    return level;
}

/// What `rank_layout_of` has given, with the processors' levels in the place of islands, if any of them divides a host
/// into parts that are not all single ranks. The ranks of a host that have no part at some level count as one part
/// there.
inline rank_layout processor_layout_of(const group_shape& group, const rank_layout& with_islands) {
    rank_layout made{{}, {}, with_islands.host_starts};
    for (int host = 0; host < with_islands.hosts(); ++host) {
        std::vector<int> ranks(with_islands.on_host(host).begin(), with_islands.on_host(host).end());
        for (std::size_t level = processor_levels.size(); level-- > 0;)
            sort_by(ranks, [&](int rank) { return group.locality_of(rank).processor.*processor_levels[level].part; });
        made.order.insert(made.order.end(), ranks.begin(), ranks.end());
    }
    std::size_t coarser = made.host_starts.size();
    for (std::size_t level = 0; level < processor_levels.size(); ++level) {
        std::vector<int> starts = ranks_where(made.size() + 1, [&](int at) {
            if (at == 0 || at == made.size()) return true;
            const rank_locality& before = group.locality_of(made.order[static_cast<std::size_t>(at - 1)]);
            const rank_locality& place = group.locality_of(made.order[static_cast<std::size_t>(at)]);
            return before.host != place.host || level_between(before.processor, place.processor) <= level;
        });
        if (starts.size() == coarser || std::ssize(starts) > made.size()) continue;
        coarser = starts.size();
        made.by_processor.insert(made.by_processor.begin(), {processor_levels[level].name, std::move(starts)});
    }
    if (made.by_processor.empty()) return with_islands;
    made.island_starts = made.by_processor.back().starts;
    return made;
}

}  // namespace tutti::detail
