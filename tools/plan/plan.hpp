// tutti plan: what a job would do for a call, without starting it.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace tutti::tools {

inline constexpr int most_planned_ranks = 8192;

struct plan_options {
    std::string collective = "all_reduce";
    std::size_t bytes = 25 << 20;
    std::string topology;  ///< as for `load_machine`
    int hosts = 1;
    std::vector<int> ranks;  ///< on each host in turn; none for one on each GPU
    std::vector<int> gpus;   ///< those in use; none for the visible ones
    std::string network;     ///< "400" or "8x400"; empty for what the topology says
    int nvlink_hosts = 0;    ///< 0 likewise
    std::string type = "float32";
    std::string op = "sum";
    bool host_memory = false;
    bool over_mpi = false;
    std::string algorithm;
    int steps_of = -1;  ///< a rank whose steps are listed
    bool json = false;
};

int run_plan(const plan_options& options);

}  // namespace tutti::tools
