// A job under way on the host, and PyTorch's handle of it.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "host_path.hpp"
#include "job.hpp"

namespace tutti::pytorch {

class host_work final : public c10d::Work {
public:
    /// It ends once `end_part` has been called for each of the job's calls, and keeps itself alive until then.
    /// It comes after every unfinished job that it conflicts with. The collectives of one group queue up anyhow, and
    /// for any other job this waits.
    static c10::intrusive_ptr<host_work> open(job what, std::shared_ptr<host_path> path);

    /// Waits for the jobs that conflict with `touched`, but for the collectives of `queue`. Returns whether one of
    /// those does.
    static bool follow(const footprint& touched, const host_path* queue = nullptr);

    host_work(job what, std::shared_ptr<host_path> path);

    /// For `on_start` of the first call: it fills the buffers, if their data is still to come from a collective.
    std::function<void()> take_late_steps() { return std::exchange(late_steps_, nullptr); }

    [[nodiscard]] const std::vector<detail::call>& calls() const { return job_.calls; }

    /// For `on_finish` of each call.
    void end_part(const std::exception_ptr& failure, int sender = -1) noexcept;

    /// A timeout throws, and the call goes on.
    bool wait(std::chrono::milliseconds timeout) override;

    bool isCompleted() override;
    [[nodiscard]] int sourceRank() const override { return sender_; }
    std::vector<at::Tensor> result() override;
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

    /// The timeout of a receive runs from here, as with Gloo, so that one may be posted long before its message.
    std::atomic<bool> is_awaited = false;

private:
    /// The group whose queue of collectives it is in. Null for a message.
    [[nodiscard]] const host_path* queue() const;

    void conclude() noexcept;

    /// Puts the results in place, once. A copy to a GPU waits for a stream, so it is left to whoever asks for them.
    void deliver() noexcept;

    /// For a work that has ended. Only the first call does anything.
    void complete_future();

    job job_;
    std::shared_ptr<host_path> path_;
    std::function<void()> late_steps_;
    std::list<host_work*>::iterator place_;  // among the unfinished
    std::atomic<std::size_t> parts_left_;
    std::atomic<int> sender_ = -1;
    std::atomic<bool> ended_ = false;
    std::atomic<bool> was_given_up_ = false;  // a wait has timed out, so the program does not count on it
    std::once_flag delivered_;
    std::atomic<bool> future_claimed_ = false;

    // Under `mutex_`.
    std::exception_ptr failure_;
    c10::intrusive_ptr<c10::ivalue::Future> future_;
    std::shared_ptr<c10::intrusive_ptr<host_work>> self_;
};

}  // namespace tutti::pytorch
