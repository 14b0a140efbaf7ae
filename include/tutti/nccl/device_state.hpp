// One rank of a group on GPUs: what it holds, how it waits, and how it fails and ends.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tutti/nccl/connectivity.hpp"
#include "tutti/nccl/planner.hpp"
#include "tutti/nccl/resources.hpp"
#include "tutti/nccl/watchdog.hpp"

namespace tutti::detail {

class device_state {
public:
    device_state(group_ptr host, std::shared_ptr<device_resources> resources, const abort_scope& scope,
                 group_shape shape, connectivity paths, const options& settings)
        : teardown_(scope.teardown),
          resources_(std::move(resources)),
          host_(std::move(host)),
          paths_(std::move(paths)),
          plans_(std::move(shape), paths_.cliques, settings),
          timeout_(settings.timeout),
          stream_(resources_->counters(), paths_.stream_words),
          proxy_(std::make_unique<proxy>(*host_, resources_->counters())),
          watchdog_(std::make_unique<watchdog>(state(), *proxy_, stream_, resources_->counters(), resources_->comm,
                                               scope, peer_island_of(plans_.shape(), rank()))) {
        int members = 0;
        const int own_clique = paths_.cliques[static_cast<std::size_t>(rank())];
        for (const int clique : paths_.cliques) nccl_ranks_.push_back(clique == own_clique ? members++ : -1);
    }

    /// Finishes what is enqueued. While an exception unwinds the stack, the other ranks may never make their calls,
    /// so it gives up after a moment.
    ~device_state() {
        const bool unwinds = std::uncaught_exceptions() > 0;
        if (unwinds) give_up_by_ = deadline(std::chrono::seconds(1));
        try {
            const device::scope current(gpu());
            await([&] { return calls_have_ended() && !(paths_.stream_words && is_busy()); });
            finish_calls();
        } catch (const error& failure) {
            fail_all(std::array{this}, failure);
        }
        if (!unwinds) watchdog_->end_process_if_unseen();
        if (state().failed()) watchdog_->allow_abort();
        watchdog_.reset();
        const bool flushes = !state().failed();
        proxy_.reset();
        host_.reset();
        teardown_->take([resources = std::move(resources_), flushes] {
            if (resources->comm) resources->comm->end(flushes);
        });
    }

    /// Runs a step that the other ranks count on. If it throws, or the groups fail meanwhile, all of them fail and
    /// this throws why. So while a caller is in here, the watchdog may free its stream at once.
    template <class Step>
    static void under_watch(std::span<device_state* const> groups, Step step) {
        for (device_state* each : groups) each->watchdog_->caller_inside = true;
        std::exception_ptr thrown;
        try {
            for (device_state* each : groups) each->state().throw_if_failed();
            const device::scope current(groups.front()->gpu());
            step();
        } catch (const std::exception& failure) {
            thrown = fail_all(groups, failure);
        }
        for (device_state* each : groups) each->watchdog_->caller_inside = false;
        for (device_state* each : groups) {
            if (each->state().failed()) each->watchdog_->note_report();
        }
        if (thrown) std::rethrow_exception(thrown);
        for (device_state* each : groups) each->require_usable();
    }

    void require_usable() {
        if (!state().failed()) return;
        watchdog_->note_report();
        state().throw_if_failed();
    }

    /// Inside `under_watch`. Its timeout runs from the last time that the stream passed a mark.
    template <class Condition>
    void await(const Condition& met) {
        if (met()) return;
        failure_detector detector(state());
        wait_timer timer{};
        std::optional<std::uint64_t> moves;
        const stalled_call work{.timer = &timer, .waits_for = stalled_call::needs::unknown_ranks};
        for (const backoff waited{}; !met(); waited.pause()) {
            if (const std::uint64_t now = stream_.moves(); std::exchange(moves, now) != now) {
                timer = {timeout(), grace::first_gpu_ping};
                timer.update(clock::now());
            }
            proxy_->progress();

            state().throw_if_failed();
            if (const std::optional<fault> other = state().related()->blocking_failure.get(clock::now()))
                throw state().fail(*other);
            if (give_up_by_.passed())
                throw state().fail_here(error_kind::aborted, "gave up its calls because of an exception");
            if (proxy_->waits_for_a_rank() || watchdog_->kernel_waits) continue;
            if (const std::optional<fault> found = detector.poll({&work, 1}, clock::now())) throw state().fail(*found);
        }
    }

    void synchronize(stream_handle stream) {
        under_watch(std::array{this}, [&] {
            const beside_capture allowed(gpu().cuda());
            await([&] { return gpu().finished(gpu().cuda().query_stream(stream)) && calls_have_ended(); });
            proxy_->progress();
            watchdog_->adopt_failures();
            if (state().adopt_peer_failure()) state().throw_if_failed();
            stream_.confirm();
            finish_calls();
        });
    }

    /// Returns the value of `ops_done` at which this operation has ended.
    std::uint32_t post(proxy_op next) {
        next.work.timeout = timeout();
        return proxy_->post(next);
    }

    /// Keeps the host from running far ahead of the other ranks; over a link with no thread, from running ahead at all.
    void throttle() {
        const std::uint32_t allowed = proxy_->has_thread() ? 16'384 : 0;
        await([&] { return proxy_->unfinished() <= allowed; });
    }

