#include "run/stragglers.hpp"

#include <chrono>
#include <filesystem>
#include <set>
#include <string>
#include <tutti/os/files.hpp>

namespace tutti::tools {
namespace {

/// A rank is a session, so this also finds a program that has stopped behind a wrapper script.
std::set<int> sessions_with_a_stopped_process() {
    std::set<int> sessions;
    std::error_code unreadable;
    for (const auto& entry : std::filesystem::directory_iterator("/proc", unreadable)) {
        if (!detail::parse_number<int>(entry.path().filename().string())) continue;
        // "pid (name) state parent group session ...", where the name may hold blanks and brackets.
        const std::string status = detail::read_file(entry.path() / "stat");
        const auto fields = detail::split(std::string_view(status).substr(status.rfind(')') + 1), ' ');
        if (fields.size() > 4 && fields[1] == "T") sessions.insert(detail::parse_number<int>(fields[4]).value_or(0));
    }
    return sessions;
}

bool only_stopped_ranks_are_left(std::span<const rank_process> ranks) {
    const std::set<int> stopped = sessions_with_a_stopped_process();
    return std::ranges::all_of(ranks,
                               [&](const auto& each) { return !each.running() || stopped.contains(each.pid()); });
}

}  // namespace

void straggler_watch::note_an_end(std::span<const rank_process> ranks) {
    if (only_stopped_ranks_are_left(ranks)) second_look_ = detail::deadline(std::chrono::seconds(1));
}

std::string_view straggler_watch::look_at(std::span<const rank_process> ranks) {
    if (grace_.passed()) return "has outlasted --grace";
    second_look_ = {};
    return only_stopped_ranks_are_left(ranks) ? "is stopped" : "";
}

}  // namespace tutti::tools
