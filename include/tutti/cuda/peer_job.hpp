// What the kernel over peer memory works on. A rank's place is its number among the ranks of its island.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/core/peer_limits.hpp"

// NOLINTBEGIN(*-avoid-c-arrays): std::array's members are host code
namespace tutti::detail {

/// The start of a rank's workspace, in its GPU's memory, which every rank of the island has mapped. It is all zeros at
/// first. Slots follow it: two for each channel and sender, so that an exchange can fill one while the other is read.
struct peer_workspace {
    /// One for each block of a grid. So few leave most of a GPU to the work beside them.
    static constexpr unsigned channel_count = 32;
    static constexpr std::size_t slot_bytes = 16 << 10;
    static constexpr std::size_t bytes_for_a_sender = slot_bytes * 2 * channel_count;

    struct channel {
        /// By slot and sender: the number of the exchange that has filled it, and below that the call's fingerprint.
        alignas(128) std::uint64_t flags[2][most_peer_ranks];
        /// It lies here and not in an argument, so that a graph's replay counts on. It wraps around.
        alignas(128) std::uint32_t exchanges;
    };

    channel channels[channel_count];
    std::uint32_t tickets;  ///< 0 between launches

    static constexpr std::size_t bytes_for(std::size_t ranks) {
        return sizeof(peer_workspace) + (ranks * bytes_for_a_sender);
    }
};

/// In pinned memory, between a rank's kernels and its watchdog.
struct peer_signals {
    // By place: 0, or the fingerprint of the call that waits.
    alignas(128) std::uint32_t awaited[most_peer_ranks] = {};  ///< for long, and that rank's flag has not come
    std::uint32_t differing[most_peer_ranks] = {};             ///< it has come, with another fingerprint

    /// Once the host has set it, a kernel that starts or waits gives up, and raises no more flags.
    alignas(128) std::uint32_t abort = 0;
};

struct peer_call {
    peer_workspace* workspaces[most_peer_ranks] = {};
    peer_signals* signals = nullptr;
    unsigned place = 0;
    unsigned ranks = 0;
    std::uint32_t fingerprint = 0;  ///< never 0
    bool reduces = false;           ///< each rank combines what all have sent it, in the order of their places
    bool gathers = false;           ///< each rank receives from all: their results, or else what they have sent
};

/// A rank sends to itself too. One that does not gather receives only its own result, from its own place. Every rank's
/// longest part is equally long.
struct peer_job {
    struct part {
        std::byte* data = nullptr;
        std::size_t bytes = 0;
    };

    peer_call call;
    part sends[most_peer_ranks] = {};
    part receives[most_peer_ranks] = {};
};

}  // namespace tutti::detail
// NOLINTEND(*-avoid-c-arrays)
