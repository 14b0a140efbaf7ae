#pragma once

#include <optional>
#include <string>
#include <tutti/control/rank_report.hpp>
#include <tutti/group/status_protocol.hpp>
#include <vector>

namespace tutti::tools {

struct job_answers {
    std::vector<int> pids{};  ///< of its ranks on this host, ascending
    std::string problem{};    ///< why there is no roster
    detail::job_roster roster{};
    std::vector<std::optional<detail::rank_report>> reports{};  ///< by rank
};

/// Asks each job of this user's that has a rank on this host. It takes 1.5 s at most, whatever they do.
std::vector<job_answers> ask_jobs();

}  // namespace tutti::tools
