// A call once its types are gone. The C++ calls, the GPU calls, the averagers and PyTorch all describe theirs with it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tutti/core/signature.hpp"
#include "tutti/core/time.hpp"

namespace tutti::detail {

struct method;
struct reduce_job;
class schedule_generator;

/// Block lengths in bytes, rank by rank.
struct block_counts {
    std::vector<std::size_t> input;
    std::vector<std::size_t> output;  ///< the same, but in an all-to-all

    /// Of those of the input; never 0.
    [[nodiscard]] std::uint32_t digest() const {
        return short_digest({reinterpret_cast<const char*>(input.data()), input.size() * sizeof(std::size_t)});
    }

    friend bool operator==(const block_counts&, const block_counts&) = default;
};

/// Throws if a schedule is wrong.
using prover = void (*)(const schedule_generator&, int root);

/// As a peer: the receive takes a message from any rank.
inline constexpr int any_source = -1;

/// The buffers and the operator must outlive the call. The rest is read only as it starts.
struct call {
    call_kind kind = call_kind::barrier;
    element type = element::opaque;
    operation op = operation::none;
    int root = 0;                          ///< or the peer of a send or a receive
    std::span<const std::byte> in{};       ///< not read by a receive
    std::span<std::byte> out{};            ///< not read by a send
    const block_counts* counts = nullptr;  ///< null where all blocks are equal
    std::size_t element_bytes = size_of(type);
    void (*kernel)(const reduce_job&) = nullptr;  ///< for host memory
    void* function = nullptr;                     ///< the user's own operator
    const method* algorithm = nullptr;            ///< null leaves it to the planner
    prover prove = nullptr;                       ///< set for the user's own algorithm
    std::uint32_t piece = 0;                      ///< in bytes; 0 leaves it to the planner
    int tag = 0;                                  ///< a send and its receive must have the same
    /// A receive that takes the first message with its tag, and not just the next. A group's all do, or none.
    bool by_tag = false;
    bool takes_less = false;     ///< such a receive also takes a shorter message, and leaves the rest of its buffer
    bool any_order = false;      ///< the user's own operator need not be applied in rank order
    bool may_be_on_gpu = false;  ///< the buffers come from a user, so the driver is asked, if one is loaded
    duration timeout{};          ///< 0 for the group's
    call_label label{};
    /// What the ranks compare in its place, if it is a step of another call or stands for one on the GPUs.
    const signature* stands_for = nullptr;
};

}  // namespace tutti::detail
