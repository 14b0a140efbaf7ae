// One rank's account of a group: how far its calls have got, and whether it has failed.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "tutti/control/members.hpp"
#include "tutti/control/related_groups.hpp"
#include "tutti/control/wording.hpp"
#include "tutti/core/log.hpp"

namespace tutti::detail {

/// Any thread may fail it or ask about its failure. One at a time numbers and finishes the calls of each sequence.
class group_state {
public:
    /// `related` is shared by the rank's groups that come from one world.
    group_state(group_members members, log_level log, std::shared_ptr<related_groups> related)
        : members_(std::move(members)),
          log_(log),
          related_(std::move(related)),
          issued_((2 * static_cast<std::size_t>(members_.size())) + 1),
          finished_(issued_.size()),
          received_(static_cast<std::size_t>(members_.size())) {
        if (const auto& own = members_.at(members_.self()).control) bell_ = &own->dispatcher().bell();
        related_->activity.add(*this);
    }

    group_state(const group_state&) = delete;
    group_state& operator=(const group_state&) = delete;
    ~group_state() { related_->activity.remove(*this, received()); }

    /// Calls of one sequence run in order, and calls of different ones side by side. The collectives are one, and so
    /// are the sends to each peer and the receives from it.
    static std::size_t sequence_of(call_kind kind, int peer) {
        return is_pair(kind) ? (2 * static_cast<std::size_t>(peer)) + (kind == call_kind::send ? 1 : 2) : 0;
    }

    /// Gives the call its number.
    void issue(signature& call) { call.number = ++issued_[sequence_of(call.kind, call.root)]; }

    void record(const signature& call) {
        members_.box().recorder.add(call);
        related_->activity.latest.store(this, std::memory_order_relaxed);
    }

    /// For the one thread that moves the calls.
    void count_received(int peer, std::size_t bytes) {
        std::atomic<std::uint64_t>& total = received_[static_cast<std::size_t>(peer)];
        total.store(total.load(std::memory_order_relaxed) + bytes, std::memory_order_relaxed);
    }

    [[nodiscard]] rank_activity::byte_counts received() const {
        rank_activity::byte_counts all;
        for (int peer = 0; peer < members_.size(); ++peer) {
            if (const std::uint64_t bytes = received_[static_cast<std::size_t>(peer)])
                all[members_.at(peer).world_rank] = bytes;
        }
        return all;
    }

    /// Whether a call stands still that is a collective, or that the program waits for.
    [[nodiscard]] bool is_stalled() const { return is_stalled_.load(std::memory_order_relaxed); }
    void set_stalled(bool stalled) { is_stalled_.store(stalled, std::memory_order_relaxed); }

    void finish(const signature& call) {
        finished_[sequence_of(call.kind, call.root)].store(call.number, std::memory_order_relaxed);
    }

    [[nodiscard]] std::uint64_t finished(call_kind kind, int peer = 0) const {
        return finished_[sequence_of(kind, peer)];
    }

    [[nodiscard]] bool failed() const { return failed_; }

    [[nodiscard]] const std::shared_ptr<failure_report>& report() const { return report_; }

    /// Whether the program has had the error, for whoever may outlive the group.
    [[nodiscard]] std::shared_ptr<const std::atomic<bool>> failure_flag() const { return {report_, &report_->is_made}; }

    /// While a thread drives asynchronous calls, an error that it meets goes into those, and not to the program.
    void set_driving_thread(std::thread::id thread) { driving_thread_ = thread; }

    [[nodiscard]] std::optional<fault> failure() const {
        const std::lock_guard lock(mutex_);
        return failure_;
    }

    void throw_if_failed() const {
        if (failed()) throw_failure();
    }

    /// Records the first failure and tells the other ranks. Returns the error to throw.
    error fail(const fault& cause, instant now = clock::now()) {
        {
            const std::lock_guard lock(mutex_);
            if (!failure_) {
                failure_ = cause;
                error_ = reported_by(members_.self(), fault_wording(cause, members_).as_error());
                if (cause.kind == error_kind::mismatch || cause.ranks != std::vector{own_world_rank()})
                    related_->last_failure.note(for_another_group(cause), now);
                if (on_failure_) on_failure_(cause);
                report_->arm(on_failure_ ? std::nullopt : failure_);
            }
            note_report();
            failed_ = true;
            say_goodbye(now);
        }
        bell().ring();
        return *error_;
    }

