#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "tutti/core/lean_vector.hpp"

namespace tutti::detail {

/// A stable sort by a 32-bit key. It sorts integers whatever the items are, so a program compiles std::sort once.
template <class T, class Key>
[[gnu::cold]] lean_vector<T> sorted_by(lean_vector<T> items, Key key_of) {
    lean_vector<std::uint64_t> keys(items.size());
    for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = std::uint64_t{key_of(items[i])} << 32 | i;
    if (std::is_sorted(keys.begin(), keys.end())) return items;
    std::sort(keys.begin(), keys.end());
    lean_vector<T> sorted;
    sorted.reserve(items.size());
    for (const std::uint64_t key : keys) sorted.push_back(std::move(items[key & UINT32_MAX]));
    return sorted;
}

}  // namespace tutti::detail
