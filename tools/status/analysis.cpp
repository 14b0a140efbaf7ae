#include "status/analysis.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <tutti/control/blame.hpp>

#include "topo/naming.hpp"

namespace tutti::tools {
namespace {

using detail::rank_report;

job_status::rank describe_rank(const job_answers& answers, std::size_t rank) {
    constexpr std::string_view between = ", pid ";
    const std::string& name = answers.roster.ranks[rank].process_name;
    const std::size_t end = std::min(name.rfind(between), name.size());
    job_status::rank one{
        printable(name.substr(0, end)),
        detail::parse_number<int>(name.substr(std::min(end + between.size(), name.size()))).value_or(0)};
    const std::optional<rank_report>& said = answers.reports[rank];
    if (!said) {
        one.state = detail::contains(answers.roster.ended, static_cast<int>(rank)) ? "ended" : "silent";
        return one;
    }
    one.state = said->is_waiting ? "waiting" : "computing";
    if (!said->failure.empty()) one.state = "failed";
    one.last_call = printable(said->last_call);
    one.failure = printable(detail::split(said->failure, '\n').front());
    const double recent = static_cast<double>(std::max<std::uint64_t>(said->recent_microseconds, 1));
    one.waited = std::min(static_cast<double>(said->waited_microseconds) / recent, 1.0);
    return one;
}

/// Those whose data it sleeps for, and those who have not come to its collective.
std::vector<int> directly_awaited(const job_answers& answers, const rank_report& waiter) {
    if (!waiter.is_waiting) return {};
    const auto is_behind = [&](const rank_report::group_progress& group) {
        return group.id == waiter.waits_in.id && group.reached < waiter.waits_in.reached;
    };
    return detail::ranks_where(static_cast<int>(answers.reports.size()), [&](int peer) {
        const std::optional<rank_report>& other = answers.reports[static_cast<std::size_t>(peer)];
        return detail::contains(waiter.awaited, peer) || (other && std::ranges::any_of(other->groups, is_behind));
    });
}

void follow_waits(const job_answers& answers, job_status& job) {
    std::vector<detail::rank_status> all;
    all.reserve(answers.reports.size());
    for (const std::optional<rank_report>& each : answers.reports)
        all.push_back({.awaited = each ? directly_awaited(answers, *each) : std::vector<int>()});
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
        if (all[rank].awaited.empty()) continue;
        const detail::late_ranks late = find_late_ranks(all, static_cast<int>(rank));
        job.ranks[rank].waits_for = late.in_a_cycle ? all[rank].awaited : late.ranks;
    }
}

/// An algorithm passes a delay on from rank to rank, so whom a rank waits on says little. But the rank that comes last
/// waits least, under any algorithm, and by as much as it holds the others up.
void find_straggler(job_status& job) {
    constexpr double least_share = 0.02;
    std::vector<std::pair<double, int>> waits;
    for (std::size_t rank = 0; rank < job.ranks.size(); ++rank) {
        if (const auto& share = job.ranks[rank].waited) waits.emplace_back(*share, static_cast<int>(rank));
    }
    if (waits.size() < 2) return;
    std::ranges::sort(waits);
    const double lead = waits[waits.size() / 2].first - waits[0].first;
    if (lead < least_share) return;
    job.straggler = waits[0].second;
    job.waited_for_straggler = lead;
}

/// The ranks of a host share its wire, so their bytes add up and their times overlap.
std::map<std::pair<int, int>, rank_report::host_traffic> traffic_by_hosts(const job_answers& answers) {
    std::map<std::pair<int, int>, rank_report::host_traffic> all;
    for (std::size_t rank = 0; rank < answers.reports.size(); ++rank) {
        const std::optional<rank_report>& said = answers.reports[rank];
        if (!said) continue;
        const int own = answers.roster.ranks[rank].host;
        for (const auto& [host, received, sending] : said->traffic) {
            const auto other = static_cast<int>(host);
            rank_report::host_traffic& in = all[{other, own}];
            in.received += received;
            in.sending.damaged_frames += sending.damaged_frames;
            detail::link_counters& out = all[{own, other}].sending;
            out.lost_connections += sending.lost_connections;
            out.timed_bytes += sending.timed_bytes;
            out.timed_microseconds = std::max(out.timed_microseconds, sending.timed_microseconds);
            out.full_microseconds = std::max(out.full_microseconds, sending.full_microseconds);
            out.interface = sending.interface;
        }
    }
    return all;
}

void describe_links(const job_answers& answers, job_status& job) {
    constexpr std::uint64_t enough_bytes = 1 << 20;
    constexpr std::uint64_t kernels_tick = 4000;
    for (const auto& [hosts, traffic] : traffic_by_hosts(answers)) {
        const auto name_of = [&](int host) { return job.ranks.at(static_cast<std::size_t>(host)).host; };
        const auto& [lost, damaged, bytes, microseconds, full, letters] = traffic.sending;
        if (traffic.received + lost + damaged + bytes + full == 0) continue;
        job_status::link& one = job.links.emplace_back(job_status::link{name_of(hosts.first), name_of(hosts.second),
                                                                        printable(detail::text_of_field(letters)),
                                                                        traffic.received, lost, damaged});
        if (bytes < enough_bytes || hosts.first == hosts.second) continue;
        const double seconds = static_cast<double>(std::max(microseconds, kernels_tick)) / 1e6;
        one.recent_bytes = static_cast<double>(bytes);
        one.speed = one.recent_bytes / seconds;
        one.full = std::min(static_cast<double>(full) / 1e6 / job.recent_seconds, 1.0);
    }
}

/// A link that a slow one feeds seems slow too, but is seldom full. So its speed may be no measure for the others, and
/// then what it carries without filling up is.
void find_slow_links(job_status& job) {
    constexpr double least_seconds = 2;
    for (job_status::link& own : job.links) {
        if (!own.speed || own.full * job.recent_seconds < least_seconds) continue;
        own.is_slow = std::ranges::any_of(job.links, [&, speed = *own.speed](const job_status::link& other) {
            return (own.full > 0.15 && other.speed > 4 * speed) ||
                   (own.full > 0.3 && other.full < own.full / 5 && other.recent_bytes > 0.9 * own.recent_bytes);
        });
    }
}

}  // namespace

job_status analyse(const job_answers& answers) {
    job_status job{answers.pids, answers.problem};
    for (std::size_t rank = 0; rank < answers.reports.size(); ++rank) {
        job.ranks.push_back(describe_rank(answers, rank));
        if (const std::optional<rank_report>& said = answers.reports[rank])
            job.recent_seconds = std::max(job.recent_seconds, static_cast<double>(said->recent_microseconds) / 1e6);
    }
    follow_waits(answers, job);
    find_straggler(job);
    describe_links(answers, job);
    find_slow_links(job);
    return job;
}

}  // namespace tutti::tools
