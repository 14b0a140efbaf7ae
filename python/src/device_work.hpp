// PyTorch's handle of jobs that are on a stream.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "errors.hpp"
#include "interpreter.hpp"
#include "job.hpp"
#include "tutti/control/group_state.hpp"
#include "tutti/nccl/any_device_group.hpp"

namespace tutti::pytorch {

/// Keeps the allocator from handing out memory that a stream beside the caller's still uses. Recording that stream
/// would delay the memory's reuse until the GPU gets there, so it is done only if the caller's stream never waits.
class tensors_in_use {
public:
    tensors_in_use(const std::vector<job>& jobs, c10::Stream callers, c10::Stream beside)
        : callers_(callers), beside_(beside) {
        for (const job& each : jobs) {
            for (const at::Tensor& used : each.held) {
                if (callers != beside && used.numel() > 0 && !used.is_cpu()) held_.push_back(used.storage());
            }
        }
    }

    tensors_in_use(const tensors_in_use&) = delete;
    tensors_in_use& operator=(const tensors_in_use&) = delete;

    ~tensors_in_use() {
        const c10::impl::VirtualGuardImpl devices(beside_.device_type());
        for (const c10::Storage& each : held_) {
            if (each.data() != nullptr) devices.recordDataPtrOnStream(each.data_ptr(), beside_);
        }
    }

    void note_wait_on(c10::Stream stream) {
        const std::lock_guard lock(mutex_);
        if (stream == callers_) held_.clear();
    }

private:
    c10::Stream callers_;
    c10::Stream beside_;
    std::mutex mutex_;
    std::vector<c10::Storage> held_;
};

/// As with NCCL, waiting holds the current stream and not the host, and the future is complete from the start.
class device_work final : public c10d::Work {
public:
    device_work(const std::vector<job>& jobs, c10::Stream stream, std::unique_ptr<tensors_in_use> in_use,
                std::weak_ptr<detail::any_device_group> gpu, int rank)
        : Work(rank, jobs.size() == 1 ? jobs.front().type : c10d::OpType::COALESCED, jobs.front().title().c_str(),
               jobs.front().inputs),
          stream_(stream),
          device_(stream.device()),
          ended_(device_.type()),
          in_use_(std::move(in_use)),
          gpu_(std::move(gpu)) {
        for (const job& each : jobs) results_.insert(results_.end(), each.results.begin(), each.results.end());
        ended_.record(stream);
        finish();
    }

    /// With a timeout it holds the host too, and throws when that passes.
    bool wait(std::chrono::milliseconds timeout) override {
        const without_gil others_go_on;
        for (detail::running_deadline limit(timeout); timeout > kNoTimeout && !isCompleted();) {
            if (limit.passed()) {
                for_pytorch([&] {
                    detail::fail("rank ", rank_, " has waited ", detail::name_duration(timeout),
                                 " for its GPU, which is the timeout that wait() was given. The call goes on.");
                });
            }
            run_signal_handlers();
            std::this_thread::sleep_for(std::chrono::microseconds(200));
        }
        if (const std::exception_ptr failure = exception()) std::rethrow_exception(failure);
        synchronize();
        return true;
    }

    void synchronize() override {
        Work::synchronize();  // which takes it off PyTorch's list of works in flight
        const c10::Stream current = c10::impl::VirtualGuardImpl(device_.type()).getStream(device_);
        ended_.block(current);
        in_use_->note_wait_on(current);
    }

    void blockCurrentStream() override { synchronize(); }

    /// A program may take a failed work for a finished one, so its stream is then held with the work's own.
    bool isCompleted() override {
        if (isSuccess()) return ended_.query();
        synchronize();
        return true;
    }

    [[nodiscard]] bool isSuccess() const override {
        const std::shared_ptr<detail::any_device_group> gpu = gpu_.lock();
        return !gpu || !gpu->state().failed();
    }

    [[nodiscard]] std::exception_ptr exception() const override {
        try {
            if (const std::shared_ptr<detail::any_device_group> gpu = gpu_.lock()) gpu->throw_if_failed();
            return nullptr;
        } catch (const error&) {
            return for_pytorch(std::current_exception());
        }
    }

    std::vector<at::Tensor> result() override { return results_; }

    /// It is made on demand, since it records an event of its own.
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
        const std::lock_guard lock(mutex_);
        if (future_) return future_;
        const c10::StreamGuard on_stream(stream_);
        future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::vector{device_});
        future_->markCompleted(c10::IValue(results_));
        return future_;
    }

private:
    c10::Stream stream_;
    at::Device device_;
    c10::Event ended_;
    std::unique_ptr<tensors_in_use> in_use_;
    std::weak_ptr<detail::any_device_group> gpu_;
    std::vector<at::Tensor> results_;
    c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace tutti::pytorch
