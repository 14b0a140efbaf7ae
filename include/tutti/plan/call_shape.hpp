// What the planner knows of a call.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/algorithm/method.hpp"
#include "tutti/core/call.hpp"
#include "tutti/core/mix_bits.hpp"

namespace tutti::detail {

enum class arithmetic : std::uint8_t {
    any_order,
    narrow,      ///< 16-bit floats, which the automatic choice adds in float32 at each level inside a host
    rank_order,  ///< the user's own operator, which may not commute
};

/// All that a program depends on, but for counts given rank by rank.
struct call_shape {
    std::size_t block_bytes = 0;        ///< with counts: the mean, or 0 where ranks cannot all know it
    const method* algorithm = nullptr;  ///< fixed by the caller
    std::uint32_t unit = 1;
    int root = 0;             ///< or the peer of a send or a receive
    std::uint32_t piece = 0;  ///< fixed by the caller, if not 0
    call_kind kind = call_kind::barrier;
    arithmetic order = arithmetic::any_order;
    element type = element::opaque;  ///< of a reduction
    bool averages = false;
    bool in_place = false;
    bool counted = false;
    bool delegable = false;        ///< MPI or NCCL can make this call by itself
    bool has_peer_memory = false;  ///< it is on GPUs, whose kernel over peer memory has not failed its test

    /// Of what most often tells a program's calls apart.
    [[nodiscard]] std::size_t hash(const block_counts* counts) const {
        const std::uint64_t rest = static_cast<std::uint64_t>(root) << 16 | static_cast<std::uint64_t>(kind) << 8 |
                                   static_cast<std::uint64_t>(type);
        std::uint64_t sum = (block_bytes + (rest << 24)) * golden_step;
        if (counts != nullptr) {
            for (const std::size_t bytes : counts->input) sum = (sum + bytes) * golden_step;
        }
        return static_cast<std::size_t>(sum >> 56);
    }

    friend bool operator==(const call_shape&, const call_shape&) = default;
};

/// Everything but the buffers' lengths and whether they are one.
inline call_shape shape_of(const call& what) {
    call_shape shape{.algorithm = what.algorithm, .root = what.root, .piece = what.piece, .kind = what.kind};
    if (!reduces(what.kind)) return shape;
    shape.unit = static_cast<std::uint32_t>(what.element_bytes);
    if (what.type == element::float16 || what.type == element::bfloat16) shape.order = arithmetic::narrow;
    if (what.op == operation::custom && !what.any_order) shape.order = arithmetic::rank_order;
    shape.type = what.type;
    shape.averages = what.op == operation::avg;
    return shape;
}

}  // namespace tutti::detail
