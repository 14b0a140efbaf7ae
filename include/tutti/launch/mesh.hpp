// The connections between every pair of ranks.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "tutti/core/lean_vector.hpp"
#include "tutti/core/share.hpp"
#include "tutti/launch/dialler.hpp"
#include "tutti/launch/doorman.hpp"
#include "tutti/launch/roster.hpp"

namespace tutti::detail {

struct peer_sockets {
    channel control;  ///< a Unix socket on the same host, else TCP
    descriptor data;  ///< TCP; none where the pair uses shared memory
};

/// Makes one rank's share of the connections, without ever waiting. A rank dials those on earlier hosts, and earlier
/// ranks on its own. TCP goes to the one port of the peer's host, whose owner hands the socket on.
class mesh_builder {
public:
    struct world {
        int rank;
        std::uint64_t job;
        lean_vector<card> cards;
        lean_vector<residence> homes;
        bool tcp_everywhere;
        std::optional<endpoint> root_address;  ///< where this rank reached rank 0, which NAT may hide from it
    };

    [[gnu::cold]] explicit mesh_builder(world known) : known_(std::move(known)), peers_(known_.cards.size()) {
        for (int peer = 0; peer < std::ssize(peers_); ++peer) {
            if (peer == known_.rank) continue;
            for (const purpose wants : {purpose::control, purpose::data}) {
                if (!needs(peer, wants)) continue;
                ++missing_;
                if (dials(peer)) errands_.push_back({introduce(peer, wants)});
            }
        }
    }

    /// Drops a visitor who is not expected.
    [[gnu::cold]] void admit(doorman::visitor guest) {
        const hello& says = guest.says;
        const auto in_range = [&](int rank) { return rank >= 0 && rank < std::ssize(peers_); };
        if (says.attempt != known_.cards[0].name || !in_range(says.from) || !in_range(says.to)) return;
        if (says.to != known_.rank) {
            if (host_of(says.to) != known_.rank) return;
            errands_.push_back({says, share<const descriptor>(guest.link.release())});
        } else if (says.from != known_.rank && needs(says.from, says.wants) && !dials(says.from)) {
            keep(says.from, says.wants, std::move(guest.link));
        }
    }

    /// Moves the dialling on, and returns when it next needs a turn.
    [[gnu::cold]] deadline advance(lean_vector<pollfd>& sockets, const deadline& limit) {
        constexpr int most_at_once = 16;
        deadline wake;
        int open = 0;
        // Newest first, so that a socket to hand on does not wait behind this rank's own calls.
        for (errand* next = errands_.end(); next != errands_.begin() && open < most_at_once;) {
            if (try_finish(*--next, limit)) {
                errands_.erase(next);
            } else {
                wake = std::min(wake, next->dial.add_interest(sockets));
                ++open;
            }
        }
        return wake;
    }

    /// Whether this rank has its own sockets. It may still have to hand on those of others.
    [[nodiscard]] bool connected() const { return missing_ == 0; }

    lean_vector<peer_sockets> take() { return std::move(peers_); }

private:
    /// Every listener is open before anyone dials, so a longer silence means that there is no path.
    static constexpr std::chrono::seconds patience{20};

    struct errand {
        hello says;
        std::shared_ptr<const descriptor> handed_on{};
        dialler dial{};
        bool started = false;
        deadline limit{};
    };

    [[nodiscard]] const residence& home_of(int rank) const { return known_.homes[static_cast<std::size_t>(rank)]; }
    [[nodiscard]] const card& card_of(int rank) const { return known_.cards[static_cast<std::size_t>(rank)]; }
    [[nodiscard]] int host_of(int rank) const { return home_of(rank).host; }
    [[nodiscard]] bool near(int peer) const { return host_of(peer) == host_of(known_.rank); }

    [[nodiscard]] bool dials(int peer) const {
        return near(peer) ? peer < known_.rank : host_of(peer) < host_of(known_.rank);
    }

    [[nodiscard]] bool needs(int peer, purpose wants) const {
        const peer_sockets& has = peers_[static_cast<std::size_t>(peer)];
        if (wants == purpose::control) return !has.control;
        return wants == purpose::data && !has.data && (known_.tcp_everywhere || !near(peer));
    }

    [[nodiscard]] hello introduce(int peer, purpose wants) const {
        return {protocol_magic, wants, known_.rank, peer, std::ssize(peers_), known_.cards[0].name};
    }

    void keep(int peer, purpose wants, channel link) {
        peer_sockets& has = peers_[static_cast<std::size_t>(peer)];
        if (wants == purpose::control) {
            has.control = std::move(link);
        } else {
            has.data = link.release();
        }
        --missing_;
    }

    [[nodiscard]] dialler dialler_for(const errand& job) const {
        const int peer = job.says.to;
        const int host = host_of(peer);
        lean_vector<socket_address> ways;
        const bool over_unix = job.handed_on || (near(peer) && job.says.wants == purpose::control);
        if (over_unix) {
            ways.push_back(socket_address::local(card_of(peer).name));
        } else if (near(peer)) {
            ways.push_back(home_of(host).near);
        } else if (host == 0 && known_.root_address) {
            ways.push_back(*known_.root_address);
        } else {
            ways = ways_to(home_of(host).addresses);
        }
        return {ways, known_.job, card_of(over_unix ? peer : host).name};
    }

    bool try_finish(errand& job, const deadline& limit) {
        const int peer = job.says.to;
        if (!std::exchange(job.started, true)) {
            job.dial = dialler_for(job);
            job.limit = std::min(limit, deadline(patience));
        }
        auto answer = job.dial.try_finish();
        if (!answer && job.limit.passed()) {
            throw error(
                concat("rank ", known_.rank, " (", card_of(known_.rank).whereabouts, ") cannot reach rank ", peer, " (",
                       card_of(peer).whereabouts, ")", job.dial.report(), "\nCheck that no firewall is in the way."),
                {std::min(peer, known_.rank), std::max(peer, known_.rank)});
        }
        if (!answer) return false;
        answer->link.post(bytes_of(job.says), job.handed_on);
        answer->link.flush(limit);
        if (!job.handed_on) keep(peer, job.says.wants, std::move(answer->link));
        return true;
    }

    world known_;
    lean_vector<peer_sockets> peers_;
    lean_vector<errand> errands_;
    std::size_t missing_ = 0;
};

}  // namespace tutti::detail
