// tutti doctor: one rank's part in checking that a job works here.
#pragma once

namespace tutti::tools {

struct doctor_options {
    bool gpu = false;
    bool json = false;
    int timeout = 60;
};

/// Returns 0, or 1 if any check failed.
int run_doctor(const doctor_options& options);

}  // namespace tutti::tools
