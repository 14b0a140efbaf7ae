// tutti status: what this user's jobs on this host are doing.
#pragma once

namespace tutti::tools {

struct status_options {
    bool json = false;
    bool watch = false;
};

/// Returns 0, or 1 if there is no job.
int run_status(const status_options& options);

}  // namespace tutti::tools
