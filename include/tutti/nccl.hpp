// tutti on GPU memory. Link the CMake target tutti::nccl, or compile with nvcc and link nothing.
#pragma once

#include "tutti/core/hide_macros.inc"

#include <array>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "tutti/api/gpu_communicator.hpp"
#include "tutti/cuda.hpp"
#include "tutti/tutti.hpp"

namespace tutti {
namespace nccl {

/// What `attach` makes of a `tutti::communicator`.
using communicator = basic_communicator<detail::native_transport, detail::gpu_memory>;

/// As a call's algorithm: NCCL's own collective, wherever it has one that means the same.
using collective = detail::nccl_collective;

}  // namespace nccl

namespace detail {

inline std::vector<nccl::communicator> attach_each(any_group& world, const std::vector<std::optional<int>>& devices) {
    std::vector<nccl::communicator> gpus;
    for (attached_group& each : attach_gpus(world, linked_gpu_libraries, devices)) gpus.emplace_back(std::move(each));
    return gpus;
}

template <class Transport>
auto attach_one(basic_communicator<Transport>& world, std::optional<int> device) {
    using carrier = std::conditional_t<splittable<Transport>, Transport, native_transport>;
    return basic_communicator<carrier, gpu_memory>(attach_gpu(*access::group_of(world), linked_gpu_libraries, device));
}

}  // namespace detail

namespace nccl {

/// Collective. The same ranks, each on the GPU of its local rank in the job. The result starts with `world`'s options
/// and timeout, and is independent of it. Data that NCCL cannot carry takes `world`'s transport, or tutti's native one
/// if that is your own.
template <class Transport>
[[nodiscard]] auto attach(basic_communicator<Transport>& world) {
    return detail::attach_one(world, std::nullopt);
}

/// The same, on the GPU that CUDA numbers `device`.
template <class Transport>
[[nodiscard]] auto attach(basic_communicator<Transport>& world, int device) {
    return detail::attach_one(world, device);
}

/// Collective. One rank for each GPU in the list, numbered process by process. Give each a thread of its own, or make
/// their calls inside `together`.
template <class Transport, std::ranges::common_range Devices>
[[nodiscard]] std::vector<communicator> attach(basic_communicator<Transport>& world, const Devices& devices) {
    return detail::attach_each(*detail::access::group_of(world),
                               {std::ranges::begin(devices), std::ranges::end(devices)});
}

/// A list of one is still a list.
template <class Transport>
[[nodiscard]] std::vector<communicator> attach(basic_communicator<Transport>& world,
                                               std::initializer_list<int> devices) {
    return detail::attach_each(*detail::access::group_of(world), {devices.begin(), devices.end()});
}

/// The calls on GPU memory that `body` makes on `gpus`, a communicator or a range of them, go out as one when it
/// returns; if it throws, none does. They must not depend on each other, and every rank puts the same collectives
/// together.
template <class Gpus, class Body>
void together(Gpus& gpus, Body body) {
    std::vector<detail::any_device_group*> groups;
    if constexpr (std::ranges::range<Gpus>) {
        for (auto& each : gpus) groups.push_back(detail::access::device_group_of(each).get());
    } else {
        groups.push_back(detail::access::device_group_of(gpus).get());
    }
    groups.empty()
        ? void(body())
        : detail::call_runtime(&detail::any_device_group::together, *groups.front(), groups, [&] { body(); });
}

}  // namespace nccl
}  // namespace tutti

#include "tutti/core/restore_macros.inc"
