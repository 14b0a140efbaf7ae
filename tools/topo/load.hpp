#pragma once

#include <string>
#include <tutti/topology/machine.hpp>

namespace tutti::tools {

/// Reads a matrix or NCCL's XML, whichever the file holds. "-" is standard input, and an empty path detects this host.
detail::machine load_machine(const std::string& path);

}  // namespace tutti::tools
