#pragma once

#include "host_path.hpp"
#include "job.hpp"

namespace tutti::pytorch {

/// Makes `into` the all-reduce of a sparse COO tensor: every rank gathers all entries, and adds up those that share an
/// index. It waits here for the ranks to tell each other how many they have.
void all_reduce_sparse(job& into, const at::Tensor& tensor, const c10d::ReduceOp& op, host_path& ranks);

}  // namespace tutti::pytorch
