#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "tutti/core/lean_vector.hpp"
#include "tutti/launch/handshake.hpp"
#include "tutti/os/channel.hpp"

namespace tutti::detail {

/// Accepts connections on a rank's listeners and reads who is calling. It never waits, so a caller that says
/// nothing delays nobody; one that says something else is dropped.
class doorman {
public:
    struct visitor {
        hello says;
        channel link;
    };

    doorman(greeting welcome, std::size_t most_waiting) : welcome_(welcome), most_waiting_(most_waiting) {}

    /// Returns 0, or the errno that says why not.
    [[gnu::cold]] int listen(const socket_address& address) {
        int code = 0;
        descriptor socket = listen_at(address, code);
        if (!socket) return code;
        if (address.family() != AF_UNIX) network_ = own_endpoint(socket);
        listeners_.push_back({std::move(socket), address.family() == AF_UNIX});
        return 0;
    }

    /// On every address of the host; port 0 takes a free one.
    [[gnu::cold]] int listen_everywhere(std::uint16_t port) {
        endpoint any_ipv4 = loopback_endpoint(port);
        any_ipv4.ip[12] = any_ipv4.ip[15] = 0;
        const int code = listen(endpoint{{}, port});
        return code == 0 || code == EADDRINUSE ? code : listen(any_ipv4);
    }

    /// Where the TCP listener is bound, if there is one.
    [[nodiscard]] const std::optional<endpoint>& network() const { return network_; }

    [[gnu::cold]] std::optional<visitor> next_visitor() {
        admit();
        for (channel* link = waiting_.begin(); link != waiting_.end();) {
            auto message = link->try_receive();
            if (!message && !link->closed()) {
                ++link;
                continue;
            }
            // The first rank of a host passes on a connection that it accepted for another.
            channel caller = message && message->attached ? channel(std::move(message->attached), longest_handshake)
                                                          : std::move(*link);
            link = waiting_.erase(link);
            if (hello says; message && parse_handshake(message->bytes, says)) {
                return visitor{says, std::move(caller)};
            }
        }
        return std::nullopt;
    }

    void add_interest(lean_vector<pollfd>& sockets) const {
        for (const listener& each : listeners_) sockets.push_back({each.socket.get(), POLLIN, 0});
        for (const channel& link : waiting_) sockets.push_back(link.interest());
    }

    void close() {
        listeners_.clear();
        waiting_.clear();
    }

private:
    struct listener {
        descriptor socket;
        bool local;
    };

    /// An abstract socket has no permissions of its own, hence the check of the caller's user.
    [[gnu::cold]] void admit() {
        for (const listener& each : listeners_) {
            descriptor caller(accept4(each.socket.get(), nullptr, nullptr, socket_flags));
            if (!caller && (errno == EMFILE || errno == ENFILE)) fail_system("accept a connection");
            if (!caller || (each.local && peer_process(caller.get()).uid != geteuid())) continue;
            if (waiting_.size() == most_waiting_) waiting_.erase(waiting_.begin());
            waiting_.push_back({std::move(caller), longest_handshake}).post(bytes_of(welcome_));
        }
    }

    greeting welcome_;
    std::size_t most_waiting_;
    lean_vector<listener> listeners_;
    lean_vector<channel> waiting_;
    std::optional<endpoint> network_;
};

}  // namespace tutti::detail
