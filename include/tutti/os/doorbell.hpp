#pragma once

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdint>
#include <ctime>

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace tutti::detail {

/// The one thing that a rank's threads sleep on. It may lie in shared memory, and all zeros is its starting state.
///
/// A sleeper takes a ticket, looks once more for work, then sleeps. Whoever makes work rings, which costs one load
/// unless someone holds a ticket. Ringing has no fence, so it can miss a ticket taken in that same instant: the
/// first sleep on each ticket must be short.
class alignas(128) doorbell {
public:
    std::uint32_t take_ticket() { return state_.fetch_or(wanted) | wanted; }

    /// Returns at once if the bell has rung since the ticket was taken, and may return early.
    void sleep(std::uint32_t ticket, std::chrono::nanoseconds longest) {
        constexpr long nanoseconds_a_second = 1'000'000'000;
        const timespec limit{longest.count() / nanoseconds_a_second, longest.count() % nanoseconds_a_second};
        syscall(SYS_futex, &state_, FUTEX_WAIT, ticket, &limit, nullptr, 0);
    }

    void ring() {
        std::uint32_t seen = state_.load();
        if ((seen & wanted) != 0 && state_.compare_exchange_strong(seen, seen + 1)) {
            syscall(SYS_futex, &state_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
        }
    }

private:
    static constexpr std::uint32_t wanted = 1;  // the bits above it count rings
    std::atomic<std::uint32_t> state_{0};
};

/// Tells the core that this is a spin loop.
inline void relax() {
#if defined(__x86_64__)
    asm volatile("pause");
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

}  // namespace tutti::detail
