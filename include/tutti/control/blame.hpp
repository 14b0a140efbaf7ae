// Who is at fault when a call cannot end.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/control/group_state.hpp"

namespace tutti::detail {

/// No rank ends such a call before every rank has begun it.
constexpr bool needs_every_rank(call_kind kind) { return !is_pair(kind) && !has_root(kind); }

/// A fault of `ranks`, with the latest call that this rank knows each of the first few to have made. It knows what a
/// rank has said, and that all have made a call which needs them all and has ended here.
inline fault blame(const group_state& state, error_kind kind, const std::vector<int>& ranks, std::string call,
                   duration waited = {}) {
    constexpr std::size_t most_lines = 8;
    const group_members& members = state.members();
    signature by_all;
    for (const signature& each :
         members.box().recorder.up_to(state.finished(call_kind::barrier), flight_recorder::capacity)) {
        if (by_all.number == 0 && needs_every_rank(each.kind)) by_all = each;
    }
    fault found{kind, members.to_world(ranks), std::move(call), waited};
    found.unproved = std::any_of(ranks.begin(), ranks.end(),
                                 [&](int rank) { return members.has_ended(rank) && !members.is_proved_ended(rank); });
    for (std::size_t i = 0; i < std::min(ranks.size(), most_lines); ++i) {
        const goodbye* last = members.box().goodbye_of(ranks[i]);
        const rank_status said = last != nullptr ? last->status : members.box().status_of(ranks[i]);
        const signature& known = said.has_group && said.reached >= by_all.number ? said.last : by_all;
        found.lines.push_back({members.to_world({ranks[i]}), known.number == 0
                                                                 ? "last call: none is known"
                                                                 : "last known call: " + known.numbered_text()});
    }
    return found;
}

struct late_ranks {
    std::vector<int> ranks;
    bool in_a_cycle = false;
    std::vector<int> reached{};  ///< all that the waits lead through
};

/// Follows the waits from `self` to the ranks that wait for nobody. A rank that sleeps in a collective also waits for
/// all who have not come to it. Where the waits only go round in a cycle, it returns the ranks on that.
inline late_ranks find_late_ranks(const std::vector<rank_status>& all, int self) {
    std::vector<int> reached{self};
    std::vector<bool> awaited(all.size());
    late_ranks late;
    for (std::size_t next = 0; next < reached.size(); ++next) {
        const rank_status& waiter = all[static_cast<std::size_t>(reached[next])];
        if (waiter.awaited.empty()) add_in_order(late.ranks, reached[next]);
        const auto follow = [&](int peer) {
            const auto at = static_cast<std::size_t>(peer);
            if (at >= all.size() || awaited[at]) return;
            awaited[at] = true;
            if (peer != self) reached.push_back(peer);
        };
        for (const int peer : waiter.awaited) follow(peer);
        for (std::size_t peer = 0; waiter.stalled_in != 0 && peer < all.size(); ++peer) {
            if (all[peer].serial != 0 && all[peer].reached < waiter.stalled_in) follow(static_cast<int>(peer));
        }
    }
    late.in_a_cycle = late.ranks.empty();
    for (const int rank : reached) {
        if (late.in_a_cycle && awaited[static_cast<std::size_t>(rank)]) add_in_order(late.ranks, rank);
    }
    late.reached = std::move(reached);
    return late;
}

/// For a call that has waited long though every rank answers. If the ranks that the waits lead to have come to the
/// call, the network holds it up, and the slowest link that has a message half way is named.
inline fault blame_the_wait(const group_state& state, const std::vector<rank_status>& all, std::string call,
                            duration timeout) {
    const group_members& members = state.members();
    const late_ranks late = find_late_ranks(all, members.self());
    const std::uint64_t collective = all[static_cast<std::size_t>(members.self())].stalled_in;
    transit link;
    int waiter = 0;
    for (const int rank : late.reached) {
        const transit& its = all[static_cast<std::size_t>(rank)].slowest;
        if (!its.is_slower_than(link) || !contains(late.reached, its.peer)) continue;
        link = its;
        waiter = rank;
    }
    const auto has_come = [&](int rank) {
        const rank_status& its = all[static_cast<std::size_t>(rank)];
        if (collective == 0) return link.peer >= 0 && (late.in_a_cycle || rank == link.peer);
        return its.reached >= collective && (its.awaited.empty() ? link.peer >= 0 : its.stalled_in != 0);
    };
    if (!std::all_of(late.ranks.begin(), late.ranks.end(), has_come))
        return blame(state, late.in_a_cycle ? error_kind::deadlock : error_kind::timeout, late.ranks, std::move(call),
                     timeout);
    fault found{error_kind::timeout, members.to_world(late.ranks), std::move(call), timeout};
    found.link = "all are in the call, and their data does not arrive";
    if (link.peer < 0) return found;
    found.ranks = members.to_world({waiter, link.peer});
    found.link = concat(text_of_field(link.interface), " has moved ", link.bytes / 1000, " kB in the last ",
                        name_duration(std::chrono::milliseconds(link.milliseconds)), ", at ",
                        link.bytes_a_second() / 1000, " kB/s");
    return found;
}

/// Follows the waits from the GPU of `self` to those that are in none of the group's calls. It finds none where all
/// are in the call, wait for each other, or cannot tell.
inline std::vector<int> find_late_gpus(const std::vector<rank_status>& all, int self) {
    using enum gpu_status::place;
    const auto gpu_of = [&](int rank) -> const gpu_status& { return all[static_cast<std::size_t>(rank)].gpu; };
    std::vector<int> reached{self};
    std::vector<int> late;
    for (std::size_t next = 0; next < reached.size(); ++next) {
        const gpu_status& waiter = gpu_of(reached[next]);
        if (waiter.is == between_calls) add_in_order(late, reached[next]);
        if (waiter.is != in_call && waiter.is != in_graph) continue;
        for (int peer = 0; peer < std::ssize(all); ++peer) {
            const bool is_behind = waiter.is == in_graph || gpu_of(peer).reached < waiter.reached;
            const bool is_awaited = waiter.peers.empty() ? is_behind : contains(waiter.peers, peer);
            if (is_awaited && !contains(reached, peer)) reached.push_back(peer);
        }
    }
    return late;
}

}  // namespace tutti::detail
