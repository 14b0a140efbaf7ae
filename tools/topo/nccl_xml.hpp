// The topology files that NCCL reads and dumps.
#pragma once

#include <string_view>
#include <tutti/topology/machine.hpp>

namespace tutti::tools {

/// Throws, with the file's name and the line, if the file is cut off or contradicts itself.
detail::machine read_nccl_xml(std::string_view text, std::string_view file_name);

}  // namespace tutti::tools
