// The exact mean of integers, by a sum that cannot overflow. Each number travels as two of 64 bits: its quotient and
// its remainder by the count of ranks.
#pragma once

#include <ATen/ATen.h>

#include <cstdint>
#include <limits>

namespace tutti::pytorch::integer_mean {

inline constexpr std::size_t words = 2;

/// The numbers go into its first column, and their means come out there.
inline at::Tensor make_room(std::int64_t count, at::Device device) {
    return at::empty({count, words}, at::dtype(at::kLong).device(device));
}

/// Maps the range of uint64 onto that of int64, in order, and back.
inline void shift(const at::Tensor& numbers, at::ScalarType type) {
    if (type == at::kUInt64) numbers.bitwise_xor_(std::numeric_limits<std::int64_t>::min());
}

inline void split(const at::Tensor& pairs, at::ScalarType type, int ranks) {
    const at::Tensor numbers = pairs.select(1, 0);
    shift(numbers, type);
    pairs.select(1, 1).copy_(numbers).remainder_(ranks);
    numbers.div_(ranks, "floor");
}

/// Rounds towards zero.
inline void join(const at::Tensor& sums, at::ScalarType type, int ranks) {
    const at::Tensor means = sums.select(1, 0);
    const at::Tensor rest = sums.select(1, 1);
    means.add_(rest.div(ranks, "floor"));
    if (type != at::kUInt64) means.add_(means.lt(0).logical_and_(rest.remainder(ranks)));
    shift(means, type);
}

}  // namespace tutti::pytorch::integer_mean
