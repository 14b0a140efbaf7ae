// What every rank knows of every other once start-up is over.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/bootstrap/bootstrap.hpp"
#include "tutti/bootstrap/interface_choice.hpp"
#include "tutti/core/majority_vote.hpp"
#include "tutti/core/options.hpp"
#include "tutti/core/processor_place.hpp"
#include "tutti/core/record.hpp"
#include "tutti/os/cores.hpp"
#include "tutti/os/interfaces.hpp"
#include "tutti/os/process.hpp"

namespace tutti::detail {

/// What a rank says of itself in the first round.
struct peer_info {
    std::uint64_t name = 0;  ///< random; also the address of its Unix socket
    std::string process_name;
    std::string settings;  ///< those on which ranks must agree
    core_share cores;
    std::string key_share{};  ///< rank 0's is random, and goes into the job's key

    static peer_info of_this_rank(const options& chosen) {
        return {random_token() | 1, own_process_name(),
                concat("TUTTI_ALGORITHM=", normalise(chosen.algorithm),
                       " TUTTI_TRANSPORT=", transport_names[static_cast<std::size_t>(chosen.transport)],
                       " TUTTI_REPRODUCIBLE=", chosen.reproducible ? 1 : 0, " TUTTI_NCCL=",
                       reach_names[static_cast<std::size_t>(chosen.nccl)], " TUTTI_FALLBACK=", chosen.fallback ? 1 : 0,
                       " TUTTI_ENCRYPT=", encryption_names[static_cast<std::size_t>(chosen.encrypt)],
                       " TUTTI_ELASTIC=", chosen.elastic ? 1 : 0),
                own_core_share()};
    }

    [[nodiscard]] std::string encode() const {
        return record_writer()
            .put(name)
            .put_text(process_name)
            .put_text(settings)
            .put(cores)
            .put_text(key_share)
            .bytes();
    }

    static peer_info decode(std::string_view bytes) {
        record_reader record(bytes);
        return {record.get<std::uint64_t>(), std::string(record.get_text()), std::string(record.get_text()),
                record.get<core_share>(), std::string(record.get_text())};
    }
};

/// What a rank finds out in the second round, by trying.
struct host_info {
    int host = 0;                                ///< the lowest rank on it, which owns the host's one port
    endpoint near{};                             ///< that port from the host itself
    std::vector<interface_address> addresses{};  ///< and from other hosts
    std::string topology_report{};               ///< from `topology_reporter`; opaque to start-up
    meeting_distance met = meeting_distance::near;

    [[nodiscard]] std::string encode() const {
        return record_writer().put(host).put(near).put_list(addresses).put_text(topology_report).put(met).bytes();
    }

    static host_info decode(std::string_view bytes) {
        record_reader record(bytes);
        return {record.get<int>(), record.get<endpoint>(), record.get_list<std::vector<interface_address>>(),
                std::string(record.get_text()), record.get<meeting_distance>()};
    }
};

/// The first two rounds, by rank.
struct job_map {
    int rank = 0;  ///< this one
    std::vector<peer_info> peers{};
    std::vector<host_info> hosts{};

    [[nodiscard]] int size() const { return static_cast<int>(peers.size()); }
    [[nodiscard]] const peer_info& peer(int other) const { return peers[static_cast<std::size_t>(other)]; }
    [[nodiscard]] const host_info& host_info_of(int other) const { return hosts[static_cast<std::size_t>(other)]; }
    [[nodiscard]] int host_of(int other) const { return host_info_of(other).host; }

    /// "rank 2 (h1, pid 7)"
    [[nodiscard]] std::string name(int other) const {
        return concat("rank ", other, " (", peer(other).process_name, ")");
    }
};

/// Where a rank is, as start-up has found out.
struct host_placement {
    int rank = 0;
    int host = 0;  ///< the lowest rank on it
    int local_rank = 0;
    int oversubscription = 0;
    processor_place processor{};
};

/// Makes a rank's `host_info::topology_report`.
using topology_reporter = std::string (*)(host_placement, const options&);

struct peer_entry {
    std::string process_name;
    int host = 0;
};

inline void require_same_settings(const job_map& job) {
    majority_vote ranks;
    for (int rank = 0; rank < job.size(); ++rank)
        ranks.add(rank, [&](int other) { return job.peer(other).settings == job.peer(rank).settings; });
    if (!ranks.differ()) return;
    std::string lines;
    for (const std::vector<int>& each : ranks.all())
        lines += concat("\n  ", name_ranks(each), "  ", job.peer(each[0]).settings);
    throw error(error_kind::mismatch, concat("settings differ between ranks", lines, "\nGive every rank the same."),
                ranks.at_fault());
}

/// The first round of any start-up. Throws on every rank if their settings differ.
inline void exchange_peer_info(bootstrap& everyone, const peer_info& own, job_map& job) {
    for (const std::string& record : everyone.all_gather(own.encode())) job.peers.push_back(peer_info::decode(record));
    require_same_settings(job);
}

}  // namespace tutti::detail
