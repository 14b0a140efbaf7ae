#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tutti/bootstrap/connector.hpp"
#include "tutti/bootstrap/routes.hpp"
#include "tutti/link/tcp_session.hpp"

namespace tutti::detail {

/// What a rank knows of the ways to one host.
struct host_paths {
    std::vector<path_result> all;  ///< the first is the one that start-up chose
    std::uint64_t owner = 0;       ///< the name that the host's port answers with
    duration round_trip{};
    bool is_refused = false;  ///< start-up found that this host cannot dial that one, so a refusal says nothing

    /// Whether data is spread over this one too: it is of the first one's kind, and joins other cards than any before.
    [[nodiscard]] bool stripes(std::size_t index) const {
        const auto kind = [](const host_route& route) { return std::tuple(route.near, route.tunnel, route.encrypted); };
        const auto same_cards = [&](const path_result& other) {
            return other.own.interface() == all[index].own.interface() &&
                   other.other.interface() == all[index].other.interface();
        };
        return kind(all[index].route) == kind(all[0].route) &&
               std::none_of(all.begin(), all.begin() + static_cast<std::ptrdiff_t>(index), same_cards);
    }
};

/// Keeps one session in connections: it replaces those that fail, and adds more where they would carry more. Both ends
/// have one. Only the network thread uses it, and it never waits.
class redialer {
public:
    static constexpr std::chrono::milliseconds check_period{250};

    /// `says` has both ranks and the purpose. The end that `leads` dials at once, and the other only if that has not
    /// helped. The references must outlive it.
    redialer(tcp_session& session, const host_paths& paths, const credentials& own, const hello& says, bool leads)
        : session_(&session), paths_(&paths), own_(&own), says_(says), leads_(leads), state_(paths.all.size()) {
        state_[0].has_worked = !paths.is_refused;
        session.with_connections([&](connection_set& wire) { wire.counters.interface = paths.all[0].own.letters; });
    }

    /// For a connection whose handshake has passed, whichever end has dialled it.
    void add(descriptor socket, bool dialled_here, bool encrypted) {
        const endpoint peer = peer_endpoint(socket).value_or(endpoint{});
        std::size_t path = state_.size() - 1;
        while (path > 0 && paths_->all[path].route.address.ip != peer.ip) --path;
        state_[path].has_worked = state_[path].has_worked || dialled_here;
        const auto [client, server] = dialled_here ? std::pair(says_.from, says_.to) : std::pair(says_.to, says_.from);
        const std::string pair = concat("tls ", client, " ", server, " ", is_for_data() ? 1 : 0);
        raise_descriptor_limit(static_cast<std::uint64_t>(socket.get()) / 2);  // once half are in use
        just_added_ = true;
        session_->with_connections([&](connection_set& wire) {
            if (wire.connections.size() >= most_connections)
                wire.connections.front().is = tcp_connection::state::broken;
            wire.add(std::move(socket), {encrypted ? hmac_sha256(own_->job_key, pair) : "", dialled_here},
                     {path, dialled_here});
        });
    }

    /// Call it once in each `check_period`, after reading. It finds connections that are stuck, and keeps idle ones
    /// open.
    void check() {
        const bool awaited = session_->take_awaited();
        checks_up_ = is_down_ ? 0 : checks_up_ + 1;
        if (checks_up_ == 4) forget_refusals();
        const transit seen = session_->with_connections([&](connection_set& wire) { return check(wire, awaited); });
        session_->note_transit(seen);
    }

