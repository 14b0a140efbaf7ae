// tutti bench: one rank's part in timing a collective over a range of sizes.
#pragma once

#include <string>

#include <tutti/tutti.hpp>

#include "bench/options.hpp"

namespace tutti::tools {

/// Separated by commas, for the help text.
std::string collective_names();

/// Joins the job, and refuses to go on if each rank cannot have two buffers of that size.
communicator join_bench(const bench_options& options, std::size_t buffer_bytes);

/// Returns 0, or 1 if any result was wrong.
int run_bench(const bench_options& options);

}  // namespace tutti::tools
