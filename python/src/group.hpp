// One rank of one process group: sends each job down its path, and ends in good order.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device_path.hpp"
#include "host_path.hpp"
#include "job.hpp"
#include "mail.hpp"

namespace tutti::pytorch {

using work_handle = c10::intrusive_ptr<c10d::Work>;

/// Its functions throw tutti's own errors; its works, PyTorch's.
class group {
public:
    static std::shared_ptr<group> open(communicator ranks);

    /// For the end of the program, while Python still runs.
    static void close_all();

    /// Before a wait that is PyTorch's or CUDA's own, so that Ctrl-C can end it.
    static void heed_ctrl_c();

    explicit group(communicator ranks);

    [[nodiscard]] host_path& host() { return *host_; }
    [[nodiscard]] device_path& gpu() { return gpu_; }

    /// Goes under an error that names ranks. It is empty unless this group numbers them otherwise than the job does.
    [[nodiscard]] const std::string& footnote() const { return footnote_; }

    /// Unless `in_background`, it has ended on return, or on a GPU it is on the current stream.
    work_handle run(job collective, bool in_background, std::optional<duration> timeout);

    /// The job is one send or receive. On the host a receive may be from `mail::anyone`.
    work_handle post(job message, int peer, int tag);

    /// Jobs on the GPU wait from one to the other, and then go out as one.
    void begin_batch();
    work_handle end_batch();

    [[nodiscard]] bool is_batching() const { return batch_.has_value(); }

    /// Only `ranks` call it.
    std::shared_ptr<group> subgroup(const std::vector<int>& ranks, duration timeout);

    void give_up(std::string_view deed);
    void close();

private:
    struct batch {
        std::vector<job> for_gpu;
        std::vector<work_handle> begun;
    };

    work_handle on_gpu(job next, int peer, bool beside, duration timeout);
    work_handle note(work_handle begun);

    std::shared_ptr<host_path> host_;  // its works hold it too
    mail mail_;
    std::string footnote_;
    device_path gpu_;
    std::optional<batch> batch_;
    std::atomic<bool> closed_ = false;
};

}  // namespace tutti::pytorch
