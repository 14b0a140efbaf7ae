#include "status/status.hpp"

#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "status/analysis.hpp"

namespace tutti::tools {
namespace {

using detail::concat;
using table_rows = std::vector<std::vector<std::string>>;

std::string aligned(const table_rows& rows) {
    std::vector<std::size_t> widths(rows[0].size());
    for (const auto& row : rows) {
        for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size() + 2);
    }
    std::string text;
    for (const auto& row : rows) {
        std::string line;
        for (std::size_t i = 0; i < row.size(); ++i) line += detail::padded(row[i], widths[i]);
        text += concat(detail::trim(line), "\n");
    }
    return text;
}

std::string as_percent(double share) { return concat(std::lround(100 * share), "%"); }

std::string as_bytes(double bytes) {
    constexpr std::array units{" B", " kB", " MB", " GB", " TB", " PB"};
    std::size_t unit = 0;
    for (; bytes >= 9999.5 && unit + 1 < units.size(); ++unit) bytes /= 1000;
    return concat(std::lround(bytes), units.at(unit));
}

std::string name_of_link(const job_status::link& one) {
    return one.from == one.to ? "inside " + one.from : concat(one.from, " to ", one.to);
}

std::string table_of_ranks(const job_status& job) {
    table_rows rows{{"rank", "host", "pid", "state", "waited", "last call"}};
    for (const job_status::rank& each : job.ranks) {
        rows.push_back({concat(rows.size() - 1), each.host, concat(each.pid),
                        concat(each.state, each.waits_for.empty() ? "" : " for " + detail::name_ranks(each.waits_for)),
                        each.waited ? as_percent(*each.waited) : "", each.last_call});
    }
    return aligned(rows);
}

std::string table_of_links(const job_status& job) {
    table_rows rows{{"link", "over", "carried", "speed", "full", "faults"}};
    for (const job_status::link& each : job.links) {
        std::string faults;
        for (const auto& [count, name] :
             {std::pair(each.lost_connections, "lost connection"), std::pair(each.damaged_frames, "damaged frame")}) {
            if (count > 0) faults += concat(faults.empty() ? "" : ", ", detail::counted(static_cast<int>(count), name));
        }
        rows.push_back({name_of_link(each),
                        each.interface.empty() && each.from == each.to ? "shared memory" : each.interface,
                        as_bytes(static_cast<double>(each.bytes)), each.speed ? as_bytes(*each.speed) + "/s" : "",
                        each.speed ? as_percent(each.full) : "", faults});
    }
    return job.links.empty() ? "" : "\n" + aligned(rows);
}

/// First, since the tables of a large job fill the screen.
std::string findings_of(const job_status& job) {
    std::string text;
    const std::vector<int> silent = detail::ranks_where(static_cast<int>(job.ranks.size()), [&](int rank) {
        return job.ranks[static_cast<std::size_t>(rank)].state == "silent";
    });
    if (!silent.empty()) text += concat("silent: ", detail::name_ranks(silent), ", frozen or cut off from this host\n");
    std::set<std::string> failures{""};
    for (const job_status::rank& each : job.ranks) {
        if (failures.insert(each.failure).second) text += concat("failed: ", each.failure, "\n");
    }
    if (job.straggler) {
        text += concat("waited for most: rank ", *job.straggler, ", for ", as_percent(job.waited_for_straggler),
                       " of the last ", std::lround(std::ceil(job.recent_seconds)), " s\n");
    }
    std::string slow;
    for (const job_status::link& each : job.links) {
        if (each.is_slow) slow += concat(slow.empty() ? "" : ", ", name_of_link(each));
    }
    return slow.empty() ? text : concat(text, "slow links: ", slow, "\n");
}

std::string status_as_text(const job_status& job) {
    if (job.ranks.empty()) {
        std::string pids;
        for (const int pid : job.local_pids) pids += concat(pids.empty() ? "" : ", ", pid);
        return concat("# the job of pid ", pids, ": ", job.problem, "\n");
    }
    std::set<std::string> hosts;
    for (const job_status::rank& each : job.ranks) hosts.insert(each.host);
    return concat("# ", detail::counted(static_cast<int>(job.ranks.size()), "rank"), " on ",
                  detail::counted(static_cast<int>(hosts.size()), "host"), "\n", findings_of(job), "\n",
                  table_of_ranks(job), table_of_links(job));
}

std::string status_as_json(const job_status& job) {
    using json = nlohmann::ordered_json;
    const auto or_null = [](const auto& value) { return value ? json(*value) : json(); };
    json all{{"format", 1},
             {"local_pids", job.local_pids},
             {"ranks", json::array()},
             {"links", json::array()},
             {"recent_seconds", job.recent_seconds},
             {"straggler", or_null(job.straggler)},
             {"waited_for_straggler", job.waited_for_straggler}};
    if (!job.problem.empty()) all["problem"] = job.problem;
    for (const job_status::rank& each : job.ranks) {
        all["ranks"].push_back({{"rank", all["ranks"].size()},
                                {"host", each.host},
                                {"pid", each.pid},
                                {"state", each.state},
                                {"waits_for", each.waits_for},
                                {"waited", or_null(each.waited)},
                                {"last_call", each.last_call},
                                {"failure", each.failure}});
    }
    for (const job_status::link& each : job.links) {
        all["links"].push_back({{"from", each.from},
                                {"to", each.to},
                                {"interface", each.interface},
                                {"bytes", each.bytes},
                                {"bytes_per_s", or_null(each.speed)},
                                {"full", each.full},
                                {"slow", each.is_slow},
                                {"lost_connections", each.lost_connections},
                                {"damaged_frames", each.damaged_frames}});
    }
    return all.dump() + "\n";
}

/// Returns whether there was a job.
bool show_jobs(const status_options& options) {
    const std::vector<job_answers> jobs = ask_jobs();
    std::string text;
    for (const job_answers& each : jobs)
        text +=
            options.json ? status_as_json(analyse(each)) : (text.empty() ? "" : "\n") + status_as_text(analyse(each));
    if (options.watch && !options.json) text = isatty(STDOUT_FILENO) != 0 ? "\x1b[H\x1b[2J" + text : text + "\n";
    if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) detail::fail_system("write the status");
    if (jobs.empty()) {
        static_cast<void>(
            std::fputs("tutti: no job of this user's is running here. For one in a container, run this "
                       "inside it. One that is still starting does not show.\n",
                       stderr));
    }
    return !jobs.empty();
}

}  // namespace

int run_status(const status_options& options) {
    for (;;) {
        const auto next = detail::clock::now() + std::chrono::seconds(2);
        const bool found = show_jobs(options);
        if (!options.watch) return found ? 0 : 1;
        std::this_thread::sleep_until(next);
    }
}

}  // namespace tutti::tools
