// How the ranks of `tutti bench` start, and find each other.
#pragma once

#include <cstddef>
#include <tutti/tutti.hpp>

#include "bench/options.hpp"

namespace tutti::tools {

/// Null but in the program `tutti-mpi`: `tutti` itself must start where there is no MPI.
[[gnu::weak]] communicator init_over_mpi(const options& settings);

/// Puts `tutti-mpi` in this process's place, unless this is it.
void switch_to_mpi(const bench_options& options);

/// Runs the command as a job with a process for each GPU that -g and -t ask for, and returns its status.
int start_ranks(const bench_options& options);

/// Joins the job, and refuses to go on if each rank cannot have two buffers of that size.
communicator join_bench(const bench_options& options, std::size_t buffer_bytes);

}  // namespace tutti::tools
