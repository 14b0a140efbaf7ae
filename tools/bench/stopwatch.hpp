#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "bench/backend.hpp"
#include "bench/options.hpp"
#include "bench/report.hpp"

namespace tutti::tools {

/// Times a case as nccl-tests does: many calls, and then one wait for them all.
class stopwatch {
public:
    /// `world` has the ranks of all groups that run side by side.
    stopwatch(const bench_options& options, communicator& world, bench_backend& backend)
        : options_(&options), world_(&world), backend_(&backend) {}

    /// Collective. `call` makes the case's call once.
    template <class Call>
    [[nodiscard]] measurement measure(bench_case& current, Call call, bool on_stream) const {
        backend_->fill(current);
        for (int i = 0; i < std::max(options_->warm_ups, 1); ++i) call();
        backend_->finish();

        measurement timed;
        const times in_a_row = microseconds_each(options_->grouped, static_cast<waiting>(options_->blocking), call);
        timed.microseconds = in_a_row.until_finished;
        timed.algorithm_bandwidth = static_cast<double>(current.size()) / timed.microseconds / 1000;
        timed.bus_bandwidth = timed.algorithm_bandwidth * current.bus_factor();
        timed.host_time = in_a_row.until_returned;
        if (on_stream) timed.latency = microseconds_each(1, waiting::each_call, call).until_finished;
        for (int i = 0; i < options_->checks; ++i) {
            backend_->fill(current);
            call();
            timed.wrong = timed.wrong.value_or(0) + world_->all_reduce(backend_->count_wrong(current), sum);
        }
        return timed;
    }

private:
    /// The values of --blocking.
    enum class waiting : std::uint8_t { at_the_end, each_call_and_barrier, each_call, each_iteration_and_barrier };

    struct times {
        double until_returned;
        double until_finished;
    };

    template <class Call>
    [[nodiscard]] times microseconds_each(int in_an_iteration, waiting wait, Call call) const {
        using clock = std::chrono::steady_clock;
        world_->barrier();
        auto start = clock::now();
        const auto so_far = [&] {
            const std::chrono::duration<double, std::micro> elapsed = clock::now() - start;
            return elapsed.count() / options_->iterations / in_an_iteration;
        };
        for (int iteration = 0; iteration < options_->iterations; ++iteration) {
            for (int i = 0; i < in_an_iteration; ++i) {
                call();
                if (wait == waiting::each_call || wait == waiting::each_call_and_barrier) backend_->finish();
                if (wait == waiting::each_call_and_barrier) world_->barrier();
            }
            if (wait != waiting::each_iteration_and_barrier) continue;
            backend_->finish();
            const auto paused = clock::now();
            world_->barrier();
            start += clock::now() - paused;
        }
        const double returned = so_far();
        backend_->finish();
        const double finished = so_far();
        return {over_ranks(returned), over_ranks(finished)};
    }

    [[nodiscard]] double over_ranks(double time) const {
        switch (options_->average) {
            case 0: world_->broadcast(std::span(&time, 1), 0); return time;
            case 2: return world_->all_reduce(time, min);
            case 3: return world_->all_reduce(time, max);
            default: return world_->all_reduce(time, avg);
        }
    }

    const bench_options* options_;
    communicator* world_;
    bench_backend* backend_;
};

}  // namespace tutti::tools
