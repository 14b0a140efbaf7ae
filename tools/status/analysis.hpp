// From what the ranks say to what the user wants to know.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "status/query.hpp"

namespace tutti::tools {

/// All its text is `printable`.
struct job_status {
    struct rank {
        std::string host;
        int pid = 0;
        std::string_view state{};
        std::vector<int> waits_for{};
        std::string last_call{};
        std::string failure{};
        std::optional<double> waited{};  ///< the share of its recent time
    };

    /// One way between two hosts, or inside one.
    struct link {
        std::string from;
        std::string to;
        std::string interface{};  ///< empty for shared memory
        std::uint64_t bytes = 0;
        std::uint64_t lost_connections = 0;
        std::uint64_t damaged_frames = 0;
        std::optional<double> speed{};  ///< recent bytes a second, while it had data to move
        double recent_bytes = 0;
        double full = 0;  ///< the share of the recent time in which it held data back
        bool is_slow = false;
    };

    std::vector<int> local_pids;
    std::string problem;  ///< why there are no ranks
    std::vector<rank> ranks{};
    std::vector<link> links{};
    double recent_seconds = 0;
    std::optional<int> straggler{};
    double waited_for_straggler = 0;  ///< the share of their recent time, at the median of the other ranks
};

job_status analyse(const job_answers& answers);

}  // namespace tutti::tools
