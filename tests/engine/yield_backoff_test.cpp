#include <chrono>
#include <tutti/engine/yield_backoff.hpp>

#include "support/catch.hpp"

namespace {

using namespace std::chrono_literals;

/// A thread that yields whenever it is allowed to, on a clock of its own.
struct yielding_thread {
    tutti::detail::yield_backoff backoff;
    tutti::detail::instant now{1h};

    [[nodiscard]] bool may_yield() const { return backoff.allows(now); }

    void yield(std::chrono::microseconds each, int times = 1) {
        for (int i = 0; i < times; ++i, now += each) {
            REQUIRE(may_yield());
            backoff.record(now, now + each);
        }
    }
};

}  // namespace

TEST_CASE("a rank goes on yielding when it only now and then loses a time slice") {
    yielding_thread thread;
    for (int round = 0; round < 20; ++round) {
        thread.yield(4ms, 2);
        thread.yield(5us, 10);
    }
    CHECK(thread.may_yield());
}

TEST_CASE("a rank stops yielding to a busy thread for ever longer, and starts afresh when that has gone") {
    yielding_thread thread;
    for (int round = 0; round < 2; ++round) {
        thread.yield(4ms, 2);
        for (const auto pause : {8ms, 16ms, 32ms, 64ms, 128ms, 128ms}) {
            thread.yield(4ms);
            thread.now += pause - 1us;
            CHECK_FALSE(thread.may_yield());
            thread.now += 1us;
        }
        thread.yield(5us, 16);
    }
}
