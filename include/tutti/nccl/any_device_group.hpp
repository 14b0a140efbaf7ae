// One rank of a group on GPUs, with no types: what `any_group` is to host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "tutti/cuda/kernel_table.hpp"
#include "tutti/cuda/nccl_table.hpp"
#include "tutti/group/any_group.hpp"

namespace tutti::detail {

class device;
class planner;
struct fault;

/// The user's own operator. The call's `function` points to `object`.
struct device_operator {
    device_kernel kernel = nullptr;
    int (*load)() = nullptr;  ///< as `kernel_table::load`
    std::shared_ptr<const void> object{};
};

/// Returns memory that lasts as long as the pointer, or throws.
using device_allocator = std::function<std::shared_ptr<void>(std::size_t bytes)>;

class any_device_group {
public:
    virtual ~any_device_group() = default;

    /// Checks a call on GPU memory, and puts it on the stream. One that is refused changes nothing.
    virtual void enqueue(call what, stream_handle stream, device_operator own) = 0;
    virtual void enqueue_pair(const call& send, const call& receive, stream_handle stream) = 0;

    /// An all-reduce of a bucket, with the packing before it and the unpacking after.
    virtual void enqueue_average(call what, const averaging_job& gradients, stream_handle stream) = 0;

    /// Collective, and on the stream. `agreed` becomes the loss scale if every rank has the same bits there. Else it
    /// becomes NaN, and the group fails.
    virtual void compare_loss_scale(const float* loss_scale, float* agreed, call_label label, stream_handle stream) = 0;

    /// Holds back the calls that `body` makes in `groups`, this one among them, and then launches them as one. If it
    /// throws, they are dropped.
    virtual void together(std::span<any_device_group* const> groups, const std::function<void()>& body) = 0;

    /// Waits for the stream and for every call so far.
    virtual void synchronize(stream_handle stream) = 0;

    /// Polls under the group's timeout, and throws if the group fails.
    virtual void await(const std::function<bool()>& done) = 0;

    /// The number of the capture that the stream is in, or 0.
    [[nodiscard]] virtual std::uint64_t capture_of(stream_handle stream) const = 0;

    /// Collective over `ranks`, which stays the caller's. Each rank keeps its GPU.
    [[nodiscard]] virtual std::shared_ptr<any_device_group> attach(any_group& ranks) const = 0;

    /// The same, for a group whose failure is this one's too.
    [[nodiscard]] virtual std::shared_ptr<any_device_group> attach_part(any_group& ranks) const = 0;

    /// Ends this group and `host`, both with the first failure of either.
    virtual void end_for_shrink(any_group& host) = 0;

    // Any thread may call these five. The first three tell the watchdog that the program knows of a failure.
    virtual void throw_if_failed() = 0;
    virtual void fail(const fault& cause) = 0;
    virtual void give_up(std::string_view action) = 0;
    /// Whether the program has had an error from this group, or from one that must fail with it.
    [[nodiscard]] virtual bool has_reported_failure() const = 0;
    /// Whether a call has not ended on the GPU. It makes no CUDA call, which could block.
    [[nodiscard]] virtual bool is_busy() const = 0;

    virtual void set_timeout(duration timeout) = 0;

    /// Where scratch space comes from. It is called on the thread that makes a call.
    virtual void set_allocator(device_allocator source) = 0;

    [[nodiscard]] virtual plan_report describe_plan(call sample, std::size_t bytes, std::string_view collective) = 0;
    [[nodiscard]] virtual planner& plans() = 0;
    [[nodiscard]] virtual std::string describe_connectivity() const = 0;
    [[nodiscard]] virtual ncclComm* expose_nccl_comm() = 0;
    [[nodiscard]] virtual const device& gpu() const = 0;
    [[nodiscard]] virtual group_state& state() const = 0;
    /// With the hosts and islands of the GPUs.
    [[nodiscard]] virtual const group_position& position() const = 0;

    const fork_guard process{};
};

/// The two halves of a communicator for GPU memory.
struct attached_group {
    group_ptr host;
    std::shared_ptr<any_device_group> gpu;
};

}  // namespace tutti::detail
