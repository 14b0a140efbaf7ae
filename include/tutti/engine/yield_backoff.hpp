#pragma once

#include <algorithm>
#include <chrono>

#include "tutti/core/time.hpp"

namespace tutti::detail {

/// Whether a waiting thread that shares its core should yield before it sleeps.
///
/// Among ranks that wait for each other, a yield passes the core on sooner than a sleep does. But a thread that only
/// computes keeps it for a whole time slice, whereas a sleeper gets it back as soon as it is woken.
class yield_backoff {
public:
    [[nodiscard]] bool allows(instant now) const { return pause_.passed(now); }

    /// Ranks with much to copy also take a slice now and then, so only several losses close together count.
    void record(instant yielded, instant resumed) {
        const bool lost_slice = resumed - yielded >= std::chrono::milliseconds(1);
        score_ = std::clamp(score_ + (lost_slice ? loss : -1), 0, 4 * loss);
        if (score_ == 0) next_pause_ = first_pause;
        if (!lost_slice || score_ <= 2 * loss) return;
        pause_ = deadline(next_pause_, resumed);
        next_pause_ = std::min(2 * next_pause_, longest_pause);
    }

private:
    static constexpr int loss = 4;  ///< as many quick yields make up for one
    static constexpr std::chrono::milliseconds first_pause{8};
    static constexpr std::chrono::milliseconds longest_pause{128};

    int score_ = 0;
    std::chrono::milliseconds next_pause_ = first_pause;
    deadline pause_ = deadline::at_once();
};

}  // namespace tutti::detail