    /// For a group that can fail with no call under way, so that its program does not know at once. `handler` runs
    /// before any other rank is told, and must not use the group.
    void on_failure(std::function<void(const fault&)> handler) {
        const std::lock_guard lock(mutex_);
        on_failure_ = std::move(handler);
    }

    /// For a failure that is this rank's own. `action` follows its name: "called abort()".
    error fail_here(error_kind kind, std::string_view action) { return fail(own_fault(kind, action)); }

    /// Takes over the failure of another rank, if one has told of any. Returns whether the group has failed.
    bool adopt_peer_failure() {
        if (const std::optional<fault> heard = members_.box().peer_failure()) fail(*heard);
        return failed();
    }

    /// Runs a step that the other ranks count on, so that they learn of its failure too.
    template <class Step>
    auto or_fail(Step step) {
        try {
            return step();
        } catch (const error& thrown) {
            throw fail(fault_from(thrown, ""));
        }
    }

    void leave(instant now = clock::now()) {
        const std::lock_guard lock(mutex_);
        say_goodbye(now);
    }

    [[nodiscard]] fault own_fault(error_kind kind, std::string_view action) const {
        return {.kind = kind, .ranks = {own_world_rank()}, .action = std::string(action)};
    }

    /// An error that blames no rank is this one's own, and `during` then comes between its name and the cause.
    [[nodiscard]] fault fault_from(const error& thrown, std::string_view during) const {
        const std::string_view cause = cause_of(thrown, members_.self());
        if (thrown.ranks().empty()) return own_fault(thrown.kind(), concat(during, cause));
        return {.kind = thrown.kind(), .ranks = members_.to_world(thrown.ranks()), .text = std::string(cause)};
    }

    [[nodiscard]] fault for_another_group(fault cause) const {
        if (cause.origin.empty()) cause.origin = members_.to_world(counting(members_.size()));
        return cause;
    }

    /// What has lately failed another group of this rank's, if some other rank of this one was at fault, or its own
    /// call differed.
    [[nodiscard]] std::optional<fault> related_failure(instant now) const {
        std::optional<fault> cause = related_->last_failure.get(now);
        if (!cause) return std::nullopt;
        if (cause->ranks == std::vector{own_world_rank()}) return cause;
        std::erase(cause->ranks, own_world_rank());
        cause->relay = own_world_rank();
        return members_.from_world(cause->ranks).empty() ? std::nullopt : cause;
    }

    void warn(std::string_view text) const { log(log_, log_level::warn, concat("rank ", members_.self(), ": ", text)); }

    [[nodiscard]] const group_members& members() const { return members_; }
    [[nodiscard]] const std::shared_ptr<related_groups>& related() const { return related_; }
    [[nodiscard]] doorbell& bell() const { return *bell_; }

private:
    [[nodiscard]] int own_world_rank() const { return members_.at(members_.self()).world_rank; }

    [[noreturn, gnu::cold, gnu::noinline]] void throw_failure() const {
        note_report();
        throw error(*error_);
    }

    void note_report() const {
        if (driving_thread_ != std::this_thread::get_id()) report_->note();
    }

    void say_goodbye(instant now) {
        if (std::exchange(said_goodbye_, true)) return;
        goodbye last{{},
                     members_.box().own_status({goodbye::serial, UINT64_MAX}, now),
                     failure_ ? failure_ : related_failure(now),
                     failure_.has_value()};
        for (int peer = 0; peer < members_.size(); ++peer) {
            last.finished = {finished(call_kind::barrier), finished(call_kind::send, peer),
                             finished(call_kind::recv, peer)};
            if (peer != members_.self()) members_.send(peer, control_message::subject::goodbye, last.encode());
        }
    }

    doorbell own_bell_;  // for a rank with no control transport
    doorbell* bell_ = &own_bell_;
    group_members members_;
    log_level log_;
    std::atomic<bool> failed_ = false;
    std::atomic<bool> is_stalled_ = false;
    bool said_goodbye_ = false;
    std::shared_ptr<related_groups> related_;
    std::vector<std::uint64_t> issued_;
    std::vector<std::atomic<std::uint64_t>> finished_;
    std::vector<std::atomic<std::uint64_t>> received_;

    mutable std::mutex mutex_;
    std::optional<fault> failure_;
    std::optional<error> error_;  // written once, before `failed_`
    std::shared_ptr<failure_report> report_ = std::make_shared<failure_report>(related_);
    std::atomic<std::thread::id> driving_thread_;
    std::function<void(const fault&)> on_failure_;
};

}  // namespace tutti::detail
