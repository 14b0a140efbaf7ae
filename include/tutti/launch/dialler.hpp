#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "tutti/core/lean_vector.hpp"
#include "tutti/launch/handshake.hpp"
#include "tutti/os/channel.hpp"

namespace tutti::detail {

/// Starts to connect. Returns 0, or the errno that says why it has failed already.
[[gnu::cold]] inline int start_connect(const socket_address& address, descriptor& socket) {
    socket = open_socket(address.family());
    if (!socket) return EAFNOSUPPORT;
    if (connect(socket.get(), address.get(), address.size()) != 0 && errno != EINPROGRESS) return errno;
    if (address.family() == AF_UNIX) return peer_process(socket.get()).uid == geteuid() ? 0 : EACCES;
    // Dialling a free port of one's own host again and again ends in a connection to oneself.
    return own_endpoint(socket) == endpoint::from(address.get()) ? ECONNREFUSED : 0;
}

/// Whether the rank with this name is on this host, by the one test that counts: it can be handed a descriptor.
[[gnu::cold]] inline bool on_this_host(std::uint64_t name) {
    descriptor probe;
    const int code = start_connect(socket_address::local(name), probe);
    return code == 0 || code == EAGAIN;
}

inline lean_vector<socket_address> ways_to(const lean_vector<endpoint>& addresses) {
    lean_vector<socket_address> ways;
    for (const endpoint& address : addresses) ways.push_back(address);
    return ways;
}

/// Tries all of a rank's addresses at once, and each again if it fails, until the right listener greets on one.
class dialler {
public:
    struct answer {
        greeting says;
        channel link;
        socket_address address;
    };

    /// Has nowhere to dial.
    dialler() = default;

    /// An `owner` of 0 accepts any listener of the job. A Unix address, if there is one, comes first in the list.
    dialler(const lean_vector<socket_address>& addresses, std::uint64_t job, std::uint64_t owner)
        : job_(job), owner_(owner) {
        for (const socket_address& address : addresses) attempts_.push_back({address});
    }

    [[nodiscard]] bool has_addresses() const { return !attempts_.empty(); }

    /// Never waits.
    [[gnu::cold]] std::optional<answer> try_finish() {
        for (attempt& each : attempts_) {
            if (!each.link && each.retry.passed()) start(each);
            if (!each.link) continue;
            if (greeting says; hear(each, says)) return answer{says, std::move(each.link), each.address};
            if (each.link && each.address.family() == AF_UNIX) break;  // it is here: leave the network alone
        }
        return std::nullopt;
    }

    /// Returns when the next retry is due.
    deadline add_interest(lean_vector<pollfd>& sockets) const {
        deadline soonest;
        for (const attempt& each : attempts_) {
            if (each.link) sockets.push_back(each.link.interest());
            if (!each.link) soonest = std::min(soonest, each.retry);
            if (each.link && each.address.family() == AF_UNIX) break;
        }
        return soonest;
    }

    /// A line for each address, with what it last answered.
    [[nodiscard, gnu::cold]] std::string report() const {
        std::string lines;
        for (const attempt& each : attempts_) lines += concat("\n  ", each.address.text(), ": ", each.outcome);
        return lines;
    }

private:
    struct attempt {
        socket_address address;
        channel link{};
        deadline retry{duration::zero()};
        duration pause = std::chrono::milliseconds(1);
        std::string outcome = "no answer";
    };

    static void give_up_for_now(attempt& failed, std::string outcome) {
        failed.link = {};
        failed.outcome = std::move(outcome);
        failed.retry = deadline(failed.pause);
        failed.pause = std::min<duration>(failed.pause * 1.5, std::chrono::milliseconds(200));
    }

    static void start(attempt& next) {
        descriptor socket;
        if (const int code = start_connect(next.address, socket)) return give_up_for_now(next, errno_text(code));
        next.link = channel(std::move(socket), longest_handshake);
    }

    /// Returns whether the right listener has greeted.
    bool hear(attempt& open, greeting& says) const {
        errno = 0;
        const auto message = open.link.try_receive();
        if (!message && !open.link.closed()) return false;
        const int code = errno;
        const bool greeted = message && parse_handshake(message->bytes, says);
        if (greeted && says.version != protocol_version) {
            fail("the rank at ", open.address.text(), " speaks version ", says.version,
                 " of the protocol, and this one version ", protocol_version,
                 ". Build every rank with the same tutti.");
        }
        if (greeted && says.job == job_ && (owner_ == 0 || says.owner == owner_)) return true;
        if (greeted) {
            give_up_for_now(open, "a rank of another job or host answers there");
        } else {
            give_up_for_now(open,
                            code == 0 || would_block(code) ? "what answers there is not tutti" : errno_text(code));
        }
        return false;
    }

    std::uint64_t job_ = 0;
    std::uint64_t owner_ = 0;
    lean_vector<attempt> attempts_;
};

}  // namespace tutti::detail
