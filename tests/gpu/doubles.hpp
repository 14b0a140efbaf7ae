// Strict doubles of CUDA and NCCL. Linking them defines `linked_gpu_libraries` and test_runtime.hpp. A breach of either
// library's rules prints "breach: " and the rule, and aborts the process.
//
// A process reads these variables when it first calls a double, so that they also steer programs:
//   GPU_DOUBLE_DEVICES  how many GPUs it sees (4). GPU n has the same bus id in every process.
//   GPU_DOUBLE_CUDA     no_driver | no_words (write_word and await_word fail) | wrong_kernels (reductions are off) |
//                       no_keys (as on a processor without protection keys) | no_ipc (an import fails) |
//                       loses_writes, loses_data (what is written to an import, or beyond its flags, goes nowhere)
//   GPU_DOUBLE_NCCL     missing | old (2.10) | 2.23 (no revoke, and finalize or a non-blocking call makes a context on
//   GPU 0) |
//                       non_blocking (as NCCL_COMM_BLOCKING=0) | init_fails | init_hangs |
//                       wrong_data (a bit of all that arrives is flipped) |
//                       no_network_fails, no_network_hangs (a communicator across network namespaces cannot start)
//   GPU_DOUBLE_MISMATCH hangs | garbage: what NCCL calls that differ between ranks do, in place of a breach
//
// NCCL's waits are modelled at their worst. A non-blocking call ends only inside `state`. Abort waits for the
// communicator's launches to leave their streams, and so for all that is ahead of them there.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <tutti/cuda/libraries.hpp>

namespace test::gpu {

/// What this process has asked of the doubles so far, graph replays aside.
struct usage {
    std::size_t kernels = 0;
    std::size_t waiting_kernels = 0;  ///< those among them that meet other GPUs
    std::size_t allocations = 0;      ///< device and pinned
    std::size_t live_handles = 0;     ///< memory, streams, events and NCCL communicators not yet given back
    std::size_t bytes_to_host = 0;
    std::size_t nccl_launches = 0;  ///< for each communicator in an outermost group, or call outside one
    std::size_t nccl_collectives = 0;
    std::size_t nccl_sends = 0;
    std::size_t nccl_aborts = 0;
    std::size_t nccl_threads = 0;  ///< that it has started: one for each group in the non-blocking mode
};

usage used();

/// This process's next NCCL launch never ends, until its communicator is aborted. With `reported`, the communicator's
/// state turns to a remote error; without, it goes on saying that all is well.
void break_next_nccl_launch(bool reported);

/// NCCL_SOCKET_IFNAME as NCCL read it, at this process's first make_id or init: empty if unset, none before then.
std::optional<std::string> nccl_socket_ifname();

/// Puts a kernel on a stream of the current context. `grid` runs later, and only then can device memory be touched.
int enqueue_kernel(tutti::stream_handle stream, std::function<void()> grid);

/// The same for a kernel that waits for others, whose blocks each get a thread. `last` runs once they have all ended.
int enqueue_blocks(tutti::stream_handle stream, unsigned blocks, std::function<void()> block,
                   std::function<void()> last);

/// tutti's kernels, launched through `enqueue_kernel`. The doubles offer them behind their own checks.
tutti::detail::kernel_table kernels_on_cpu();

}  // namespace test::gpu
