// The barrier at the start of a group that only its members make. It takes control messages of that group alone, so it
// works after another group has failed, and fails no other.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <vector>

#include "tutti/control/blame.hpp"
#include "tutti/control/failure_detector.hpp"
#include "tutti/control/status_query.hpp"

namespace tutti::detail {

/// Returns once every member keeps the group's messages. It calls `check` ten times a second, which may throw.
inline void await_members(group_state& made, duration timeout, const std::function<void()>& check) {
    const group_members& members = made.members();
    std::vector<int> missing = ranks_where(members.size(), [&](int peer) { return peer != members.self(); });
    const auto blame_for = [&](error_kind kind, const std::vector<int>& ranks) {
        return fault{kind, members.to_world(ranks), "the new group", timeout};
    };
    // A rank that is not here yet drops the first hello, so it gets another when its own has come.
    const auto answer = [&](int peer) {
        const bool is_here = members.box().has_hello_from(peer);
        if (is_here) members.send(peer, control_message::subject::hello, "");
        return is_here;
    };
    for (const int peer : missing) members.send(peer, control_message::subject::hello, "");
    wait_timer timer{timeout};
    for (liveness_probe probe(clock::now());; check()) {
        const std::uint32_t ticket = made.bell().take_ticket();
        std::vector<int> ended = ranks_where(members.size(), [&](int peer) { return members.has_ended(peer); });
        std::erase_if(missing, answer);
        if (missing.empty()) return;
        if (made.adopt_peer_failure()) made.throw_if_failed();
        std::erase_if(ended, [&](int peer) { return !contains(missing, peer); });
        if (!ended.empty()) throw made.fail(blame_for(error_kind::died, ended));

        const instant now = clock::now();
        timer.update(now);
        if (timer.first_ping.passed(now)) {
            const std::vector<int> silent = probe.silent_among(members, missing, 0, members.longest_silence(), now);
            if (!silent.empty()) throw made.fail(blame_for(error_kind::silent, silent));
        }
        if (timer.limit.passed(now)) throw made.fail(blame_for(error_kind::timeout, missing));
        if (timer.warning.next.passed(now)) {
            timer.warning.advance(now);
            const bool is_lowest_here =
                std::ranges::lower_bound(missing, members.self()) - missing.begin() == members.self();
            if (is_lowest_here) made.warn(fault_wording(blame_for(error_kind::timeout, missing), members).as_warning());
        }
        made.bell().sleep(ticket, std::chrono::milliseconds(100));
    }
}

}  // namespace tutti::detail
