#include "doctor/links.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <tutti/group/context.hpp>
#include <tutti/os/rdma_adapters.hpp>
#include <vector>

#include "doctor/hosts.hpp"

namespace tutti::tools {
namespace {

using detail::concat;

std::string with_one_decimal(double value) {
    std::array<char, 32> text{};
    static_cast<void>(std::snprintf(text.data(), text.size(), "%.1f", value));
    return text.data();
}

/// Half of the median round trip.
duration latency_to(communicator& world, int peer) {
    std::array<duration, 101> trips{};
    std::array<char, 1> ping{};
    for (duration& trip : trips) {
        const auto began = detail::clock::now();
        if (world.rank() < peer) world.send(ping, peer);
        world.recv(ping, peer);
        if (world.rank() > peer) world.send(ping, peer);
        trip = detail::clock::now() - began;
    }
    std::ranges::sort(trips);
    return trips[trips.size() / 2] / 2;
}

/// Megabytes a second, the same at both ends. Transfers grow until one takes long enough to tell, so that a slow link
/// costs no more time than a fast one.
double bandwidth(communicator& world, int from, int to) {
    constexpr std::size_t largest = 16 << 20;
    constexpr duration long_enough = std::chrono::milliseconds(100);
    for (std::size_t bytes = 64 << 10;; bytes *= 4) {
        std::vector<char> data(bytes);
        std::array<duration, 1> took{};
        if (world.rank() == from) {
            world.recv(took, to);  // the receiver is ready
            const auto began = detail::clock::now();
            world.send(data, to);
            world.recv(took, to);
            took[0] = detail::clock::now() - began;
            world.send(took, to);
        } else {
            world.send(took, from);
            world.recv(data, from);
            world.send(took, from);
            world.recv(took, from);
        }
        if (bytes == largest || took[0] >= long_enough) return static_cast<double>(bytes) / 1e6 / took[0].count();
    }
}

/// Both ranks call it, and the lower one keeps the result.
void measure(communicator& world, int peer, std::vector<link_result>& own) {
    const int low = std::min(world.rank(), peer);
    const int high = std::max(world.rank(), peer);
    const link_result found{low, high, latency_to(world, peer).count() * 1e6, bandwidth(world, low, high),
                            bandwidth(world, high, low)};
    if (world.rank() == low) own.push_back(found);
}

/// Every rank gets all results.
std::vector<link_result> measure_all(const checklist& list) {
    communicator& world = list.world();
    const std::vector<std::vector<int>> hosts = ranks_by_host(world);
    const auto host = static_cast<std::size_t>(detail::access::group_of(world)->position.host);
    std::vector<link_result> own;
    if (world.local_size() > 1 && world.local_rank() < 2)
        measure(world, hosts[host][1 - static_cast<std::size_t>(world.local_rank())], own);
    // Hosts whose numbers add up to the round are a pair, so that no host's link serves two measurements at once.
    for (std::size_t round = 0; round < hosts.size(); ++round) {
        world.barrier();
        const int peer = hosts[(round + hosts.size() - host) % hosts.size()][0];
        if (world.local_rank() == 0 && peer != world.rank()) measure(world, peer, own);
    }
    std::vector<std::size_t> counts(static_cast<std::size_t>(world.size()));
    world.all_gather(std::array{own.size()}, counts);
    std::vector<link_result> all(std::reduce(counts.begin(), counts.end()));
    world.all_gather(own, all, counts);
    return all;
}

/// Returns whether any link between hosts is slow, either way, beside the fastest.
bool mark_slow(std::vector<link_result>& all, const detail::job_map& job) {
    constexpr double least_ratio = 5;
    const auto joins_hosts = [&](const link_result& one) { return job.host_of(one.low) != job.host_of(one.high); };
    double fastest = 0;
    for (const link_result& each : all) {
        if (joins_hosts(each)) fastest = std::max({fastest, each.there, each.back});
    }
    for (link_result& each : all)
        each.is_slow = joins_hosts(each) && least_ratio * std::min(each.there, each.back) < fastest;
    return std::ranges::any_of(all, &link_result::is_slow);
}

/// A link may have been slow only because its host was busy, so it gets more chances.
std::vector<link_result> measure_best(const checklist& list, const detail::job_map& job) {
    constexpr int most_passes = 4;
    std::vector<link_result> best = measure_all(list);
    for (int passes = 1; mark_slow(best, job) && passes < most_passes; ++passes) {
        const std::vector<link_result> again = measure_all(list);
        for (std::size_t i = 0; i < best.size(); ++i) {
            best[i].there = std::max(best[i].there, again[i].there);
            best[i].back = std::max(best[i].back, again[i].back);
        }
    }
    return best;
}

/// On the lower of its ranks.
std::string describe_link(communicator& world, const link_result& one, const detail::network_findings& found) {
    std::string path = "shared memory";
    if (detail::access::group_of(world)->connections()->session(one.high) != nullptr) path = "TCP inside their host";
    if (found.job.host_of(one.low) != found.job.host_of(one.high)) {
        const detail::host_route& route = found.routes[static_cast<std::size_t>(one.high)];
        path = concat("rank ", route.from, " dials ", route.address.text());
    }
    return concat("\nranks ", one.low, " and ", one.high, ": ", path, "; ", with_one_decimal(one.microseconds), " us, ",
                  with_one_decimal(one.there), " MB/s there and ", with_one_decimal(one.back), " back",
                  one.is_slow ? "; SLOW" : "");
}

std::string note_on_infiniband(const checklist& list) {
    const bool has_port = std::ranges::any_of(detail::rdma_adapters("/sys"), &detail::rdma_adapter::has_infiniband);
    const std::vector<std::string> all = list.from_every_rank(has_port ? "active" : "");
    const std::vector<int> ranks = detail::ranks_where(
        list.world().size(), [&](int rank) { return !all[static_cast<std::size_t>(rank)].empty(); });
    if (ranks.empty() || list.world().local_size() == list.world().size()) return "";
    return concat("\nData in host memory goes over TCP, though there is an active InfiniBand port beside ",
                  detail::name_ranks(ranks),
                  ".\nFor RDMA, start with tutti::mpi::init under an MPI that has it. NCCL uses it for data on GPUs.");
}

}  // namespace

void check_links(checklist& list, const detail::network_findings& found) {
    communicator& world = list.world();
    const std::string_view skip_reason = world.size() == 1 ? "one rank; start it as you start your job" : "";
    list.run("links", skip_reason, "", [&] {
        const std::vector<link_result> links = measure_best(list, found.job);
        list.results().add(links);
        std::string own;
        bool has_slow_link = false;
        for (const link_result& each : links) {
            if (each.low == world.rank()) own += describe_link(world, each, found);
            has_slow_link = has_slow_link || (each.is_slow && (each.low == world.rank() || each.high == world.rank()));
        }
        std::string all;
        for (const std::string& each : list.from_every_rank(own)) all += each;
        all += note_on_infiniband(list);
        if (has_slow_link) {
            detail::fail("a link has under a fifth of the speed of the fastest", all,
                         "\nIf those hosts are not far apart, check their cables, switch ports and ethtool's speed. "
                         "TUTTI_INTERFACES chooses another network.");
        }
        return all;
    });
}

std::string describe_paths(const detail::network_findings& found) {
    std::string lines;
    for (const detail::path_result& each : found.paths)
        lines += concat("\n  to rank ", each.route.to, " at ", each.route.address.text(), ": ", each.outcome);
    return lines;
}

}  // namespace tutti::tools
