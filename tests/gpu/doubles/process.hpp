// What the doubles keep for a whole process. One mutex guards all of it, and all that it leads to.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <tutti/core/text.hpp>

#include "gpu/doubles.hpp"

namespace test::gpu::doubles {

using steady = std::chrono::steady_clock;
using tutti::stream_handle;
using tutti::detail::concat;
using tutti::detail::context_handle;
using tutti::detail::event_handle;

[[noreturn]] void report_breach(const std::string& rule);

template <class... Words>
void require(bool kept, const Words&... rule) {
    if (!kept) report_breach(concat(rule...));
}

/// The variables that doubles.hpp lists.
struct settings {
    int devices = 4;
    std::string cuda;
    std::string nccl;
    std::string mismatch;
};

struct process_state {
    std::mutex mutex;
    std::condition_variable_any work_ended;
    settings chosen;
    usage counts;
    bool has_context = false;
};

process_state& process();

/// Every entry into a double holds one.
class locked {
public:
    locked();
    locked(const locked&) = delete;
    locked& operator=(const locked&) = delete;
    ~locked() { process().mutex.unlock(); }
};

class unlocked {
public:
    unlocked() { process().mutex.unlock(); }
    unlocked(const unlocked&) = delete;
    unlocked& operator=(const unlocked&) = delete;
    ~unlocked() { process().mutex.lock(); }
};

/// Never destroyed, since the destructors of a program's static objects may still call a double.
template <class T>
T& lasting() {
    static T* const only = new T();
    return *only;
}

/// For what other processes bring about. Lets go of the mutex between looks.
void poll_until(const std::function<bool()>& reached);

/// How long to sleep between looks at something that has not happened since `start`.
steady::duration pause_after(steady::time_point start);

}  // namespace test::gpu::doubles
