// Puts batches on their streams. Those of several GPUs go in step, since NCCL needs the calls of one thread in one
// group.
#pragma once

#include <algorithm>
#include <chrono>
#include <iterator>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tutti/nccl/batch.hpp"

namespace tutti::detail {

class dispatcher {
public:
    /// No batch is empty. If there is no memory for it, nothing has changed.
    void launch(std::span<batch* const> batches) {
        std::ranges::any_of(batches, &batch::tests_peer_memory) ? launch_around_peer_test(batches) : run(batches);
    }

private:
    /// The pairs go first, since their other ends may come before the call that the test waits for.
    void launch_around_peer_test(std::span<batch* const> batches) {
        const auto run_those_with_calls = [&] {
            std::vector<batch*> due;
            std::ranges::copy_if(batches, std::back_inserter(due), [](batch* each) { return !each->calls.empty(); });
            if (!due.empty()) run(due);
        };
        std::vector<std::vector<device_call>> collectives;
        for (batch* each : batches) {
            const auto is_collective = [](const device_call& one) { return !is_pair(one.what.kind); };
            std::ranges::copy_if(each->calls, std::back_inserter(collectives.emplace_back()), is_collective);
            std::erase_if(each->calls, is_collective);
        }
        run_those_with_calls();
        for (std::size_t i = 0; i < batches.size(); ++i) batches[i]->calls = std::move(collectives[i]);
        test_peer_memory(batches);
        run_those_with_calls();
    }

    static void test_peer_memory(std::span<batch* const> batches) {
        std::vector<device_state*> groups;
        std::vector<peer_start_up*> tests;
        for (batch* each : batches) {
            if (!each->tests_peer_memory()) continue;
            groups.push_back(&each->group());
            tests.push_back(&each->begin_peer_test());
        }
        device_state::under_watch(groups, [&] {
            for (const auto step : peer_start_up::steps()) {
                for (std::size_t i = 0; i < tests.size(); ++i) {
                    const device::scope current(groups[i]->gpu());
                    (tests[i]->*step)();
                }
            }
        });
        for (batch* each : batches) each->end_peer_test();
    }

    void run(std::span<batch* const> batches) {
        batches_ = batches;
        groups_.clear();
        for (batch* each : batches) each->reserve();
        for (const batch* each : batches) groups_.push_back(&each->group());
        try {
            device_state::under_watch(groups_, [&] { enqueue(); });
        } catch (...) {
            for (batch* each : batches) each->close_after_failure();
            throw;
        }
    }

    /// Pairs come first, on every rank, whatever else each has in its batch.
    void enqueue() {
        on_each([](batch& one) {
            one.open();
            one.pack_pairs();
        });
        move_transfers();
        on_each([](batch& one) {
            one.unpack_pairs();
            one.begin_collectives();
        });
        // In step, since one GPU's queue could fill up behind a kernel that waits for the next GPU's first.
        for (std::size_t n = 0, launched = 1; std::exchange(launched, 0) > 0; ++n)
            on_each([&](batch& one) { launched += one.launch_in_one_kernel(n) ? 1U : 0U; });
        // Over a link with no thread, the hosts could not compare the calls while NCCL connects for them.
        for (const batch* each : batches_) each->group().throttle();
        in_one_nccl_group(&batch::has_nccl_collectives, &batch::add_nccl_collectives);
        on_each([](batch& one) { one.finish_nccl_collectives(); });
        for (std::optional<step_index> now = next_step(); now; now = next_step()) {
            for (batch* each : batches_) each->pack_step(*now);
            move_transfers();
            on_each([&](batch& one) { one.finish_step(*now); });
        }
        on_each([](batch& one) { one.close(); });
    }

    template <class Step>
    void on_each(Step step) {
        for (batch* each : batches_) {
            const device::scope current(each->group().gpu());
            step(*each);
        }
    }

    [[nodiscard]] std::optional<step_index> next_step() const {
        std::optional<step_index> earliest;
        for (const batch* each : batches_) each->lower_to_next_step(earliest);
        return earliest;
    }

    /// The hosts carry their share while NCCL carries the rest.
    void move_transfers() {
        on_each([](batch& one) { one.start_staged_transfers(); });
        in_one_nccl_group(&batch::has_nccl_transfers, &batch::add_nccl_transfers);
        on_each([](batch& one) { one.finish_staged_transfers(); });
    }

    /// Returns once the work is on the streams, which for a first call is after NCCL has connected. Only the watchdogs
    /// can end that wait.
    void in_one_nccl_group(bool (batch::*has_any)() const, int (batch::*add)(nccl_handle&) const) {
        involved_.clear();
        for (batch* each : batches_) {
            if ((each->*has_any)()) involved_.push_back(each);
        }
        if (involved_.empty()) return;
        const int result = group_result(add);
        if (result == nccl_table::success) return;
        // A program that gets an error may destroy its streams at once, so a thread of NCCL's must be done launching on
        // them. An abort sees to that first, and may then wait long for other ranks.
        const deadline limit(std::chrono::seconds(1));
        for (const batch* each : involved_) {
            for (const backoff waited{};
                 result == nccl_table::in_progress && !comm_of(each).has_ended() && !limit.passed();)
                waited.pause();
        }
        fail("NCCL refused: ", comm_of(involved_.front()).explain(result));
    }

    int group_result(int (batch::*add)(nccl_handle&) const) {
        struct leave_guard {
            dispatcher& self;

            ~leave_guard() {
                self.locks_.clear();
                for (const batch* each : self.involved_) each->group().note_inside_nccl(false);
            }
        } const afterwards{*this};
        for (const batch* each : involved_) {
            locks_.emplace_back(comm_of(each).mutex);
            each->group().state().throw_if_failed();
            each->group().note_inside_nccl(true);
        }
        const nccl_table& nccl = comm_of(involved_.front()).nccl();
        int result = nccl.group_start();
        if (nccl_handle::is_failure(result)) return result;

        try {
            for (const batch* each : involved_) {
                const device::scope current(each->group().gpu());  // which says whose the default stream is
                if (!nccl_handle::is_failure(result)) result = (each->*add)(comm_of(each));
            }
        } catch (...) {
            nccl.group_end();
            throw;
        }
        const int ended = nccl.group_end();
        if (nccl_handle::is_failure(result)) return result;
        for (const batch* each : involved_) {
            if (result = comm_of(each).settle(ended); result != nccl_table::success) break;
        }
        return result;
    }

    static nccl_handle& comm_of(const batch* one) { return *one->group().resources().comm; }

    // Kept between launches, so that a repeated one need not allocate.
    std::span<batch* const> batches_;
    std::vector<device_state*> groups_;
    std::vector<batch*> involved_;
    std::vector<std::unique_lock<std::mutex>> locks_;
};

}  // namespace tutti::detail
