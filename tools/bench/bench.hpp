// tutti bench: one rank's part in timing a collective over a range of sizes.
#pragma once

#include <string>

#include "bench/options.hpp"

namespace tutti::tools {

/// Separated by commas, for the help text.
std::string collective_names();

/// Returns 0, or 1 if any result was wrong or the bandwidth is below NCCL_TESTS_MIN_BW.
int run_bench(bench_options options);

}  // namespace tutti::tools
