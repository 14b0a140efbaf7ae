// Notices that a group on GPUs is stuck or has failed, wherever the program waits, and makes no CUDA call to do so.
//
// A stream that is freed after a failure runs on with garbage, here and on the ranks that NCCL then feeds. So it stays
// blocked until this rank's program is sure to get an error, and until the other ranks have blocked theirs. A program
// that waits for the stream without tutti can get no error, so its process is ended.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/control/failure_detector.hpp"
#include "tutti/nccl/abort_scope.hpp"
#include "tutti/nccl/handle.hpp"
#include "tutti/nccl/kernel_wait.hpp"
#include "tutti/nccl/proxy.hpp"
#include "tutti/nccl/stream_tracker.hpp"
#include "tutti/os/thread.hpp"

namespace tutti::detail {

class watchdog {
public:
    /// How long it puts off an abort for ranks that have not yet said that they know.
    static constexpr std::chrono::seconds time_for_goodbyes{2};

    /// `comm` may be null. The first four must outlive the watchdog. `island` is as `peer_island_of` gives it.
    watchdog(group_state& state, proxy& host_side, stream_tracker& stream, stream_counters& counters,
             std::shared_ptr<nccl_handle> comm, abort_scope scope, std::vector<int> island)
        : state_(&state),
          proxy_(&host_side),
          stream_(&stream),
          counters_(&counters),
          comm_(std::move(comm)),
          scope_(std::move(scope)),
          island_(std::move(island)) {
        state.on_failure([this](const fault& cause) {
            proxy_->set_gate(proxy::gate::blocked);
            failed_at_ = state_->related()->reports();
            // A part that is dropped in the middle of a step aborts, which harms nothing that it does not block.
            if (scope_.parent && cause.kind != error_kind::aborted)
                scope_.parent->note(state_->for_another_group(cause), clock::now());
        });
        thread_.start<&watchdog::work>("tutti-watchdog", *this);
    }

    /// Frees the streams first, if the group has failed.
    ~watchdog() {
        wake(stopping_);
        thread_.join();
        state_->on_failure(nullptr);
    }

    /// The group has failed, and the program is being told. Any thread may call it.
    void allow_abort() { wake(scope_.teardown->program_knows); }

    /// The same, where the error is about to be thrown.
    void note_report() {
        tell_related_groups();
        allow_abort();
    }

    /// For a destructor, which cannot throw, and after which the stream would run on.
    void end_process_if_unseen() {
        adopt_failures();
        const std::optional<fault> cause = state_->failure();
        const bool has_garbage = stream_->is_busy() || stream_counters::read(counters_->differing_rank) != UINT32_MAX;
        if (cause && has_garbage && !is_reported(*cause)) end_process(*cause);
    }

    /// For a group whose failure is to be this one's too.
    [[nodiscard]] abort_scope scope_of_part() const {
        return {.reported_failures = {{scope_.teardown, &scope_.teardown->program_knows}},
                .parent = part_failure_,
                .has_several_gpus = scope_.has_several_gpus};
    }

    /// Those of its parts, and what a kernel has found.
    void adopt_failures() {
        if (const std::optional<fault> cause = part_failure_->get(clock::now())) state_->fail(*cause);
        const auto differing = static_cast<int>(stream_counters::read(counters_->differing_rank));
        if (differing < 0 || differing >= state_->members().size()) return;
        state_->fail({.kind = error_kind::mismatch,
                      .ranks = state_->members().to_world({differing}),
                      .action = "has another value behind `device_loss_scale` than the other ranks"});
    }

    /// A thread inside one of the group's calls looks for a failure after it clears this, and throws.
    std::atomic<bool> caller_inside = false;
    /// Then the watchdog times the call, and knows for whom it waits.
    std::atomic<bool> kernel_waits = false;

private:
    void tell_related_groups() {
        if (!reported_.exchange(true)) state_->related()->note_report(*state_->failure(), true);
    }

    void wake(std::atomic<bool>& reason) {
        std::unique_lock lock(mutex_);
        reason = true;
        lock.unlock();
        woken_.notify_one();
    }

    template <class Condition>
    void watch_until(Condition met) {
        std::unique_lock lock(mutex_);
        while (!woken_.wait_for(lock, std::chrono::milliseconds(25), [&] { return stopping_ || met(); })) {}
    }

    void work() {
        watch_until([&] { return has_failed(); });
        if (!state_->failed()) return;
        await_program(*state_->failure());
        const deadline limit(time_for_goodbyes);
        for (const backoff waited{}; comm_ && !all_peers_ended() && !limit.passed();) waited.pause();
        if (comm_) scope_.teardown->take([comm = comm_] { comm->abort(); });
        proxy_->set_gate(proxy::gate::released);
        running_time time;
        watch_until([&] {
            if (!comm_ || !comm_->is_in_use()) return true;
            time.step(std::chrono::seconds(1));
            if (time.total() > grace::blocked_stream)
                end_process(*state_->failure(), "a call does not return from NCCL.");
            return false;
        });
    }

    [[nodiscard]] bool is_reported(const fault& cause) const {
        return scope_.program_knows() || state_->related()->covers(cause, made_at_, failed_at_);
    }

