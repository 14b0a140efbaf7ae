// How much processor a rank has, and whether it shares that with other ranks.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include <sched.h>
#include <sys/stat.h>

#include "tutti/core/lists.hpp"
#include "tutti/core/text.hpp"
#include "tutti/os/files.hpp"

namespace tutti::detail {

struct core_share {
    std::uint64_t machine = 0;  ///< equal in all containers on one kernel
    std::uint64_t quota_group = 0;
    std::uint64_t quota = 0;  ///< whole cores that the group's quota pays for
    std::array<std::uint64_t, sizeof(cpu_set_t) / 8> allowed{};
};

/// The tightest CPU quota on this process's control group or one above it, which the affinity mask does not show. A
/// group goes by its folder's inode, since every container sees its own at the same path.
inline void read_quota(core_share& share, const std::string& groups, std::string_view mounts = "/sys/fs/cgroup") {
    share.quota = std::numeric_limits<std::uint64_t>::max();
    const auto consider = [&](const std::string& folder) {
        const std::string limit = concat(read_file(folder + "/cpu.max"), read_file(folder + "/cpu.cfs_quota_us"), " ",
                                         read_file(folder + "/cpu.cfs_period_us"));
        const auto fields = split(limit, ' ');
        const auto time = parse_number<std::uint64_t>(fields[0]);  // "max" and "-1" mean none
        const auto period = parse_number<std::uint64_t>(fields[1]).value_or(0);
        struct stat status{};
        if (!time || period == 0 || *time / period >= share.quota || stat(folder.c_str(), &status) != 0) return;
        share.quota = std::max<std::uint64_t>(*time / period, 1);
        share.quota_group = status.st_ino;
    };
    for (const std::string_view line : split(groups, '\n')) {
        const auto fields = split(line, ':');  // number, controllers (none in version 2), path
        if (fields.size() < 3 || !(fields[1].empty() || contains(split(fields[1], ','), "cpu"))) continue;
        std::string_view path = line.substr(fields[0].size() + fields[1].size() + 2);
        for (;; path = path.substr(0, path.rfind('/'))) {
            consider(concat(mounts, fields[1].empty() ? "" : "/cpu", path));
            if (path.find('/') == std::string_view::npos) break;
        }
    }
}

inline core_share own_core_share() {
    core_share share;
    share.machine = digest(read_file("/proc/sys/kernel/random/boot_id"));
    if (sched_getaffinity(0, sizeof share.allowed, reinterpret_cast<cpu_set_t*>(share.allowed.data())) != 0) {
        share.allowed.fill(~std::uint64_t{0});  // more cores than the mask has bits
    }
    read_quota(share, read_file("/proc/self/cgroup"));
    return share;
}

/// Moves this thread if it may run there, and leaves it as free to move on as it was. Returns whether it has.
inline bool move_to_core(int core) {
    cpu_set_t allowed;
    cpu_set_t only{};
    CPU_SET(static_cast<std::size_t>(core), &only);
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || !CPU_ISSET(static_cast<std::size_t>(core), &allowed))
        return false;
    return sched_setaffinity(0, sizeof only, &only) == 0 && sched_setaffinity(0, sizeof allowed, &allowed) == 0;
}

/// One cache of the second level, which is a core's own, or of the third. 0 if the kernel does not say.
inline std::size_t cache_bytes(int level) {
    const std::string size = read_file(concat("/sys/devices/system/cpu/cpu0/cache/index", level, "/size"));
    return parse_number<std::size_t>(split(size, 'K')[0]).value_or(0) << 10;  // as in "1024K"
}

/// How many ranks compete with `one`, itself included, for every 100 cores that they have between them. Rounded up.
inline int oversubscription_of(const core_share& one, const std::vector<core_share>& all) {
    std::uint64_t competitors = 0;
    std::uint64_t on_quota = 0;
    auto reachable = one.allowed;
    for (const core_share& other : all) {
        if (other.machine != one.machine) continue;
        on_quota += other.quota_group == one.quota_group ? 1 : 0;
        std::uint64_t common = 0;
        for (std::size_t i = 0; i < one.allowed.size(); ++i) common |= one.allowed[i] & other.allowed[i];
        if (common == 0) continue;
        ++competitors;
        for (std::size_t i = 0; i < reachable.size(); ++i) reachable[i] |= other.allowed[i];
    }
    std::uint64_t cores = 0;
    for (const std::uint64_t word : reachable) cores += static_cast<std::uint64_t>(std::popcount(word));
    const auto percent = [](std::uint64_t ranks, std::uint64_t shared) {
        return (((100 * ranks) - 1) / std::max<std::uint64_t>(shared, 1)) + 1;
    };
    return static_cast<int>(std::max(percent(competitors, cores), percent(on_quota, one.quota)));
}

}  // namespace tutti::detail
