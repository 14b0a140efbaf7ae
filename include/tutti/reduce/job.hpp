// What a kernel is asked to do, with the element type erased.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "tutti/core/copy.hpp"

namespace tutti::detail {

/// target[i] = sources[0][i] op sources[1][i] op ..., from the left, rounded to the element type once.
/// No pointer needs any alignment, and `target` may be one of the sources.
struct reduce_job {
    std::byte* target = nullptr;
    std::span<const std::byte* const> sources;
    std::size_t bytes = 0;
    const double* scales = nullptr;  ///< avg: each source is multiplied by its scale first
    double divisor = 1;              ///< avg: and the sum is divided by this
    void* function = nullptr;        ///< the user's own operator
    std::size_t element_bytes = 0;   ///< for that
    partial_copy* copy = nullptr;    ///< of the result, which a kernel may begin while it waits for its sources
};

using reduce_kernel = void (*)(const reduce_job&);

/// A sum of squares is kept as this many partial sums, whatever the width of the registers, so that every processor
/// comes to the same bits. Value i goes to sum i modulo that.
inline constexpr std::size_t square_lanes = 16;
using square_sums = std::array<double, square_lanes>;

}  // namespace tutti::detail
