// The worlds over a link that is not tutti's own: a program's transport, or MPI.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tutti/group/composition.hpp"
#include "tutti/group/native_world.hpp"

namespace tutti::detail {

/// With one link to every peer. `control` may be null.
inline std::shared_ptr<host_group> world_over(std::unique_ptr<link> only,
                                              const std::shared_ptr<control_transport>& control,
                                              const std::vector<std::string>& names, const group_shape& shape,
                                              const options& settings) {
    std::vector<member> all;
    all.reserve(names.size());
    for (int rank = 0; rank < shape.size; ++rank) all.push_back({rank, names[all.size()], control, rank});
    group_parts world({0, std::move(all), shape.rank}, shape, settings.log);
    world.links.add(std::move(only), std::vector(names.size(), true));
    return host_group::make(std::move(world), settings);
}

/// Passes on what `step` returns on each rank. If it throws on any, all throw that error.
template <class Step>
std::vector<std::string> all_gather_or_fail(bootstrap& everyone, int self, Step step) {
    record_writer own;
    try {
        const std::string text = step();
        own.put<char>(1).put_text(text);
    } catch (const error& failure) {
        put_error(own.put<char>(0),
                  {failure.kind(), concat("start-up failed on rank ", self, ": ", cause_of(failure)), {self}});
    }
    std::vector<std::string> all = everyone.all_gather(own.bytes());
    for (std::string& each : all) {
        record_reader record(each);
        if (record.get<char>() == 0) throw get_error(record);
        each = std::string(record.get_text());
    }
    return all;
}

/// Shared memory inside each host, composed with MPI between them. A host is what it is in native start-up: the ranks
/// that reach each other's Unix sockets. MPI goes by names, which containers may share without sharing anything else.
inline group_ptr connect_over_mpi(bootstrap& everyone, int self, std::unique_ptr<link> mpi,
                                  const std::shared_ptr<control_transport>& control, const options& settings) {
    const peer_info own = peer_info::of_this_rank(settings);
    const credentials identity{.name = own.name};
    acceptor listener(identity, 0);
    // That of a host's first rank serves for the host.
    const std::vector<std::string> secrets = all_gather_or_fail(everyone, self, [&] {
        listener.listen_on_host();
        return random_secret();
    });
    job_map job{self};
    exchange_peer_info(everyone, own, job);
    host_placement place;
    const std::vector<std::string> reports = all_gather_or_fail(
        everyone, self, [&] { return encode_topology_report(place = find_host_placement(job, false), settings); });
    listener.close();

    const bool shares_memory = settings.transport == transport_choice::automatic;
    group_shape shape = shape_of_job(self, reports, shares_memory, "mpi");
    announce(shape, "MPI", {}, settings);
    std::vector<std::string> names;
    for (int rank = 0; rank < shape.size; ++rank) {
        names.push_back(job.peer(rank).process_name);
        shape.localities[static_cast<std::size_t>(rank)].shm_domain = rank;  // MPI carries everything in this group
    }
    const auto all =
        world_over(std::move(mpi), control, names, {self, shape.localities, shape.job, shape.network}, settings);

    const launch_info on_host{.rank = shares_memory ? place.local_rank : 0,
                              .size = shares_memory ? static_cast<int>(shape.local_ranks.size()) : 1,
                              .job = concat(job.peer(place.host).name),
                              .shows_status = false};
    const options plain{.timeout = settings.timeout,
                        .topology = "none",
                        .log = log_level::off,
                        .secret = secrets[static_cast<std::size_t>(place.host)]};
    try {
        return compose(static_cast<host_group&>(*connect_processes(on_host, plain, nullptr)), *all);
    } catch (const error& failure) {
        throw all->state().fail({.kind = failure.kind(),
                                 .ranks = shape.local_ranks,
                                 .text = concat("start-up failed between ", name_ranks(shape.local_ranks),
                                                ", which share a host and count from 0 here: ", cause_of(failure))});
    }
}

}  // namespace tutti::detail
