// Spans of time that may be endless, and the deadlines made from them.
#pragma once

#include <algorithm>
#include <chrono>
#include <string>

#include "tutti/core/text.hpp"

namespace tutti {

/// Every std::chrono duration converts to this without overflow.
using duration = std::chrono::duration<double>;

/// A timeout that never passes. A number, not infinity, which -ffast-math would assume away.
inline constexpr duration forever{1e18};

namespace detail {

using clock = std::chrono::steady_clock;

class deadline {
public:
    deadline() = default;

    explicit deadline(duration from_now) {
        constexpr duration century = std::chrono::years(100);
        if (from_now >= century) return;
        when_ = clock::now() + std::chrono::duration_cast<clock::duration>(std::max(from_now, duration::zero()));
    }

    [[nodiscard]] bool endless() const { return when_ == clock::time_point::max(); }
    [[nodiscard]] bool passed() const { return !endless() && clock::now() >= when_; }

    /// How long a sleep may last: what is left, and no more than `longest`.
    [[nodiscard]] std::chrono::nanoseconds left(std::chrono::nanoseconds longest) const {
        return std::clamp<std::chrono::nanoseconds>(when_ - clock::now(), {}, longest);
    }

    friend bool operator<(const deadline& a, const deadline& b) { return a.when_ < b.when_; }

private:
    clock::time_point when_ = clock::time_point::max();
};

/// "30 s" or "250 ms".
inline std::string name_duration(duration time) {
    const auto milliseconds = std::chrono::round<std::chrono::milliseconds>(std::min(time, duration(1e12))).count();
    return milliseconds % 1000 == 0 ? concat(milliseconds / 1000, " s") : concat(milliseconds, " ms");
}

}  // namespace detail
}  // namespace tutti
