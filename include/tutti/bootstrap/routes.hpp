// Which host of each pair dials the other, and at which address.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "tutti/bootstrap/peer_info.hpp"

namespace tutti::detail {

// NOLINTNEXTLINE(performance-enum-size): leaves no padding
enum class carries : std::uint16_t { nothing, small_packets, everything };

/// A host goes by its first rank.
struct host_route {
    std::int32_t from = 0;  ///< the host that dials
    std::int32_t to = 0;
    std::uint32_t megabits = 0;    ///< of the slower end; 0 if either is not known
    std::uint32_t round_trip = 0;  ///< in microseconds, once it works
    std::uint32_t one_way = 0;     ///< 1 if the other host has been refused when it dialled this one
    std::uint16_t via_root = 0;    ///< 1 on the network on which ranks met, which so wins a tie
    std::uint16_t tunnel = 0;      ///< 1 if either end is one
    std::uint16_t near = 0;        ///< 1 if `address` is to the host that dials, or the user named a far one
    std::uint16_t encrypted = 0;
    std::uint16_t translated = 0;  ///< 1 if the other host does not know itself by `address`
    endpoint address{};
    endpoint source{};
    carries load = carries::nothing;

    [[nodiscard]] bool works() const { return load == carries::everything; }
    [[nodiscard]] auto score() const { return std::tuple(near, tunnel == 0, megabits, via_root); }
    [[nodiscard]] bool is_better_than(const host_route& other) const {
        return load != other.load ? load > other.load : score() > other.score();
    }
};

/// One address of another host, as this one tried it.
struct path_result {
    host_route route;
    interface_address own;    ///< all zeros where there is no route
    interface_address other;  ///< has no interface if it is an address that the other host does not know itself by
    std::string outcome{};    ///< "no answer" also where a path as good had worked before this one did
};

/// What start-up has learnt of the network, whether or not it went on to fail.
struct network_findings {
    job_map job;                                ///< with every host's addresses and interfaces
    std::vector<path_result> paths{};           ///< only on the first rank of a host
    std::vector<host_route> routes{};           ///< by rank: the one chosen between this host and that rank's
    std::vector<std::vector<endpoint>> used{};  ///< by a host's first rank: its ends of the routes, with its port
    bool keyless = false;
    std::string job_key{};  ///< as in `credentials`, once start-up has succeeded
    // Over the routes of all pairs of hosts:
    std::uint32_t longest_round_trip = 0;
    bool encrypts = false;
    std::vector<std::uint32_t> megabits{};  ///< by a host's first rank: the most of its routes
};

/// What the first rank of a host tells all others, with an entry for each host.
struct route_report {
    /// An error shows the first few pairs of hosts that have no path.
    static constexpr int most_shown = 4;

    std::vector<host_route> best;       ///< in either direction
    std::vector<std::string> failures;  ///< a line for each address tried, where none works

    [[nodiscard]] std::string encode() const {
        record_writer record;
        record.put_list(best);
        for (const std::string& lines : failures) record.put_text(lines);
        return record.bytes();
    }

    static route_report decode(std::string_view bytes, std::size_t hosts) {
        record_reader record(bytes);
        route_report read{record.get_list<std::vector<host_route>>(), {}};
        if (read.best.size() != hosts) fail("a rank reports on hosts that do not exist");
        while (read.failures.size() < hosts) read.failures.emplace_back(record.get_text());
        return read;
    }
};

inline std::vector<int> hosts_of(const job_map& job) {
    std::vector<int> hosts;
    for (int rank = 0; rank < job.size(); ++rank) {
        if (job.host_of(rank) == rank) hosts.push_back(rank);
    }
    return hosts;
}

inline std::string describe_no_path(const job_map& job, int one, int other, carries load, std::string_view lines) {
    const std::string advice =
        load == carries::small_packets
            ? "Give both hosts, and every switch and tunnel between them, the same MTU."
            : concat("Open TCP port ", job.host_info_of(one).near.port, " on the host of rank ", one, ", or port ",
                     job.host_info_of(other).near.port, " on that of rank ", other, ". TUTTI_PORT fixes the port.");
    return concat("no path between the hosts of ", job.name(one), " and ", job.name(other), lines, "\n", advice);
}

inline void note_route(network_findings& found, const host_route& route, std::size_t from, std::size_t to) {
    add_once(found.used[from], route.source.at_port(found.job.hosts[from].near.port));
    add_once(found.used[to], route.address);
    found.longest_round_trip = std::max(found.longest_round_trip, route.round_trip);
    found.encrypts = found.encrypts || route.encrypted != 0;
    for (const std::size_t host : {from, to}) found.megabits[host] = std::max(found.megabits[host], route.megabits);
}

/// The hosts that lack most paths are at fault.
[[noreturn]] inline void fail_without_paths(const job_map& job, const std::vector<int>& lacking, int broken,
                                            std::string text) {
    const int most = *std::max_element(lacking.begin(), lacking.end());
    if (broken > route_report::most_shown) text += concat("\nIn all, ", broken, " pairs of hosts have no path.");
    throw error(error_kind::connection, text.substr(1), ranks_where(job.size(), [&](int rank) {
                    return lacking[static_cast<std::size_t>(job.host_of(rank))] == most;
                }));
}

inline host_route better_route(const host_route& one, const host_route& other) {
    return one.is_better_than(other) ? one : other;
}

/// The same on every rank, from every rank's record.
inline void choose_routes(network_findings& found, const std::vector<std::string>& records) {
    const job_map& job = found.job;
    const std::vector<int> hosts = hosts_of(job);
    std::vector<route_report> reports;
    reports.reserve(hosts.size());
    for (const int host : hosts)
        reports.push_back(route_report::decode(records[static_cast<std::size_t>(host)], hosts.size()));
    found.routes = std::vector<host_route>(job.peers.size());
    found.used = std::vector<std::vector<endpoint>>(job.peers.size());
    found.megabits = std::vector<std::uint32_t>(job.peers.size());
    std::vector<int> lacking(job.peers.size());
    std::string text;
    int broken = 0;
    for (std::size_t a = 0; a < hosts.size(); ++a) {
        for (std::size_t b = a + 1; b < hosts.size(); ++b) {
            host_route best = better_route(reports[a].best[b], reports[b].best[a]);
            best.one_way = best.from == hosts[a] ? reports[b].best[a].one_way : reports[a].best[b].one_way;
            const auto first = static_cast<std::size_t>(hosts[a]);
            const auto second = static_cast<std::size_t>(hosts[b]);
            if (hosts[a] == job.host_of(job.rank)) found.routes[second] = best;
            if (hosts[b] == job.host_of(job.rank)) found.routes[first] = best;
            if (best.works()) {
                best.from == hosts[a] ? note_route(found, best, first, second) : note_route(found, best, second, first);
                continue;
            }
            ++lacking[first], ++lacking[second];
            if (++broken > route_report::most_shown) continue;
            text += concat("\n", describe_no_path(job, hosts[a], hosts[b], best.load,
                                                  reports[a].failures[b] + reports[b].failures[a]));
        }
    }
    for (int rank = 0; rank < job.size(); ++rank)
        found.routes[static_cast<std::size_t>(rank)] = found.routes[static_cast<std::size_t>(job.host_of(rank))];
    if (broken > 0) fail_without_paths(job, lacking, broken, text);
}

}  // namespace tutti::detail
