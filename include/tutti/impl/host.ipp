#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/api/runtime.hpp"
#include "tutti/bootstrap/own_launch.hpp"
#include "tutti/group/elastic_world.hpp"
#include "tutti/group/foreign_world.hpp"
#include "tutti/group/native_world.hpp"
#include "tutti/group/settings.hpp"
#include "tutti/plan/check.hpp"

namespace tutti::detail {

inline group_ptr join_world(const launch_info& self, const options& settings, exchange_function exchange,
                            network_findings* found = nullptr) {
    try {
        return connect_processes(self, settings, std::move(exchange), found);
    } catch (const error& failure) {
        throw reported_by(self.rank, failure);
    }
}

TUTTI_DECL group_ptr start_from_launcher(const options& given) {
    const auto variables = environment::of_this_process();
    const options settings = effective_options(given, variables);
    const launch_info self = find_own_launch(variables, settings);
    if (!self.warning.empty()) log(settings.log, log_level::warn, self.warning);
    const auto place = settings.elastic ? find_open_rendezvous(self, variables, settings) : std::nullopt;
    network_findings found;
    group_ptr world = join_world(self, settings, nullptr, &found);
    if (settings.elastic) elastic_world::open(*world, place, found.job_key);
    return world;
}

TUTTI_DECL group_ptr start_as_newcomer(const options& given) {
    try {
        const auto variables = environment::of_this_process();
        options settings = effective_options(given, variables);
        settings.elastic = true;
        return elastic_world::join(find_job_to_join(variables, settings), settings);
    } catch (const error& failure) {
        throw error(failure.kind(), concat("join: ", cause_of(failure)));
    }
}

TUTTI_DECL group_ptr start_by_exchange(int rank, int size, exchange_function exchange, const options& given,
                                       std::string_view launcher, std::string_view named_host) {
    if (size < 1 || size > most_ranks || rank < 0 || rank >= size)
        fail_usage("init: there is no rank ", rank, " in a world of ", size, "; ranks count from 0");
    if (!exchange && size > 1) fail_usage("init: the exchange function is empty");
    launch_info self{.rank = rank, .size = size, .launcher = launcher, .init = {init_kind::exchange}};
    self.named_host = named_host;
    return join_world(self, effective_options(given, environment::of_this_process()), std::move(exchange));
}

TUTTI_DECL std::vector<group_ptr> start_threads(int count, const options& given) {
    constexpr int most_threads = 1024;
    if (count < 1 || count > most_threads)
        fail_usage("init_threads: the count is ", count, ", but must be from 1 to ", most_threads);
    return connect_threads(count, effective_options(given, environment::of_this_process()), "init_threads");
}

TUTTI_DECL group_ptr start_over_link(std::unique_ptr<link> only, int rank, const std::vector<int>& hosts,
                                     const options& given) {
    const auto size = static_cast<int>(hosts.size());
    if (rank < 0 || rank >= size) fail_usage("the transport is rank ", rank, " of ", size);
    return world_over(std::move(only), nullptr, std::vector<std::string>(hosts.size()), shape_on_hosts(rank, hosts),
                      effective_options(given, environment::of_this_process()));
}

TUTTI_DECL group_ptr start_and_record(const launch_info& self, const options& settings, network_findings& found) {
    return connect_processes(self, settings, nullptr, &found);
}

TUTTI_DECL group_ptr start_over_mpi(bootstrap& everyone, int rank, std::unique_ptr<link> mpi,
                                    const std::shared_ptr<control_transport>& control, const options& settings) {
    return connect_over_mpi(everyone, rank, std::move(mpi), control, settings);
}

TUTTI_DECL group_ptr compose_groups(any_group& inner, any_group& outer) {
    return compose(static_cast<host_group&>(inner), static_cast<host_group&>(outer));
}

TUTTI_DECL void prove_schedule(const schedule_generator& design, int root) { prove(design, root); }

}  // namespace tutti::detail