    void begin_batch(stream_handle stream, bool is_captured, stream_tracker::batch_info info) {
        marks_ = stream_.add(std::move(info), is_captured);
        mark(stream, marks_.before);
    }

    /// There the caller cannot watch the time itself.
    void note_inside_nccl(bool inside) { stream_.note_launch(inside ? timeout() : duration::zero()); }

    /// The stream goes on only once the hosts have compared the batch's calls, and while the group has not failed.
    void await_hosts(stream_handle stream, bool is_captured) {
        if (!is_captured) await_ops_done(proxy_->posted(), stream);
        const std::uint32_t captures = is_captured ? proxy_->end_capture() : 0;
        if (paths_.stream_words && (is_captured || !paths_.stream_waits))
            gpu().check(gpu().cuda().await_word(stream, &resources_->counters().captures_done, captures),
                        "wait for the host");
    }

    void end_batch(stream_handle stream) const { mark(stream, marks_.after); }

    /// Makes the stream wait for the proxy, or else this thread.
    void await_ops_done(std::uint32_t ended, stream_handle stream) {
        std::uint32_t& counter = resources_->counters().ops_done;
        if (paths_.stream_waits)
            return gpu().check(gpu().cuda().await_word(stream, &counter, ended), "wait for the host");
        await([&] { return stream_counters::has_reached(counter, ended); });
    }

    /// Any thread may call it.
    void fail(const fault& cause) {
        state().fail(cause);
        watchdog_->allow_abort();
    }

    [[nodiscard]] int rank() const { return plans_.shape().rank; }
    [[nodiscard]] int size() const { return static_cast<int>(paths_.cliques.size()); }
    [[nodiscard]] const device& gpu() const { return resources_->gpu; }
    [[nodiscard]] device_resources& resources() const { return *resources_; }
    [[nodiscard]] const connectivity& paths() const { return paths_; }
    [[nodiscard]] device_planner& plans() { return plans_; }
    [[nodiscard]] group_state& state() const { return host_->state(); }
    [[nodiscard]] bool is_busy() const { return stream_.is_busy(); }
    [[nodiscard]] abort_scope scope_of_part() const { return watchdog_->scope_of_part(); }
    void set_timeout(duration timeout) { timeout_ = timeout; }

    /// What this rank's NCCL communicator calls a rank, or -1.
    [[nodiscard]] int nccl_rank(int peer) const { return nccl_ranks_[static_cast<std::size_t>(peer)]; }

    [[nodiscard]] duration timeout() const { return timeout_; }
    [[nodiscard]] const options& settings() const { return host_->settings(); }

    /// Null until it has passed its test. On a rank that has no island it is empty.
    [[nodiscard]] const peer_call* peer_memory_in_use() const { return peers_ ? &*peers_ : nullptr; }
    void use_peer_memory(const peer_call& island) { peers_ = island; }

private:
    /// For those that the hosts have not compared, once the GPU has ended them.
    void finish_calls() const {
        if (!state().failed()) state().finish({.number = state().members().box().recorder.reached()});
    }

    void mark(stream_handle stream, std::uint32_t value) const {
        if (paths_.stream_words) gpu().check(gpu().cuda().write_word(stream, marks_.word, value), "signal the host");
    }

    [[nodiscard]] bool calls_have_ended() const {
        const beside_capture allowed(gpu().cuda());
        return proxy_->unfinished() == 0 && gpu().finished(gpu().cuda().query_event(resources_->last_call.get()));
    }

    /// A group that has failed already keeps its fault, and is the one that reports. For any other, CUDA or NCCL may
    /// only have met a death first.
    static std::exception_ptr fail_all(std::span<device_state* const> groups, const std::exception& cause) {
        const auto* own = dynamic_cast<const error*>(&cause);
        const auto failed =
            std::find_if(groups.begin(), groups.end(), [](auto* each) { return each->state().failed(); });
        const device_state* reporter = failed == groups.end() ? groups.front() : *failed;
        const std::string action =
            concat("failed in the middle of a call: ", own != nullptr ? cause_of(*own) : cause.what());
        std::vector<failure_detector> detectors;
        for (const device_state* each : groups) {
            detectors.emplace_back(each->state());
            if (!each->state().failed())
                detectors.back().report(each->state().own_fault(error_kind::other, action), "work on the GPUs",
                                        clock::now());
        }
        for (std::size_t i = 0; i < groups.size(); ++i) {
            for (const backoff waited{}; !groups[i]->state().failed(); waited.pause()) {
                if (const std::optional<fault> found = detectors[i].poll({}, clock::now()))
                    groups[i]->state().fail(*found);
            }
        }
        return std::make_exception_ptr(reporter->state().fail({}));
    }

    std::shared_ptr<reaper> teardown_;
    std::shared_ptr<device_resources> resources_;
    group_ptr host_;
    connectivity paths_;
    std::vector<int> nccl_ranks_;
    std::optional<peer_call> peers_;
    stream_tracker::marks marks_{};  // of the batch that is being enqueued
    deadline give_up_by_;
    device_planner plans_;
    std::atomic<duration> timeout_;
    stream_tracker stream_;
    std::unique_ptr<proxy> proxy_;
    std::unique_ptr<watchdog> watchdog_;
};

}  // namespace tutti::detail
