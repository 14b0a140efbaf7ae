// The entry points of the runtime for host memory. Everything else goes through the `any_group` that they return.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "tutti/bootstrap/bootstrap.hpp"
#include "tutti/core/config.hpp"
#include "tutti/core/options.hpp"
#include "tutti/group/any_group.hpp"
#include "tutti/link/link.hpp"

namespace tutti::detail {

class control_transport;
struct launch_info;
struct network_findings;

// As `init`, `join`, `init_threads` and the constructor from a transport. `launcher` is a name for messages, and
// `named_host` the one through which the exchange goes.
TUTTI_DECL group_ptr start_from_launcher(const options& given);
TUTTI_DECL group_ptr start_as_newcomer(const options& given);
TUTTI_DECL group_ptr start_by_exchange(int rank, int size, exchange_function exchange, const options& given,
                                       std::string_view launcher, std::string_view named_host = {});
TUTTI_DECL std::vector<group_ptr> start_threads(int count, const options& given);
TUTTI_DECL group_ptr start_over_link(std::unique_ptr<link> only, int rank, const std::vector<int>& hosts,
                                     const options& given);

/// In these two, `settings` include the variables. `found` keeps what start-up learns of the network, even if it
/// throws.
TUTTI_DECL group_ptr start_and_record(const launch_info& self, const options& settings, network_findings& found);
TUTTI_DECL group_ptr start_over_mpi(bootstrap& everyone, int rank, std::unique_ptr<link> mpi,
                                    const std::shared_ptr<control_transport>& control, const options& settings);

TUTTI_DECL group_ptr compose_groups(any_group& inner, any_group& outer);

/// A `prover`. Only a program with an algorithm of its own calls it, and so compiles it.
TUTTI_DECL void prove_schedule(const schedule_generator& design, int root);

}  // namespace tutti::detail

#if !defined(TUTTI_SEPARATE_COMPILATION)
#include "tutti/impl/host.ipp"
#endif
