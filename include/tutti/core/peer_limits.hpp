// What the kernel over peer memory can take, which the planner must know too.
#pragma once

#include <cstddef>

namespace tutti::detail {

inline constexpr unsigned most_peer_ranks = 8;
inline constexpr std::size_t largest_peer_element = 1024;

}  // namespace tutti::detail
