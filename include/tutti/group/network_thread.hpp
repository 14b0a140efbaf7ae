// Looks after a rank's TCP sessions, whatever the program is doing: it takes control messages from other hosts, keeps
// connections up, answers on the host's port, and finds out which peers have ended.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/bootstrap/acceptor.hpp"
#include "tutti/bootstrap/mesh.hpp"
#include "tutti/bootstrap/path_finder.hpp"
#include "tutti/control/socket_control.hpp"
#include "tutti/core/log.hpp"
#include "tutti/group/redialer.hpp"
#include "tutti/os/poll_loop.hpp"

namespace tutti::detail {

class network_thread final : public remote_control {
public:
    /// Takes the mesh's port and its TCP connections. `dispatcher` must outlive it.
    network_thread(mesh_builder& mesh, const network_findings& found, const options& settings,
                   control_dispatcher& dispatcher)
        : rank_(found.job.rank),
          log_(settings.log),
          dispatcher_(&dispatcher),
          own_{.job = found.job.peers[0].name,
               .name = found.job.peer(found.job.host_of(rank_)).name,
               .process_name = "running",
               .job_key = found.job_key},
          port_(own_, 128),
          port_kept_({mesh.listener.get()}),
          peers_(mesh.peers.size()) {
        port_.adopt_network_listener(std::move(mesh.listener));
        port_.limit_new_callers(32);
        const path_finder finder(found.job, settings);
        for (int rank = 0; rank < std::ssize(peers_); ++rank) {
            const int host = found.job.host_of(rank);
            const bool is_neighbour = host == found.job.host_of(rank_);
            if (is_neighbour) neighbours_.push_back(rank);
            peer_sockets& sockets = mesh.peers[static_cast<std::size_t>(rank)];
            if (!sockets.data) continue;
            host_paths& paths = hosts_[host];
            if (paths.all.empty())
                paths = is_neighbour ? paths_inside(found.job, settings) : paths_to(host, found, finder);
            const host_route& route = is_neighbour ? paths.all[0].route : found.routes[static_cast<std::size_t>(rank)];
            const bool leads = is_neighbour ? rank < rank_ : route.to == host;
            peer& added = *(peers_[static_cast<std::size_t>(rank)] = std::make_unique<peer>());
            added.name = found.job.name(rank);
            added.paths = &paths;
            if (!is_neighbour) add_once(first_addresses_, own_endpoint(sockets.data).at_port(0));
            added.data.emplace(*this, paths, hello{.from = rank_, .to = rank, .wants = purpose::more_data}, leads);
            added.data->keeper.add(std::move(sockets.data), leads, route.encrypted != 0);
            if (is_neighbour) continue;
            added.control.emplace(*this, paths, hello{.from = rank_, .to = rank, .wants = purpose::more_control},
                                  leads);
            added.mail = &added.control->session.open(0);
            added.control->keeper.add(sockets.control.release(), leads, route.encrypted != 0);
            added.control->session.allow_linger(std::chrono::seconds(3) +
                                                (12 * paths.round_trip));  // time to dial again
            added.control->session.with_connections(
                [](connection_set& wire) { wire.acknowledge(0); });  // see `released_by_peers`
        }
    }

    /// Messages arrive at once, so the world's mailbox and its streams must be there.
    void start(control_transport& control) {
        control_ = &control;
        thread_.start<&network_thread::run>("tutti-network", *this);
    }

    /// Before the control transport goes.
    void stop() {
        loop_.stop();
        thread_.join();
    }

    /// Null for a rank that is reached through shared memory.
    [[nodiscard]] tcp_session* session(int rank) const {
        return at(rank) != nullptr ? &at(rank)->data->session : nullptr;
    }

    /// This end of the connections to other hosts that start-up made, whatever has become of them.
    [[nodiscard]] const std::vector<endpoint>& first_addresses() const { return first_addresses_; }

    /// Tells every peer that this rank ends, which has it acknowledge all at once.
    void say_leaving() {
        leaving_ = true;
        for (int rank = 0; rank < std::ssize(peers_) && control_ != nullptr; ++rank) {
            if (at(rank) == nullptr) continue;
            const std::uint64_t last =
                session(rank)->with_connections([](connection_set& wire) { return wire.outgoing.last_number(); });
            control_->send(rank, {0, rank_, control_message::subject::leaving, concat(bytes_of(last))});
            if (std::optional<kept_session>& mail = at(rank)->control)
                at(rank)->last_owed =
                    mail->session.with_connections([](connection_set& wire) { return wire.outgoing.last_number(); });
        }
        wake();
    }

