// How long a rank waits before it warns, asks or blames. The manual quotes several of these.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "tutti/core/time.hpp"

namespace tutti::detail {

namespace grace {

using std::chrono::milliseconds;

/// A call that has slept this long asks the ranks that it waits for where they stand.
inline constexpr milliseconds first_ping{100};
/// The same in a wait for a GPU, which every healthy step has.
inline constexpr milliseconds first_gpu_ping{1000};
/// A death may not yet explain a stall: the rank may have exited right after its part of the call.
inline constexpr milliseconds death{300};
/// For the others to answer once a rank has died, so that those who die together are named together.
inline constexpr milliseconds other_deaths{200};
/// A peer's data socket may close before its control connection tells why.
inline constexpr milliseconds closed_link{1000};
/// For a better explanation to arrive, after a link or NCCL has reported an error.
inline constexpr milliseconds explanation{300};
/// A killed process closes its sockets one by one, and may take seconds over a GPU's context in between.
inline constexpr milliseconds slow_exit{5000};
/// For every rank to answer, before one is blamed.
inline constexpr milliseconds reply{1000};
/// For the other ranks to come to a call that differs: once some version has a majority, and at most.
inline constexpr milliseconds majority{1000};
inline constexpr milliseconds no_majority{5000};
/// Another thread of a rank whose peers have all left may still send to it.
inline constexpr milliseconds own_message{500};
/// For a rank that has been blamed to come to `shrink`.
inline constexpr milliseconds blamed_rank{5000};
/// Of two ranks that have lost each other, for the lower to be heard first.
inline constexpr milliseconds accused_rank{2000};
/// A rank gives the same status to all who ask within this time, so that they come to the same fault.
inline constexpr milliseconds snapshot{5000};
/// For a program to take an error while a stream is blocked because of it. Then its process is ended.
inline constexpr milliseconds blocked_stream{5000};
/// For how long a failure explains why its rank leaves its other groups.
inline constexpr milliseconds related_failure{60'000};

}  // namespace grace

/// When a wait that goes on is logged: by half its timeout, and then whenever it has lasted twice as long. One with no
/// limit is not logged.
class warning_schedule {
public:
    warning_schedule() = default;

    warning_schedule(duration timeout, instant now)
        : timeout_(timeout), waited_(std::min<duration>(timeout / 2, std::chrono::seconds(30))) {
        if (!deadline(timeout, now).endless()) next = deadline(waited_, now);
    }

    void advance(instant now) {
        next = 2 * waited_ < timeout_ ? deadline(waited_, now) : deadline();
        waited_ *= 2;
    }

    deadline next;

private:
    duration timeout_{};
    duration waited_{};
};

/// Every wait looks at the clock once a second. A longer gap was a pause of the process, and so perhaps of the whole
/// job, which no deadline may count.
inline constexpr std::chrono::milliseconds longest_gap{1200};

class pause_detector {
public:
    /// Returns the pause since the last call, or 0.
    clock::duration pause_before(instant now) {
        const clock::duration gap = now - std::exchange(last_, now).value_or(now);
        return gap > longest_gap ? gap : clock::duration::zero();
    }

private:
    std::optional<instant> last_;
};

/// A deadline that such pauses put off.
class running_deadline {
public:
    explicit running_deadline(deadline limit) : limit_(limit) { pauses_.pause_before(clock::now()); }
    explicit running_deadline(duration from_now) : running_deadline(deadline(from_now)) {}

    [[nodiscard]] bool passed() {
        const instant now = clock::now();
        limit_.postpone(pauses_.pause_before(now));
        return limit_.passed(now);
    }

    /// As of the last `passed()`.
    [[nodiscard]] const deadline& due() const { return limit_; }

private:
    deadline limit_;
    pause_detector pauses_;
};

/// The time that this process has been running, so that a pause of the whole job is nobody's fault.
class running_time {
public:
    explicit running_time(instant start = clock::now()) : last_(start) {}

    /// Returns the time since the last step, of which anything beyond `longest` was a pause.
    duration step(duration longest, instant now = clock::now()) {
        const duration passed = std::min<duration>(now - std::exchange(last_, now), longest);
        total_ += passed;
        return passed;
    }

    [[nodiscard]] duration total() const { return total_; }

private:
    instant last_;
    duration total_{};
};

}  // namespace tutti::detail
