// What the groups of one rank that come from one world know of each other.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "tutti/control/fault.hpp"
#include "tutti/control/rank_activity.hpp"
#include "tutti/core/timeouts.hpp"

namespace tutti::detail {

/// A failure that is forgotten after a while. Any thread may use it.
class recent_failure {
public:
    void note(const fault& cause, instant now) {
        const std::lock_guard lock(mutex_);
        cause_ = cause;
        expires_ = deadline(grace::related_failure, now);
    }

    [[nodiscard]] std::optional<fault> get(instant now) {
        const std::lock_guard lock(mutex_);
        return expires_.passed(now) ? std::nullopt : cause_;
    }

    void forget() {
        const std::lock_guard lock(mutex_);
        cause_.reset();
    }

private:
    std::mutex mutex_;
    std::optional<fault> cause_;
    deadline expires_;
};

/// Any thread may use it.
class related_groups {
public:
    /// The last that was another rank's fault, or a mismatch. If this rank then gives up a second group, the blame
    /// stays with that.
    recent_failure last_failure;

    /// One that blocks a stream, and that the program has not heard of. A wait for the GPU in any group throws it.
    recent_failure blocking_failure;

    rank_activity activity;

    /// The program is getting an error.
    void note_report(const fault& cause, bool on_gpus) {
        if (on_gpus) blocking_failure.forget();
        const std::lock_guard lock(mutex_);
        ++reports_;
        if (on_gpus) last_on_gpus_ = reports_;
        if (!is_loss(cause)) return;
        for (const int rank : cause.ranks) last_loss_[rank] = reports_;
    }

    /// How many there have been, which orders them with other events.
    [[nodiscard]] std::uint64_t reports() {
        const std::lock_guard lock(mutex_);
        return reports_;
    }

    /// Whether the program knows enough to distrust a group on GPUs: since that failed it has had an error on GPUs, or
    /// since it was made one that lost the same rank.
    [[nodiscard]] bool covers(const fault& cause, std::uint64_t made_at, std::uint64_t failed_at) {
        const std::lock_guard lock(mutex_);
        const auto is_known = [&](int rank) { return last_loss_[rank] > made_at; };
        return last_on_gpus_ > failed_at ||
               (is_loss(cause) && std::any_of(cause.ranks.begin(), cause.ranks.end(), is_known));
    }

private:
    static bool is_loss(const fault& cause) {
        return cause.kind == error_kind::died || cause.kind == error_kind::silent;
    }

    std::mutex mutex_;
    std::uint64_t reports_ = 0;
    std::uint64_t last_on_gpus_ = 0;
    std::map<int, std::uint64_t> last_loss_;
};

/// Whether the program has had a group's error. It may outlive the group, and any thread may use it.
class failure_report {
public:
    explicit failure_report(std::shared_ptr<related_groups> related) : related_(std::move(related)) {}

    /// Once, when the group fails. Without a cause, the related groups will learn nothing.
    void arm(std::optional<fault> cause) {
        cause_ = std::move(cause);
        is_armed_ = true;
    }

    /// An error from before the failure, such as a refusal, is not the one that counts.
    void note() {
        if (is_armed_ && !is_made.exchange(true) && cause_) related_->note_report(*cause_, false);
    }

    std::atomic<bool> is_made = false;

private:
    std::shared_ptr<related_groups> related_;
    std::optional<fault> cause_;
    std::atomic<bool> is_armed_ = false;
};

}  // namespace tutti::detail
