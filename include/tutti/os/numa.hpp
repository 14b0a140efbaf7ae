// Where on its host a rank runs, and where its shared memory lies.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tutti/core/processor_place.hpp"
#include "tutti/os/files.hpp"

namespace tutti::detail {

/// Whether a list such as "0-3,8" has all of `cpus`.
inline bool lists_all(std::string_view list, std::span<const int> cpus) {
    std::ptrdiff_t found = 0;
    for (const std::string_view run : split(trim(list), ',')) {
        const int first = parse_number<int>(run.substr(0, run.find('-'))).value_or(0);
        const int last = parse_number<int>(run.substr(run.find('-') + 1)).value_or(-1);
        found += std::count_if(cpus.begin(), cpus.end(), [&](int cpu) { return cpu >= first && cpu <= last; });
    }
    return found >= std::ssize(cpus);
}

/// Of a thread that may run on `cpus`. A cache goes by the first processor that shares it.
inline processor_place processor_place_of(std::span<const int> cpus, std::string_view sysfs = "/sys") {
    processor_place place;
    if (cpus.empty()) return place;
    const std::string nodes = concat(sysfs, "/devices/system/node/");
    for (const std::string& name : list_folder(nodes)) {
        if (name.starts_with("node") && lists_all(read_file(concat(nodes, name, "/cpulist")), cpus))
            place.node = parse_number<int>(name.substr(4)).value_or(processor_place::none);
    }
    const auto about = [&](int cpu, std::string_view file) {
        return read_file(concat(sysfs, "/devices/system/cpu/cpu", cpu, file));
    };
    const auto socket_of = [&](int cpu) {
        return parse_number<int>(trim(about(cpu, "/topology/physical_package_id"))).value_or(processor_place::none);
    };
    if (std::all_of(cpus.begin(), cpus.end(),
                    [&, first = socket_of(cpus[0])](int cpu) { return socket_of(cpu) == first; }))
        place.socket = socket_of(cpus[0]);
    const std::string sharing = about(cpus[0], "/cache/index3/shared_cpu_list");
    if (lists_all(sharing, cpus))
        place.cache =
            parse_number<int>(sharing.substr(0, sharing.find_first_of(",-\n"))).value_or(processor_place::none);
    return place;
}

/// Of the calling thread, as it is bound now.
inline processor_place own_processor_place() {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return {};
    std::vector<int> cpus;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &allowed)) cpus.push_back(static_cast<int>(cpu));
    }
    return processor_place_of(cpus);
}

/// Asks that these whole pages be made on a node, whichever process first touches them. A container may refuse, which
/// costs only time.
inline void prefer_node(std::span<std::byte> pages, int node) {
    std::array<unsigned long, 16> mask{};
    constexpr std::size_t bits = 8 * sizeof mask[0];
    const auto index = static_cast<std::size_t>(node);
    if (index >= bits * mask.size()) return;
    mask[index / bits] = 1UL << (index % bits);
    syscall(SYS_mbind, pages.data(), pages.size(), MPOL_PREFERRED, mask.data(), (bits * mask.size()) + 1, 0);
}

}  // namespace tutti::detail
