// How long a rank waits before it warns, or takes another for silent.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include "tutti/core/time.hpp"

namespace tutti::detail {

/// A rank that has not answered for this long is frozen or cut off.
inline duration longest_silence(duration timeout = forever) {
    return std::min<duration>(timeout, std::chrono::seconds(60));
}

/// For a wait that begins now. One with no limit gets no warning either.
inline deadline warning_for(duration timeout) {
    return deadline(timeout).endless() ? deadline()
                                       : deadline(std::min<duration>(timeout / 2, std::chrono::seconds(30)));
}

/// The time that this process has been running, so that a pause of the whole job is nobody's fault.
class running_time {
public:
    /// Returns the time since the last step, of which anything beyond `longest` was a pause.
    duration step(duration longest) {
        const clock::time_point before = std::exchange(last_, clock::now());
        const duration passed = std::min<duration>(last_ - before, longest);
        total_ += passed;
        return passed;
    }

    [[nodiscard]] duration total() const { return total_; }

private:
    clock::time_point last_ = clock::now();
    duration total_{};
};

}  // namespace tutti::detail
