#pragma once

#include <algorithm>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <utility>
#include <vector>

namespace tutti::pytorch {

/// Ends when all its parts have, which for none is at once.
class joint_work final : public c10d::Work {
public:
    joint_work(int rank, std::vector<c10::intrusive_ptr<Work>> parts)
        : Work(rank, c10d::OpType::COALESCED), parts_(std::move(parts)) {}

    bool wait(std::chrono::milliseconds timeout) override {
        for (const auto& each : parts_) each->wait(timeout);
        return true;
    }

    bool isCompleted() override {
        return std::all_of(parts_.begin(), parts_.end(), [](const auto& each) { return each->isCompleted(); });
    }

    [[nodiscard]] bool isSuccess() const override { return !exception(); }

    [[nodiscard]] std::exception_ptr exception() const override {
        for (const auto& each : parts_) {
            if (std::exception_ptr failure = each->exception()) return failure;
        }
        return nullptr;
    }

    std::vector<at::Tensor> result() override {
        std::vector<at::Tensor> all;
        for (const auto& each : parts_) std::ranges::move(each->result(), std::back_inserter(all));
        return all;
    }

    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
        if (parts_.size() == 1) return parts_.front()->getFuture();
        const c10::List<c10::intrusive_ptr<c10::ivalue::Future>> each(
            c10::FutureType::create(c10::ListType::ofTensors()));
        for (const auto& part : parts_) each.push_back(part->getFuture());
        const auto join = [each](c10::ivalue::Future& /*all*/) {
            std::vector<at::Tensor> all;
            for (const c10::intrusive_ptr<c10::ivalue::Future> part : each)
                std::ranges::move(part->value().toTensorVector(), std::back_inserter(all));
            return c10::IValue(all);
        };
        return c10::collectAll(each)->then(join, c10::ListType::ofTensors());
    }

private:
    std::vector<c10::intrusive_ptr<Work>> parts_;
};

}  // namespace tutti::pytorch
