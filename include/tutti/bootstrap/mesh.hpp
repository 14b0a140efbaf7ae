// The connections between every pair of ranks, and the memory of each host.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tutti/bootstrap/acceptor.hpp"
#include "tutti/bootstrap/connector.hpp"
#include "tutti/bootstrap/heartbeat.hpp"
#include "tutti/bootstrap/routes.hpp"
#include "tutti/os/shared_memory.hpp"

namespace tutti::detail {

struct peer_sockets {
    channel control;  ///< a Unix socket on the same host, else TCP
    descriptor data;  ///< TCP; none where the pair uses shared memory
};

/// Makes one rank's share of the connections, without ever waiting. A rank dials earlier ranks on its own host, and
/// other hosts where the route says so. TCP goes to the one port of the peer's host. The first rank there hands the
/// socket on over its control connection, as it does the host's memory.
class mesh_builder {
public:
    std::vector<peer_sockets> peers;
    std::vector<std::shared_ptr<shared_memory>> memory;
    descriptor claim;     ///< rank 0's on its port, as in `rendezvous`
    descriptor listener;  ///< the host's port, which all its ranks keep open; none in a job with no TCP

    mesh_builder(const network_findings& found, const credentials& own, bool tcp_everywhere,
                 const std::vector<std::size_t>& memory_sizes, const acceptor& port)
        : peers(found.job.peers.size()),
          found_(&found),
          own_(&own),
          rank_(found.job.rank),
          first_(found.job.host_of(rank_)),
          tcp_everywhere_(tcp_everywhere),
          missing_(rank_ == first_ ? 0 : memory_sizes.size()) {
        for (int peer = 0; peer < std::ssize(peers); ++peer) {
            for (const purpose wants : {purpose::control, purpose::data}) {
                if (!needs(peer, wants)) continue;
                ++missing_;
                if (dials(peer)) pending_.push_back(connect_to(peer, wants));
            }
        }
        // Last is first. Were these to wait behind TCP, two hosts could each wait for the other to hand sockets on.
        sort_by(pending_, [](const pending_connect& each) { return each.dial.address().family() == AF_UNIX ? 1 : 0; });
        const bool uses_tcp = tcp_everywhere || !found.routes.empty();
        if (rank_ != first_) {
            missing_ += uses_tcp ? 1 : 0;
            return;
        }
        for (const std::size_t bytes : memory_sizes) {
            const memory_offer made = make_shared_memory(bytes);
            memory.push_back(made.mapping);
            offer(purpose::memory, made.file);
        }
        if (!uses_tcp) return;
        listener = port.copy_of_network_listener();
        offer(purpose::listener, std::make_shared<const descriptor>(port.copy_of_network_listener()));
    }

    /// Drops a connection that is not expected.
    void admit(const hello& says, channel connection) {
        const auto in_range = [&](int rank) { return rank >= 0 && rank < std::ssize(peers); };
        if (!in_range(says.from) || !in_range(says.to)) return;
        if (says.to != rank_) {
            if (found_->job.host_of(says.to) == rank_)
                descriptors_.push_back({says, std::make_shared<const descriptor>(connection.release())});
        } else if (needs(says.from, says.wants) && !dials(says.from)) {
            keep(says.from, says.wants, std::move(connection));
        }
    }

    /// The descriptors that it has yet to hand on.
    [[nodiscard]] std::size_t held_for_others() const {
        std::size_t held = descriptors_.size();
        for (const peer_sockets& peer : peers) held += peer.control.queued();
        return held;
    }

    /// Returns whether this rank has all that it needs. It may still have to hand on the sockets of others.
    bool advance(std::uint64_t heartbeats, std::vector<pollfd>& sockets, deadline& wake) {
        constexpr int most_at_once = 16;
        int open = 0;
        for (auto next = pending_.end(); next != pending_.begin() && open < most_at_once;) {
            if (try_finish(*--next, heartbeats)) {
                next = pending_.erase(next);
            } else {
                wake = std::min(wake, next->dial.add_interest(sockets));
                ++open;
            }
        }
        rank_ == first_ ? hand_on(sockets) : take_descriptors(sockets);
        return missing_ == 0;
    }

private:
    struct pending_connect {
        int peer;
        connector dial;
        std::uint64_t last_heartbeat = 0;
    };

