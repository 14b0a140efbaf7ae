// tutti run: the ranks of one job on this host, from their start until nothing of them is left.
#pragma once

#include <string>
#include <vector>

namespace tutti::tools {

struct job_options {
    int ranks = 1;
    bool bind = true;
    std::vector<std::string> command;
};

/// Returns 0, or the status of the first rank to fail.
int run_job(const job_options& options);

}  // namespace tutti::tools
