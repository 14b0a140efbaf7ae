#pragma once

namespace tutti::detail {

/// Holds no function, and every type of this namespace's parent that a public type is made from. So a user's own
/// unqualified call, with a communicator or an operator for an argument, never finds a function of tutti's.
namespace no_adl {

/// Where a communicator's data may lie.
struct host_memory {};
struct gpu_memory {};

}  // namespace no_adl
using no_adl::gpu_memory;
using no_adl::host_memory;

}  // namespace tutti::detail
