// What a kernel over peer memory that cannot go on shows the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tutti/control/group_state.hpp"
#include "tutti/core/majority_vote.hpp"
#include "tutti/nccl/peer_launcher.hpp"
#include "tutti/nccl/stream_counters.hpp"

namespace tutti::detail {

/// The ranks of `island` whose words hold a fingerprint.
inline std::vector<int> ranks_marked(std::span<std::uint32_t> words, std::uint32_t fingerprint,
                                     std::span<const int> island) {
    std::vector<int> ranks;
    for (std::size_t place = 0; place < island.size(); ++place) {
        if (stream_counters::read(words[place]) == fingerprint) ranks.push_back(island[place]);
    }
    return ranks;
}

struct kernel_wait {
    signature call;
    std::vector<int> awaited;
    std::vector<int> differing;

    /// Nothing unless a kernel of one of `calls` waits.
    static std::optional<kernel_wait> among(std::span<const signature> calls, peer_signals& signals,
                                            std::span<const int> island) {
        for (const signature& each : calls) {
            const std::uint32_t fingerprint = flag_fingerprint(each);
            kernel_wait found{each, ranks_marked(signals.awaited, fingerprint, island),
                              ranks_marked(signals.differing, fingerprint, island)};
            if (!found.awaited.empty() || !found.differing.empty()) return found;
        }
        return std::nullopt;
    }

    /// What the flags alone tell. The hosts' records tell more, unless the ranks replay different graphs.
    [[nodiscard]] fault as_mismatch(const group_members& members, std::span<const int> island) const {
        majority_vote sides;
        for (const int rank : island) {
            const auto agrees = [&](int other) { return contains(differing, other) == contains(differing, rank); };
            if (!contains(awaited, rank)) sides.add(rank, agrees);
        }
        fault found{error_kind::mismatch, members.to_world(sides.at_fault()), concat("call ", call.number)};
        for (const std::vector<int>& side : sides.all()) {
            found.lines.push_back({members.to_world(side), contains(differing, side[0])
                                                               ? "another call, such as one of another graph"
                                                               : call.text()});
        }
        return found;
    }
};

}  // namespace tutti::detail
