#include "host_path.hpp"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "interpreter.hpp"

namespace tutti::pytorch {

constexpr std::string_view destroyed = "this process group has been destroyed";

host_path::host_path(detail::group_ptr ranks)
    : timeout(ranks->settings().timeout),
      shape_(ranks->shape()),
      report_(ranks->state().report()),
      ranks_(std::move(ranks)) {}

detail::group_ptr host_path::group_if_open() {
    const std::lock_guard lock(mutex_);
    return ranks_;
}

detail::group_ptr host_path::group() {
    process_.require_same_process();
    detail::group_ptr ranks = group_if_open();
    if (!ranks) detail::fail_usage(destroyed);
    return ranks;
}

void host_path::require_usable() {
    const detail::group_ptr ranks = group();
    if (ranks->state().failed()) *has_reported_failure = true;
    ranks->state().throw_if_failed();
}

bool host_path::has_calls_under_way() {
    const std::lock_guard lock(mutex_);
    return ranks_ && !ranks_->is_idle();
}

void host_path::start(detail::call wanted, detail::completion_handlers with) {
    process_.require_same_process();
    if (wanted.timeout == duration::zero()) wanted.timeout = timeout;
    const int needed = is_needed_by_peers(wanted) ? 1 : 0;
    with.on_finish = [this, needed, then = std::move(with.on_finish)](const detail::completion& ended) {
        then(ended), unflushed_ -= needed;
    };
    const std::lock_guard lock(mutex_);
    if (!ranks_) detail::fail_usage(destroyed);
    unflushed_ += needed;
    try {
        ranks_->start(wanted, std::move(with));
    } catch (...) {
        unflushed_ -= needed;
        throw;
    }
}

void host_path::run(detail::call wanted) {
    process_.require_same_process();
    if (wanted.timeout == duration::zero()) wanted.timeout = timeout;
    std::unique_lock lock(mutex_);
    if (!ranks_) detail::fail_usage(destroyed);
    std::shared_ptr<detail::completion> pending;
    try {
        pending = ranks_->run_or_start(
            wanted, {.on_finish = [this](const detail::completion&) { --unflushed_; }, .awaited_at_once = true});
    } catch (const error&) {
        if (ranks_->state().failed()) *has_reported_failure = true;
        throw;
    }
    if (!pending) return;
    ++unflushed_;
    lock.unlock();
    await([&] { return pending->done.load(); });
    if (pending->failure) report(pending->failure);
}

detail::group_ptr host_path::make_subgroup(const std::vector<int>& ranks, std::string_view name, duration own_timeout,
                                           const std::function<void()>& check) {
    std::vector<int> sorted = ranks;
    std::ranges::sort(sorted);
    if (!std::ranges::binary_search(sorted, rank()) || sorted.front() < 0 || sorted.back() >= size() ||
        std::ranges::adjacent_find(sorted) != sorted.end())
        detail::fail_usage("a new group's ranks must differ, lie from 0 to ", size() - 1, " and include this one");
    const without_gil others_go_on;
    return group()->make_subgroup(ranks, name, own_timeout, std::max(own_timeout, timeout.load()), [&] {
        try {
            run_signal_handlers();
        } catch (...) {
            give_up_over_signal();
            throw;
        }
        check();
    });
}

bool host_path::await(const std::function<bool()>& finished, const deadline& limit) {
    process_.require_same_process();
    const without_gil others_go_on;
    for (detail::running_deadline until(limit);
         !help(finished, std::min(until.due(), deadline(std::chrono::milliseconds(100))));) {
        if (until.passed()) return false;
        try {
            run_signal_handlers();
        } catch (...) {
            give_up_over_signal();
            // The caller may be about to free the buffers.
            while (!help(finished, deadline(std::chrono::milliseconds(1)))) {}
            throw;
        }
    }
    return true;
}

void host_path::give_up_over_signal() {
    *has_reported_failure = true;
    give_up("was interrupted by a signal");
}

bool host_path::help(const std::function<bool()>& finished, const deadline& limit) {
    if (const detail::group_ptr ranks = group_if_open()) return ranks->wait_until(finished, limit);
    std::this_thread::sleep_for(limit.left(std::chrono::milliseconds(1)));  // another thread is closing the group
    return finished();
}

void host_path::give_up(std::string_view action) {
    if (in_forked_child()) return;
    const std::lock_guard lock(mutex_);
    if (ranks_) ranks_->state().fail_here(error_kind::aborted, action);
}

void host_path::flush(const deadline& limit) {
    const auto flushed = [&] { return unflushed_ == 0; };
    if (flushed() || await(flushed, limit)) return;
    give_up(left_unfinished);
    await(flushed);
}

void host_path::close() {
    std::unique_lock lock(mutex_);
    const detail::group_ptr last = std::exchange(ranks_, nullptr);
    lock.unlock();
    if (!last) return;
    // The goodbye goes first, so that a receive which nothing answered is no failure to the other ranks.
    last->set_timeout(timeout);
    last->leave();
    if (last->is_idle()) return;
    last->state().fail_here(error_kind::aborted, "destroyed the process group before this call had ended");
    last->wait_until([&] { return last->is_idle(); }, deadline());
}

}  // namespace tutti::pytorch
