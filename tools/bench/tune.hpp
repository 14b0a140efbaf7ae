// tutti bench --tune: times every method that the model weighs, and saves the fastest for each size.
#pragma once

#include "bench/options.hpp"

namespace tutti::tools {

int run_tuning(const bench_options& options);

}  // namespace tutti::tools
