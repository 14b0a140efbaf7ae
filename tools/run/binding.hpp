// Which processors each rank of `tutti run` gets.
#pragma once

#include <vector>

namespace tutti::tools {

using cpu_list = std::vector<int>;

/// The processors that this process may use: NUMA nodes, of cores, of hardware threads.
using core_map = std::vector<std::vector<cpu_list>>;

core_map detect_cores();

/// Equal shares, none of which has part of one NUMA node and part of another; what does not divide stays unused.
/// Ranks get whole cores while there are enough. With more ranks than hardware threads the shares are empty, which
/// leaves the ranks to the scheduler.
std::vector<cpu_list> share_cores(core_map nodes, int ranks);

}  // namespace tutti::tools
