// Which algorithm a call gets, and how its data is sliced. Every input here is the same on every rank, and no
// timing is among them, so every rank and every run chooses alike.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tutti/algorithm/catalog.hpp"
#include "tutti/core/envelope.hpp"
#include "tutti/core/lean_vector.hpp"
#include "tutti/plan/program.hpp"

namespace tutti::detail {

inline constexpr std::size_t kibibyte = 1024;
inline constexpr std::size_t mebibyte = 1024 * kibibyte;

/// A piece should stay in the second-level cache between the steps that touch it, yet outweigh what a message costs.
inline constexpr std::size_t shared_piece = 64 * kibibyte;
inline constexpr std::size_t network_piece = 256 * kibibyte;

/// What the planner knows of a group.
struct group_shape {
    int rank = 0;
    int size = 1;
    bool all_share_memory = false;
    bool some_share_a_host = false;
    bool crowded = false;  ///< somewhere, ranks outnumber their cores
    std::size_t largest_message = mebibyte;
    std::vector<int> local_ranks{};         ///< those on this rank's host, itself included
    lean_vector<std::size_t> pair_piece{};  ///< for each peer: the size of the pieces of a send or a receive
};

/// How strictly a reduction must keep to one order and one rounding.
enum class arithmetic : std::uint8_t {
    any_order,
    narrow,      ///< 16-bit floats, which the automatic choice rounds only once inside a host
    rank_order,  ///< the user's own operator, which may not commute
};

/// All that a program depends on, but for counts given rank by rank.
struct call_shape {
    std::size_t block_bytes = 0;                 ///< with counts: the mean, or 0 where ranks cannot all know it
    const algorithm_entry* algorithm = nullptr;  ///< fixed at compile time
    std::uint32_t unit = 1;
    int root = 0;  ///< or the peer of a send or a receive
    call_kind kind = call_kind::barrier;
    arithmetic order = arithmetic::any_order;
    bool in_place = false;
    bool counted = false;

    friend bool operator==(const call_shape&, const call_shape&) = default;
};

/// Every algorithm has the same form of these, and their counts may be known only pair by pair.
constexpr bool is_direct_move(call_kind kind) {
    return kind == call_kind::gather || kind == call_kind::scatter || kind == call_kind::all_to_all;
}

/// One step saves a wait. Two save a rank from taking in p - 2 more copies of the data. Even with two ranks they
/// halve the arithmetic and let `allocate` buffers be read in place, which pays once there are pieces to overlap.
inline const algorithm_entry& choose_direct(const call_shape& call, const group_shape& group) {
    const std::size_t worth_a_wait = group.all_share_memory && !group.crowded ? 16 * kibibyte : 128 * kibibyte;
    const std::size_t long_pipeline = group.all_share_memory ? 2 * shared_piece : 16 * network_piece;
    const std::size_t extra_copies = static_cast<std::size_t>(std::max(group.size - 2, 0));
    const bool two = call.block_bytes * extra_copies > worth_a_wait ||
                     (call.kind == call_kind::all_reduce && call.block_bytes > long_pipeline);
    // Over shared memory a broadcast is written once however many read it.
    const bool written_once = call.kind == call_kind::broadcast && group.all_share_memory;
    return two && !written_once ? entry_of<two_step> : entry_of<one_step>;
}

inline const algorithm_entry& choose_algorithm(const call_shape& call, const group_shape& group) {
    constexpr int few_ranks = 4;
    constexpr std::size_t latency_bound = 16 * kibibyte;
    constexpr std::size_t worth_a_hop = 32 * kibibyte;
    const bool rounds_once =
        call.order == arithmetic::rank_order || (call.order == arithmetic::narrow && group.some_share_a_host);
    if (is_direct_move(call.kind)) return entry_of<one_step>;
    if (group.all_share_memory || rounds_once || group.size <= 2) return choose_direct(call, group);

    const auto size = static_cast<std::size_t>(group.size);
    const std::size_t total = has_blocks(call.kind) ? call.block_bytes * size : call.block_bytes;
    if (total <= latency_bound) return group.size <= few_ranks ? entry_of<one_step> : entry_of<recursive_doubling>;
    if (has_root(call.kind)) return entry_of<tree>;
    return total >= size * worth_a_hop ? entry_of<ring> : entry_of<recursive_halving>;
}

inline std::size_t piece_bytes(const group_shape& group) {
    constexpr std::size_t smallest = 4 * kibibyte;
    const std::size_t best = group.all_share_memory ? shared_piece : network_piece;
    // A round may hold a piece for each rank, in staging or in scratch space; both are bounded.
    const std::size_t round_budget = group.all_share_memory ? group.largest_message / 2 : 8 * mebibyte;
    const std::size_t share = round_budget / static_cast<std::size_t>(group.size) / smallest * smallest;
    return std::min(std::clamp(share, smallest, best), group.largest_message);
}

/// `longest_block` may differ between ranks only in a schedule of one round, which no window reorders.
inline slicing choose_slicing(const call_shape& call, const algorithm_entry& algorithm, const group_shape& group,
                              std::size_t longest_block) {
    constexpr int window = 2;
    constexpr std::size_t longest_slice = std::size_t{1} << 31;  // keeps a product with `block_units` in 64 bits
    const bool in_parts = (algorithm.sends_parts & bit_of(call.kind)) != 0;
    const std::size_t piece = std::max<std::size_t>(piece_bytes(group) / call.unit, 1) * call.unit;
    const std::size_t slice =
        piece * std::min(in_parts ? static_cast<std::size_t>(group.size) : 1, longest_slice / piece);
    if (longest_block <= slice) return {longest_block, call.unit, 1};
    return {slice, call.unit, group.all_share_memory ? window : 2 * window};
}

}  // namespace tutti::detail
