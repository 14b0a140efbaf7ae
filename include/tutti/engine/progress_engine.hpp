#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "tutti/engine/async_call.hpp"
#include "tutti/engine/driver.hpp"
#include "tutti/engine/tag_matcher.hpp"
#include "tutti/os/worker_pool.hpp"

namespace tutti::detail {

/// Runs asynchronous calls. One thread at a time drives them all: a caller that waits for one, or else a worker from
/// the pool. So waiting costs no hand-off, and a blocked call never holds up a pending one. Over a link that allows no
/// thread there is no worker, and calls move only while a caller waits.
class progress_engine final : tag_matcher::owner {
public:
    using condition = std::function<bool()>;
    using call_ptr = tag_matcher::call_ptr;

    progress_engine(driver& steps, link_table& links, group_state& state, const group_shape& shape,
                    worker_pool& workers)
        : driver_(&steps),
          state_(&state),
          workers_(links.allows_thread() ? &workers : nullptr),
          spins_(!shape.oversubscribed()),
          matcher_(*this, links, state, shape) {}

    ~progress_engine() override { stop(); }

    /// Finishes the calls, as `drain` does, and gives the worker back.
    void stop() {
        if (!idle()) drain([&] { return idle(); });
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return !has_worker_; });
    }

    /// While this holds, the caller has the links and the driver to itself.
    [[nodiscard]] bool idle() const { return unfinished_.load(std::memory_order_acquire) == 0; }

    void submit(const call_ptr& next) {
        std::unique_lock lock(mutex_);
        submitted_.push_back(next);
        ++unfinished_;
        has_submissions_ = true;
        if (!next->handlers.awaited_at_once) ask_for_worker(lock);
        if (lock) lock.unlock();
        state_->bell().ring();
    }

    /// Works on the calls, on this thread, until `finished()` or the time is up. Returns whether it holds.
    bool run_until(const condition& finished, const deadline& limit) {
        std::unique_lock lock(mutex_);
        ++waiters_;
        if (driving_) state_->bell().ring();
        bool reached = finished();
        for (bool tried = false; !reached && !(tried && limit.passed()); reached = finished(), tried = true) {
            if (driving_ || idle()) {
                changed_.wait_for(lock, limit.left(idle() ? std::chrono::milliseconds(1) : std::chrono::seconds(1)));
            } else {
                drive(lock, spins_, limit, [&] { return finished() || limit.passed(); });
            }
        }
        --waiters_;
        ask_for_worker(lock);
        return reached;
    }

    /// The same with no limit, for a destructor. If an exception is unwinding the stack, the other ranks may never
    /// make the calls that these wait for, so after a moment this fails the group instead.
    void drain(const condition& finished) {
        if (std::uncaught_exceptions() > 0 && !run_until(finished, deadline(std::chrono::seconds(1))))
            state_->fail_here(error_kind::aborted, "gave up its calls because of an exception");
        run_until(finished, deadline());
    }

    /// Runs `change` while no thread is moving data.
    void pause_for(const std::function<void()>& change) {
        run_until(
            [&] {
                if (!driving_) change();
                return !driving_;
            },
            deadline());
    }

