// What the system says about this process.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include <sys/random.h>
#include <unistd.h>

#include "tutti/core/environment.hpp"
#include "tutti/os/files.hpp"

namespace tutti::detail {

inline std::string host_name() {
    std::array<char, 256> name{};
    gethostname(name.data(), name.size() - 1);
    return name.data();
}

inline std::uint64_t random_token() {
    std::uint64_t token = 0;
    while (getrandom(&token, sizeof token, 0) != static_cast<ssize_t>(sizeof token)) {
        if (errno != EINTR) fail_system("draw a random number");
    }
    return token;
}

/// 256 random bits, as text.
inline std::string random_secret() {
    return concat(random_token(), "-", random_token(), "-", random_token(), "-", random_token());
}

/// 0 if it cannot be read.
inline int parent_of(int pid) {
    // "pid (name) state parent ...", where the name may hold blanks and brackets.
    const std::string status = read_file(concat("/proc/", pid, "/stat"));
    const auto fields = split(std::string_view(status).substr(status.rfind(')') + 1), ' ');
    return fields.size() > 2 ? parse_number<int>(fields[2]).value_or(0) : 0;
}

/// Also true for 0, which stands for a process outside this one's container.
inline bool is_ancestor(int pid) {
    int ancestor = getppid();
    while (ancestor != pid && ancestor > 0) ancestor = parent_of(ancestor);
    return ancestor == pid;
}

/// The environments that this process's parent, grandparent and so on started with, as far as they can be read.
inline std::vector<environment> ancestor_environments() {
    constexpr std::size_t farthest = 32;
    std::vector<environment> found;
    for (int pid = getppid(); pid > 0 && found.size() < farthest; pid = parent_of(pid)) {
        const std::string entries = read_file(concat("/proc/", pid, "/environ"));
        if (entries.empty()) break;
        const auto views = split(entries, '\0');
        found.push_back(environment({views.begin(), views.end()}));
    }
    return found;
}

/// "h1, pid 7", as messages name a rank.
inline std::string own_process_name() { return concat(host_name(), ", pid ", getpid()); }

}  // namespace tutti::detail
