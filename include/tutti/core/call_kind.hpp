// The calls that a rank can make, and what sets them apart.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tutti/core/element.hpp"
#include "tutti/core/text.hpp"

namespace tutti::detail {

enum class call_kind : std::uint8_t {
    all_reduce,
    reduce,
    reduce_scatter,
    broadcast,
    all_gather,
    gather,
    scatter,
    all_to_all,
    barrier,
    scan,
    exclusive_scan,
    send,
    recv,
    split,
    allocate,
    attach,
    grow,
};

constexpr std::string_view name_of(call_kind kind) {
    constexpr std::array names{"all_reduce",     "reduce",  "reduce_scatter", "broadcast", "all_gather",
                               "gather",         "scatter", "all_to_all",     "barrier",   "scan",
                               "exclusive_scan", "send",    "recv",           "split",     "allocate",
                               "attach",         "grow"};
    return name_in(names, kind);
}

constexpr bool is_pair(call_kind kind) { return kind == call_kind::send || kind == call_kind::recv; }

constexpr bool is_scan(call_kind kind) { return kind == call_kind::scan || kind == call_kind::exclusive_scan; }

constexpr bool reduces(call_kind kind) {
    using enum call_kind;
    return kind == all_reduce || kind == reduce || kind == reduce_scatter || is_scan(kind);
}

constexpr bool has_root(call_kind kind) {
    using enum call_kind;
    return kind == reduce || kind == broadcast || kind == gather || kind == scatter;
}

/// Whether the data is one block for each rank, and not a single block.
constexpr bool has_blocks(call_kind kind) {
    using enum call_kind;
    return kind == reduce_scatter || kind == all_gather || kind == gather || kind == scatter || kind == all_to_all;
}

/// Every algorithm has the same form of these, and their counts may be known only pair by pair.
constexpr bool is_direct_move(call_kind kind) {
    return kind == call_kind::gather || kind == call_kind::scatter || kind == call_kind::all_to_all;
}

/// The user's collectives come first.
inline constexpr std::size_t collective_kinds = static_cast<std::size_t>(call_kind::send);

/// "allreduce", "all-reduce" and "All_Reduce" are one name.
inline std::string without_separators(std::string_view name) {
    std::string letters = normalise(name);
    std::erase(letters, '_');
    return letters;
}

/// Returns `call_kind::send` for a name that is not known.
inline call_kind find_collective(std::string_view name) {
    std::size_t kind = 0;
    while (kind < collective_kinds &&
           without_separators(name_of(static_cast<call_kind>(kind))) != without_separators(name))
        ++kind;
    return static_cast<call_kind>(kind);
}

}  // namespace tutti::detail
