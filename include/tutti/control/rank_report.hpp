// What a rank tells `tutti status`. All its ranks are world ranks.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/core/record.hpp"

namespace tutti::detail {

/// How one rank's TCP connections to a peer have done since start-up.
struct link_counters {
    std::uint64_t lost_connections = 0;
    std::uint64_t damaged_frames = 0;
    /// What has been sent in full packets, and how long the path, and not the peer, took over it.
    std::uint64_t timed_bytes = 0;
    std::uint64_t timed_microseconds = 0;
    std::uint64_t full_microseconds = 0;  ///< in which the path held data back, by samples
    std::array<char, 16> interface{};
};

struct rank_report {
    struct group_progress {
        std::uint64_t id = 0;
        std::uint64_t reached = 0;  ///< the number of its latest collective
    };

    /// With all the ranks of one host. The times in `sending`, and their bytes, are of the recent past.
    struct host_traffic {
        std::int64_t host = 0;  ///< the lowest rank on it
        std::uint64_t received = 0;
        link_counters sending{};
    };

    std::string last_call{};
    std::string failure{};  ///< of the group of that call
    bool is_waiting = false;
    group_progress waits_in{};   ///< the collective that it has not finished, if any
    std::vector<int> awaited{};  ///< known only once a wait is long
    std::vector<group_progress> groups{};
    std::uint64_t recent_microseconds = 0;  ///< the length of the recent past
    std::uint64_t waited_microseconds = 0;  ///< in that
    std::vector<host_traffic> traffic{};

    [[nodiscard]] std::string encode() const {
        record_writer record;
        record.put_text(last_call).put_text(failure).put<std::uint8_t>(is_waiting ? 1 : 0).put(waits_in);
        record.put_list(awaited).put_list(groups).put(recent_microseconds).put(waited_microseconds);
        return record.put_list(traffic).bytes();
    }

    static rank_report decode(std::string_view bytes) {
        record_reader record(bytes);
        return {std::string(record.get_text()),
                std::string(record.get_text()),
                record.get<std::uint8_t>() != 0,
                record.get<group_progress>(),
                record.get_list<std::vector<int>>(),
                record.get_list<std::vector<group_progress>>(),
                record.get<std::uint64_t>(),
                record.get<std::uint64_t>(),
                record.get_list<std::vector<host_traffic>>()};
    }
};

}  // namespace tutti::detail