    /// Returns the paths that have brought a damaged frame since the last call.
    std::vector<std::size_t> advance(instant now, std::vector<pollfd>& sockets, deadline& wake) {
        std::vector<std::size_t> damaged_on = session_->with_connections([&](connection_set& wire) {
            if (copies_ == 0 && wire.past.had_large_message) choose_first_copies();
            return survey(wire, now);
        });
        bool is_short = false;
        for (std::size_t path = 0; path < state_.size(); ++path) {
            path_state& each = state_[path];
            const std::size_t missing = wanted_on(path) - std::min(wanted_on(path), each.connections);
            is_short = is_short || missing > 0;
            if (missing > 0 && may_dial_.endless()) may_dial_ = deadline(head_start(), now);
            while (each.dials.size() > missing) each.dials.pop_back();
            while (each.dials.size() < missing && may_dial_.passed(now) && each.retry.passed(now)) dial(path, now);
            each.dials.remove_if([&](attempt& one) { return has_ended(one, path, now, wake); });
            for (const attempt& one : each.dials) wake = std::min({wake, one.call.add_interest(sockets), one.limit});
            if (each.dials.size() < missing) wake = std::min(wake, std::max(may_dial_, each.retry));
        }
        if (!is_short) may_dial_ = {};
        if (!refused_by_.passed(now)) wake = std::min(wake, refused_by_);
        return damaged_on;
    }

    /// Whether the peer's host has kept turning this rank away, as it does once the peer has ended.
    [[nodiscard]] bool is_refused(instant now) {
        for (path_state& each : state_) {
            for (attempt& one : each.dials) {
                if (each.has_worked && is_answered(one)) return false;
            }
        }
        return is_down_ && !just_added_ && refusals_ >= enough_refusals && refused_by_.passed(now);
    }

private:
    static constexpr std::size_t most_connections = 64;
    /// Three, or many more answers from another world, which may only be sharing the port.
    static constexpr int enough_refusals = 39;

    struct attempt {
        connector call;
        deadline limit;
        bool has_more_time = false;
    };

    struct path_state {
        std::size_t connections = 0;  ///< that work
        std::list<attempt> dials{};
        deadline retry = deadline::at_once();
        duration pause{};
        bool has_worked = false;
        int damaged_frames = 0;
    };

    [[nodiscard]] bool is_for_data() const { return says_.wants == purpose::more_data; }
    static bool is_answered(attempt& one) { return peer_endpoint(one.call.call().connection.socket()).has_value(); }

    /// Both ends may dial as many.
    [[nodiscard]] std::size_t most_on_a_path() const {
        std::size_t paths = 1;
        for (std::size_t path = 1; path < state_.size(); ++path)
            paths += paths_->stripes(path) && state_[path].connections > 0 ? 1U : 0U;
        return std::clamp<std::size_t>(most_connections / 2 / paths, 1, 16);
    }

    /// That of the end that leads.
    [[nodiscard]] duration head_start() const {
        if (leads_) return {};
        return std::chrono::milliseconds(is_down_ ? 100 : 500) + (6 * paths_->round_trip);
    }

    /// Most pairs of ranks exchange little, and keep to one connection.
    [[nodiscard]] std::size_t wanted_on(std::size_t path) const {
        if (is_down_) return 1;
        if (!is_for_data()) return 0;
        if (copies_ > 0 && paths_->stripes(path)) return copies_;
        return path == 0 ? 1 : 0;
    }

