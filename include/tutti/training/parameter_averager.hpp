// Data-parallel training in which each rank takes its own steps, and the parameters are averaged now and then.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "tutti/training/settings.hpp"
#include "tutti/training/target.hpp"
#include "tutti/training/tensor_list.hpp"

namespace tutti {

namespace detail {
class parameter_rounds;
}

/// Local SGD, with a period for each level. A rank counts in a mean by the samples that it has taken since it last
/// averaged over that level or a wider one.
///
///     for (const auto& batch : own_batches) {
///         update(batch);
///         if (!parameters.step(batch.size())) break;
///     }
///     parameters.finish_epoch();
///
/// The tensors and the communicator must stay where they are while it is in use, unless they are libtorch's. Errors
/// are as for `gradient_averager`.
class parameter_averager {
    static constexpr detail::tensor_use use = detail::tensor_use::parameters;

public:
    /// Collective. Every rank lists tensors of the same sizes in the same order, and with the same values, unless it
    /// resumes from what its `save` gave at one and the same step.
    template <class Transport>
    parameter_averager(basic_communicator<Transport>& world, const detail::host_tensors<use>& tensors,
                       const averaging_periods& periods, std::string_view saved = {})
        : parameter_averager(detail::training_target(world), tensors, periods, saved) {}

    /// The same on a GPU, where each averaging takes its turn on `stream`. Destroying it waits for the GPU.
    template <class Transport, class Memory>
    parameter_averager(basic_communicator<Transport, Memory>& gpu, const detail::device_tensors<use>& tensors,
                       stream_handle stream, const averaging_periods& periods, std::string_view saved = {})
        : parameter_averager(detail::training_target(gpu, stream), tensors, periods, saved) {}

    /// Call it after each update. It averages over the widest level that is due, if any. Ranks may take different
    /// numbers of steps. Returns false if another rank has ended the epoch, which takes `out_of_data::end_epoch`.
    /// It throws rather than average in parameters that are not finite, and on a GPU an averaging waits to see that.
    TUTTI_DECL bool step(std::uint64_t samples);

    /// One line of text with this rank's place in the schedule, to keep beside its own parameters. It makes no call.
    [[nodiscard]] TUTTI_DECL std::string save() const;

    /// Collective. Answers the ranks that are still stepping until the epoch is over. Afterwards all ranks hold the
    /// same parameters, and the periods count from 0 again. On a GPU it waits for the averaging.
    TUTTI_DECL void finish_epoch();

    TUTTI_DECL parameter_averager(parameter_averager&& other) noexcept;
    TUTTI_DECL parameter_averager& operator=(parameter_averager&& other) noexcept;
    TUTTI_DECL ~parameter_averager();

private:
    TUTTI_DECL parameter_averager(const detail::training_target& on, const detail::tensor_set& tensors,
                                  const averaging_periods& periods, std::string_view saved);

    [[nodiscard]] TUTTI_DECL detail::parameter_rounds& rounds() const;

    std::unique_ptr<detail::parameter_rounds> rounds_;
};

}  // namespace tutti
