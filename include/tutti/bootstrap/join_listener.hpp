#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tutti/bootstrap/newcomer.hpp"
#include "tutti/os/fork.hpp"
#include "tutti/os/poll_loop.hpp"
#include "tutti/os/thread.hpp"

namespace tutti::detail {

/// Keeps a running job's rendezvous open, on a thread of its own, and holds the newcomers that have proved its key.
class join_listener {
public:
    join_listener(launch_info place, options settings) : place_(std::move(place)), settings_(std::move(settings)) {
        place_.rank = 0;
        thread_.start<&join_listener::run>("tutti-join", *this);
    }

    join_listener(const join_listener&) = delete;
    join_listener& operator=(const join_listener&) = delete;

    ~join_listener() {
        loop_.stop();
        thread_.join();
    }

    [[nodiscard]] std::size_t waiting() const { return waiting_; }

    /// They hear nothing more from here, and soon dial again unless they are invited.
    std::list<join_connection> take_newcomers(std::size_t most) {
        const std::lock_guard lock(mutex_);
        std::list<join_connection> taken;
        while (taken.size() < most && !newcomers_.empty()) taken.splice(taken.end(), newcomers_, newcomers_.begin());
        waiting_ = newcomers_.size();
        loop_.wake();  // a socket that is being polled would not close
        return taken;
    }

private:
    static constexpr std::size_t most_waiting = 256;

    struct open_rendezvous {
        open_rendezvous(const launch_info& self, const options& settings)
            : own{digest(self.job), random_token() | 1, settings.secret, "running"},
              place(self, settings, own, nullptr) {
            port.listen_on_host();
            place.open(port);
            std::vector<int> held = place.claims();
            std::vector<pollfd> listeners;
            port.add_interest(listeners);
            for (const pollfd& each : listeners) held.push_back(each.fd);
            kept.emplace(held);
        }

        credentials own;
        rendezvous place;
        acceptor port{own, most_waiting};
        std::optional<kept_from_children> kept;
    };

    void run() {
        for (deadline next_check = deadline::at_once(); loop_.goes_on();) {
            const bool checks = next_check.passed();
            if (checks) next_check = deadline(join_connection::ping_period);
            std::vector<pollfd> sockets;
            try {
                if (checks) keep_open();
                if (open_) admit(*open_, sockets);
            } catch (const error& failure) {
                open_.reset();
                if (std::exchange(last_failure_, cause_of(failure)) != cause_of(failure))
                    log(settings_.log, log_level::warn, "for now, no newcomer can join: " + last_failure_);
            }
            look_after_newcomers(checks, sockets);
            loop_.wait(sockets, next_check.left(join_connection::ping_period));
        }
    }

    /// A member that was left out may have replaced the file, and then removed it.
    void keep_open() {
        const bool is_missing = place_.init.kind == init_kind::file && !open_shared_file(place_.init.place);
        if (!open_ || is_missing) open_.emplace(place_, settings_);
    }

    void admit(open_rendezvous& open, std::vector<pollfd>& sockets) {
        for (handshake& caller : open.port.poll()) {
            const hello& says = caller.says;
            const std::lock_guard lock(mutex_);
            if (caller.reached() == handshake::stage::passed && says.wants == purpose::join &&
                says.attempt == open.own.name && says.from != 0 && newcomers_.size() < most_waiting)
                newcomers_.emplace_back(std::move(caller));
        }
        open.port.add_interest(sockets);
    }

    void look_after_newcomers(bool pings, std::vector<pollfd>& sockets) {
        const std::lock_guard lock(mutex_);
        std::erase_if(newcomers_, [](join_connection& each) { return each.has_hung_up(); });
        for (join_connection& each : newcomers_) {
            if (pings) each.ping();
            sockets.push_back({each.socket().socket().get(), POLLIN, 0});
        }
        waiting_ = newcomers_.size();
    }

    launch_info place_;
    options settings_;
    std::optional<open_rendezvous> open_;
    std::string last_failure_;
    poll_loop loop_;
    std::mutex mutex_;
    std::list<join_connection> newcomers_;
    std::atomic<std::size_t> waiting_ = 0;
    quiet_thread thread_;
};

}  // namespace tutti::detail
