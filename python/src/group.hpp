// One rank of one process group: sends each job down its path, and ends in good order.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "batch.hpp"
#include "device_path.hpp"
#include "host_path.hpp"
#include "job.hpp"

namespace tutti::pytorch {

using work_handle = c10::intrusive_ptr<c10d::Work>;

/// Its functions throw tutti's own errors; its works, PyTorch's.
class group {
public:
    static std::shared_ptr<group> open(detail::group_ptr ranks);

    /// For the end of the program, while Python still runs.
    static void close_all();

    /// Before a wait that is PyTorch's or CUDA's own, so that Ctrl-C can end it.
    static void enable_ctrl_c();

    explicit group(detail::group_ptr ranks);

    [[nodiscard]] host_path& host() { return *host_; }
    [[nodiscard]] device_path& gpu() { return gpu_; }

    /// Unless `in_background`, it has ended on return, or on a GPU it is on the current stream.
    work_handle run(job&& collective, bool in_background, std::optional<duration> timeout);

    /// The job is one send or receive. On the host a receive may be from `detail::any_source`.
    work_handle post(job message, int peer, int tag);

    /// For the calls from now until the next collective has ended. `torch.compile` asks for it when other ranks may
    /// still be compiling what this one found in a cache.
    void extend_timeout(duration more);

    void begin_batch();
    work_handle end_batch();

    /// Null unless this thread has one open.
    std::shared_ptr<batch> open_batch();

    /// Only `ranks` call it, with the same `name`. Neither group's failure is the other's.
    std::shared_ptr<group> subgroup(const std::vector<int>& ranks, std::string_view name, duration timeout);

    [[nodiscard]] bool is_usable();

    void give_up(std::string_view action);
    /// Gives unfinished calls this long, or a second if the program is unwinding and the other ranks may never make
    /// them.
    void close(duration timeout);

    /// For a group that nobody has destroyed: an exception that `sys.exit` has replaced cannot be told from success.
    static constexpr std::chrono::seconds timeout_at_exit{5};

private:
    work_handle run_on_host(job& what);
    work_handle start_on_host(job what);
    void give_up_half_way(const std::exception& cause);
    work_handle on_gpu(job alone, int peer, bool beside, duration timeout);
    work_handle note(work_handle begun);
    duration extra_time();

    std::shared_ptr<host_path> host_;  // its works hold it too
    device_path gpu_;
    std::mutex batch_mutex_;
    std::shared_ptr<batch> batch_;
    std::atomic<bool> closed_ = false;
    std::mutex extension_mutex_;
    duration extension_{};
    work_handle first_extended_;
};

}  // namespace tutti::pytorch
