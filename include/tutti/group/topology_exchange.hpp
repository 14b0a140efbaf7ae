// From what each rank says of its place to the graph of the whole job, which every rank works out alike.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/bootstrap/peer_info.hpp"
#include "tutti/core/options.hpp"
#include "tutti/core/record.hpp"
#include "tutti/os/files.hpp"
#include "tutti/os/numa.hpp"
#include "tutti/os/process.hpp"
#include "tutti/plan/shape.hpp"
#include "tutti/topology/probe.hpp"

namespace tutti::detail {

inline std::string encode_topology_report(host_placement self, std::string_view host, std::string_view devices,
                                          std::string_view tuning) {
    const std::string_view name = self.local_rank == 0 ? host : "";
    return record_writer().put(self).put_text(name).put_text(devices).put_text(tuning).bytes();
}

/// What this rank tells all others. Rank 0 adds the tuning table, so that no other needs the file or can have another.
inline std::string encode_topology_report(host_placement self, const options& settings) {
    self.processor = own_processor_place();
    std::string tuning;
    if (self.rank == 0 && !settings.tuning.empty()) {
        tuning = read_whole_file(settings.tuning, tuning_table::longest_file);
        read_tuning(tuning, settings.tuning);
    }
    return encode_topology_report(
        self, host_name(), probe_topology(environment::of_this_process(), self.local_rank, settings.topology), tuning);
}

/// `records` are in rank order. `network` is a literal that names what carries data where shared memory does not.
inline group_shape shape_of_job(int rank, std::span<const std::string> records, bool shares_memory,
                                std::string_view network) {
    struct host_records {
        std::string name;
        std::vector<std::string> reports{};
        std::vector<int> ranks{};
    };
    job_facts job;
    std::vector<host_records> hosts;
    std::vector<rank_locality> localities;
    for (const std::string& bytes : records) {
        record_reader record(bytes);
        const auto from = record.get<host_placement>();
        const std::string_view name = record.get_text();
        const auto self = static_cast<int>(localities.size());
        if (from.rank != self || from.host < 0 || from.host > self) fail("a rank names a host that does not exist");
        const int host =
            from.host == self ? static_cast<int>(hosts.size()) : localities[static_cast<std::size_t>(from.host)].host;
        if (from.host == self) hosts.push_back({std::string(name)});
        hosts[static_cast<std::size_t>(host)].reports.emplace_back(record.get_text());
        hosts[static_cast<std::size_t>(host)].ranks.push_back(self);
        localities.push_back({host, no_part, self, shares_memory ? from.host : self, from.oversubscription,
                              from.local_rank, from.processor});
        if (const std::string_view table = record.get_text(); !table.empty())
            job.tuning = read_tuning(table, "the table");
    }
    for (const host_records& each : hosts) {
        occupied_machine found = assemble(each.reports);
        assign_gpus(localities, each.ranks, found);
        found.host.parts[0].name = each.name;
        job.hosts.push_back(std::move(found.host));
    }
    join_islands(localities, job.hosts);
    return {rank, std::move(localities), std::make_shared<const job_facts>(std::move(job)), network};
}

}  // namespace tutti::detail
