// The host's share of the calls on a stream: comparing them with the other ranks', and carrying staged data.
//
// Operations run in order. One starts once the stream has given the signal before it, and the stream waits at the end
// of each batch until the batch's operations are done. So nothing runs on with the result of calls that differ.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "tutti/control/group_state.hpp"
#include "tutti/group/any_group.hpp"
#include "tutti/nccl/backoff.hpp"
#include "tutti/nccl/stream_counters.hpp"
#include "tutti/os/thread.hpp"

namespace tutti::detail {

struct proxy_op {
    call work{};
    std::optional<signature> stands_for{};  ///< as in `call`
    std::uint32_t after_signal = 0;
    bool is_local = false;  ///< the GPUs compare `stands_for`, and the host only numbers and records it
};

class proxy {
public:
    /// Both must outlive it. Over a link that allows no thread, operations move only in `progress`.
    proxy(any_group& host, stream_counters& counters) : host_(&host), counters_(&counters) {
        if (host.has_thread()) worker_.start<&proxy::work>("tutti-proxy", *this);
    }

    /// Only once all have ended, or the host group has failed.
    ~proxy() {
        std::unique_lock lock(mutex_);
        stopping_ = true;
        lock.unlock();
        posted_one_.notify_one();
        worker_.join();
        for (const std::shared_ptr<completion>& each : under_way_) host_->drain(*each);
    }

    /// Returns the value of `ops_done` at which this operation has ended.
    std::uint32_t post(const proxy_op& next) {
        if (next.is_local && unfinished() == 0) {
            record(*next.stands_for);
            return posted_;
        }
        std::unique_lock lock(mutex_);
        waiting_.push_back(next);
        lock.unlock();
        posted_one_.notify_one();
        return ++posted_;
    }

    /// Returns the value of `captures_done` at which the operations so far have ended.
    std::uint32_t end_capture() {
        const std::lock_guard lock(mutex_);
        capture_ends_.push_back(posted_);
        publish();
        return captures_done_ + static_cast<std::uint32_t>(capture_ends_.size());
    }

    [[nodiscard]] std::uint32_t posted() const { return posted_; }
    [[nodiscard]] std::uint32_t unfinished() const { return posted_ - ended_; }

    /// Then the host group's own timeout is running, and will name the rank.
    [[nodiscard]] bool waits_for_a_rank() const { return in_call_; }

    [[nodiscard]] bool has_thread() const { return host_->has_thread(); }

    /// For the thread that posts, while it waits.
    void progress() {
        if (!has_thread()) advance(backoff());
        if (unfinished() == 0) host_->progress();
    }

    /// After a failure, `blocked` stops the stream at its next wait, and `released` lets it through all for good, and
    /// aborts the kernels over peer memory.
    enum class gate : std::uint8_t { normal, blocked, released };

    /// It only moves down that list. Any thread may call it.
    void set_gate(gate next) {
        const std::lock_guard lock(mutex_);
        gate_ = std::max(gate_, next);
        publish();
    }

private:
    void work() {
        try {
            for (backoff stalled; !host_->state().failed();) {
                std::unique_lock lock(mutex_);
                if (under_way_.empty() && waiting_.empty()) {
                    posted_one_.wait(lock, [&] { return stopping_ || !waiting_.empty(); });
                    stalled = {};
                }
                if (stopping_) return;
                lock.unlock();
                if (advance(stalled)) {
                    stalled = {};
                } else if (under_way_.empty()) {
                    stalled.pause();
                }
            }
        } catch (const std::exception& failure) {
            host_->state().fail_here(error_kind::other, concat("failed in the middle of a call: ", failure.what()));
        }
    }

    /// A collective runs alone, since it holds this thread.
    bool take_next(proxy_op& next) {
        const std::lock_guard lock(mutex_);
        if (waiting_.empty() || !stream_counters::has_reached(counters_->signals, waiting_.front().after_signal))
            return false;
        if (!is_pair(waiting_.front().work.kind) && !under_way_.empty()) return false;
        next = waiting_.front();
        waiting_.pop_front();
        return true;
    }

    /// Returns whether anything moved.
    bool advance(const backoff& stalled) {
        bool moved = false;
        for (proxy_op next{}; take_next(next); moved = true) {
            in_call_ = !next.is_local;
            if (next.stands_for) next.work.stands_for = &*next.stands_for;
            if (is_pair(next.work.kind)) {
                under_way_.push_back(host_->start(next.work, {}));
            } else {
                next.is_local ? record(*next.work.stands_for) : host_->run(next.work);
                end_one();
            }
        }
        if (under_way_.empty()) return moved;
        const completion& first = *under_way_.front();
        if (!host_->wait_until([&] { return first.done.load(); }, deadline(stalled.interval()))) return moved;
        if (first.failure) std::rethrow_exception(first.failure);
        under_way_.pop_front();
        end_one();
        return true;
    }

    /// It does not count as finished, which would say that every rank has made it.
    void record(signature call) {
        host_->state().issue(call);
        host_->state().record(call);
    }

    void end_one() {
        in_call_ = !under_way_.empty();
        const std::lock_guard lock(mutex_);
        ++ended_;
        publish();
    }

    /// Under the lock.
    void publish() {
        constexpr std::uint32_t far = 1U << 30;
        for (; !capture_ends_.empty() && capture_ends_.front() == ended_; capture_ends_.pop_front()) ++captures_done_;
        if (gate_ == gate::released) stream_counters::advance(counters_->peers.abort, 1);
        std::uint32_t shift = 0;
        if (gate_ != gate::normal) shift = gate_ == gate::released ? far : -far;
        stream_counters::advance(counters_->ops_done, ended_ + shift);
        stream_counters::advance(counters_->captures_done, captures_done_ + shift);
    }

    any_group* host_;
    stream_counters* counters_;
    std::uint32_t posted_ = 0;
    std::atomic<std::uint32_t> ended_ = 0;
    std::atomic<bool> in_call_ = false;
    std::deque<std::shared_ptr<completion>> under_way_;

    std::mutex mutex_;
    std::condition_variable posted_one_;
    std::deque<proxy_op> waiting_;
    gate gate_ = gate::normal;
    std::deque<std::uint32_t> capture_ends_;  // values of `ended_` that are still to come
    std::uint32_t captures_done_ = 0;
    bool stopping_ = false;
    quiet_thread worker_;
};

}  // namespace tutti::detail