    struct pending_descriptor {
        hello says;
        std::shared_ptr<const descriptor> content;  ///< null once it has been posted
    };

    peer_sockets& with(int peer) { return peers[static_cast<std::size_t>(peer)]; }
    [[nodiscard]] bool near(int peer) const { return found_->job.host_of(peer) == first_; }
    [[nodiscard]] const host_route& route_to(int peer) const { return found_->routes[static_cast<std::size_t>(peer)]; }
    [[nodiscard]] bool dials(int peer) const { return near(peer) ? peer < rank_ : route_to(peer).from == first_; }

    bool needs(int peer, purpose wants) {
        if (peer == rank_) return false;
        if (wants == purpose::control) return !with(peer).control;
        return wants == purpose::data && !with(peer).data && (tcp_everywhere_ || !near(peer));
    }

    void keep(int peer, purpose wants, channel connection) {
        if (wants == purpose::control) {
            with(peer).control = std::move(connection);
        } else {
            with(peer).data = connection.release();
        }
        --missing_;
    }

    [[nodiscard]] pending_connect connect_to(int peer, purpose wants) const {
        const job_map& job = found_->job;
        const bool over_unix = near(peer) && wants == purpose::control;
        const std::uint64_t owner = job.peer(over_unix ? peer : job.host_of(peer)).name;
        const hello says{.from = rank_, .to = peer, .wants = wants, .attempt = job.peers[0].name};
        if (over_unix) return {peer, {socket_address::local(owner), *own_, owner, says}};
        if (near(peer)) return {peer, {job.host_info_of(first_).near, *own_, owner, says}};
        return {peer, {route_to(peer).address, *own_, owner, says, "", route_to(peer).source}};
    }

    bool try_finish(pending_connect& next, std::uint64_t heartbeats) {
        if (next.last_heartbeat == 0) next.last_heartbeat = heartbeats + heartbeat::heartbeats_for_a_path;
        if (next.dial.advance()) {
            keep(next.peer, next.dial.call().says.wants, std::move(next.dial.call().connection));
            return true;
        }
        if (heartbeats <= next.last_heartbeat) return false;
        throw error(error_kind::connection,
                    concat(found_->job.name(rank_), " cannot reach ", found_->job.name(next.peer), "\n  ",
                           next.dial.address().text(), ": ", next.dial.outcome(),
                           "\nCheck that no firewall blocks that port, or limits the number of connections."),
                    {std::min(next.peer, rank_), std::max(next.peer, rank_)});
    }

    void offer(purpose what, const std::shared_ptr<const descriptor>& content) {
        for (int peer = rank_ + 1; peer < std::ssize(peers); ++peer) {
            if (near(peer)) descriptors_.push_back({{.to = peer, .wants = what}, content});
        }
    }

    void hand_on(std::vector<pollfd>& sockets) {
        for (pending_descriptor& each : descriptors_) {
            channel& connection = with(each.says.to).control;
            if (connection) connection.post(bytes_of(each.says), std::exchange(each.content, nullptr));
        }
        std::erase_if(descriptors_, [](const pending_descriptor& each) { return each.content == nullptr; });
        for (peer_sockets& peer : peers) {
            if (!peer.control.flush()) sockets.push_back({peer.control.socket().get(), POLLOUT, 0});
        }
    }

    /// If the connection closes, rank 0 says whose fault that is.
    void take_descriptors(std::vector<pollfd>& sockets) {
        channel& connection = with(first_).control;
        while (connection && missing_ > 0) {
            auto message = connection.try_receive();
            if (!message) return sockets.push_back(connection.interest());
            hello says;
            if (!parse_handshake(message->bytes, says)) continue;
            if (!message->attached) fail_system("take a descriptor from another rank", EMFILE);
            if (says.wants == purpose::memory) {
                memory.push_back(std::make_shared<shared_memory>(message->attached));
                --missing_;
            } else if (says.wants == purpose::listener) {
                listener = std::move(message->attached);
                --missing_;
            } else {
                admit(says, {std::move(message->attached), longest_handshake});
            }
        }
    }

    const network_findings* found_;
    const credentials* own_;
    int rank_;
    int first_;  ///< of this host
    bool tcp_everywhere_;
    std::size_t missing_;
    std::vector<pending_connect> pending_;
    std::vector<pending_descriptor> descriptors_;
};

}  // namespace tutti::detail
