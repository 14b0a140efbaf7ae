#include "status/query.hpp"

#include <fstream>
#include <map>
#include <set>
#include <tutti/bootstrap/connector.hpp>
#include <tutti/control/messages.hpp>

namespace tutti::tools {
namespace {

/// Any rank that runs can ask the others, so the first to greet is given that task.
class job_query {
public:
    /// It leaves out another user's socket.
    void dial(const std::string& name) {
        constexpr std::size_t longest_message = 1 << 26;
        detail::descriptor socket;
        if (detail::start_connect(detail::socket_address::abstract(name), socket) != 0) return;
        detail::add_in_order(answers.pids, detail::peer_process(socket.get()).pid);
        ranks_.emplace_back(std::move(socket), longest_message);
    }

    /// Returns whether more may come.
    bool advance(std::vector<pollfd>& sockets) {
        try {
            if (answers.roster.ranks.empty()) choose_rank();
            if (!answers.roster.ranks.empty() && !ranks_.empty()) read_reports();
        } catch (const error& failure) {
            answers = {answers.pids, std::string(detail::cause_of(failure))};
            ranks_.clear();
        }
        std::erase_if(ranks_, [](const detail::channel& each) { return each.closed(); });
        for (const detail::channel& each : ranks_) sockets.push_back(each.interest());
        return !ranks_.empty();
    }

    job_answers answers{.problem = "its ranks on this host are silent"};

private:
    void choose_rank() {
        for (detail::channel& each : ranks_) {
            const auto greeting = each.try_receive();
            if (!greeting) continue;
            answers = {answers.pids, "", detail::job_roster::decode(greeting->bytes)};
            answers.reports.resize(answers.roster.ranks.size());
            each.post("");
            std::swap(each, ranks_.front());
            return ranks_.resize(1);
        }
    }

    void read_reports() {
        while (const auto received = ranks_.front().try_receive()) {
            const auto message = detail::control_message::decode(received->bytes);
            if (message.from >= 0 && message.from < std::ssize(answers.reports))
                answers.reports[static_cast<std::size_t>(message.from)] = detail::rank_report::decode(message.content);
        }
        const auto is_missing = [&](int rank) {
            return !answers.reports[static_cast<std::size_t>(rank)] && !detail::contains(answers.roster.ended, rank);
        };
        if (detail::ranks_where(static_cast<int>(answers.reports.size()), is_missing).empty()) ranks_.clear();
    }

    std::vector<detail::channel> ranks_;
};

/// A connection that has been accepted is listed under its listener's name too.
std::set<std::string> status_sockets() {
    std::ifstream table("/proc/net/unix");
    if (!table) detail::fail_system("read /proc/net/unix");
    std::set<std::string> names;
    for (std::string word; table >> word;) {
        if (word.starts_with(detail::concat("@", detail::status_prefix))) names.insert(word.substr(1));
    }
    return names;
}

}  // namespace

std::vector<job_answers> ask_jobs() {
    const detail::deadline limit(std::chrono::milliseconds(1500));
    const std::set<std::string> names = status_sockets();
    detail::raise_descriptor_limit(names.size());
    std::map<std::string, job_query> jobs;
    for (const std::string& name : names) jobs[name.substr(0, name.rfind('-'))].dial(name);
    std::erase_if(jobs, [](const auto& each) { return each.second.answers.pids.empty(); });
    for (bool waits = true; waits && !limit.passed();) {
        std::vector<pollfd> sockets;
        waits = false;
        for (auto& [name, job] : jobs) waits = job.advance(sockets) || waits;
        if (waits) detail::await_sockets(sockets, limit);
    }
    std::vector<job_answers> all;
    all.reserve(jobs.size());
    for (auto& [name, job] : jobs) all.push_back(std::move(job.answers));
    detail::sort_by(all, [](const job_answers& each) { return each.pids.front(); });
    return all;
}

}  // namespace tutti::tools
