#pragma once

#include <algorithm>
#include <chrono>
#include <string>
#include <string_view>
#include <utility>

#include "tutti/core/options.hpp"

namespace tutti::detail {

/// Keeps a long start-up from being a silent one: a note every ten seconds, or sooner under a short timeout.
class progress_warning {
public:
    progress_warning(std::string waiter, const options& settings)
        : waiter_(std::move(waiter)),
          wanted_(settings.log),
          period_(std::min<duration>(settings.timeout / 3, std::chrono::seconds(10))),
          next_(period_) {}

    [[nodiscard]] bool due() const { return next_.passed(); }

    void note(std::string_view awaited) {
        log(wanted_, log_level::warn, concat(waiter_, " is still waiting for ", awaited));
        next_ = deadline(period_);
    }

private:
    std::string waiter_;
    log_level wanted_;
    duration period_;
    deadline next_;
};

}  // namespace tutti::detail
