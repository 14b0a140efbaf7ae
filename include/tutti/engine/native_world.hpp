// The ways to make a world: of processes, or of the threads of one.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tutti/core/lean_vector.hpp"
#include "tutti/core/share.hpp"
#include "tutti/engine/census.hpp"
#include "tutti/engine/native_collectives.hpp"
#include "tutti/launch/start_up.hpp"

namespace tutti::detail {

struct native_world {
    std::shared_ptr<session> home;
    std::unique_ptr<native_engine> group;
};

/// The world is every rank's first group, so all call it number 0.
[[gnu::cold]] inline group_draft draft_world(std::shared_ptr<session>& home, session::parts parts,
                                             std::shared_ptr<inbox> box) {
    lean_vector<member> everyone(parts.roster.size());
    for (std::size_t rank = 0; rank < everyone.size(); ++rank) everyone[rank].world_rank = static_cast<int>(rank);
    home = share<session>(std::move(parts));
    return {home, std::move(everyone), std::move(box)};
}

/// Threads need no sockets: notices go straight to the mailroom, and all use one mapping of each piece of memory.
[[gnu::cold]] inline lean_vector<native_world> connect_threads(int count, const options& settings,
                                                               std::string_view launcher) {
    const auto size = static_cast<std::size_t>(count);
    const card own = card::of_this_rank(settings);
    const int crowding = crowding_of(own.cores, lean_vector<core_share>::filled(size, own.cores));
    lean_vector<std::string> census;
    for (int rank = 0; rank < count; ++rank) census.push_back(census_return({rank, 0, rank, crowding}, settings));
    group_shape world = shape_of_job(0, census, true, "tcp");
    announce(world, launcher, {}, settings);
    const auto roster = lean_vector<roster_entry>::filled(size, {own.whereabouts, 0});
    const auto bells = make_shared_memory(session::bell_bytes(size)).mapping;
    const auto segment = make_shared_memory(shm_segment::bytes_for(size)).mapping;
    lean_vector<std::shared_ptr<mailroom>> rooms(size);
    for (std::size_t rank = 0; rank < size; ++rank) rooms[rank] = session::make_mailroom(bells, static_cast<int>(rank));

    lean_vector<native_world> worlds(size);
    for (std::size_t rank = 0; rank < size; ++rank) {
        world.rank = static_cast<int>(rank);
        session::parts parts{roster, world, settings, bells, rooms[rank], lean_vector<control_link>(size), {}};
        for (std::size_t peer = 0; peer < size; ++peer) parts.control[peer].in_process = rooms[peer];
        auto box = rooms[rank]->open_inbox().box;
        worlds[rank].group =
            draft_world(worlds[rank].home, std::move(parts), std::move(box)).finish(segment, settings.timeout);
    }
    return worlds;
}

/// The first rank of a host makes memory and hands it to the others, before their monitors take over the links.
[[gnu::cold]] inline std::shared_ptr<shared_memory> share_with_host(connected_world& world, int rank, std::size_t bytes,
                                                                    const deadline& limit) {
    const int first = world.roster[static_cast<std::size_t>(rank)].host;
    if (rank != first) {
        const auto message = world.peers[static_cast<std::size_t>(first)].control.receive(limit);
        if (message && message->attached) return share<shared_memory>(message->attached);
        if (message) fail_system("take shared memory", EMFILE);
        throw error(concat("rank ", first, " went away during start-up"), {first});
    }
    const memory_offer made = make_shared_memory(bytes);
    for (std::size_t peer = 0; peer < world.peers.size(); ++peer) {
        if (world.roster[peer].host != first || !world.peers[peer].control) continue;
        world.peers[peer].control.post("memory", made.file);
        world.peers[peer].control.flush(limit);
    }
    return made.mapping;
}

[[gnu::cold]] inline native_world connect_processes(const placement& self, const options& settings,
                                                    exchange_function exchange) {
    if (self.size == 1) return std::move(connect_threads(1, settings, self.launcher).front());
    connected_world connected = start_up(self, settings, std::move(exchange), census_return).run();
    group_shape whole =
        shape_of_job(self.rank, connected.census, settings.transport == transport_choice::automatic, "tcp");
    announce(whole, self.launcher, connected.addresses, settings);
    const deadline limit(settings.timeout);
    std::size_t near = 0;
    for (const peer_sockets& peer : connected.peers) near += peer.data ? 0U : 1U;
    const auto bells = share_with_host(connected, self.rank, session::bell_bytes(connected.peers.size()), limit);
    auto segment = near == 1 ? make_shared_memory(shm_segment::bytes_for(1)).mapping
                             : share_with_host(connected, self.rank, shm_segment::bytes_for(near), limit);

    session::parts parts{std::move(connected.roster),
                         std::move(whole),
                         settings,
                         bells,
                         session::make_mailroom(bells, self.rank),
                         {},
                         {}};
    for (peer_sockets& peer : connected.peers) {
        parts.control.push_back({std::move(peer.control), nullptr});
        parts.data.push_back(std::move(peer.data));
    }
    auto box = parts.room->open_inbox().box;
    native_world world;
    world.group =
        draft_world(world.home, std::move(parts), std::move(box)).finish(std::move(segment), settings.timeout);
    return world;
}

}  // namespace tutti::detail
