// How a mean is taken in several steps without overflow or underflow on the way.
#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "tutti/core/element.hpp"

namespace tutti::detail {

/// Fills `scales` and returns the divisor for one step towards a mean over `ranks`, where source i already stands
/// for `weights[i]` ranks.
///
/// float16 has no range to spare, so a partial result is the mean of the ranks so far. Wider types are scaled by a
/// power of two when first read, which is exact, and divided once at the end: the bits are those of sum / ranks.
inline double weigh_mean(element type, std::span<const std::uint32_t> weights, std::uint32_t ranks,
                         std::span<double> scales) {
    const double headroom = 1.0 / std::bit_ceil(ranks);
    std::uint32_t total = 0;
    for (std::size_t i = 0; i < weights.size(); ++i) {
        total += weights[i];
        if (type == element::float16) {
            scales[i] = weights[i];
        } else {
            scales[i] = weights[i] == 1 ? headroom : 1;
        }
    }
    if (type == element::float16) return total;
    return total == ranks ? ranks * headroom : 1;
}

}  // namespace tutti::detail
