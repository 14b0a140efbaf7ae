// How `tutti status` talks to a rank, over a Unix socket that only the rank's own user may use:
//
//   the rank     a job_roster
//   the command  any message, to one rank of each job
//   that rank    a control_message with a rank_report, for each rank that answers it
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/bootstrap/peer_info.hpp"
#include "tutti/bootstrap/protocol.hpp"

namespace tutti::detail {

/// Of an abstract socket's name. A number for the job follows, a dash, and a random one that no other user can take.
inline constexpr std::string_view status_prefix = "tutti-status-";

struct job_roster {
    std::vector<peer_entry> ranks{};
    std::vector<int> ended{};

    [[nodiscard]] std::string encode() const {
        record_writer record;
        record.put(protocol_version).put_list(ended).put(std::uint64_t{ranks.size()});
        for (const peer_entry& each : ranks) record.put_text(each.process_name).put(each.host);
        return record.bytes();
    }

    static job_roster decode(std::string_view bytes) {
        record_reader record(bytes);
        if (record.get<std::uint32_t>() != protocol_version) fail("it runs another release of tutti");
        job_roster read{.ended = record.get_list<std::vector<int>>()};
        for (auto left = record.get<std::uint64_t>(); left > 0; --left)
            read.ranks.push_back({std::string(record.get_text()), record.get<int>()});
        return read;
    }
};

}  // namespace tutti::detail