    transit check(connection_set& wire, bool awaited) {
        constexpr int checks_a_second = 4;
        bool saturated = false;
        bool quiet = true;
        const std::uint64_t written = wire.bytes_written();
        const std::uint64_t read = wire.bytes_read();
        std::uint64_t longest = 0;  // the connections work side by side
        for (tcp_connection& each : wire.connections) {
            each.check();
            wire.counters.timed_bytes += each.timed_bytes;
            longest = std::max(longest, each.timed_microseconds);
            saturated = saturated || each.is_saturated;
            quiet = quiet && each.quiet_checks > 0;
            // A proxy closes a connection that carries no bytes. And only by sending can a rank that waits find one
            // dead.
            if (each.quiet_checks >= (awaited ? 1 : 15) * checks_a_second) wire.send_empty_frame(each);
        }
        wire.counters.timed_microseconds += longest;
        if (std::ranges::any_of(wire.connections, &tcp_connection::is_full))
            wire.counters.full_microseconds += std::chrono::microseconds(check_period).count();
        if (quiet) wire.acknowledge(1);
        const std::uint64_t new_written = written - std::exchange(written_, written);
        const std::uint64_t new_read = read - std::exchange(read_, read);
        if (is_for_data()) adjust_copies(saturated, new_written);

        // A few frames with no data are no traffic.
        const bool moves = new_written + new_read > 4 * sizeof(frame_header);
        idle_checks_ = moves ? 0 : idle_checks_ + 1;
        if (idle_checks_ == 10 * checks_a_second) wire.free_spare_memory();
        const bool receives = wire.incoming.has_partial();
        if (idle_checks_ > 1 && !receives) {
            traffic_ = {};
            return {};
        }
        traffic_.checks += 1;
        traffic_.written += new_written;
        traffic_.read += new_read;
        if (!receives && !(moves && wire.has_unwritten())) return {};
        const std::size_t path = wire.connections.empty() ? 0 : wire.connections.back().from.path;
        return {says_.to, traffic_.checks * static_cast<std::uint32_t>(check_period.count()),
                receives ? traffic_.read : traffic_.written, paths_->all[path].own.letters};
    }

    /// A connection has only a few MB under way, within the kernel's default limits, so a long path starts with
    /// several.
    /// New connections are slow there for seconds, so it gets more only once each has a MiB under way.
    void choose_first_copies() {
        const auto for_length = static_cast<std::size_t>(paths_->round_trip / std::chrono::milliseconds(10));
        copies_ = std::min(1 + for_length, (most_on_a_path() + 1) / 2);
        if (copies_ > 1)
            rate_with_fewer_ =
                static_cast<std::uint64_t>(static_cast<double>(copies_ << 20) * (check_period / paths_->round_trip));
    }

    /// A path that is full gets twice as many for as long as that makes it faster.
    void adjust_copies(bool saturated, std::uint64_t written) {
        if (!saturated || copies_ == 0 || state_[0].connections < copies_) {
            full_ = {};
            return;
        }
        full_.written += written;
        if (++full_.checks < 2 + (8 * paths_->round_trip / check_period)) return;
        const std::uint64_t rate = full_.written / full_.checks;
        if (rate > rate_with_fewer_ + (rate_with_fewer_ / 4)) {
            copies_ = std::min(2 * copies_, most_on_a_path());
            rate_with_fewer_ = rate;
        }
        full_ = {};
    }

    /// A connection that is stuck is kept until there is another, since its path may come back.
    std::vector<std::size_t> survey(connection_set& wire, instant now) {
        for (path_state& each : state_) each.connections = 0;
        std::size_t working = 0;
        for (const tcp_connection& each : wire.connections) {
            if (!each.goes_unanswered) ++working, ++state_[each.from.path].connections;
        }
        for (tcp_connection& each : wire.connections) {
            const bool stood_in = is_for_data() && each.from.dialled_here && state_[0].connections > 0 &&
                                  !paths_->stripes(each.from.path);
            if (working > 0 && (each.goes_unanswered || stood_in)) each.is = tcp_connection::state::broken;
        }
        if (wire.drop_failed()) wire.send();
        just_added_ = false;

        if (std::exchange(frames_read_, wire.past.frames_read) != wire.past.frames_read) {
            forget_refusals();
            if (is_down_ || working == 0)
                for (path_state& each : state_) each.pause = {};
        }
        if (working == 0 && !is_down_) {
            may_dial_ = {};
            for (path_state& each : state_)
                each.retry =
                    std::min(each.retry, deadline(std::min<duration>(each.pause, std::chrono::milliseconds(100)), now));
        }
        is_down_ = working == 0;
        // An orderly close may be all that is seen of a death: this end cannot dial, or a container's address has gone.
        if (std::exchange(closed_by_peer_, wire.past.closed_by_peer) != wire.past.closed_by_peer &&
            wire.connections.empty() && refusals_ == 0) {
            refusals_ = enough_refusals;
            refused_by_ = deadline(std::chrono::milliseconds(600) + (6 * paths_->round_trip), now);
        }
        for (const std::size_t path : wire.past.damaged_on) {
            const int frames = std::min(++state_[path].damaged_frames, 12);
            if (!is_down_) state_[path].retry = deadline(std::chrono::milliseconds(10 << frames), now);
        }
        return std::exchange(wire.past.damaged_on, {});
    }

