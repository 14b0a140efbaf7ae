// How many samples each rank brings to a mean, and the factors that follow from that.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tutti/reduce/scalar.hpp"

namespace tutti::detail {

/// Multiply by `weight` before the collective, and divide by `divisor` after it.
struct weighting {
    double weight = 0;
    double divisor = 1;
};

struct sample_count {
    /// Of one rank in one step. A negative number that has been made unsigned is more.
    static constexpr std::uint64_t most_samples = std::uint64_t{1} << 32;

    /// What a rank tells the others.
    static std::uint64_t report(std::uint64_t samples, bool is_out) { return samples << 1 | (is_out ? 1 : 0); }

    static sample_count of(const std::vector<std::uint64_t>& reports) {
        sample_count made{.ranks = static_cast<int>(reports.size())};
        for (const std::uint64_t each : reports) {
            made.total += each >> 1;
            made.most = std::max(made.most, each >> 1);
            made.ranks_out += static_cast<int>(each & 1);
        }
        return made;
    }

    /// For values that each stand for `own` samples, of which up to `added` are summed, and then `averaged` such sums
    /// averaged. No weight is over 1 / `added`, so nothing grows on the way. With equal batches and a power of two for
    /// `added`, the weight rounds nothing.
    [[nodiscard]] weighting weigh(std::uint64_t own, std::size_t added, std::size_t averaged = 1) const {
        const double unit = pin(static_cast<double>(most) * static_cast<double>(added));
        return {divide(static_cast<double>(own), unit),
                divide(static_cast<double>(total), unit * static_cast<double>(averaged))};
    }

    std::uint64_t total = 0;
    std::uint64_t most = 0;  ///< of one rank
    int ranks = 0;
    int ranks_out = 0;  ///< of data
};

}  // namespace tutti::detail
