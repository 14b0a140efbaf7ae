#pragma once

#include <array>
#include <string>

#include <pwd.h>

#include "tutti/bootstrap/launch_info.hpp"
#include "tutti/bootstrap/pmi.hpp"

namespace tutti::detail {

inline std::string home_folder(const environment& variables) {
    if (variables.has("HOME")) return concat(variables.get("HOME"));
    passwd entry{};
    passwd* found = nullptr;
    std::array<char, 4096> text{};
    getpwuid_r(geteuid(), &entry, text.data(), text.size(), &found);
    return found != nullptr ? found->pw_dir : "";
}

/// `find_launch_info` for this process, with what the environment alone does not tell.
inline launch_info find_own_launch(const environment& variables, const options& settings) {
    launch_info self = find_launch_info(variables, settings.rendezvous, ancestor_environments);
    if (self.init.kind == init_kind::torch_store) require_port_apart(settings.port, self.init.port);
    if (self.size > 1) self.home = home_folder(variables);
    // Hydra gives a job no name in the environment, but all its ranks on a host hold a socket to the same process. In
    // a container that has no pid, so there it is asked.
    const ucred proxy = peer_process(self.pmi_socket);
    if (self.init.kind != init_kind::this_host || self.source != launcher_kind::hydra || self.size == 1) return self;
    self.init.place += concat("/", proxy.pid);
    const pmi_client hydra(self.pmi_socket, settings.timeout);
    if (proxy.pid == 0 && hydra.leads_to_launcher()) {
        hydra.join();
        self.init.place += hydra.job_name();
    }
    return self;
}

}  // namespace tutti::detail
