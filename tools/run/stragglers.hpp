// In a job that keeps going, the ranks that would keep it from ever ending.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <tutti/core/time.hpp>

#include "run/rank_process.hpp"

namespace tutti::tools {

/// A last rank that still runs may be saving the results, so by default only stopped ones count. They must have been
/// stopped when another rank ended, which a job that is paused as a whole never was.
class straggler_watch {
public:
    void note_an_end(std::span<const rank_process> ranks);

    /// After this time every rank that is left is a straggler.
    void allow(duration grace) { grace_ = detail::deadline(grace); }

    [[nodiscard]] detail::deadline next_look() const { return std::min(grace_, second_look_); }

    /// What is wrong with all the ranks that are left, as in "is stopped"; empty if they may go on.
    std::string_view look_at(std::span<const rank_process> ranks);

private:
    detail::deadline grace_;
    detail::deadline second_look_;
};

}  // namespace tutti::tools
