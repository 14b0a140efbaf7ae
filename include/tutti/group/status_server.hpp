#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "tutti/group/rank_reporter.hpp"
#include "tutti/group/status_protocol.hpp"
#include "tutti/os/poll_loop.hpp"

namespace tutti::detail {

/// Answers `tutti status`, and the ranks that ask for it. It has a thread of its own, which holds none of the locks of
/// the control messages, and so may look into the groups.
class status_server {
public:
    /// `control` and `peers` must outlive it.
    status_server(std::uint64_t job, int rank, const std::vector<peer_entry>& peers, control_transport& control,
                  rank_reporter reporter)
        : rank_(rank), peers_(&peers), control_(&control), reporter_(std::move(reporter)), listener_(listen(job)) {
        thread_.start<&status_server::run>("tutti-status", *this);
        control.dispatcher().pass_reports_to([this](const control_message& message) {
            const std::lock_guard lock(mutex_);
            messages_.push_back(message);
            loop_.wake();
        });
    }

    status_server(const status_server&) = delete;
    status_server& operator=(const status_server&) = delete;

    ~status_server() {
        control_->dispatcher().pass_reports_to(nullptr);
        loop_.stop();
        thread_.join();
    }

private:
    using subject = control_message::subject;

    static descriptor listen(std::uint64_t job) {
        int code = 0;
        descriptor socket = listen_at(socket_address::abstract(concat(status_prefix, job, "-", random_token())), code);
        if (!socket) fail_system("open a Unix socket", code);
        return socket;
    }

    void run() {
        while (loop_.goes_on()) {
            const deadline next = reporter_.forget_the_distant_past();
            std::vector<pollfd> sockets{{listener_.get(), POLLIN, 0}};
            for (const auto& [number, caller] : callers_) sockets.push_back(caller.interest());
            loop_.wait(sockets, next.left(rank_reporter::period));
            if (sockets[0].revents != 0) admit();
            read_callers();
            read_ranks();
        }
    }

    void admit() {
        constexpr std::size_t most_callers = 16;
        constexpr int pause_in_milliseconds = 10;
        descriptor socket(accept4(listener_.get(), nullptr, nullptr, socket_flags));
        // Neither a lack of descriptors nor another user may keep this thread busy.
        if (!socket || peer_process(socket.get()).uid != geteuid())
            return void(poll(nullptr, 0, pause_in_milliseconds));
        if (callers_.size() == most_callers) callers_.erase(callers_.begin());
        const auto has_ended = [&](int peer) { return control_->dispatcher().has_ended(peer); };
        (callers_[++last_caller_] = channel(std::move(socket), 0))
            .post(job_roster{*peers_, ranks_where(size(), has_ended)}.encode());
    }

    /// A request has its caller's number in the place of a group's, and so has the report.
    void read_callers() {
        for (auto& [number, caller] : callers_) {
            caller.flush();
            if (!caller.try_receive()) continue;
            caller.post(own_report(number).encode());
            for (int peer = 0; peer < size(); ++peer) {
                if (peer != rank_) control_->send(peer, {number, rank_, subject::report_request});
            }
        }
        std::erase_if(callers_, [](const auto& each) { return each.second.closed(); });
    }

    void read_ranks() {
        std::unique_lock lock(mutex_);
        const std::vector<control_message> all = std::exchange(messages_, {});
        lock.unlock();
        for (const control_message& each : all) {
            if (each.about == subject::report) {
                if (callers_.contains(each.group)) callers_[each.group].post(each.encode());
            } else if (each.from >= 0 && each.from < size()) {
                control_->send(each.from, own_report(each.group));
            }
        }
    }

    control_message own_report(std::uint64_t caller) {
        return {caller, rank_, subject::report, reporter_.report().encode()};
    }

    [[nodiscard]] int size() const { return static_cast<int>(peers_->size()); }

    int rank_;
    const std::vector<peer_entry>* peers_;
    control_transport* control_;
    rank_reporter reporter_;
    descriptor listener_;
    kept_from_children listener_kept_{{listener_.get()}};
    poll_loop loop_;
    std::map<std::uint64_t, channel> callers_;
    std::uint64_t last_caller_ = 0;
    std::mutex mutex_;
    std::vector<control_message> messages_;
    quiet_thread thread_;
};

}  // namespace tutti::detail
