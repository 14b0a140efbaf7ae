// Where the kernel over peer memory can run: as the innermost level of a method, if that is direct, in each of its
// groups that is a whole island inside a host.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "tutti/algorithm/schedule_generator.hpp"
#include "tutti/core/peer_limits.hpp"
#include "tutti/plan/shape.hpp"

namespace tutti::detail {

/// The ranks that would share their workspaces with a rank, itself included, ascending. None if they are too few or too
/// many.
inline std::vector<int> peer_island_of(const group_shape& group, int rank) {
    const rank_locality& own = group.locality_of(rank);
    std::vector<int> ranks = ranks_where(group.size, [&](int other) {
        return group.locality_of(other).host == own.host && group.locality_of(other).island == own.island;
    });
    if (ranks.size() < 2 || ranks.size() > most_peer_ranks) ranks.clear();
    return ranks;
}

inline bool fits_peer_memory(const schedule_generator& design, const group_shape& group, int rank) {
    using enum call_kind;
    if (design.levels().empty() || !design.levels()[0].algorithm->is_direct()) return false;
    if (design.kind() != all_reduce && design.kind() != reduce_scatter && design.kind() != all_gather) return false;
    return std::ranges::is_permutation(design.innermost_group_of(rank), peer_island_of(group, rank));
}

/// For any rank.
inline bool fits_peer_memory(const schedule_generator& design, const group_shape& group) {
    return std::ranges::any_of(counting(group.size), [&](int rank) { return fits_peer_memory(design, group, rank); });
}

}  // namespace tutti::detail
