// The sizes that the planner cuts data into, and that the links make room for.
#pragma once

#include <algorithm>
#include <cstddef>

namespace tutti::detail {

inline constexpr std::size_t kibibyte = 1024;
inline constexpr std::size_t mebibyte = 1024 * kibibyte;

/// No link takes more at once.
inline constexpr std::size_t largest_message = mebibyte;

/// A piece should stay in the second-level cache between the steps that touch it, yet outweigh what a message costs,
/// which over a network is some system calls at each end.
inline constexpr std::size_t network_piece = 512 * kibibyte;

/// For a call among `ranks` ranks that all share memory. A round's pieces must fit its staging space twice.
constexpr std::size_t shared_piece(std::size_t ranks) { return std::min(largest_message / 2 / ranks, 64 * kibibyte); }

}  // namespace tutti::detail
