// What each collective means: which part of the data a rank brings, and which it takes away.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "tutti/algorithm/extent.hpp"
#include "tutti/core/call_kind.hpp"

namespace tutti::detail {

constexpr std::size_t block_count(call_kind kind, int ranks) {
    return has_blocks(kind) ? static_cast<std::size_t>(ranks) : 1;
}

/// "block 2", "blocks 2-3", "the data", or "the data from 25% to 50%"
inline std::string name_extent(call_kind kind, extent data) {
    const std::uint64_t first = data.begin / block_units;
    const std::uint64_t last = (data.end - 1) / block_units;
    if (has_blocks(kind)) return first == last ? concat("block ", first) : concat("blocks ", first, "-", last);
    const auto percent = [](std::uint64_t units) { return ((units * 100) + (block_units / 2)) / block_units; };
    if (data == extent{0, block_units}) return "the data";
    return concat("the data from ", percent(data.begin), "% to ", percent(data.end), "%");
}

struct buffer_extents {
    extent whole;
    extent input;
    extent output;
};

constexpr buffer_extents buffer_extents_of(call_kind kind, int rank, int size, int root) {
    const extent whole{0, block_units * block_count(kind, size)};
    const extent own = whole.part(rank, size);
    const extent at_root = rank == root ? whole : extent{};
    switch (kind) {
        case call_kind::reduce: return {whole, whole, at_root};
        case call_kind::reduce_scatter: return {whole, whole, own};
        case call_kind::broadcast: return {whole, at_root, rank == root ? extent{} : whole};
        case call_kind::all_gather: return {whole, own, whole};
        case call_kind::gather: return {whole, own, at_root};
        case call_kind::scatter: return {whole, at_root, own};
        case call_kind::exclusive_scan: return {whole, whole, rank == 0 ? extent{} : whole};
        default: return {whole, whole, whole};
    }
}

}  // namespace tutti::detail
