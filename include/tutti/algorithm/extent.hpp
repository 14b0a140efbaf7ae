// A stretch of a call's data, measured so that one schedule serves every element count.
#pragma once

#include <cstdint>

namespace tutti {
namespace detail {

/// Data is one block, or one block for each rank. Each block is this many units long, whatever it holds.
inline constexpr std::uint64_t block_units = std::uint64_t{1} << 32;

/// `index` brought into [0, count), from either side.
constexpr int wrap(int index, int count) { return ((index % count) + count) % count; }

}  // namespace detail

/// A stretch of a call's data. Its ends are in units that stand for fractions of it, and not for elements, so an
/// algorithm cuts it with `part` and `parts`.
struct extent {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;

    /// One of `count` equal parts; `index` wraps around. Where the data has a block for each rank,
    /// `data.part(r, ranks.size())` is rank r's block, even if the blocks differ in length.
    [[nodiscard]] constexpr extent part(int index, int count) const {
        const int first = detail::wrap(index, count);
        return parts(first, first + 1, count);
    }

    /// The parts from `first` up to, and not including, `last`.
    [[nodiscard, gnu::noinline]] constexpr extent parts(int first, int last, int count) const {
        return {boundary(first, count), boundary(last, count)};
    }

    [[nodiscard]] constexpr bool empty() const { return begin >= end; }
    [[nodiscard]] constexpr bool contains(extent other) const { return begin <= other.begin && other.end <= end; }

    friend bool operator==(extent, extent) = default;

private:
    [[nodiscard]] constexpr std::uint64_t boundary(int index, int count) const {
        const auto i = static_cast<std::uint64_t>(index);
        const auto n = static_cast<std::uint64_t>(count);
        return begin + ((end - begin) / n * i) + ((end - begin) % n * i / n);
    }
};

}  // namespace tutti
