// Evens out the ranks on shared cores. The kernel takes threads that keep yielding to each other for cache-hot, and so
// can leave three on one core and one on the next for a third of a second, which nearly doubles the time of each call.
#pragma once

#include <sched.h>
#include <array>
#include <chrono>
#include <cstddef>
#include <optional>
#include <utility>

#include "tutti/core/time.hpp"
#include "tutti/link/shm_link.hpp"
#include "tutti/os/cores.hpp"

namespace tutti::detail {

/// Where rank `self` should go, if anywhere. `core_of(rank)` is negative for a rank whose core is not known.
///
/// Only the last rank on a core leaves it, so that they do not all go at once. A core with no rank is left to the
/// kernel, which fills it soon if it is idle and knows if it is not.
template <class CoreOf>
std::optional<int> emptier_core(std::size_t self, std::size_t ranks, CoreOf core_of) {
    const int own = core_of(self);
    std::array<int, CPU_SETSIZE> counts{};
    const auto count_on = [&](int core) -> int& { return counts[static_cast<std::size_t>(core)]; };
    if (own < 0 || own >= CPU_SETSIZE) return std::nullopt;
    for (std::size_t rank = 0; rank < ranks; ++rank) {
        const int core = core_of(rank);
        if (core == own && rank > self) return std::nullopt;
        if (core >= 0 && core < CPU_SETSIZE) ++count_on(core);
    }
    int emptiest = own;
    for (int core = 0; core < CPU_SETSIZE; ++core) {
        if (count_on(core) > 0 && count_on(core) < count_on(emptiest)) emptiest = core;
    }
    return count_on(own) >= count_on(emptiest) + 2 ? std::optional(emptiest) : std::nullopt;
}

class core_balancer {
public:
    /// On the program's own thread, which it may move. Only collectives show that the other ranks are at work too.
    [[gnu::noinline]] void before_call(shm_link& neighbours, lane way) {
        neighbours.announce_core(sched_getcpu());
        if (way == lane::collective && ++calls_ % calls_between_looks == 0) look(neighbours, clock::now());
    }

private:
    static constexpr unsigned calls_between_looks = 8;
    static constexpr std::chrono::milliseconds stale_after{50};  // ranks that call less often may have moved since
    static constexpr std::chrono::milliseconds pause{2};         // a move may be undone, and costs some microseconds

    void look(shm_link& neighbours, instant now) {
        if (now - std::exchange(last_look_, now) > stale_after || !pause_.passed(now)) return;
        pause_ = deadline(pause, now);
        const std::optional<int> target = emptier_core(neighbours.own_place(), neighbours.places(),
                                                       [&](std::size_t place) { return neighbours.core_at(place); });
        if (target && move_to_core(*target)) neighbours.announce_core(*target);
    }

    unsigned calls_ = 0;
    instant last_look_;
    deadline pause_ = deadline::at_once();
};

}  // namespace tutti::detail
