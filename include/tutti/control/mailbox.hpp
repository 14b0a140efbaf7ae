// One rank's control messages for one group, and what it says when it is asked for its status.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "tutti/control/flight_recorder.hpp"
#include "tutti/control/messages.hpp"
#include "tutti/core/timeouts.hpp"

namespace tutti::detail {

/// Any thread may use it.
class mailbox {
public:
    /// Takes anything but a request, and throws if it is damaged. Of a rank's statuses and proposals it keeps the last.
    void deliver(const control_message& message) {
        using enum control_message::subject;
        if (message.from < 0 || message.about > proposal) fail("a control message from another rank is damaged");
        const std::lock_guard lock(mutex_);
        sender& from = senders_[message.from];
        if (message.about == memory) from.memory.push_back(message.memory.mapping);
        if (message.about == status) from.status = rank_status::decode(message.content);
        if (message.about == hello) from.said_hello = true;
        if (message.about == proposal) from.proposed = detail::proposal::decode(message.content);
        if (message.about != goodbye || from.said_goodbye) return;
        from.said_goodbye = detail::goodbye::decode(message.content);
        if (from.said_goodbye->failed && !first_failure_) first_failure_ = from.said_goodbye->cause;
        goodbyes_.emplace_back(message.from, &*from.said_goodbye);
        goodbye_count_ = goodbyes_.size();
    }

    /// Takes no lock.
    [[nodiscard]] std::size_t goodbye_count() const { return goodbye_count_.load(); }

    /// With their senders, in the order that they came. A goodbye lives as long as the mailbox, and never changes.
    [[nodiscard]] std::vector<std::pair<int, const goodbye*>> goodbyes() {
        const std::lock_guard lock(mutex_);
        return goodbyes_;
    }

    /// Null unless the rank has left or failed.
    [[nodiscard]] const goodbye* goodbye_of(int from) {
        const std::lock_guard lock(mutex_);
        const std::optional<goodbye>& last = senders_[from].said_goodbye;
        return last ? &*last : nullptr;
    }

    /// That of the first rank to have said that it failed.
    [[nodiscard]] std::optional<fault> peer_failure() {
        const std::lock_guard lock(mutex_);
        return first_failure_;
    }

    [[nodiscard]] rank_status status_of(int from) {
        const std::lock_guard lock(mutex_);
        return senders_[from].status;
    }

    [[nodiscard]] bool has_hello_from(int from) {
        const std::lock_guard lock(mutex_);
        return senders_[from].said_hello;
    }

    [[nodiscard]] proposal proposal_of(int from) {
        const std::lock_guard lock(mutex_);
        return senders_[from].proposed;
    }

    /// The next memory from a rank, if it has come: null where this process could not map it.
    std::optional<std::shared_ptr<shared_memory>> take_memory(int from) {
        const std::lock_guard lock(mutex_);
        std::vector<std::shared_ptr<shared_memory>>& waiting = senders_[from].memory;
        if (waiting.empty()) return std::nullopt;
        std::shared_ptr<shared_memory> first = std::move(waiting.front());
        waiting.erase(waiting.begin());
        return first;
    }

    /// With no ranks, the rank no longer sleeps.
    void note_wait(std::uint64_t collective, const std::vector<int>& awaited, const transit& slowest = {}) {
        const std::lock_guard lock(mutex_);
        stalled_in_ = collective;
        awaited_ = awaited;
        slowest_ = slowest;
    }

    /// `waits_in` is the call of a kernel that waits, if its number is not 0. The host may be so far ahead of that that
    /// the recorder has lost it.
    void note_gpu(gpu_status status, const signature& waits_in) {
        const std::lock_guard lock(mutex_);
        gpu_ = std::move(status);
        kernel_call_ = waits_in;
    }

    [[nodiscard]] rank_status own_status(const status_request& asked, instant now) {
        constexpr std::size_t near_the_call = 8;
        constexpr std::size_t latest = 64;
        const std::lock_guard lock(mutex_);
        const auto with_calls = [&](std::uint64_t up_to, std::size_t most) {
            rank_status own{asked.serial, true,         recorder.reached(), stalled_in_,
                            awaited_,     differs_from, recorder.last(),    recorder.up_to(up_to, most),
                            gpu_,         slowest_};
            if (kernel_call_.number != 0 && own.call(kernel_call_.number) == nullptr) own.calls.push_back(kernel_call_);
            return own;
        };
        if (asked.snapshot == 0) return with_calls(asked.up_to, near_the_call);
        if (snapshot_expires_.passed(now)) {
            snapshot_ = with_calls(UINT64_MAX, latest);
            // A rank that only sends may be further ahead than that.
            for (const signature& each : recorder.up_to(asked.up_to, near_the_call)) {
                if (snapshot_.call(each.number) == nullptr) snapshot_.calls.push_back(each);
            }
            snapshot_expires_ = deadline(grace::snapshot, now);
        }
        snapshot_.serial = asked.serial;
        return snapshot_;
    }

    std::uint64_t next_serial() { return ++serial_; }

    flight_recorder recorder;
    std::atomic<int> differs_from = -1;  ///< as in `rank_status`

private:
    struct sender {
        rank_status status;
        proposal proposed;
        bool said_hello = false;
        std::optional<goodbye> said_goodbye;
        std::vector<std::shared_ptr<shared_memory>> memory;
    };

    std::mutex mutex_;
    std::map<int, sender> senders_;
    std::vector<std::pair<int, const goodbye*>> goodbyes_;
    std::atomic<std::size_t> goodbye_count_ = 0;
    std::optional<fault> first_failure_;
    std::uint64_t stalled_in_ = 0;
    std::vector<int> awaited_;
    gpu_status gpu_;
    signature kernel_call_;
    transit slowest_;
    rank_status snapshot_;
    deadline snapshot_expires_ = deadline::at_once();
    std::atomic<std::uint64_t> serial_ = 0;
};

}  // namespace tutti::detail
