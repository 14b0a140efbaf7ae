#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tutti/bootstrap/peer_info.hpp"
#include "tutti/control/socket_control.hpp"
#include "tutti/control/status_query.hpp"
#include "tutti/core/lists.hpp"
#include "tutti/group/network_thread.hpp"
#include "tutti/group/status_server.hpp"
#include "tutti/os/fork.hpp"
#include "tutti/os/shared_memory.hpp"

namespace tutti::detail {

/// One rank's connections to the world. Every group of that rank shares them, and the last one closes them.
class context {
public:
    struct parts {
        int rank;
        std::vector<peer_entry> peers;
        std::shared_ptr<shared_memory> bells;  ///< one for each rank of the world; only those of this host are used
        std::shared_ptr<control_dispatcher> dispatcher;
        std::vector<control_connection> control{};
        std::unique_ptr<network_thread> network{};  ///< null in a job with no TCP
        descriptor claim{};                         ///< only held
        std::uint64_t job = 0;                      ///< its number in `tutti status`, which does not show one with 0
    };

    static std::size_t bell_bytes(std::size_t ranks) { return ranks * sizeof(doorbell); }

    static std::shared_ptr<control_dispatcher> make_dispatcher(const std::shared_ptr<shared_memory>& bells, int rank,
                                                               const options& settings) {
        auto made =
            std::make_shared<control_dispatcher>(bells->bytes().size() / sizeof(doorbell), bell_in(bells, rank));
        made->longest_silence = settings.silence;
        return made;
    }

    explicit context(parts given) : context(sockets_of(given), given) {}

    /// Stays until the peers have what was sent to them. It waits for no rank to make a call, and not for one that is
    /// silent.
    ~context() {
        status_.reset();
        if (!network_) return;
        const instant start = clock::now();
        const group_members everyone(UINT64_MAX, members({bells_, &control_}), rank_);  // the id of no group
        network_->say_leaving();
        running_time lingered(start);
        std::optional<liveness_probe> probe;
        for (;; poll(nullptr, 0, 1)) {
            lingered.step(std::chrono::seconds(1));
            const auto owed =
                ranks_where(size(), [&](int peer) { return network_->should_linger(peer, lingered.total()); });
            if (owed.empty()) break;
            if (lingered.total() < grace::first_ping) continue;
            if (!probe) probe.emplace(clock::now());
            for (const int peer : probe->silent_among(everyone, owed, 0, everyone.longest_silence(), clock::now()))
                session(peer)->evict();
        }
        network_->stop();
    }

    /// Messages arrive at once, so the world's mailbox and its streams must be there.
    void start_threads(const std::shared_ptr<related_groups>& groups) {
        if (job_ != 0) status_.emplace(job_, rank_, peers_, control_, rank_reporter(groups, peers_, network_.get()));
        control_.start();
        if (network_) network_->start(control_);
    }

    [[nodiscard]] int rank() const { return rank_; }
    [[nodiscard]] int size() const { return static_cast<int>(peers_.size()); }
    [[nodiscard]] const peer_entry& about(int rank) const { return peers_[static_cast<std::size_t>(rank)]; }
    [[nodiscard]] std::shared_ptr<doorbell> bell(int rank) const { return bell_in(bells_, rank); }
    socket_control& control() { return control_; }

    /// Null for a rank that is reached through shared memory.
    [[nodiscard]] tcp_session* session(int rank) const { return network_ ? network_->session(rank) : nullptr; }

    [[nodiscard]] std::span<const endpoint> first_addresses() const {
        return network_ ? network_->first_addresses() : std::span<const endpoint>();
    }

    /// All ranks of the world. `own` points to `control()`.
    [[nodiscard]] std::vector<member> members(const std::shared_ptr<control_transport>& own) const {
        std::vector<member> all;
        all.reserve(peers_.size());
        for (int rank = 0; rank < size(); ++rank) all.push_back({rank, about(rank).process_name, own, rank});
        return all;
    }

private:
    static std::shared_ptr<doorbell> bell_in(const std::shared_ptr<shared_memory>& bells, int rank) {
        return {bells, bells->at<doorbell>(0) + rank};
    }

    static std::vector<int> sockets_of(const parts& given) {
        std::vector<int> fds;
        if (given.claim) fds.push_back(given.claim.get());
        for (const control_connection& each : given.control) {
            if (each.socket) fds.push_back(each.socket.socket().get());
        }
        return fds;
    }

    context(const std::vector<int>& sockets, parts& given)
        : rank_(given.rank),
          job_(given.job),
          peers_(std::move(given.peers)),
          bells_(std::move(given.bells)),
          claim_(std::move(given.claim)),
          dispatcher_(std::move(given.dispatcher)),
          network_(std::move(given.network)),
          control_(rank_, dispatcher_, std::move(given.control), network_.get()),
          kept_from_children_(sockets) {}

    int rank_;
    std::uint64_t job_;
    std::vector<peer_entry> peers_;
    std::shared_ptr<shared_memory> bells_;
    descriptor claim_;
    std::shared_ptr<control_dispatcher> dispatcher_;
    std::unique_ptr<network_thread> network_;  // the control thread calls it
    socket_control control_;
    std::optional<status_server> status_;
    kept_from_children kept_from_children_;  // last, so that it goes before the sockets do
};

}  // namespace tutti::detail
