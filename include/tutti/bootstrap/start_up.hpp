// From a `launch_info` to a connected world, in rounds through rank 0: who is there, who shares a host with whom, which
// paths between hosts work, and whether every connection stands. Only the port of a job that uses TCP stays open.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tutti/bootstrap/join_handler.hpp"
#include "tutti/bootstrap/local_ranks.hpp"
#include "tutti/bootstrap/mesh.hpp"
#include "tutti/bootstrap/path_probe.hpp"
#include "tutti/bootstrap/rendezvous.hpp"
#include "tutti/os/tls.hpp"

namespace tutti::detail {

/// What the layers above have start-up do for them, while it still watches every rank.
struct start_up_requests {
    topology_reporter topology_report;
    /// The sizes of the memory that the `neighbours` ranks of one host share.
    std::vector<std::size_t> (*memory_sizes)(std::size_t ranks, std::size_t neighbours, const options&);
    /// A failure, as a message for the control connection of a rank whose start-up is over.
    std::string (*encode_goodbye)(int rank, const error&);
    bool (*is_goodbye)(std::string_view message);
};

class start_up final : bootstrap {
public:
    start_up(const launch_info& self, const options& settings, exchange_function exchange, start_up_requests requests,
             network_findings& found)
        : self_(&self),
          settings_(&settings),
          requests_(requests),
          found_(&found),
          info_(peer_info::of_this_rank(settings)),
          own_{digest(self.job), info_.name, settings.secret, info_.process_name,
               protocol_version, "",         random_secret(), self.allocation},
          rendezvous_(self, settings, own_, std::move(exchange)),
          acceptor_(own_, 128 + (64 * static_cast<std::size_t>(self.size))),
          star_(self.rank, self.size, settings.timeout, settings.silence),
          joins_(self, own_, settings.log, star_),
          warning_(concat("rank ", self.rank), settings) {}

    /// Returns the finished mesh.
    mesh_builder run() {
        try {
            meet();
            exchange_host_info();
            find_routes();
            connect();
            mesh_->claim = rendezvous_.take_claim();
            found_->job_key = own_.job_key;
            return std::move(*mesh_);
        } catch (const error& failure) {
            throw give_up(failure);
        }
    }

private:
    /// For what is opened in passing during start-up, and for good just after it.
    static constexpr std::size_t spare_descriptors = 6;

    void meet() {
        raise_descriptor_limit(3 * static_cast<std::uint64_t>(self_->size));
        acceptor_.listen_on_host();
        if (self_->rank == 0) {
            rendezvous_.open(acceptor_);
            info_.key_share = random_secret();
        } else {
            handshake root = rendezvous_.find_root(warning_, star_.heartbeats().time);
            star_.admit(0, std::move(root.connection), root.signer, root.note);
        }
        open_ = true;
        found_->keyless = self_->init.kind != init_kind::this_host && own_.key_for(purpose::join).empty();
        found_->job.rank = self_->rank;
        exchange_peer_info(*this, info_, found_->job);
        own_.job_key = hmac_sha256(own_.key_for(purpose::join), found_->job.peers[0].key_share);
        rendezvous_.withdraw();
    }

    void exchange_host_info() {
        require_spare_descriptors(spare_descriptors);
        job_map& job = found_->job;
        const bool all_here = self_->init.kind == init_kind::this_host;
        const host_placement place = find_host_placement(job, all_here);
        host_info own{.host = place.host, .topology_report = requests_.topology_report(place, *settings_)};
        if (own.host == job.rank)
            open_host_port(own, acceptor_, job, *settings_, all_here, [&] { return rendezvous_.where_met(); });
        for (const std::string& record : all_gather(own.encode())) {
            const int host = job.hosts.emplace_back(host_info::decode(record)).host;
            if (host < 0 || host >= std::ssize(job.hosts) || job.host_of(host) != host) {
                fail("a rank names a host that does not exist");
            }
        }
    }

    void find_routes() {
        if (hosts_of(found_->job).size() == 1) return;
        const bool probes = found_->job.host_of(self_->rank) == self_->rank;
        if (probes)
            probe_.emplace(*found_, own_, path_finder(found_->job, *settings_), rendezvous_.dialled(),
                           star_.heartbeats().answered);
        if (!probes) contribute("");
        choose_routes(*found_, finish_round());
    }

    void connect() {
        const job_map& job = found_->job;
        std::size_t neighbours = 0;
        for (const host_info& other : job.hosts) neighbours += other.host == job.host_of(job.rank) ? 1U : 0U;
        const bool tcp_everywhere = settings_->transport != transport_choice::automatic;
        if (found_->encrypts || (tcp_everywhere && settings_->encrypt == encryption::on)) tls_stream::require_library();
        mesh_.emplace(*found_, own_, tcp_everywhere, requests_.memory_sizes(job.peers.size(), neighbours, *settings_),
                      acceptor_);
        while (!serve() && !released_by_peers()) {}
        acceptor_.close();
        if (self_->rank == 0) star_.finish_round();
    }

