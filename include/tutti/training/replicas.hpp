// Making the ranks' copies of a model equal, and checking that they still are.
#pragma once

#include "tutti/training/target.hpp"
#include "tutti/training/tensor_list.hpp"

namespace tutti {
namespace detail {

TUTTI_DECL void broadcast_tensors(const training_target& on, const tensor_spans& tensors, int root);
TUTTI_DECL void compare_replicas(const training_target& on, const tensor_spans& tensors);

}  // namespace detail

/// Collective. Every rank's tensors become the root's. They may be of any trivially copyable types.
template <class Transport>
void broadcast_state(basic_communicator<Transport>& world,
                     const detail::host_tensors<detail::tensor_use::written>& tensors, int root = 0) {
    detail::broadcast_tensors(detail::training_target(world), tensors.spans, root);
}

/// The same on a GPU, after what is on `stream`. It waits for the GPU.
template <class Transport, class Memory>
void broadcast_state(basic_communicator<Transport, Memory>& gpu,
                     const detail::device_tensors<detail::tensor_use::written>& tensors, stream_handle stream,
                     int root = 0) {
    detail::broadcast_tensors(detail::training_target(gpu, stream), tensors.spans, root);
}

/// Collective. Throws on every rank unless all hold the same bits, and blames those unlike the most. The communicator
/// goes on. It reads each tensor once, and sends only digests.
template <class Transport>
void check_replicas(basic_communicator<Transport>& world,
                    const detail::host_tensors<detail::tensor_use::read>& tensors) {
    detail::compare_replicas(detail::training_target(world), tensors.spans);
}

/// The same on a GPU, after what is on `stream`. It waits for the GPU.
template <class Transport, class Memory>
void check_replicas(basic_communicator<Transport, Memory>& gpu,
                    const detail::device_tensors<detail::tensor_use::read>& tensors, stream_handle stream) {
    detail::compare_replicas(detail::training_target(gpu, stream), tensors.spans);
}

}  // namespace tutti
