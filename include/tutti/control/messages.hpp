// What ranks tell each other outside the data path.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/control/fault.hpp"
#include "tutti/core/record.hpp"
#include "tutti/core/signature.hpp"
#include "tutti/os/shared_memory.hpp"

namespace tutti::detail {

struct control_message {
    enum class subject : std::uint8_t {
        memory,
        goodbye,
        status_request,
        status,
        hello,  ///< the sender has made the group, and so keeps its messages
        proposal,
        // These belong to no group, and number ranks as the world does.
        report_request,
        report,      ///< for `tutti status`
        left_out,    ///< to a neighbour: the sender may go on without these ranks
        connection,  ///< to a neighbour: a socket that the sender has accepted for it
        leaving,     ///< the sender's last message, with the number of its last message of data
        ended,       ///< a neighbour of the sender's has
    };

    std::uint64_t group = 0;  ///< its id, which is the same on all its ranks
    int from = 0;             ///< a rank of that group
    subject about = subject::memory;
    std::string content{};
    memory_offer memory{};

    [[nodiscard]] std::string encode() const {
        return record_writer().put(group).put(from).put(about).put_text(content).bytes();
    }

    static control_message decode(std::string_view bytes) {
        record_reader record(bytes);
        return {record.get<std::uint64_t>(), record.get<int>(), record.get<subject>(), std::string(record.get_text())};
    }
};

/// Asks a rank where it stands. Whatever receives its control messages answers, so a rank that is busy still does.
struct status_request {
    std::uint64_t serial = 0;
    std::uint64_t up_to = 0;  ///< the collective that the sender is in
    int to = 0;               ///< the rank that is asked, which may have forgotten the group
    int snapshot = 0;         ///< 1 asks for the answer that the rank gives to all who are about to blame someone
};

/// Where a rank's GPU stands among the calls of a group.
struct gpu_status {
    enum class place : std::uint8_t { unknown, between_calls, in_call, in_graph };

    place is = place::unknown;
    std::uint64_t reached = 0;  ///< the number of the latest collective that it has begun outside a graph
    std::vector<int> peers{};   ///< of the messages that it is in; none in a collective
};

/// A message that is half way between a rank and a peer, and how the link between them has been doing.
struct transit {
    std::int32_t peer = -1;  ///< -1 if there is none
    std::uint32_t milliseconds = 0;
    std::uint64_t bytes = 0;  ///< that the link has moved in that time
    std::array<char, 16> interface{};

    [[nodiscard]] std::uint64_t bytes_a_second() const { return bytes * 1000 / std::max(milliseconds, 1U); }
    [[nodiscard]] bool is_slower_than(const transit& other) const {
        return peer >= 0 && (other.peer < 0 || bytes_a_second() < other.bytes_a_second());
    }
};

struct rank_status {
    std::uint64_t serial = 0;      ///< of its request; 0 where there is no answer
    bool has_group = false;        ///< else the rank has destroyed its communicator, and the rest is empty
    std::uint64_t reached = 0;     ///< the number of its latest collective
    std::uint64_t stalled_in = 0;  ///< that of a collective in which it sleeps, or 0
    std::vector<int> awaited{};    ///< whom it sleeps for, in any call
    int differs_from = -1;         ///< the rank whose message did not fit its call
    signature last{};
    std::vector<signature> calls{};  ///< recent collectives, latest first
    gpu_status gpu{};
    transit slowest{};  ///< of those that it sleeps for

    [[nodiscard]] const signature* call(std::uint64_t number) const {
        for (const signature& each : calls) {
            if (each.number == number) return &each;
        }
        return nullptr;
    }

    [[nodiscard]] std::string encode() const {
        record_writer record;
        record.put(serial).put<std::uint8_t>(has_group ? 1 : 0).put(reached).put(stalled_in);
        record.put_list(awaited).put(differs_from).put(last).put_list(calls);
        return record.put(gpu.is).put(gpu.reached).put_list(gpu.peers).put(slowest).bytes();
    }

    static rank_status decode(std::string_view bytes) {
        record_reader record(bytes);
        return {record.get<std::uint64_t>(),
                record.get<std::uint8_t>() != 0,
                record.get<std::uint64_t>(),
                record.get<std::uint64_t>(),
                record.get_list<std::vector<int>>(),
                record.get<int>(),
                record.get<signature>(),
                record.get_list<std::vector<signature>>(),
                {record.get<gpu_status::place>(), record.get<std::uint64_t>(), record.get_list<std::vector<int>>()},
                record.get<transit>()};
    }
};

/// A rank's last message to a group: it leaves, or has failed. Calls that it finished can still finish everywhere.
struct goodbye {
    static constexpr std::uint64_t serial = UINT64_MAX;  ///< of its status, which answers every request

    /// Sends and receives are those with the rank that gets the goodbye.
    struct call_counts {
        std::uint64_t collectives = 0;
        std::uint64_t sends = 0;
        std::uint64_t receives = 0;
    };

    call_counts finished{};
    rank_status status{serial};
    std::optional<fault> cause{};
    bool failed = false;  ///< else the cause is that of another group, and counts only if a call needs this rank

    [[nodiscard]] std::string encode() const {
        record_writer record;
        record.put(finished)
            .put_text(status.encode())
            .put<std::uint8_t>(failed ? 1 : 0)
            .put<std::uint8_t>(cause ? 1 : 0);
        if (cause) cause->encode(record);
        return record.bytes();
    }

    static goodbye decode(std::string_view bytes) {
        record_reader record(bytes);
        goodbye read{record.get<call_counts>(), rank_status::decode(record.get_text())};
        read.failed = record.get<std::uint8_t>() != 0;
        if (record.get<std::uint8_t>() != 0 || read.failed) read.cause = fault::decode(record);
        return read;
    }
};

/// How a rank stands in `shrink`. It only ever moves down this list.
enum class member_state : std::uint8_t { alive, suspect, dead };

/// How far the step from a group to a larger world has got, as far as a rank knows. It only ever moves down this list.
enum class growth_stage : std::uint8_t {
    none,
    prepared,  ///< every member has made its part of that world
    entered,   ///< some member has gone over to it
};

/// Who a rank thinks should be in the next group.
struct proposal {
    std::uint64_t round = 0;  ///< rises with each shrink
    std::vector<member_state> ranks{};
    bool ready = false;  ///< the sender has made its part of that group
    /// The ranks that some rank has been ready to go on without. They are out for good, whoever says so.
    std::vector<int> left_out{};
    growth_stage growth = growth_stage::none;

    [[nodiscard]] bool matches(const proposal& other) const {
        return round == other.round && ranks == other.ranks && growth == other.growth;
    }

    [[nodiscard]] std::string encode() const {
        return record_writer()
            .put(round)
            .put_list(ranks)
            .put<std::uint8_t>(ready ? 1 : 0)
            .put_list(left_out)
            .put(growth)
            .bytes();
    }

    static proposal decode(std::string_view bytes) {
        record_reader record(bytes);
        return {record.get<std::uint64_t>(), record.get_list<std::vector<member_state>>(),
                record.get<std::uint8_t>() != 0, record.get_list<std::vector<int>>(), record.get<growth_stage>()};
    }
};

}  // namespace tutti::detail