    /// Rank 0 may freeze when it has let only some ranks go. The rest must follow when those ask after them, or they
    /// would be found silent too.
    bool released_by_peers() {
        const heartbeat& heartbeats = star_.heartbeats();
        if (self_->rank == 0 || !contributed_ || heartbeats.silence_of(0) < 2 * heartbeats.period()) return false;
        for (int rank = 0; rank < self_->size; ++rank) {
            const channel& control = mesh_->peers[static_cast<std::size_t>(rank)].control;
            char first = 0;
            const std::string message = is_neighbour(rank) ? control.peek() : "";
            if (is_neighbour(rank) ? !message.empty() && !requests_.is_goodbye(message)
                                   : recv(control.socket().get(), &first, 1, MSG_PEEK) == 1)
                return true;
        }
        return false;
    }

    [[nodiscard]] bool is_neighbour(int rank) const {
        return found_->job.host_of(rank) == found_->job.host_of(self_->rank);
    }

    void contribute(const std::string& record) {
        star_.contribute(record);
        contributed_ = true;
    }

    std::vector<std::string> all_gather(const std::string& record) override {
        contribute(record);
        return finish_round();
    }

    std::vector<std::string> finish_round() {
        while (!serve()) {}
        contributed_ = false;
        std::vector<std::string> records = star_.finish_round();
        if (std::ssize(records) != self_->size) fail("rank 0 reports a world of ", records.size(), " ranks");
        return records;
    }

    /// One turn of everything that is under way, and a sleep unless the round is complete. Returns whether it is.
    bool serve() {
        std::vector<pollfd> sockets;
        deadline wake;
        if (self_->rank == 0 && star_.admitted() + 1 < self_->size)
            rendezvous_.connect_to_ranks(acceptor_, star_, sockets, wake);
        accept_connections();
        const std::uint64_t answered = star_.heartbeats().answered;
        if (mesh_ && mesh_->advance(answered, sockets, wake) && !contributed_) {
            require_spare_descriptors(spare_descriptors);
            contribute("");
        }
        if (!mesh_ && probe_ && !contributed_ && probe_->advance(answered, sockets, wake))
            contribute(probe_->report().encode());
        if (star_.round_complete()) return true;
        limit_callers();
        acceptor_.add_interest(sockets);
        if (self_->rank == 0 && warning_.due()) warning_.note(star_.awaited());
        star_.wait(std::move(sockets), wake);
        if (self_->check && !star_.round_complete()) self_->check();
        return star_.round_complete();
    }

    /// A host's first rank accepts the connections of all its ranks, many times what it keeps. Probes are not held
    /// back, since a path that answers late would lose to a worse one.
    void limit_callers() {
        if (!mesh_ && !(probe_ && contributed_)) return;
        const std::size_t most = 16 + (found_->job.peers.size() / 8);
        acceptor_.limit_new_callers(most - std::min(most, early_.size() + (mesh_ ? mesh_->held_for_others() : 0)));
    }

    /// A faster rank may call for a round that this one has not begun.
    void accept_connections() {
        limit_callers();
        std::vector<handshake> callers = std::exchange(early_, {});
        for (handshake& caller : acceptor_.poll()) {
            const bool passed = caller.reached() == handshake::stage::passed;
            if (caller.says.wants != purpose::join) {
                if (passed && caller.says.wants < purpose::memory) callers.push_back(std::move(caller));
            } else if (self_->rank == 0) {
                joins_.receive(std::move(caller));
            }
        }
        for (handshake& caller : callers) {
            if (found_->job.peers.empty() || caller.says.attempt != found_->job.peers[0].name) continue;
            const bool probe = caller.says.wants == purpose::probe;
            if (probe && probe_) {
                probe_->admit(caller);
            } else if (!probe && mesh_) {
                mesh_->admit(caller.says, std::move(caller.connection));
            } else {
                early_.push_back(std::move(caller));
            }
        }
    }

    error give_up(const error& failure) {
        const int rank = self_->rank;
        error agreed = star_.agree_on(
            failure.ranks().empty()
                ? error(failure.kind(),
                        concat("start-up failed on rank ", rank, " (", own_.process_name, "): ", cause_of(failure)),
                        {rank})
                : failure);
        // If rank 0 was lost while it let the ranks go, some have returned. Its neighbours can be told why this one has
        // not.
        if (mesh_ && contributed_) {
            const std::string message = requests_.encode_goodbye(rank, agreed);
            for (int other = 0; other < self_->size; ++other) {
                if (other != rank && is_neighbour(other))
                    mesh_->peers[static_cast<std::size_t>(other)].control.post(message);
            }
        }
        if (rank == 0 && open_) joins_.report_failure(acceptor_, agreed);
        return agreed;
    }

    const launch_info* self_;
    const options* settings_;
    start_up_requests requests_;
    network_findings* found_;
    peer_info info_;
    credentials own_;
    rendezvous rendezvous_;
    acceptor acceptor_;
    bootstrap_star star_;
    join_handler joins_;
    progress_warning warning_;
    std::optional<path_probe> probe_;
    std::optional<mesh_builder> mesh_;
    std::vector<handshake> early_;
    bool open_ = false;         ///< ranks can find this one's listener
    bool contributed_ = false;  ///< to the round under way
};

}  // namespace tutti::detail
