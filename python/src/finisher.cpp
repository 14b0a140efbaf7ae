#include "finisher.hpp"

#include <ATen/Parallel.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>
#include <vector>

#include "interpreter.hpp"
#include "tutti/os/fork.hpp"
#include "tutti/os/thread.hpp"

namespace tutti::pytorch::finisher {
namespace {

thread_local bool is_finisher = false;

struct desk {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::function<void()>> steps;  // the first stays while it runs
    std::vector<std::shared_ptr<void>> spent;
    bool has_thread = false;
    detail::fork_guard process;

    [[noreturn]] void work() {
        is_finisher = true;
        at::init_num_threads();
        std::unique_lock lock(mutex);
        for (;;) {
            changed.wait(lock, [&] { return !steps.empty(); });
            std::function<void()> step = std::exchange(steps.front(), nullptr);
            lock.unlock();
            std::exchange(step, nullptr)();
            lock.lock();
            steps.pop_front();
            changed.notify_all();
        }
    }
};

/// Never destroyed, since its thread may outlast every static object. A forked child starts another.
desk& the_desk() {
    static std::atomic<desk*> current = new desk;
    if (current.load()->process.forked()) current = new desk;
    return *current;
}

}  // namespace

void run_later(std::function<void()> step) {
    desk& own = the_desk();
    const std::lock_guard lock(own.mutex);
    if (!std::exchange(own.has_thread, true)) detail::quiet_thread::detach("tutti-futures", [&own] { own.work(); });
    own.steps.push_back(std::move(step));
    own.changed.notify_all();
}

void drop_later(std::shared_ptr<void> spent) {
    desk& own = the_desk();
    const std::lock_guard lock(own.mutex);
    own.spent.push_back(std::move(spent));
}

void tidy_up() {
    desk& own = the_desk();
    std::vector<std::shared_ptr<void>> spent;
    const std::lock_guard lock(own.mutex);
    spent.swap(own.spent);
}

bool is_this_thread() { return is_finisher; }

void drain() {
    if (is_finisher) return;
    const without_gil callbacks_need_it;
    desk& own = the_desk();
    std::unique_lock lock(own.mutex);
    own.changed.wait(lock, [&] { return own.steps.empty(); });
}

}  // namespace tutti::pytorch::finisher
