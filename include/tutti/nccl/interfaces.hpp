// NCCL picks a network interface by its name, and never tests whether that leads anywhere. tutti has tested some.
#pragma once

#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/core/environment.hpp"
#include "tutti/group/context.hpp"
#include "tutti/os/files.hpp"
#include "tutti/os/interfaces.hpp"

namespace tutti::detail {

/// In a variable, or in one of the files that NCCL reads.
inline bool is_set_for_nccl(const environment& variables, std::string_view name) {
    bool found = variables.has(name);
    for (const std::string& path : {concat(variables.get("NCCL_CONF_FILE")),
                                    concat(variables.get("HOME"), "/.nccl.conf"), concat("/etc/nccl.conf")}) {
        const std::string text = read_file(path);
        for (const std::string_view line : split(text, '\n')) found = found || line.starts_with(concat(name, "="));
    }
    return found;
}

/// The values of NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY. Either may be empty.
struct nccl_interfaces {
    std::string names;
    std::string family;
    bool tunnel = false;
};

/// Those that start-up chose for this rank's connections to other hosts.
inline nccl_interfaces working_interfaces(const context& own) {
    const auto working = own.first_addresses();
    if (working.empty()) return {};
    std::vector<std::string> names;
    std::string list;
    bool all_ipv4 = true;
    bool tunnel = false;
    for_each_own_address([&](const char* interface, const subnet& where) {
        if (!contains(working, where.base)) return;
        all_ipv4 = all_ipv4 && where.base.ipv4();
        tunnel = tunnel || is_tunnel(interface);
        if (!contains(names, interface)) list += concat(list.empty() ? "=" : ",", names.emplace_back(interface));
    });
    return {list, all_ipv4 ? "AF_INET" : "", tunnel};
}

/// Unless the user has chosen. NCCL takes that only from the environment, and only before its first use in the process.
inline void tell_nccl_the_interfaces(const context& own) {
    const auto [names, family, tunnel] = working_interfaces(own);
    const auto variables = environment::of_this_process();
    // An image's "^docker,lo", or a site's file, is no choice to leave a tunnel.
    const std::string_view given = variables.get("NCCL_SOCKET_IFNAME");
    const bool chosen =
        tunnel ? !given.empty() && !given.starts_with('^') : is_set_for_nccl(variables, "NCCL_SOCKET_IFNAME");
    if (names.empty() || chosen) return;
    // NOLINTBEGIN(concurrency-mt-unsafe): there is no other way, and docs/gpu.md says so
    setenv("NCCL_SOCKET_IFNAME", names.c_str(), 1);
    if (!family.empty() && !is_set_for_nccl(variables, "NCCL_SOCKET_FAMILY"))
        setenv("NCCL_SOCKET_FAMILY", family.c_str(), 1);
    // NOLINTEND(concurrency-mt-unsafe)
}

}  // namespace tutti::detail
