// Whether readers should take a piece where it lies in a buffer from `allocate`, or from a copy.
//
// In place saves the copy. But a reader on another chiplet then holds lines that their owner is about to write, which
// can double a call's time. A virtual machine's cores move, so the writer times both ways, which changes no result.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "tutti/core/time.hpp"

namespace tutti::detail {

/// Keeps to one way, and now and then makes a trial: a run of pieces that way, a run the other way to settle, and one
/// more that way. Trials grow rare while they change nothing.
class zero_copy_choice {
public:
    [[nodiscard]] bool is_zero_copy() const { return zero_copy_ != (sent_ >= period_ + run); }

    /// For each piece that could go either way, once it has gone. `now()` is called only in a trial.
    template <class Now>
    void count(std::int64_t position, std::size_t bytes, Now now) {
        if (++sent_ <= period_) return;
        const int stage = (sent_ - period_ - 1) / run;
        if (stage == 3) return conclude();
        const instant time = now();
        // The time before a call's first piece is the program's.
        if (position > last_position_ && stage != 1) {
            paces_[stage == 0 ? 0 : 1].time += time - last_time_;
            paces_[stage == 0 ? 0 : 1].bytes += bytes;
        }
        last_position_ = position;
        last_time_ = time;
        unfinished_ = stage != 1 ? &paces_[stage == 0 ? 0 : 1] : nullptr;
    }

    /// Once a call has its buffer back. Waiting for that is part of the price, and most of it where readers share
    /// cores.
    template <class Now>
    void end_call(Now now) {
        if (unfinished_ == nullptr) return;
        const instant time = now();
        std::exchange(unfinished_, nullptr)->time += time - std::exchange(last_time_, time);
    }

private:
    static constexpr int run = 64;  // a run that is no longer than a call would time only some of its steps
    static constexpr int longest_period = 8192;

    struct pace {
        duration time{};
        std::size_t bytes = 0;
    };

    /// A copy frees the buffer sooner, which no pace shows, so the other way must win by a margin.
    void conclude() {
        const pace& in_place = paces_[zero_copy_ ? 0 : 1];
        const pace& copied = paces_[zero_copy_ ? 1 : 0];
        const bool wins =
            1.1 * in_place.time * static_cast<double>(copied.bytes) < copied.time * static_cast<double>(in_place.bytes);
        const int period = wins == zero_copy_ ? std::min(4 * period_, longest_period) : 4 * run;
        *this = {};
        zero_copy_ = wins;
        period_ = period;
    }

    bool zero_copy_ = true;
    int period_ = run;
    int sent_ = 0;  // since the last trial
    std::int64_t last_position_ = INT64_MAX;
    instant last_time_;
    std::array<pace, 2> paces_{};
    pace* unfinished_ = nullptr;
};

}  // namespace tutti::detail
