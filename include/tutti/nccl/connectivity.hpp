#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "tutti/algorithm/rank_layout.hpp"
#include "tutti/core/lists.hpp"
#include "tutti/core/text.hpp"

namespace tutti::detail {

/// What start-up has found to work between a group's GPUs.
struct connectivity {
    std::vector<int> cliques;     ///< for each rank, the first of those that NCCL joins it with
    bool stream_waits = true;     ///< the stream waits for the proxy; else the caller does
    bool stream_words = true;     ///< streams can write and await words in pinned memory
    bool shares_context = false;  ///< with another rank, so that work of either may hold up the other's

    /// Whether some pair of ranks has only host memory between them.
    [[nodiscard]] bool stages() const {
        return std::any_of(cliques.begin(), cliques.end(), [](int first) { return first != 0; });
    }

    /// "NCCL inside ranks 0-1 | ranks 2-3, host memory between them"
    [[nodiscard]] std::string describe() const {
        if (!stages()) return cliques.size() == 1 ? "one GPU" : "NCCL between all GPUs";
        std::string joined;
        for (int first = 0; first < std::ssize(cliques); ++first) {
            std::vector<int> members = counting(static_cast<int>(cliques.size()));
            std::erase_if(members, [&](int rank) { return cliques[static_cast<std::size_t>(rank)] != first; });
            if (members.size() > 1) joined += concat(joined.empty() ? "" : " | ", name_ranks(members));
        }
        return joined.empty() ? "host memory between all GPUs"
                              : concat("NCCL inside ", joined, ", and host memory elsewhere");
    }
};

}  // namespace tutti::detail