    /// Returns once the program has the error, or is sure to get it.
    void await_program(const fault& cause) {
        recent_failure& for_other_groups = state_->related()->blocking_failure;
        running_time time;
        duration blocked{};
        watch_until([&] {
            if (caller_inside) tell_related_groups();  // one of which may be what blocks the caller
            if (reported_ || is_reported(cause)) return true;
            const duration passed = time.step(std::chrono::seconds(1));
            if (stream_->is_busy()) blocked += passed;
            if (blocked > grace::blocked_stream / 4)
                for_other_groups.note(state_->for_another_group(cause), clock::now());
            if (blocked > grace::blocked_stream) end_process(cause);
            return false;
        });
        for_other_groups.forget();
    }

    /// No destructor or exit handler runs, since those would wait for the GPU.
    [[noreturn]] void end_process(const fault& cause, std::string_view why = not_taken) const {
        const std::string text = concat(state_->fail(cause).what(), "\ntutti is ending this process: ", why, "\n");
        static_cast<void>(std::fputs(text.c_str(), stderr));
        if (ftrylockfile(stdout) == 0) static_cast<void>(std::fflush(stdout));
        std::_Exit(EXIT_FAILURE);
    }

    /// A death counts only while there is work under way.
    bool has_failed() {
        adopt_failures();
        if (const std::optional<fault> other = state_->related()->blocking_failure.get(clock::now());
            other && comm_ && caller_inside && comm_->is_in_use())
            state_->fail(*other);
        if (state_->failed()) return true;
        const int result = comm_ ? comm_->state() : nccl_table::success;
        if (nccl_handle::is_failure(result) && !std::exchange(nccl_failed_, true)) {
            detector_.report(
                state_->own_fault(error_kind::other, concat("lost its NCCL communicator: ", comm_->explain(result))),
                "work on the GPUs", clock::now());
        }
        stalled_call work{.timer = &timer_, .waits_for = stalled_call::needs::unknown_ranks, .is_urgent = true};
        const bool has_work = stream_->is_busy() || caller_inside;
        const std::optional<kernel_wait> kernel = follow_stream();
        if (kernel && !kernel->differing.empty()) report_difference(*kernel);
        const bool is_known = kernel && !kernel->awaited.empty() && timer_.pings_after;
        if (is_known)
            work = {
                .call = &kernel->call, .timer = &timer_, .awaited = kernel->awaited, .is_urgent = true, .on_gpu = true};
        if ((kernel_waits.exchange(is_known) && !is_known) || !has_work) detector_.note_progress();
        if (const std::optional<fault> found = detector_.poll({&work, has_work ? 1U : 0U}, clock::now()))
            state_->fail(*found);
        if (const std::optional<fault> late = detector_.take_warning())
            state_->warn(fault_wording(*late, state_->members()).as_warning());
        return state_->failed();
    }

    /// The other ranks' watchdogs first get time to see their kernels wait, so that they can say in which call.
    void report_difference(const kernel_wait& kernel) {
        if (difference_counts_.endless()) difference_counts_ = deadline(grace::explanation);
        if (difference_counts_.passed() && !std::exchange(calls_differ_, true))
            detector_.report(kernel.as_mismatch(state_->members(), island_), kernel.call, clock::now());
    }

    /// Times the oldest batch that has not ended, and tells ranks that ask where the GPU stands.
    std::optional<kernel_wait> follow_stream() {
        const std::uint64_t moves = stream_->moves();
        stream_tracker::position now = stream_->sample();
        // A rank whose host has not made that call is left to the proxy, which can say more about it.
        const bool hosts_are_behind =
            proxy_->waits_for_a_rank() &&
            (!now.status.peers.empty() || state_->finished(call_kind::barrier) < now.collectives);
        if (now.timeout == duration::zero() || hosts_are_behind) {
            timer_ = untimed;
        } else if (stream_->moves() != moves || !timer_.pings_after) {
            timer_ = {now.timeout, grace::first_gpu_ping};
        }
        std::optional<kernel_wait> kernel = kernel_wait::among(now.over_peers, counters_->peers, island_);
        state_->members().box().note_gpu(std::move(now.status), kernel ? kernel->call : signature{});
        return kernel;
    }

    /// Whether every other rank has failed, left or died.
    [[nodiscard]] bool all_peers_ended() const {
        const group_members& members = state_->members();
        return members.box().goodbye_count() + members.dead().size() + 1 >= static_cast<std::size_t>(members.size());
    }

    static constexpr std::string_view not_taken =
        "its GPU cannot go on, and the program has not taken the error. To catch it, wait with synchronize, or in "
        "PyTorch with barrier.";
    static constexpr wait_timer untimed{.timeout = forever, .pings_after = std::nullopt};

    group_state* state_;
    proxy* proxy_;
    stream_tracker* stream_;
    stream_counters* counters_;
    std::shared_ptr<nccl_handle> comm_;
    abort_scope scope_;
    std::vector<int> island_;
    std::shared_ptr<recent_failure> part_failure_ = std::make_shared<recent_failure>();
    failure_detector detector_{*state_};
    wait_timer timer_ = untimed;
    deadline difference_counts_;
    bool calls_differ_ = false;
    bool nccl_failed_ = false;
    std::atomic<bool> reported_ = false;
    // As `related_groups` counts its reports.
    const std::uint64_t made_at_ = state_->related()->reports();
    std::atomic<std::uint64_t> failed_at_ = UINT64_MAX;

    std::mutex mutex_;
    std::condition_variable woken_;
    std::atomic<bool> stopping_ = false;
    quiet_thread thread_;
};

}  // namespace tutti::detail
