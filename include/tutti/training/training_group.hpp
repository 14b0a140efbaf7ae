#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "tutti/api/request.hpp"
#include "tutti/api/shared_buffer.hpp"
#include "tutti/control/group_state.hpp"
#include "tutti/nccl/any_device_group.hpp"
#include "tutti/plan/planner.hpp"
#include "tutti/plan/shape.hpp"
#include "tutti/reduce/kernels.hpp"
#include "tutti/training/device_backend.hpp"

namespace tutti::detail {

/// A collective in place on values of the wire. float16 is reduced to its mean, and other types to their sum.
inline call call_on_wire(call_kind kind, typed_span values, int root = 0) {
    const std::span<std::byte> data(values.data, values.size_bytes());
    const operation op = values.type == element::float16 ? operation::avg : operation::sum;
    return {.kind = kind,
            .type = values.type,
            .op = reduces(kind) ? op : operation::none,
            .root = root,
            .in = data,
            .out = data};
}

/// A group as training uses it: its calls go to the tensors' kind of memory.
class training_group {
public:
    /// `gpu` and `on_gpu` are null for tensors on the host.
    training_group(any_group& host, any_device_group* gpu, const device_backend* on_gpu)
        : host_(&host), gpu_(gpu), on_gpu_(on_gpu) {}

    [[nodiscard]] int rank() const { return position_.rank; }
    [[nodiscard]] int size() const { return position_.size; }
    [[nodiscard]] const group_shape& shape() const { return gpu_ != nullptr ? gpu_->plans().shape() : host_->shape(); }
    [[nodiscard]] bool can_split() const { return host_->can_split(); }
    [[nodiscard]] any_group& host() const { return *host_; }
    [[nodiscard]] any_device_group* gpu() const { return gpu_; }

    /// Collective. The result owns its groups.
    [[nodiscard]] training_group split(int colour) const {
        attached_group made{host_->split(colour, rank()), nullptr};
        if (gpu_ != nullptr) made.gpu = gpu_->attach_part(*made.host);
        training_group part(*made.host, made.gpu.get(), on_gpu_);
        part.owned_ = std::move(made);
        return part;
    }

    /// Collective. Memory of the tensors' kind, which this group moves best.
    [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) const {
        if (on_gpu_ != nullptr) return on_gpu_->allocate(bytes);
        const auto memory = std::make_shared<shared_buffer<std::byte>>(host_->allocate(bytes, 1));
        return {memory, memory->data()};
    }

    /// On a GPU the request is done at once, and the call takes its turn in the backend's work.
    [[nodiscard]] request start(call what) const {
        if (gpu_ != nullptr) {
            gpu_->enqueue(what, on_gpu_->stream(), {});
            return {};
        }
        if (reduces(what.kind)) what.kernel = kernel_for(what.type);
        return request({host_->start(what, {})});
    }

    /// Waits for the backend's work so far, and for the calls in it.
    void synchronize() const {
        if (gpu_ != nullptr) gpu_->synchronize(on_gpu_->stream());
    }

    void set_timeout(duration time) const {
        host_->set_timeout(time);
        if (gpu_ != nullptr) gpu_->set_timeout(time);
    }

    /// Of either half.
    [[nodiscard]] std::optional<fault> failure() const {
        const std::optional<fault> on_host = host_->state().failure();
        return on_host || gpu_ == nullptr ? on_host : gpu_->state().failure();
    }

    /// Ends both halves, unless they have failed already, which also frees the stream. Returns the error to throw.
    // NOLINTNEXTLINE(modernize-use-nodiscard): a caller that fails several groups throws only one error
    error fail(const fault& cause) const {
        if (gpu_ != nullptr) gpu_->fail(cause);
        return host_->state().fail(cause);
    }

private:
    [[nodiscard]] reduce_kernel kernel_for(element type) const {
        switch (type) {
            case element::float16: return builtin_kernel<float16, operation::avg>(host_->processor);
            case element::bfloat16: return builtin_kernel<bfloat16, operation::sum>(host_->processor);
            case element::float64: return builtin_kernel<double, operation::sum>(host_->processor);
            default: return builtin_kernel<float, operation::sum>(host_->processor);
        }
    }

    attached_group owned_;
    any_group* host_;
    any_device_group* gpu_;
    const device_backend* on_gpu_;
    group_position position_ = host_->position;  // for errors, once the group has gone
};

}  // namespace tutti::detail
