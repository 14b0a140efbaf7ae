#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>
#include <thread>
#include <tutti/core/time.hpp>
#include <tutti/os/files.hpp>

namespace test {

/// What this process holds that a communicator could leave behind.
inline std::string resources_in_use() {
    const auto entries = [](const char* folder) {
        return std::distance(std::filesystem::directory_iterator(folder), {});
    };
    const bool maps = tutti::detail::read_file("/proc/self/maps").find("/memfd:") != std::string::npos;
    return tutti::detail::concat(entries("/proc/self/fd"), " descriptors, ", entries("/proc/self/task"), " threads",
                                 maps ? ", shared memory" : "");
}

/// The kernel lists a thread for a moment after it has been joined.
inline void require_resources_as(const std::string& before) {
    for (const tutti::detail::deadline limit(std::chrono::seconds(2)); resources_in_use() != before;) {
        if (limit.passed())
            throw std::runtime_error(tutti::detail::concat("holds ", resources_in_use(), " and began with ", before));
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
}

}  // namespace test
