#pragma once

#include <ATen/record_function.h>

#include <torch/csrc/distributed/c10d/Work.hpp>
#include <utility>
#include <vector>

#include "job.hpp"

namespace tutti::pytorch {

/// The handle of a job on the host that has ended when PyTorch gets it. It is made before, for the profiler's sake.
class blocking_work final : public c10d::Work {
public:
    blocking_work(int rank, const job& what)
        : Work(rank, what.type, at::hasCallbacks() ? what.title().c_str() : nullptr,
               at::hasCallbacks() ? std::optional(what.inputs) : std::nullopt) {}

    void end(std::vector<at::Tensor> results) {
        results_ = std::move(results);
        finish();
    }

    std::vector<at::Tensor> result() override { return results_; }

    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
        auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
        future->markCompleted(c10::IValue(results_));
        return future;
    }

private:
    std::vector<at::Tensor> results_;
};

}  // namespace tutti::pytorch
