// Data-parallel training in which every step averages the gradients.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tutti/training/settings.hpp"
#include "tutti/training/target.hpp"
#include "tutti/training/tensor_list.hpp"

namespace tutti {

namespace detail {
class gradient_steps;
}

/// Replaces gradients by their mean over the samples of all ranks, while the backward pass goes on.
///
///     while (gradients.begin_step(samples)) {
///         backward(..., [&](std::size_t tensor) { gradients.ready(tensor); });
///         if (gradients.finish_step({.max_norm = 1}).finite) update();
///     }
///
/// Tensors go by their places in the list. They and the communicator must stay where they are while it is in use,
/// unless they are libtorch's. One thread at a time uses the averager and the communicator. A call that is refused for
/// its arguments or its moment changes nothing. Any other error is final, for the communicator too.
class gradient_averager {
    static constexpr detail::tensor_use use = detail::tensor_use::gradients;

public:
    /// Collective. Every rank lists tensors of the same sizes and types, best in the order of the forward pass.
    template <class Transport>
    gradient_averager(basic_communicator<Transport>& world, const detail::host_tensors<use>& tensors,
                      const gradient_options& options = {})
        : gradient_averager(detail::training_target(world), tensors, options) {}

    /// The same on a GPU. Each call then comes after what is on `stream`, and what is put on it after a step is
    /// finished comes after the step. Destroying the averager waits for the GPU.
    template <class Transport, class Memory>
    gradient_averager(basic_communicator<Transport, Memory>& gpu, const detail::device_tensors<use>& tensors,
                      stream_handle stream, const gradient_options& options = {})
        : gradient_averager(detail::training_target(gpu, stream), tensors, options) {}

    /// Begins a backward pass whose gradients only add up in the tensors. It makes no call. Its samples and marks count
    /// in the next step, at whose end a tensor must hold the mean over the samples of all the passes, unless `summed`.
    TUTTI_DECL void accumulate(std::uint64_t samples);

    /// Collective. Begins the step's last backward pass, over so many of this rank's samples; 0 if it has none left.
    /// Returns false, on every rank, if the epoch is over. There is then no step, and what was accumulated is dropped.
    [[nodiscard]] TUTTI_DECL bool begin_step(std::uint64_t samples);

    /// Says that this pass is done with a tensor, which is the averager's from the last pass's mark until the step is
    /// finished. It waits for no rank. A tensor that this rank does not mark counts as zeros, whatever it holds.
    TUTTI_DECL void ready(std::size_t tensor);

    /// Collective. Afterwards each tensor that some rank marked holds the mean. It throws if one that no rank marked
    /// holds a new gradient. On a GPU it waits for the stream.
    TUTTI_DECL step_result finish_step(const step_options& options = {});

    /// The same, but it waits only for the other ranks' hosts, and never for a GPU.
    TUTTI_DECL queued_step enqueue_finish(const step_options& options = {});

    /// The values of a tensor that hold the mean after a step: all of them, unless the averager is `sharded`.
    [[nodiscard]] TUTTI_DECL tensor_shard shard(std::size_t tensor) const;

    /// Collective. `parameters` has the gradients' sizes and types, and gets each `shard` from the rank that has it.
    TUTTI_DECL void gather_parameters(const detail::tensor_list<detail::lies_on::either, use>& parameters);

    TUTTI_DECL gradient_averager(gradient_averager&& other) noexcept;
    TUTTI_DECL gradient_averager& operator=(gradient_averager&& other) noexcept;
    TUTTI_DECL ~gradient_averager();

private:
    TUTTI_DECL gradient_averager(const detail::training_target& on, const detail::tensor_set& tensors,
                                 const gradient_options& options);

    [[nodiscard]] TUTTI_DECL detail::gradient_steps& steps() const;

    std::unique_ptr<detail::gradient_steps> steps_;
};

}  // namespace tutti
