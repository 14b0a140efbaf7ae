// One non-blocking NCCL communicator.
#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "tutti/cuda/device.hpp"
#include "tutti/nccl/backoff.hpp"

namespace tutti::detail {

/// NCCL allows one thread at a time inside a communicator, and none during an abort: hold `turn` to use `get`.
class nccl_handle {
public:
    nccl_handle(const nccl_table& nccl, const device& gpu) : nccl_(nccl), gpu_(gpu) {}

    nccl_handle(const nccl_handle&) = delete;
    nccl_handle& operator=(const nccl_handle&) = delete;

    [[nodiscard]] const nccl_table& nccl() const { return nccl_; }
    [[nodiscard]] const device& gpu() const { return gpu_; }
    [[nodiscard]] ncclComm* get() const { return comm_; }  ///< null once it has ended

    /// The device must be current.
    [[gnu::cold]] int init(const nccl_table::unique_id& id, int rank, int size) {
        nccl_table::config non_blocking;
        return nccl_.init(&comm_, size, id, rank, &non_blocking);
    }

    /// While another thread is inside, or once it has ended, nothing is known to be wrong or done.
    [[nodiscard]] int state() {
        const std::unique_lock lock(turn, std::try_to_lock);
        int found = nccl_table::in_progress;
        const int asked = lock && comm_ != nullptr ? nccl_.state(comm_, &found) : nccl_table::success;
        return asked == nccl_table::success ? found : asked;
    }

    static bool is_failure(int result) { return result != nccl_table::success && result != nccl_table::in_progress; }

    /// "remote process exited or there was a network error (NCCL error 6)", and NCCL's last warning.
    [[nodiscard, gnu::cold]] std::string explain(int result) const {
        const char* warning = nccl_.last_error(nullptr);
        const std::string_view more = trim(warning != nullptr ? warning : "");
        return concat(nccl_.explain(result), " (NCCL error ", result, ")", more.empty() ? "" : ": ", more);
    }

    /// Both wait for the other ranks of the host, so they are for the undertaker's threads.
    [[gnu::cold]] void abort() noexcept { end(deadline(duration::zero())); }

    [[gnu::cold]] void end(const deadline& patience) noexcept {
        std::unique_lock lock(turn);
        ncclComm* const comm = std::exchange(comm_, nullptr);
        lock.unlock();
        if (comm == nullptr) return;
        try {
            const device::scope current(gpu_);
            const beside_capture allowed(gpu_.cuda());
            int state = patience.passed() ? nccl_table::in_progress : nccl_.finalize(comm);
            for (const backoff waited; state == nccl_table::in_progress && !patience.passed(); waited.pause()) {
                if (nccl_.state(comm, &state) != nccl_table::success) break;
            }
            state == nccl_table::success ? nccl_.destroy(comm) : nccl_.abort(comm);
        } catch (const error&) {  // NOLINT(bugprone-empty-catch): CUDA has shut down, and NCCL's work with it
        }
    }

    std::mutex turn;

private:
    nccl_table nccl_;
    device gpu_;
    ncclComm* comm_ = nullptr;
};

}  // namespace tutti::detail