    /// As `tcp_session::should_linger`, for data and control messages.
    [[nodiscard]] bool should_linger(int rank, duration lingered) const {
        peer* const with = at(rank);
        if (with == nullptr || control_ == nullptr || dispatcher_->has_ended(rank) || with->data->session.is_evicted())
            return false;
        const auto is_owed = [&](connection_set& wire) {
            return wire.outgoing.last_number() - wire.outgoing.unacknowledged() < with->last_owed;
        };
        return with->data->session.should_linger(lingered) ||
               (with->control && with->control->session.with_connections(is_owed) &&
                with->control->session.should_linger(lingered));
    }

    void send(int rank, const control_message& message) override {
        peer* const to = at(rank);
        if (to != nullptr && to->control && !to->control->session.post(*to->mail, message.encode())) wake();
    }

    void take(control_message message, descriptor attached) override {
        const std::lock_guard lock(mutex_);
        from_neighbours_.emplace_back(std::move(message), std::move(attached));
        wake();
    }

    void wake() override { loop_.wake(); }

private:
    struct kept_session {
        kept_session(network_thread& owner, const host_paths& paths, const hello& says, bool leads)
            : session(owner.dispatcher_->bell(), paths.round_trip, [&owner] { owner.wake(); }),
              keeper(session, paths, owner.own_, says, leads) {}

        tcp_session session;
        redialer keeper;
    };

    /// What is known of a peer that goes or has gone.
    struct ending {
        bool proved = false;
        std::optional<std::uint64_t> last_message{};  ///< where it has said so itself, and stays until all have come
        deadline quiet{};                             ///< else what it had sent is read until then
        std::uint64_t bytes_read = 0;
    };

    struct peer {
        std::string name;
        const host_paths* paths = nullptr;
        std::optional<kept_session> data;
        std::optional<kept_session> control;  ///< none for a neighbour
        tcp_stream* mail = nullptr;
        std::optional<ending> end;
        std::pair<std::size_t, std::size_t> sockets;  ///< its part of those that were last polled
        std::uint64_t last_owed =
            0;  ///< the control message that says that this rank leaves; the peer may close after it
        int damaged_frames = 0;
    };

    struct witness_report {
        std::int32_t rank;
        std::int32_t proves;
    };

    [[nodiscard]] peer* at(int rank) const {
        return rank >= 0 && rank < std::ssize(peers_) ? peers_[static_cast<std::size_t>(rank)].get() : nullptr;
    }

    static host_paths paths_inside(const job_map& job, const options& settings) {
        const int host = job.host_of(job.rank);
        const host_route route{.encrypted = settings.encrypt == encryption::on ? std::uint16_t{1} : std::uint16_t{0},
                               .translated = 1,
                               .address = job.host_info_of(host).near};
        return {{{route, {.letters = {"lo"}}, {}}}, job.peer(host).name};
    }

    static host_paths paths_to(int host, const network_findings& found, const path_finder& finder) {
        const host_route& chosen = found.routes[static_cast<std::size_t>(host)];
        host_paths found_paths{finder.usable_paths(host, chosen), found.job.peer(host).name,
                               std::chrono::microseconds(chosen.round_trip), chosen.to != host && chosen.one_way != 0};
        // Start-up has made sure of OpenSSL for the first.
        std::erase_if(found_paths.all, [](const path_result& each) {
            bool usable = each.route.encrypted == 0;
            if (!usable) attempt([&] { tls_stream::require_library(), usable = true; });
            return !usable;
        });
        if (found_paths.all.empty()) tls_stream::require_library();
        return found_paths;
    }

    /// A failure here is for want of descriptors or memory, and passes; or else the peer is found silent.
    template <class Step>
    static void attempt(Step step) {
        try {
            step();
        } catch (const error&) {  // NOLINT(bugprone-empty-catch)
        }
    }

