#pragma once

namespace tutti::detail {

/// Where a communicator's data may lie.
struct host_memory {};
struct gpu_memory {};

}  // namespace tutti::detail
