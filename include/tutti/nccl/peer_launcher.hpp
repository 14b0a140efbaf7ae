// Launches the kernel over peer memory for one call: for the whole of it, or for its steps inside an island.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>

#include "tutti/core/call.hpp"
#include "tutti/cuda/device.hpp"
#include "tutti/plan/planner.hpp"
#include "tutti/reduce/mean.hpp"

namespace tutti::detail {

/// A call among the ranks of one island that takes one launch. Its pieces are those of `peer_job`, in the call's input
/// and in its output.
struct peer_plan {
    bool reduces;
    bool gathers;
    std::array<piece, most_peer_ranks> sends{};
    std::array<piece, most_peer_ranks> receives{};

    peer_plan(const call_shape& call, const block_counts& counts, bool in_two_steps, std::size_t self,
              std::size_t ranks)
        : reduces(detail::reduces(call.kind)),
          gathers(call.kind == call_kind::all_gather || (call.kind == call_kind::all_reduce && in_two_steps)) {
        const std::size_t unit = std::lcm<std::size_t>(call.unit, simt::packet_bytes);
        const std::size_t share = simt::pieces_of(call.block_bytes, ranks * unit) * unit;
        std::array<piece, most_peer_ranks> parts{};
        for (std::size_t place = 0, offset = 0; place < ranks; offset += parts[place++].bytes) {
            if (has_blocks(call.kind)) {
                parts[place] = {offset, block_layout{call.block_bytes, counts.input}.bytes(place)};
            } else {
                parts[place] =
                    gathers ? piece{offset, std::min(share, call.block_bytes - offset)} : piece{0, call.block_bytes};
            }
        }
        const piece own{0, parts[self].bytes};
        sends = parts;
        if (!reduces) std::fill_n(sends.begin(), ranks, own);
        if (gathers) receives = parts;
        if (!gathers) receives[self] = own;
    }

    [[nodiscard]] peer_job job_for(const call& what) const {
        peer_job job{{.reduces = reduces, .gathers = gathers}};
        for (std::size_t place = 0; place < most_peer_ranks; ++place) {
            job.sends[place] = {const_cast<std::byte*>(what.in.data()) + sends[place].offset, sends[place].bytes};
            job.receives[place] = {what.out.data() + receives[place].offset, receives[place].bytes};
        }
        return job;
    }
};

/// What the flags carry of a call: a digest of all that the hosts would compare, its number included.
inline std::uint32_t flag_fingerprint(const signature& call) {
    const auto bytes = std::bit_cast<std::array<char, sizeof call>>(call);
    return short_digest({bytes.data(), bytes.size()});
}

struct peer_launcher {
    const peer_call* island = nullptr;  ///< with the workspaces, the signals and the places
    const call* what = nullptr;
    device_kernel reducer = nullptr;
    std::uint32_t fingerprint = 0;
    int group_size = 0;  ///< which a mean is over

    /// Of `job.call` it reads only `reduces` and `gathers`. With `gradients`, those take the place of the job's parts.
    void launch(const device& gpu, peer_job job, stream_handle stream, const averaging_job* gradients = nullptr) const {
        const peer_call asked = std::exchange(job.call, *island);
        job.call.fingerprint = fingerprint;
        job.call.reduces = asked.reduces;
        job.call.gathers = asked.gathers;
        device_job reduction{.function = what->function, .over_peers = &job};
        std::array<double, most_peer_ranks> scales{};
        if (what->op == operation::avg) {
            std::array<std::uint32_t, most_peer_ranks> weights{};
            weights.fill(1);
            reduction.scales = scales;
            reduction.divisor = weigh_mean(what->type, std::span(weights).first(island->ranks),
                                           static_cast<std::uint32_t>(group_size), scales);
        }
        // The kernel's type sets how parts are cut, so a rank that only sends takes that of the ranks that reduce.
        const device_kernel kernel =
            reducer != nullptr ? reducer : gpu.kernels().reducer(element::uint8, operation::bit_or);
        gpu.check(
            gradients != nullptr ? gpu.kernels().average(*gradients, reduction, stream) : kernel(reduction, stream),
            "start a call over peer memory");
    }
};

}  // namespace tutti::detail
