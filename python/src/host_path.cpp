#include "host_path.hpp"

#include <chrono>
#include <thread>
#include <utility>

#include "interpreter.hpp"

namespace tutti::pytorch {

host_path::host_path(communicator ranks)
    : timeout(detail::insider::door_of(ranks).group().timeout()),
      shape_(detail::insider::door_of(ranks).shape()),

      ranks_(std::make_shared<communicator>(std::move(ranks))) {}

void host_path::start(const transfer& wanted, ending at_end, std::optional<duration> limit, bool awaited_at_once,
                      std::function<void()> at_start) {
    with_door([&](auto& door) {
        detail::native_engine& engine = door.group();
        detail::call made = call_for(wanted);
        const detail::arguments checker(rank(), size(), made, engine.counts());
        take_root_and_counts(wanted, checker);
        checker.take_buffers(wanted.in, wanted.out);
        engine.set_timeout(limit.value_or(timeout));

        const int owed = wanted.kind == call_kind::recv ? 0 : 1;
        const auto count = [this, owed](int calls) { owed_ += calls * owed, under_way_ += calls; };
        const auto end = [count, at_end = std::move(at_end)](const std::exception_ptr& failure) {
            at_end(failure);
            count(-1);
        };
        count(1);
        try {
            engine.start(made, {.at_start = std::move(at_start), .at_end = end, .awaited_at_once = awaited_at_once});
        } catch (...) {
            count(-1);
            throw;
        }
    });
}

void host_path::run(const transfer& wanted) {
    std::exception_ptr failure;
    std::atomic<bool> ended = false;
    start(wanted, [&](const std::exception_ptr& how) { failure = how, ended = true; }, {}, true);
    await([&] { return ended.load(); });
    if (failure) report(failure);
}

bool host_path::await(const std::function<bool()>& finished, const deadline& limit) {
    process_.require_same_process();
    const without_gil others_go_on;
    while (!help(finished, std::min(limit, deadline(std::chrono::milliseconds(100))))) {
        if (limit.passed()) return false;
        try {
            run_signal_handlers();
        } catch (...) {
            *has_reported_failure = true;
            // The ranks are out of step now, and the caller may be about to free the buffers.
            give_up("was interrupted by a signal");
            while (!help(finished, deadline(std::chrono::milliseconds(1)))) {}
            throw;
        }
    }
    return true;
}

bool host_path::help(const std::function<bool()>& finished, const deadline& limit) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<communicator> held = ranks_;
    detail::call_queue* calls = held ? &detail::insider::door_of(*held).group().calls_in_background() : nullptr;
    lock.unlock();
    if (calls != nullptr) return calls->help_until(finished, limit);
    std::this_thread::sleep_for(limit.left(std::chrono::milliseconds(1)));  // another thread is closing the group
    return finished();
}

void host_path::give_up(std::string_view deed) {
    if (in_forked_child()) return;
    const std::lock_guard lock(mutex_);
    if (ranks_) detail::insider::door_of(*ranks_).group().books().fail_here(deed);
}

void host_path::settle(const deadline& patience) {
    const auto settled = [&] { return owed_ == 0; };
    if (settled() || await(settled, patience)) return;
    give_up(left_unfinished);
    await(settled);
}

void host_path::close() {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<communicator> last = std::exchange(ranks_, nullptr);
    lock.unlock();
    if (!last) return;
    auto& door = detail::insider::door_of(*last);
    detail::ledger& books = door.group().books();
    if (!books.failed()) door.home()->allow_linger(timeout);
    // The farewell goes first, so that a receive which nothing answered is no failure to the other ranks.
    books.leave();
    if (!has_calls_under_way()) return;
    books.fail_here("destroyed the process group before this call had ended");
    door.group().calls_in_background().help_until([&] { return !has_calls_under_way(); }, deadline());
}

}  // namespace tutti::pytorch
