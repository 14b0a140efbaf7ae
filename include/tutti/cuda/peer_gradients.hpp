// The mean of gradients over peer memory in one launch: it packs straight into the other ranks' slots, and unpacks from
// its own. The values are those that `pack`, an all-reduce and `unpack` give.
#pragma once

#include <algorithm>
#include <cstddef>

#include "tutti/cuda/gradient_kernels.hpp"
#include "tutti/cuda/peer_kernel.hpp"
#include "tutti/cuda/rules.hpp"

namespace tutti::detail::simt {

/// The data for `over_peers`. A pass takes one piece, or where it gathers one for each rank to combine.
template <class Wire>
struct peer_gradients {
    using share = thread_share<float, Wire>;
    static_assert(gradient_piece::most_values * sizeof(Wire) <= peer_workspace::slot_bytes);

    pack<float, Wire> packing;
    unpack<float, Wire> unpacking;
    std::size_t passes;

    template <class Channel>
    TUTTI_DEVICE void push(const Channel& channel, std::size_t pass, unsigned thread) const {
        const float factor = packing.factor();
        TUTTI_ROLLED for (unsigned place = 0; place < channel.call().ranks; ++place) {
            packing.take(share(piece_for(channel.call(), pass, place), thread, channel.to(place)), factor);
        }
    }

    [[nodiscard]] TUTTI_DEVICE std::size_t own_bytes(const peer_call& call, std::size_t pass) const {
        return piece_for(call, pass, call.place).count * sizeof(Wire);
    }

    template <class Channel>
    [[nodiscard]] TUTTI_DEVICE double pull(const Channel& channel, std::size_t pass, unsigned thread) const {
        const peer_call& call = channel.call();
        const float divisor = unpacking.whole_divisor();
        double squares = 0;
        TUTTI_ROLLED for (unsigned place = 0; place < call.ranks; ++place) {
            if (!call.gathers && place != call.place) continue;
            squares =
                unpacking.take(share(piece_for(call, pass, place), thread, channel.from(place)), divisor, squares);
        }
        return squares;
    }

    [[nodiscard]] TUTTI_HOST_DEVICE block_sums& sums() const { return unpacking.sums(); }
    TUTTI_HOST_DEVICE void finish(double squares) const { unpacking.finish(squares); }

private:
    [[nodiscard]] TUTTI_DEVICE gradient_piece piece_for(const peer_call& call, std::size_t pass, unsigned place) const {
        const std::size_t index = call.gathers ? (pass * call.ranks) + place : pass;
        return index < packing.job.piece_count ? packing.job.pieces[index] : gradient_piece{};
    }
};

template <class Wire>
using average_over_peers = over_peers<weighted_sum<Wire>, peer_gradients<Wire>>;

template <class Launcher, class Wire>
int launch_average(const averaging_job& job, const device_job& reduction, stream_handle stream) {
    const peer_call& call = reduction.over_peers->call;
    const std::size_t passes =
        std::max<std::size_t>(pieces_of(job.tensors.piece_count, call.gathers ? call.ranks : 1), 1);
    const average_over_peers<Wire> body{call,
                                        {{job.tensors, job.weight}, {job.tensors, job.divisor, job.loss_scale}, passes},
                                        {reduction.scales, reduction.divisor}};
    return Launcher::launch_summing_blocks(body, channels_for(passes), stream);
}

}  // namespace tutti::detail::simt