private:
    [[nodiscard]] bool needs_worker() const { return !idle() && !driving_ && waiters_ == 0; }

    /// Unlocks if it asks. The calls have their numbers by now, so without a thread the group fails.
    void ask_for_worker(std::unique_lock<std::mutex>& lock) {
        if (workers_ == nullptr || has_worker_ || !needs_worker()) return;
        has_worker_ = true;
        lock.unlock();
        try {
            workers_->run([this] { work(); });
        } catch (const error& failure) {
            state_->fail(state_->fault_from(failure, ""));
            lock.lock();
            has_worker_ = false;
        }
    }

    /// The worker never spins: it may well share a core with the thread that it works for.
    void work() {
        std::unique_lock lock(mutex_);
        while (needs_worker()) drive(lock, false, deadline(), [&] { return waiters_ > 0; });
        workers_->release();
        has_worker_ = false;
        changed_.notify_all();
    }

    /// Takes at least one step.
    void drive(std::unique_lock<std::mutex>& lock, bool spins, const deadline& wake, const condition& enough) {
        driving_ = true;
        lock.unlock();
        state_->set_driving_thread(std::this_thread::get_id());
        try {
            if (matcher_.has_new_timeouts()) unmatched_ = matcher_.unmatched();
            do {
                step(spins, wake);
            } while ((!queues_.empty() || !matcher_.empty()) && !enough());
        } catch (...) {
            fail_all(driver_->give_up());
        }
        state_->set_driving_thread({});
        lock.lock();
        driving_ = false;
        unfinished_ -= std::exchange(retired_, 0);
        changed_.notify_all();
    }

    void step(bool spins, const deadline& wake) {
        const bool submitted = has_submissions_;
        if (submitted) take_submissions();
        const bool matched = !matcher_.empty() && matcher_.poll();
        if (submitted || matched) {
            driver_->note_progress();
            refresh();
            if (running_.empty()) return;
        }
        if (driver_->step(running_, {spins, wake, waiters_ > 0, unmatched_})) refresh();
    }

    void take_submissions() {
        std::unique_lock lock(mutex_);
        has_submissions_ = false;
        taken_.splice(taken_.end(), submitted_);
        lock.unlock();
        state_->throw_if_failed();
        while (!taken_.empty()) {
            call_ptr next = std::move(taken_.front());
            taken_.pop_front();
            next->run ? enqueue(std::move(next), false) : matcher_.post(next);
        }
    }

    void enqueue(call_ptr next, bool is_new) override {
        if (is_new) ++unfinished_;
        std::list<call_ptr>& queue = queues_[group_state::sequence_of(next->run->id().kind, next->run->id().root)];
        queue.push_back(std::move(next));
        if (queue.size() == 1) begin(*queue.front());
    }

    [[nodiscard]] bool is_receiving_from(int peer) const override {
        return queues_.contains(group_state::sequence_of(call_kind::recv, peer));
    }

    /// Retires the calls that are done, and begins those behind them.
    void refresh() {
        running_.clear();
        for (auto queue = queues_.begin(); queue != queues_.end();) {
            std::list<call_ptr>& calls = queue->second;
            if (calls.front()->run->done()) {
                retire(*calls.front(), nullptr);
                calls.pop_front();
                if (!calls.empty()) begin(*calls.front());
            }
            if (!calls.empty()) running_.push_back(&*calls.front()->run);
            queue = calls.empty() ? queues_.erase(queue) : std::next(queue);
        }
        unmatched_ = matcher_.unmatched();
    }

    void begin(async_call& next) {
        if (next.run->has_begun()) return;
        if (next.handlers.on_start) next.handlers.on_start();
        driver_->begin(*next.run, is_pair(next.run->id().kind) ? &next.memory : nullptr);
    }

    void retire(async_call& ended, const std::exception_ptr& failure) override {
        ended.failure = failure;
        if (failure) ended.note_report = [report = state_->report()] { report->note(); };
        if (ended.handlers.on_finish) ended.handlers.on_finish(ended);
        const std::lock_guard lock(mutex_);
        ended.done = true;
        ++retired_;
        if (waiters_ > 1) changed_.notify_all();
    }

    void fail_all(const std::exception_ptr& failure) {
        running_.clear();
        unmatched_ = {};
        for (const auto& [sequence, calls] : std::exchange(queues_, {})) {
            for (const call_ptr& each : calls) retire(*each, failure);
        }
        matcher_.fail_all(failure);
        for (const call_ptr& each : std::exchange(taken_, {})) retire(*each, failure);
    }

    driver* driver_;
    group_state* state_;
    worker_pool* workers_;
    bool spins_;

    std::mutex mutex_;
    std::condition_variable changed_;  // for callers that wait
    std::list<call_ptr> submitted_;
    std::atomic<bool> has_submissions_ = false;
    std::atomic<std::size_t> unfinished_ = 0;  // falls only when a thread stops driving, so that 0 means that none is
    std::atomic<int> waiters_ = 0;
    bool driving_ = false;
    bool has_worker_ = false;

    // These belong to the thread that drives.
    std::list<call_ptr> taken_;
    std::map<std::size_t, std::list<call_ptr>> queues_;  // by sequence; no list is empty
    std::vector<execution*> running_;
    tag_matcher matcher_;
    std::span<const unmatched_receive> unmatched_;
    std::size_t retired_ = 0;
};

}  // namespace tutti::detail
