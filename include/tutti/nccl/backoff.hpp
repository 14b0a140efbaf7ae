#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "tutti/core/time.hpp"

namespace tutti::detail {

/// For polling what rings no bell, such as a stream. It adds a sixteenth to a wait at most, and lets a long one sleep.
class backoff {
public:
    [[nodiscard]] std::chrono::nanoseconds nap() const {
        using std::chrono::nanoseconds;
        return std::clamp<nanoseconds>((clock::now() - since_) / 16, nanoseconds(20'000), nanoseconds(1'000'000));
    }

    /// A sleep overshoots by some 60 microseconds, so short naps are yields.
    void pause() const {
        const std::chrono::nanoseconds time = nap();
        time < std::chrono::microseconds(60) ? std::this_thread::yield() : std::this_thread::sleep_for(time);
    }

private:
    clock::time_point since_ = clock::now();
};

}  // namespace tutti::detail
