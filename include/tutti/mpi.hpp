// tutti over MPI. A program that includes this links an MPI library; in CMake, the target tutti::mpi does that.
#pragma once

#include "tutti/core/hide_macros.inc"

#include <utility>

#include "tutti/compose.hpp"
#include "tutti/group/settings.hpp"
#include "tutti/mpi/bootstrap.hpp"
#include "tutti/mpi/link.hpp"
#include "tutti/tutti.hpp"

namespace tutti::mpi {

/// Shared memory to the ranks of this host, and MPI to the rest; with TUTTI_TRANSPORT=mpi, MPI to all.
using communicator = basic_communicator<detail::composed_transport<detail::native_transport, detail::mpi_transport>>;

/// As a call's algorithm: the MPI library's own collective, where it has one that means the same.
using collective = detail::library_collective;

/// Collective over `comm`, which stays the program's: tutti works on a duplicate. Below MPI_THREAD_MULTIPLE, an
/// asynchronous call moves only inside the calls of its communicator and of its requests. The result may outlive
/// MPI_Finalize, after which its calls throw.
[[nodiscard]] inline communicator wrap(MPI_Comm comm, const options& given = {}) {
    const auto variables = detail::environment::of_this_process();
    const options settings = detail::effective_options(given, variables, true);
    detail::mpi_runtime::require_running();
    if (comm == MPI_COMM_NULL) detail::fail_usage("wrap: the communicator is MPI_COMM_NULL");
    int between_groups = 0;
    detail::check_mpi(MPI_Comm_test_inter(comm, &between_groups), "MPI_Comm_test_inter");
    if (between_groups != 0)
        detail::fail_usage("wrap: this is an intercommunicator; merge it with MPI_Intercomm_merge");
    if (comm != MPI_COMM_SELF) detail::require_matching_launcher(variables);

    int rank = 0;
    detail::check_mpi(MPI_Comm_rank(comm, &rank), "MPI_Comm_rank");
    try {
        detail::mpi_bootstrap everyone(comm, settings.timeout);
        const std::shared_ptr<detail::mpi_comm>& own = everyone.comm();
        auto link = std::make_unique<detail::mpi_link>(own, own, detail::counting(own->size()));
        return communicator(detail::start_over_mpi(everyone, rank, std::move(link), own, settings));
    } catch (const error& failure) {
        throw detail::reported_by(rank, {failure.kind(), detail::cause_of(failure, rank), failure.ranks()});
    }
}

/// Wraps MPI_COMM_WORLD. If the program has not started MPI, this does, and finalises it when the process exits
/// with status 0.
[[nodiscard]] inline communicator init(const options& given = {}) {
    detail::mpi_runtime::get().start();
    return wrap(MPI_COMM_WORLD, given);
}

}  // namespace tutti::mpi

#include "tutti/core/restore_macros.inc"