    void forget_refusals() {
        refusals_ = 0;
        refused_by_ = {};
    }

    /// A new attempt gets through sooner than the kernel's repeats of an old one.
    void dial(std::size_t path, instant now) {
        const host_route& route = paths_->all[path].route;
        hello says = says_;
        if (route.translated == 0) says.dialled = route.address.ip;
        state_[path].dials.push_back(
            {{route.address, *own_, paths_->owner, says, route.encrypted != 0 ? "tls" : "", route.source},
             deadline(std::chrono::milliseconds(700) + (2 * paths_->round_trip), now)});
    }

    bool has_ended(attempt& one, std::size_t path, instant now, deadline& wake) {
        path_state& on = state_[path];
        const bool passed = one.call.advance();
        if (!passed && !one.call.has_failed()) {
            if (!one.limit.passed(now)) return false;
            if (!is_answered(one)) return pause_after(on, now), true;
            if (on.has_worked) forget_refusals();  // the peer's host is there, and busy or frozen
            one.limit = deadline(std::chrono::seconds(3) + (6 * paths_->round_trip), now);
            return std::exchange(one.has_more_time, true);
        }
        // One that has passed is refused too, unless a frame shows that the peer itself has got the connection.
        const int code = passed ? 0 : one.call.call().code;
        const bool refused = code == 0 || code == ECONNREFUSED || code == ECONNRESET || code == EPIPE;
        const bool is_other_world = one.call.reached() == connector::stage::someone_else;
        if (refused && on.has_worked && is_down_) {
            if (refusals_ == 0) refused_by_ = deadline(std::chrono::milliseconds(400) + (6 * paths_->round_trip), now);
            refusals_ = std::min(refusals_ + (is_other_world ? 1 : enough_refusals / 3), enough_refusals);
        }
        if (passed) add(one.call.call().connection.release(), true, paths_->all[path].route.encrypted != 0);
        if (passed) wake = deadline::at_once();
        pause_after(on, now);
        if (passed && !is_down_) on.pause = {};
        if (on.has_worked && is_down_ && is_other_world) on.retry = deadline(std::chrono::milliseconds(1), now);
        return true;
    }

    void pause_after(path_state& on, instant now) const {
        using std::chrono::milliseconds;
        duration longest = on.has_worked || is_down_ ? milliseconds(1000) : milliseconds(300'000);
        if (on.has_worked && is_down_) longest = milliseconds(100);
        on.pause = std::clamp<duration>(2 * on.pause, milliseconds(5), longest);
        on.retry = deadline(on.pause, now);
    }

    /// Over some checks in a row.
    struct totals {
        std::uint32_t checks = 0;
        std::uint64_t written = 0;
        std::uint64_t read = 0;
    };

    tcp_session* session_;
    const host_paths* paths_;
    const credentials* own_;
    hello says_;
    bool leads_;
    std::vector<path_state> state_;
    bool is_down_ = false;     // no connection works
    bool just_added_ = false;  // since the last survey
    int checks_up_ = 0;
    deadline may_dial_;
    int refusals_ = 0;
    deadline refused_by_;
    std::size_t copies_ = 0;  // on each path; 0 until there has been a large message
    std::uint64_t rate_with_fewer_ = 0;
    totals full_;
    totals traffic_;
    int idle_checks_ = 0;
    // As last seen:
    std::uint64_t written_ = 0;
    std::uint64_t read_ = 0;
    std::uint64_t frames_read_ = 0;
    std::uint64_t closed_by_peer_ = 0;
};

}  // namespace tutti::detail
