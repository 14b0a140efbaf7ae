// The words that all views of a machine share.
#pragma once

#include <string>
#include <string_view>
#include <tutti/topology/machine.hpp>
#include <vector>

namespace tutti::tools {

/// Valid UTF-8 with no control characters, whatever a file or a driver called a thing.
std::string printable(std::string_view text);

/// "GPU 3", "NUMA node 8".
std::string title_of(const detail::part& one);

/// "12.5 GB/s".
std::string speed_text(detail::bandwidth speed);

/// The indices of the GPUs in each island, all in ascending order.
std::vector<std::vector<int>> gpu_islands(const detail::machine& host);

bool has_nvswitch(const detail::machine& host);

}  // namespace tutti::tools
