// Which ranks share this one's host, and the port that the first of them opens for all.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/core/lean_vector.hpp"
#include "tutti/launch/dialler.hpp"
#include "tutti/launch/doorman.hpp"
#include "tutti/launch/roster.hpp"

namespace tutti::detail {

/// By the one test that counts: the rank can be handed a descriptor.
[[gnu::cold]] inline bool on_this_host(const card& other) {
    descriptor probe;
    const int code = start_connect(socket_address::local(other.name), probe);
    return code == 0 || code == EAGAIN;
}

/// `all_here` where ranks met in a way that only those of one host can.
[[gnu::cold]] inline abode find_abode(const job_map& job, bool all_here) {
    lean_vector<core_share> cores;
    for (const card& each : job.cards) cores.push_back(each.cores);
    abode place{job.rank, job.rank, 0, crowding_of(job.card_of(job.rank).cores, cores)};
    for (int rank = job.rank; rank-- > 0;) {
        if (!all_here && !on_this_host(job.card_of(rank))) continue;
        place.host = rank;
        ++place.local_rank;
    }
    return place;
}

/// For the first rank of a host. The port is open to the network only if there are other hosts. `towards_root` is
/// the address from which this rank reached rank 0.
[[gnu::cold]] inline void open_residence(residence& home, doorman& door, const job_map& job, const options& settings,
                                         bool all_here, const endpoint& towards_root) {
    bool one_host = job.rank == 0;
    for (int rank = 1; one_host && !all_here && rank < job.size(); ++rank) one_host = on_this_host(job.card_of(rank));
    if (!door.network() && !one_host) door.open_host_port(settings.port);
    if (!door.network() && settings.transport != transport_choice::automatic) {
        if (const int code = door.listen(loopback_endpoint(0))) fail_system("open a port", code);
    }
    const endpoint bound = door.network().value_or(endpoint{});
    home.near = bound.loopback() ? bound : loopback_endpoint(bound.port);
    if (!one_host) home.addresses = own_addresses(bound.port);
    for (interface_address& each : home.addresses) each.leads_to_root = each.where.ip == towards_root.ip ? 1 : 0;
}

}  // namespace tutti::detail
