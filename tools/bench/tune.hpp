// tutti bench --tune: times every method that the model weighs, and saves the fastest for each size.
#pragma once

#include <optional>

#include "bench/options.hpp"

namespace tutti::tools {

/// `device` is as for `gpu_backend`.
int run_tuning(const bench_options& options, std::optional<int> device);

}  // namespace tutti::tools
