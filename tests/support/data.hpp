// Data that every rank can work out for every other, so that each can check its results alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace test {

using words = std::vector<std::uint32_t>;

inline std::uint32_t word(int rank, std::size_t index, int salt = 0) {
    const std::uint64_t seed =
        (index << 20) + (static_cast<std::uint64_t>(rank) << 12) + static_cast<std::uint64_t>(salt) + 1;
    const std::uint64_t mixed = seed * 0x9e3779b97f4a7c15;
    return static_cast<std::uint32_t>(((mixed ^ (mixed >> 29)) * 0xbf58476d1ce4e5b9) >> 32);
}

inline words words_of(int rank, std::size_t count, int salt = 0) {
    words made(count);
    for (std::size_t i = 0; i < count; ++i) made[i] = word(rank, i, salt);
    return made;
}

inline words sum_over(int ranks, std::size_t count, int salt = 0) {
    words total(count);
    for (int rank = 0; rank < ranks; ++rank) {
        for (std::size_t i = 0; i < count; ++i) total[i] += word(rank, i, salt);
    }
    return total;
}

}  // namespace test
