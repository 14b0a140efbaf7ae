#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "tutti/control/group_state.hpp"
#include "tutti/control/rank_report.hpp"
#include "tutti/group/network_thread.hpp"

namespace tutti::detail {

/// Makes a rank's report from counters that its other threads keep anyway. One thread uses it.
class rank_reporter {
public:
    /// The recent past of a report is from one to two of these long, or else the whole life of the job.
    static constexpr std::chrono::seconds period{30};

    /// `peers` and `network`, which may be null, must outlive it.
    rank_reporter(std::shared_ptr<related_groups> groups, const std::vector<peer_entry>& peers,
                  const network_thread* network)
        : groups_(std::move(groups)), peers_(&peers), network_(network), older_(read_totals()), newer_(older_) {}

    /// Returns when to call it again.
    deadline forget_the_distant_past() {
        if (clock::now() - newer_.at >= period) older_ = std::exchange(newer_, read_totals());
        return deadline(period, newer_.at);
    }

    [[nodiscard]] rank_report report() {
        const totals now = read_totals();
        const std::chrono::nanoseconds recent = now.at - older_.at;
        rank_report made{.recent_microseconds = static_cast<std::uint64_t>(recent.count()) / 1000,
                         .waited_microseconds = (now.waited_nanoseconds - older_.waited_nanoseconds) / 1000};
        std::map<int, rank_report::host_traffic> by_host;
        groups_->activity.inspect([&](const auto& groups, const rank_activity::byte_counts& earlier) {
            const auto add = [&](const rank_activity::byte_counts& received) {
                for (const auto& [peer, bytes] : received) by_host[host_of(peer)].received += bytes;
            };
            add(earlier);
            for (const group_state* each : groups) add(each->received());
            describe_calls(groups, made);
        });
        for (const auto& [peer, own] : now.links) {
            const link_counters& before = older_.links[peer];
            link_counters& all = by_host[host_of(peer)].sending;
            all.lost_connections += own.lost_connections;
            all.damaged_frames += own.damaged_frames;
            all.timed_bytes += own.timed_bytes - before.timed_bytes;
            all.timed_microseconds =
                std::max(all.timed_microseconds, own.timed_microseconds - before.timed_microseconds);
            all.full_microseconds = std::max(all.full_microseconds, own.full_microseconds - before.full_microseconds);
            all.interface = own.interface;
        }
        for (const auto& [host, each] : by_host) made.traffic.push_back({host, each.received, each.sending});
        return made;
    }

private:
    struct totals {
        instant at;
        std::uint64_t waited_nanoseconds;
        std::map<int, link_counters> links{};
    };

    [[nodiscard]] int host_of(int rank) const { return (*peers_)[static_cast<std::size_t>(rank)].host; }

    [[nodiscard]] totals read_totals() const {
        totals now{clock::now(), groups_->activity.waited_nanoseconds};
        for (int peer = 0; network_ != nullptr && peer < std::ssize(*peers_); ++peer) {
            if (tcp_session* session = network_->session(peer))
                now.links[peer] = session->with_connections([](const connection_set& wire) { return wire.counters; });
        }
        return now;
    }

    /// A group that waits is shown before that of the latest call.
    void describe_calls(const std::vector<const group_state*>& groups, rank_report& made) const {
        const group_state* shown = nullptr;
        for (const group_state* each : groups) {
            const std::uint64_t reached = each->members().box().recorder.reached();
            made.groups.push_back({each->members().id(), reached});
            const bool in_collective = reached > each->finished(call_kind::barrier);
            if (!each->failed() && (in_collective || each->is_stalled())) {
                shown = each;
                made.is_waiting = true;
                made.waits_in = in_collective ? made.groups.back() : rank_report::group_progress{};
            }
            if (!made.is_waiting && each == groups_->activity.latest) shown = each;
        }
        if (shown == nullptr) return;
        const rank_status own = shown->members().box().own_status({}, {});
        if (own.last.number != 0) made.last_call = own.last.numbered_text();
        made.awaited = shown->members().to_world(own.awaited);
        if (const std::optional<fault> cause = shown->failure())
            made.failure = cause_of(fault_wording(*cause, shown->members()).as_error());
    }

    std::shared_ptr<related_groups> groups_;
    const std::vector<peer_entry>* peers_;
    const network_thread* network_;
    totals older_;
    totals newer_;
};

}  // namespace tutti::detail