    void run() {
        std::vector<pollfd> sockets;
        std::vector<pollfd> polled;
        for (deadline next_check = deadline::at_once(); loop_.goes_on();) {
            const instant now = clock::now();
            const bool checks = next_check.passed(now);
            if (checks) next_check = deadline(redialer::check_period, now);
            deadline wake_by = next_check;
            polled.swap(sockets);
            sockets.clear();
            attempt([&] { read_neighbours(); });
            attempt([&] { answer_port(sockets); });
            for (int rank = 0; rank < std::ssize(peers_); ++rank) {
                peer* const with = at(rank);
                if (with == nullptr || with->data->session.is_closed()) continue;
                const auto [first, last] = std::exchange(with->sockets, {sockets.size(), 0});
                bool is_ready = checks;
                for (std::size_t i = first; i < last; ++i) is_ready = is_ready || polled[i].revents != 0;
                attempt([&] { serve(rank, is_ready, checks, sockets, wake_by); });
                with->sockets.second = sockets.size();
            }
            report_ended_neighbours();
            loop_.wait(sockets, wake_by.left(redialer::check_period));
        }
    }

    void read_neighbours() {
        std::unique_lock lock(mutex_);
        auto all = std::exchange(from_neighbours_, {});
        lock.unlock();
        for (auto& [message, socket] : all) {
            record_reader content(message.content);
            if (message.about != control_message::subject::connection) {
                handle(message.from, message);
            } else if (const auto says = content.get<hello>(); socket) {
                admit(says, content.get_text(), std::move(socket));
            }
        }
    }

    /// Whichever rank of the host accepts a connection passes it on to the one that it is for.
    void answer_port(std::vector<pollfd>& sockets) {
        for (handshake& caller : port_.poll()) {
            const hello& says = caller.says;
            if (caller.reached() != handshake::stage::passed || says.wants < purpose::more_control ||
                !contains(neighbours_, says.to))
                continue;
            if (says.to == rank_) {
                admit(says, caller.note, caller.connection.release());
            } else if (dispatcher_->has_ended(says.to)) {
                report_end(says.to, says.from);
            } else {
                control_->send(says.to, {0,
                                         rank_,
                                         control_message::subject::connection,
                                         record_writer().put(says).put_text(caller.note).bytes(),
                                         {std::make_shared<const descriptor>(caller.connection.release()), nullptr}});
            }
        }
        port_.add_interest(sockets);
    }

    /// A peer that has been given up on is refused, and so finds out.
    void admit(const hello& says, std::string_view note, descriptor socket) const {
        peer* const from = at(says.from);
        if (from == nullptr || (from->end && !from->end->quiet.endless()) || from->data->session.is_closed()) return;
        std::optional<kept_session>& wanted = says.wants == purpose::more_data ? from->data : from->control;
        if (wanted) wanted->keeper.add(std::move(socket), false, note == "tls");
    }

    void serve(int rank, bool is_ready, bool checks, std::vector<pollfd>& sockets, deadline& wake_by) {
        peer& with = *at(rank);
        if (!with.control && dispatcher_->has_ended(rank)) note_end(with, true);
        if (with.control) read_control(rank, is_ready);
        const bool drains = with.end || leaving_;
        if (is_ready || with.end) move(with.data->session);
        if (with.end && has_drained(with)) return finish(rank);
        if (with.end) wake_by = std::min(wake_by, with.end->quiet);
        const instant now = clock::now();
        for (std::optional<kept_session>* each : {&with.control, &with.data}) {
            if (!*each) continue;
            if (checks) (*each)->keeper.check();
            if (!with.end || with.end->quiet.endless()) {
                for (const std::size_t path : (*each)->keeper.advance(now, sockets, wake_by)) note_damage(with, path);
                if ((*each)->keeper.is_refused(now)) {
                    note_end(with, false);
                    wake_by = deadline::at_once();
                }
            }
            (*each)->session.add_interest(sockets, each == &with.control || drains);
        }
    }

    static void move(tcp_session& session) {
        // One step at a time, so that a call is never kept from the lock for long.
        for (int steps = 0;
             steps < 1024 && session.with_connections([](connection_set& wire) { return wire.receive(); }); ++steps) {}
        session.with_connections([](connection_set& wire) { wire.send(); });
    }

    void read_control(int rank, bool is_ready) {
        peer& with = *at(rank);
        if (is_ready || with.end) move(with.control->session);
        try {
            while (const std::optional<std::string> bytes = with.control->session.take_posted(*with.mail))
                handle(rank, control_message::decode(*bytes));
        } catch (const error&) {  // a peer that talks nonsense is given up on
            note_end(with, false);
        }
    }

