#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/training/gradient_averager.hpp"
#include "tutti/training/gradient_steps.hpp"
#include "tutti/training/parameter_averager.hpp"
#include "tutti/training/parameter_rounds.hpp"
#include "tutti/training/replicas.hpp"

namespace tutti {

namespace detail {

TUTTI_DECL void broadcast_tensors(const training_target& on, const tensor_spans& tensors, int root) {
    group_set ranks(on);
    const training_group& world = ranks.world();
    if (root < 0 || root >= world.size()) ranks.refuse("the root is ", root, ", of ", counted(world.size(), "rank"));
    require_reachable(ranks, tensors);
    require_same_arguments(ranks, "broadcast_state", {{"root", root}}, tensors);
    std::vector<request> calls;
    ranks.as_one([&] {
        ranks.work().follow_caller();
        for (const typed_span& tensor : tensors)
            calls.push_back(ranks.start(world, call_on_wire(call_kind::broadcast, tensor, root), "broadcast_state"));
        for (request& call : calls) ranks.await(call);
        ranks.synchronize();
    });
}

TUTTI_DECL void compare_replicas(const training_target& on, const tensor_spans& tensors) {
    group_set ranks(on);
    require_reachable(ranks, tensors);
    require_same_arguments(ranks, "check_replicas", {}, tensors);
    require_same_values(
        ranks, tensors, "replicas differ",
        "Start from broadcast_state, and make the same update on every rank, even one with no samples.");
}

}  // namespace detail

TUTTI_DECL gradient_averager::gradient_averager(const detail::training_target& on, const detail::tensor_set& tensors,
                                                const gradient_options& options)
    : steps_(std::make_unique<detail::gradient_steps>(on, tensors, options)) {}

TUTTI_DECL gradient_averager::gradient_averager(gradient_averager&& other) noexcept = default;
TUTTI_DECL gradient_averager& gradient_averager::operator=(gradient_averager&& other) noexcept = default;
TUTTI_DECL gradient_averager::~gradient_averager() = default;

TUTTI_DECL void gradient_averager::accumulate(std::uint64_t samples) { steps().accumulate(samples); }

TUTTI_DECL bool gradient_averager::begin_step(std::uint64_t samples) { return steps().begin(samples); }

TUTTI_DECL void gradient_averager::ready(std::size_t tensor) { steps().ready(tensor); }

TUTTI_DECL step_result gradient_averager::finish_step(const step_options& options) {
    queued_step step = enqueue_finish(options);
    const gradient_summary summary = steps().await_summary();
    return {step.samples, std::move(step.unused), summary.norm, summary.finite};
}

TUTTI_DECL queued_step gradient_averager::enqueue_finish(const step_options& options) {
    return steps().finish(options);
}

TUTTI_DECL tensor_shard gradient_averager::shard(std::size_t tensor) const { return steps().shard_of(tensor); }

TUTTI_DECL void gradient_averager::gather_parameters(
    const detail::tensor_list<detail::lies_on::either, use>& parameters) {
    steps().gather(parameters.spans);
}

TUTTI_DECL detail::gradient_steps& gradient_averager::steps() const {
    if (!steps_) detail::fail_usage("this gradient_averager has been moved from");
    return *steps_;
}

TUTTI_DECL parameter_averager::parameter_averager(const detail::training_target& on, const detail::tensor_set& tensors,
                                                  const averaging_periods& periods, std::string_view saved)
    : rounds_(std::make_unique<detail::parameter_rounds>(on, tensors, periods, saved)) {}

TUTTI_DECL parameter_averager::parameter_averager(parameter_averager&& other) noexcept = default;
TUTTI_DECL parameter_averager& parameter_averager::operator=(parameter_averager&& other) noexcept = default;
TUTTI_DECL parameter_averager::~parameter_averager() = default;

TUTTI_DECL bool parameter_averager::step(std::uint64_t samples) { return rounds().step(samples); }

TUTTI_DECL std::string parameter_averager::save() const { return rounds().save(); }

TUTTI_DECL void parameter_averager::finish_epoch() { rounds().finish_epoch(); }

TUTTI_DECL detail::parameter_rounds& parameter_averager::rounds() const {
    if (!rounds_) detail::fail_usage("this parameter_averager has been moved from");
    return *rounds_;
}

}  // namespace tutti
