#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <tutti/core/time.hpp>

#include "doctor/results.hpp"

namespace tutti::tools {

/// For calls of a driver, which can have no timeout: reports a check that overruns, and ends the process.
class overrun_alarm {
public:
    overrun_alarm(int rank, result_printer& results) : rank_(rank), results_(&results), thread_([this] { watch(); }) {}
    overrun_alarm(const overrun_alarm&) = delete;
    overrun_alarm& operator=(const overrun_alarm&) = delete;
    ~overrun_alarm();

    void set(std::string_view check, duration allowed);

private:
    void watch();

    int rank_;
    result_printer* results_;
    std::mutex mutex_;
    std::condition_variable woken_;
    std::string check_;
    duration allowed_{};
    detail::deadline limit_;
    bool stopping_ = false;
    std::thread thread_;
};

}  // namespace tutti::tools
