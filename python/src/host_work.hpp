// A job under way on the host, and PyTorch's handle of it.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "host_path.hpp"
#include "job.hpp"

namespace tutti::pytorch {

class host_work final : public c10d::Work {
public:
    /// It ends once `end_part` has been called for each of the job's transfers, and keeps itself alive until then.
    static c10::intrusive_ptr<host_work> open(job what, std::shared_ptr<host_path> path, const std::string& footnote);

    host_work(job what, std::shared_ptr<host_path> path, std::string footnote);

    [[nodiscard]] const std::vector<transfer>& transfers() const { return job_.transfers; }

    /// An `ending`.
    void end_part(const std::exception_ptr& failure, int sender = -1) noexcept;

    /// A timeout throws, and the call goes on.
    bool wait(std::chrono::milliseconds timeout) override;

    bool isCompleted() override;
    [[nodiscard]] int sourceRank() const override { return sender_; }
    std::vector<at::Tensor> result() override;
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

private:
    void conclude() noexcept;

    /// Puts the results in place, once. A copy to a GPU waits for a stream, so it is left to whoever asks for them.
    void deliver() noexcept;

    /// For a work that has ended. Only the first call does anything.
    void complete_future();

    job job_;
    std::shared_ptr<host_path> path_;
    std::string footnote_;
    std::atomic<std::size_t> parts_left_;
    std::atomic<int> sender_ = -1;
    std::atomic<bool> ended_ = false;
    std::once_flag delivered_;
    std::atomic<bool> future_claimed_ = false;

    // Under `mutex_`.
    std::exception_ptr failure_;
    c10::intrusive_ptr<c10::ivalue::Future> future_;
    std::shared_ptr<c10::intrusive_ptr<host_work>> self_;
};

}  // namespace tutti::pytorch
