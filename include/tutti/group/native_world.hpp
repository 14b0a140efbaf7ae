// The worlds over shared memory and TCP: of processes, or of the threads of one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/bootstrap/start_up.hpp"
#include "tutti/group/context.hpp"
#include "tutti/group/host_group.hpp"
#include "tutti/group/summary.hpp"
#include "tutti/group/topology_exchange.hpp"
#include "tutti/link/shm_link.hpp"
#include "tutti/link/tcp_link.hpp"

namespace tutti::detail {

/// Here each peer gets its link: TCP where start-up has made a data connection, and shared memory elsewhere. Groups
/// that are made from the world inherit those.
inline group_ptr make_world(context::parts parts, group_shape shape, std::shared_ptr<shared_memory> segment,
                            const options& settings) {
    constexpr std::uint64_t world_id = 0;
    const auto own = std::make_shared<context>(std::move(parts));
    group_parts world({world_id, own->members({own, &own->control()}), own->rank()}, std::move(shape), settings.log);
    std::vector<shm_link::neighbour> neighbours;
    std::vector<std::shared_ptr<tcp_session>> connections;
    std::vector<bool> is_near;
    for (int rank = 0; rank < own->size(); ++rank) {
        connections.emplace_back(own, own->session(rank));
        is_near.push_back(!connections.back());
        if (is_near.back()) neighbours.push_back({rank, own->bell(rank), world.shape.locality_of(rank).processor.node});
    }
    world.links.add(std::make_unique<shm_link>(own->rank(), own->size(), std::move(neighbours), std::move(segment)),
                    is_near);
    is_near.flip();
    if (contains(is_near, true)) {
        const std::shared_ptr<const socket_notifier> notifier(own, own->control().notifier());
        world.links.add(std::make_unique<tcp_link>(world_id, connections, notifier, &world.state->bell()), is_near);
    }
    own->start_threads(world.state->related());
    return host_group::make(std::move(world), settings, own);
}

/// Threads need no sockets: control messages go straight to the peer, and all use one mapping of each piece of memory.
inline std::vector<group_ptr> connect_threads(int count, const options& settings, std::string_view launcher,
                                              bool shows_status = false) {
    const auto size = static_cast<std::size_t>(count);
    const peer_info own = peer_info::of_this_rank(settings);
    const int oversubscription = oversubscription_of(own.cores, std::vector(size, own.cores));
    const auto bells = make_shared_memory(context::bell_bytes(size)).mapping;
    const auto segment = make_shared_memory(shm_segment::bytes_for(size)).mapping;
    std::vector<std::string> reports;
    std::vector<std::shared_ptr<control_dispatcher>> dispatchers;
    for (int rank = 0; rank < count; ++rank) {
        reports.push_back(encode_topology_report({rank, 0, rank, oversubscription}, settings));
        dispatchers.push_back(context::make_dispatcher(bells, rank, settings));
    }
    group_shape shape = shape_of_job(0, reports, true, "tcp");
    announce(shape, launcher, {}, settings);

    std::vector<group_ptr> worlds;
    for (shape.rank = 0; shape.rank < count; ++shape.rank) {
        context::parts parts{shape.rank, {size, {own.process_name, 0}}, bells, dispatchers[worlds.size()]};
        parts.job = shows_status ? own.name : 0;
        for (const std::shared_ptr<control_dispatcher>& peer : dispatchers) parts.control.push_back({{}, peer});
        worlds.push_back(make_world(std::move(parts), shape, segment, settings));
    }
    return worlds;
}

/// The doorbells of a host, and its segment unless shared memory is off.
inline std::vector<std::size_t> host_memory_sizes(std::size_t ranks, std::size_t neighbours, const options& settings) {
    if (settings.transport != transport_choice::automatic) return {context::bell_bytes(ranks)};
    return {context::bell_bytes(ranks), shm_segment::bytes_for(neighbours)};
}

inline std::string goodbye_from_start_up(int rank, const error& failure) {
    const goodbye last{
        .cause = fault{.kind = failure.kind(), .ranks = failure.ranks(), .text = std::string(cause_of(failure))},
        .failed = true};
    return control_message{0, rank, control_message::subject::goodbye, last.encode()}.encode();
}

/// Every other message comes from a rank whose start-up is over.
inline bool is_goodbye(std::string_view message) {
    return control_message::decode(message).about == control_message::subject::goodbye;
}

/// Each host's ends of the paths that carry data. For the summary, so empty on a rank that does not print it.
inline std::vector<std::string> listed_addresses(const network_findings& found, const options& settings) {
    std::vector<std::string> listed;
    if (found.job.rank != 0 || settings.log < log_level::info) return listed;
    for (const std::vector<endpoint>& ends : found.used) {
        const host_info& host = found.job.hosts[listed.size()];
        std::string& line = listed.emplace_back();
        for (const endpoint& end : ends) {
            line += concat(line.empty() ? "" : ", ", end.text());
            for (const interface_address& each : host.addresses) {
                if (each.where == end) line += concat(" on ", each.interface(), each.tunnel != 0 ? ", a tunnel" : "");
            }
        }
        const std::size_t rank = listed.size() - 1;
        if (!line.empty() && found.routes[rank].encrypted != 0) line += "; TLS to rank 0";
    }
    return listed;
}

inline std::shared_ptr<const job_facts> with_network(job_facts facts, const network_findings& found) {
    facts.round_trip = found.longest_round_trip;
    facts.encrypts = found.encrypts;
    for (const int host : found.routes.empty() ? std::vector<int>() : hosts_of(found.job))
        facts.path_speeds.push_back(from_megabits(static_cast<int>(found.megabits[static_cast<std::size_t>(host)])));
    return std::make_shared<const job_facts>(std::move(facts));
}

/// `found` keeps what start-up learns of the network, even if it throws.
inline group_ptr connect_processes(const launch_info& self, const options& settings, exchange_function exchange,
                                   network_findings* found = nullptr) {
    if (self.size == 1) return connect_threads(1, settings, self.launcher, self.shows_status).front();
    network_findings unwanted;
    if (found == nullptr) found = &unwanted;
    network_findings& network = *found = {};
    mesh_builder connected =
        start_up(self, settings, std::move(exchange),
                 {encode_topology_report, host_memory_sizes, goodbye_from_start_up, is_goodbye}, network)
            .run();

    const auto bells = connected.memory[0];
    context::parts parts{self.rank, {}, bells, context::make_dispatcher(bells, self.rank, settings)};
    parts.claim = std::move(connected.claim);
    parts.job = self.shows_status ? network.job.peers[0].name : 0;
    std::vector<std::string> reports;
    for (host_info& each : network.job.hosts) {
        reports.push_back(std::move(each.topology_report));
        parts.peers.push_back({network.job.peers[parts.peers.size()].process_name, each.host});
    }
    if (connected.listener)
        parts.network = std::make_unique<network_thread>(connected, network, settings, *parts.dispatcher);
    for (peer_sockets& peer : connected.peers) parts.control.push_back({std::move(peer.control), nullptr});
    const bool shares_memory = settings.transport == transport_choice::automatic;
    group_shape shape = shape_of_job(self.rank, reports, shares_memory, "tcp");
    shape.job = with_network(*shape.job, network);
    announce(shape, self.launcher, listed_addresses(network, settings), settings);
    if (self.rank == 0 && network.keyless)
        log(settings.log, log_level::info,
            "the job started with no key, open to near hosts; TUTTI_SECRET gives it one");
    auto segment = shares_memory ? connected.memory[1] : make_shared_memory(shm_segment::bytes_for(1)).mapping;
    return make_world(std::move(parts), std::move(shape), std::move(segment), settings);
}

}  // namespace tutti::detail
