// What tutti is timed against: a blocking NCCL communicator of its own, called as nccl-tests calls it.
#pragma once

#include <memory>
#include <tutti/nccl.hpp>
#include <tutti/nccl/handle.hpp>
#include <tutti/nccl/reaper.hpp>

#include "bench/bench_case.hpp"
#include "doctor/alarm.hpp"
#include "gpu/mirror.hpp"

namespace tutti::tools {

/// Keeps its GPU current on the thread that made it.
class plain_nccl {
public:
    /// Collective. `memory` must outlive it.
    plain_nccl(communicator& world, const mirror& memory);
    plain_nccl(const plain_nccl&) = delete;
    plain_nccl& operator=(const plain_nccl&) = delete;
    ~plain_nccl();

    /// Only enqueues. Call it inside `within_timeout`.
    void all_reduce(const bench_case& current) const;

    /// Nothing can stop a blocking call that waits for a dead rank, so the process ends if `work` outlasts the timeout.
    template <class Work>
    auto within_timeout(Work work) {
        alarm_.set("plain NCCL", timeout_);
        const std::shared_ptr<void> disarm(nullptr, [this](void*) { alarm_.set("", forever); });
        return work();
    }

private:
    void check(int result, std::string_view function) const;

    const mirror* memory_;
    duration timeout_;
    result_printer printer_{false};
    overrun_alarm alarm_;
    detail::device::scope current_;
    detail::reaper teardown_;
    std::shared_ptr<detail::nccl_handle> comm_;
};

}  // namespace tutti::tools