    void handle(int rank, const control_message& message) {
        if (message.about == control_message::subject::leaving) {
            const auto last = record_reader(message.content).get<std::uint64_t>();
            if (peer* const from = at(rank)) from->end = ending{true, last, from->end ? from->end->quiet : deadline()};
        } else if (message.about == control_message::subject::ended) {
            const auto said = record_reader(message.content).get<witness_report>();
            peer* const gone = at(said.rank);
            if (gone == nullptr || !gone->control) return;
            note_end(*gone, said.proves != 0);
            if (gone->data->session.is_closed()) dispatcher_->mark_ended(said.rank, said.proves != 0);
            wake();
        } else if (const std::optional<control_message> answer = dispatcher_->deliver(message)) {
            send(rank, *answer);
        }
    }

    static deadline quiet_from_now(const peer& with) {
        return deadline(std::chrono::milliseconds(300) + (2 * with.paths->round_trip));
    }

    static void note_end(peer& with, bool proved) {
        if (!with.end) with.end = ending{};
        with.end->proved = with.end->proved || proved;
        if (with.end->quiet.endless()) with.end->quiet = quiet_from_now(with);
    }

    /// Whether all has come that will. A peer that waits to hear so is told.
    static bool has_drained(peer& with) {
        ending& end = *with.end;
        bool has_all = false;
        bool is_connected = false;
        std::uint64_t bytes = 0;
        for (std::optional<kept_session>* each : {&with.control, &with.data}) {
            if (!*each) continue;
            (*each)->session.with_connections([&](connection_set& wire) {
                has_all = end.last_message && (each == &with.control || wire.incoming.received() >= *end.last_message);
                if (has_all) wire.acknowledge(1);
                for (const tcp_connection& open : wire.connections)
                    is_connected = is_connected || !open.goes_unanswered;
                bytes += wire.bytes_read();
            });
        }
        if (end.quiet.endless()) return has_all;
        if (std::exchange(end.bytes_read, bytes) != bytes) end.quiet = quiet_from_now(with);
        return has_all || !is_connected || end.quiet.passed();
    }

    /// A neighbour has ended only when its Unix socket says so: until then it may owe other hosts data.
    void finish(int rank) {
        peer& with = *at(rank);
        with.data->session.close();
        if (!with.control) return;
        with.control->session.close();
        read_control(rank, false);
        dispatcher_->mark_ended(rank, with.end->proved);
    }

    /// The first of the host's ranks that is left tells the other hosts.
    void report_ended_neighbours() {
        for (const int neighbour : neighbours_) {
            if (neighbour < rank_ && !dispatcher_->has_ended(neighbour)) return;
        }
        for (const int neighbour : neighbours_) {
            if (!dispatcher_->is_proved_ended(neighbour) || contains(reported_, neighbour)) continue;
            reported_.push_back(neighbour);
            for (int rank = 0; rank < std::ssize(peers_); ++rank) report_end(neighbour, rank);
        }
    }

    void report_end(int neighbour, int to) {
        if (at(to) == nullptr || !dispatcher_->is_proved_ended(neighbour)) return;
        const witness_report said{neighbour, dispatcher_->may_vouch(neighbour, to) ? 1 : 0};
        send(to, {0, rank_, control_message::subject::ended, concat(bytes_of(said))});
    }

    /// The first time, and then less and less often.
    void note_damage(peer& with, std::size_t path) const {
        if (!std::has_single_bit(static_cast<unsigned>(++with.damaged_frames))) return;
        const path_result& over = with.paths->all[path];
        log(log_, log_level::warn,
            concat("rank ", rank_, ": data from ", with.name, " came damaged over ", over.own.interface(), " from ",
                   over.route.address.host(), ", and is sent again (", counted(with.damaged_frames, "time"),
                   " so far). Check the cards and switches on that path."));
    }

    int rank_;
    log_level log_;
    control_dispatcher* dispatcher_;
    control_transport* control_ = nullptr;
    credentials own_;
    poll_loop loop_;
    acceptor port_;
    kept_from_children port_kept_;
    std::map<int, host_paths> hosts_;
    std::vector<std::unique_ptr<peer>> peers_;
    std::vector<endpoint> first_addresses_;
    std::vector<int> neighbours_;  // this rank too
    std::vector<int> reported_;
    std::mutex mutex_;
    std::vector<std::pair<control_message, descriptor>> from_neighbours_;
    std::atomic<bool> leaving_ = false;
    quiet_thread thread_;
};

}  // namespace tutti::detail
